"""Solve a pose from what a person has typed on a camera's page."""

import re
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, Field

from drone_edge.centre.coordinates import read_position
from drone_edge.centre.pose_solver import MAX_POINTS, Landmark, Point, Solution, solve_pose
from drone_edge.core.errors import InputError, prefixing_errors
from drone_edge.core.pose import Position

_Typed = Annotated[str, Field(max_length=200)]


class _TypedPosition(BaseModel):
    position: _Typed = ""
    altitude: _Typed = ""

    def coordinates(self) -> dict[str, float]:
        return read_position(self.position).model_dump() | {"altitude_m": read_metres(self.altitude, "altitude")}


class _TypedPoint(_TypedPosition):
    pixel: tuple[float, float]
    error: _Typed = ""
    sun_time: AwareDatetime | None = None

    def point(self) -> Point:
        if self.sun_time:
            return Point(pixel=self.pixel, sun_time=self.sun_time)
        error = {"error_m": read_metres(self.error, "error")} if self.error.strip() else {}
        return Point(pixel=self.pixel, landmark=Landmark(**self.coordinates(), **error))


class PoseForm(BaseModel):
    """The camera's position, and the points in its picture."""

    camera: _TypedPosition
    frame_size: tuple[int, int]
    points: list[_TypedPoint] = Field(max_length=MAX_POINTS)

    def solve(self) -> Solution:
        """Return the solution. Text that cannot be read raises an `InputError` that says whose it is."""
        with prefixing_errors("The camera"):
            camera = Position(**self.camera.coordinates())
        points = []
        for number, typed in enumerate(self.points, 1):
            with prefixing_errors(f"Point {number}"):
                points.append(typed.point())
        return solve_pose(camera, self.frame_size, points)


def read_metres(text: str, name: str) -> float:
    """Return a typed length. `name` says in an error which one it is."""
    number = text.strip().lower().removesuffix("m").strip().replace("\u2212", "-")
    if re.fullmatch(r"[-+]?[1-9][0-9]?,[0-9]{3}", number):
        raise InputError(f"the comma in the {name} “{text}” may mark thousands or decimals: write it without one")
    if not re.fullmatch(r"[-+]?[0-9]+([.,][0-9]+)?", number):
        raise InputError(f"the {name} must be a number of metres, such as 12.5")
    return float(number.replace(",", "."))
