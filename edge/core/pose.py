"""Where a camera stands and looks, and so the direction of each of its pixels."""

import math
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from drone_edge.core.detections import Box, side_px

MIN_DISTORTION = -0.7
MAX_DISTORTION = 0.2  # above this, the corners of a portrait frame would fold back


class Angles(NamedTuple):
    """The direction from a camera to an object. The error is one standard deviation of each angle."""

    azimuth_deg: float
    elevation_deg: float
    bearing_error_deg: float


class Position(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    latitude_deg: float = Field(ge=-90, le=90, description="WGS 84")
    longitude_deg: float = Field(ge=-180, le=180)
    altitude_m: float = Field(description="Of the camera, above the same level for every node of a site")


class Pose(Position):
    """A camera's position, the direction in which it looks, and its lens.

    The lens follows the division model. A pixel at the distance `r` from the image's centre, in units of half the
    image's width, shows what a pinhole lens would show at `r / (1 + distortion * r**2)`.
    """

    heading_deg: float = Field(ge=-360, le=360, description="Of the image's centre, clockwise from true north")
    tilt_deg: float = Field(ge=-90, le=90, description="Of the image's centre, above the horizon")
    field_of_view_deg: float = Field(gt=0, lt=180, description="From the image's left edge to its right")
    error_deg: float = Field(default=1.0, gt=0, le=45, description="One standard deviation of heading and tilt")
    roll_deg: float = Field(default=0.0, ge=-180, le=180, description="Clockwise, as seen from behind the camera")
    distortion: float = Field(default=0.0, ge=MIN_DISTORTION, le=MAX_DISTORTION, description="Negative for barrel")

    def focal_px(self, frame_width_px: float) -> float:
        """Return the focal length, which is the number of pixels in a radian at the image's centre."""
        return frame_width_px / 2 / math.tan(math.radians(self.field_of_view_deg) / 2) / (1 + self.distortion)

    def bearing(self, box: Box, frame_size: tuple[int, int]) -> Angles:
        """Return the direction of a box's centre."""
        azimuth_deg, elevation_deg = self.direction(((box[0] + box[2]) / 2, (box[1] + box[3]) / 2), frame_size)
        centre_error_px = 1 + side_px(box) / 10
        centre_error_deg = math.degrees(centre_error_px / self.focal_px(frame_size[0]))
        return Angles(azimuth_deg, elevation_deg, math.hypot(self.error_deg, centre_error_deg))

    def direction(self, pixel: tuple[float, float], frame_size: tuple[int, int]) -> tuple[float, float]:
        """Return the azimuth and the elevation of a pixel, in degrees. (0, 0) is the image's top left corner."""
        width, height = frame_size
        right, up = _rotate(pixel[0] - width / 2, height / 2 - pixel[1], -self.roll_deg)
        depth = self.focal_px(width) * (1 + self.distortion * (right**2 + up**2) / (width / 2) ** 2)
        ahead, above = _rotate(depth, up, self.tilt_deg)
        azimuth_deg = (self.heading_deg + math.degrees(math.atan2(right, ahead))) % 360
        return azimuth_deg, math.degrees(math.atan2(above, math.hypot(right, ahead)))

    def pixel(
        self, azimuth_deg: float, elevation_deg: float, frame_size: tuple[int, int]
    ) -> tuple[float, float] | None:
        """Return the pixel that shows a direction, or None if the lens has none. It may lie outside the frame."""
        width, height = frame_size
        horizontal, above = _rotate(1, 0, elevation_deg)
        ahead, right = _rotate(horizontal, 0, azimuth_deg - self.heading_deg)
        depth, up = _rotate(ahead, above, -self.tilt_deg)
        right, up = _rotate(right, up, self.roll_deg)
        focal_px = self.focal_px(width)
        # The distance from the centre is the root of a quadratic, in the form that also holds without distortion.
        discriminant = depth**2 - 4 * self.distortion * (right**2 + up**2) * (2 * focal_px / width) ** 2
        if discriminant < 0 or (divisor := depth + math.sqrt(discriminant)) <= 0:
            return None
        scale = 2 * focal_px / divisor
        return width / 2 + scale * right, height / 2 - scale * up


def _rotate(x: float, y: float, angle_deg: float) -> tuple[float, float]:
    """Turn a vector from the x axis towards the y axis."""
    angle = math.radians(angle_deg)
    cos, sin = math.cos(angle), math.sin(angle)
    return x * cos - y * sin, x * sin + y * cos
