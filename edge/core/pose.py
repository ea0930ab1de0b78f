"""Where a camera stands and looks, and so the direction of each of its pixels."""

import math
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from drone_edge.core.detections import Box, side_px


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
    """A camera's position, the direction in which it looks, and its lens."""

    heading_deg: float = Field(ge=-360, le=360, description="Of the image's centre, clockwise from true north")
    tilt_deg: float = Field(ge=-90, le=90, description="Of the image's centre, above the horizon")
    field_of_view_deg: float = Field(gt=0, lt=180, description="From the image's left edge to its right")
    error_deg: float = Field(default=1.0, gt=0, le=45, description="One standard deviation of heading and tilt")

    def bearing(self, box: Box, frame_size: tuple[int, int]) -> Angles:
        """Return the direction of a box's centre, for a pinhole camera."""
        focal_px = frame_size[0] / 2 / math.tan(math.radians(self.field_of_view_deg) / 2)
        right = (box[0] + box[2] - frame_size[0]) / 2
        up = (frame_size[1] - box[1] - box[3]) / 2
        tilt = math.radians(self.tilt_deg)
        ahead = focal_px * math.cos(tilt) - up * math.sin(tilt)
        above = focal_px * math.sin(tilt) + up * math.cos(tilt)
        centre_error_px = 1 + side_px(box) / 10
        return Angles(
            azimuth_deg=(self.heading_deg + math.degrees(math.atan2(right, ahead))) % 360,
            elevation_deg=math.degrees(math.atan2(above, math.hypot(right, ahead))),
            bearing_error_deg=math.hypot(self.error_deg, math.degrees(centre_error_px / focal_px)),
        )
