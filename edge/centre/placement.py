"""Place a picture of a site on the ground, by two of its points."""

import cmath
import math
from collections.abc import Collection

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from drone_edge.centre import geodesy
from drone_edge.centre.coordinates import read_position
from drone_edge.centre.plane import Plane
from drone_edge.core.errors import InputError
from drone_edge.core.pose import Position

MIN_APART_FRACTION = 0.05  # of the picture's longer side
MIN_APART_M = 10.0
MAX_SIDE_M = 50_000.0
MAX_FROM_CAMERAS_M = 10_000.0


class ControlPoint(BaseModel):
    """A point of the picture, and where it is. (0, 0) is the top left corner, and (1, 1) the bottom right."""

    model_config = ConfigDict(allow_inf_nan=False)

    x: float = Field(ge=0, le=1)
    y: float = Field(ge=0, le=1)
    position: str = Field(max_length=200, description="A latitude and a longitude, as the person gave them")


class Placement(BaseModel):
    """Where a picture lies."""

    points: tuple[ControlPoint, ControlPoint]
    corners: list[tuple[float, float]] = Field(description="Top left, top right, bottom left; longitude and latitude")
    metres_per_px: float
    size_m: tuple[float, float]
    top_azimuth_deg: float = Field(description="The direction of the picture's top, clockwise from north")


def place(size: tuple[int, int], points: tuple[ControlPoint, ControlPoint], cameras: Collection[Position]) -> Placement:
    """Scale, turn and move a picture so that both points lie at their positions, or raise `InputError`."""
    width, height = size
    first, second = (read_position(point.position) for point in points)
    # As complex numbers with y upwards, one factor both scales and turns.
    first_px, second_px = (complex(point.x * width, -point.y * height) for point in points)
    if abs(second_px - first_px) < MIN_APART_FRACTION * max(size):
        raise InputError("the points are too close in the picture to fix its scale: choose two that are far apart")
    if (apart_m := _distance_m(first, second)) < MIN_APART_M:
        raise InputError(f"the positions are {apart_m:.1f} m apart, and the scale needs at least {MIN_APART_M:g} m")
    if (side_m := apart_m / abs(second_px - first_px) * max(size)) > MAX_SIDE_M:
        raise InputError(
            f"the picture would be {side_m / 1000:,.0f} km across, and the limit is {MAX_SIDE_M / 1000:g} km: "
            "check each position's signs and digits"
        )
    if (away_m := min((_distance_m(first, camera) for camera in cameras), default=0)) > side_m + MAX_FROM_CAMERAS_M:
        raise InputError(
            f"the picture would be {away_m / 1000:,.0f} km from the site's cameras: "
            "check the signs, and that the latitude is first"
        )
    plane = Plane(first)
    factor = complex(*plane.place(second)[:2]) / (second_px - first_px)
    corners_m = factor * (np.array([0, width, -1j * height]) - first_px)
    return Placement(
        points=points,
        corners=plane.to_degrees(np.column_stack([corners_m.real, corners_m.imag])).tolist(),
        metres_per_px=abs(factor),
        size_m=(abs(factor) * width, abs(factor) * height),
        top_azimuth_deg=-math.degrees(cmath.phase(factor)) % 360,
    )


def _distance_m(first: Position, second: Position) -> float:
    return float(np.linalg.norm(geodesy.geodetic_to_enu(first, second)))
