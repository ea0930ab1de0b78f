"""A drone and some birds over a field, as each of two cameras sees them. Places are metres east, north and up."""

import math

import numpy as np
from PIL import Image

from drone_edge.centre import geodesy
from drone_edge.core.pose import Pose, Position
from drone_edge.synthetic import shapes
from drone_edge.synthetic.sky import backdrop, paste

SIZE = (960, 540)
DURATION_S = 18.0
FIELD = Position(latitude_deg=52.0, longitude_deg=5.0, altitude_m=0.0)
POLES = {"west-pole": ((-45.0, 0.0, 4.0), 35.0), "east-pole": ((45.0, 0.0, 4.0), 325.0)}  # place and heading

_TILT_DEG, _FIELD_OF_VIEW_DEG = 8.0, 34.0
_DRONE_M, _BIRD_M = 1.6, 1.3  # the side of the square that each is drawn in
# Seconds, then the drone's place: it comes down into view, crosses, hovers and climbs away.
_WAYPOINTS = np.array(
    [(0, 16, 72, 34), (2.5, 13, 68, 21), (8, -4, 58, 15), (11, -4.5, 58, 15), (15, -14, 66, 21), (18, -18, 70, 40)]
)
_BIRDS = [((-60, 60, 11), (9, 0.5, 0.3)), ((-85, 74, 23), (10, -0.6, 0)), ((95, 70, 19), (-9, -0.5, -0.2))]


def drone_place(time_s: float) -> np.ndarray:
    """Averaged over a second and a half, as a drone does not turn on the spot."""
    times_s = time_s + np.linspace(-0.75, 0.75, 15)
    return np.array([np.interp(times_s, _WAYPOINTS[:, 0], axis).mean() for axis in _WAYPOINTS.T[1:]])


class PoleCamera:
    def __init__(self, name: str) -> None:
        place, heading_deg = POLES[name]
        self._place = np.array(place)
        self.pose = Pose(
            **geodesy.offset(FIELD, self._place).model_dump(),
            heading_deg=heading_deg,
            tilt_deg=_TILT_DEG,
            field_of_view_deg=_FIELD_OF_VIEW_DEG,
        )
        turns = (heading_deg + 90, 0), (heading_deg, _TILT_DEG - 90), (heading_deg, _TILT_DEG)
        self._axes = np.array([geodesy.direction(*turn) for turn in turns])  # right, down and ahead
        self._focal_px = SIZE[0] / 2 / math.tan(math.radians(_FIELD_OF_VIEW_DEG) / 2)
        self._rng = np.random.default_rng(list(POLES).index(name))
        self._sky = np.asarray(backdrop(SIZE, self._rng))
        self._grain = self._rng.integers(3, size=self._sky.shape, dtype=np.uint8)
        self._drone = shapes.multirotor(np.random.default_rng(0))

    def render(self, time_s: float) -> Image.Image:
        """The sky is empty before the flight and after it."""
        # With a sensor's grain, as a node takes repeated frames for a frozen camera.
        image = Image.fromarray(self._sky + np.roll(self._grain, self._rng.integers(self._grain.size)))
        for number, (start, velocity) in enumerate(_BIRDS):
            bird = shapes.bird(np.random.default_rng([0, number]), beat=time_s * (19 + 3 * number))
            place = np.add(start, np.multiply(velocity, time_s))
            place[2] += 0.5 * math.sin(1.3 * time_s + number)
            self._show(image, bird, place, _BIRD_M, math.atan2(velocity[0], velocity[1]))
        self._show(image, self._drone, drone_place(time_s), _DRONE_M, 0.2 + 0.05 * time_s)
        return image

    def _show(
        self, image: Image.Image, parts: list[shapes.Part], place: np.ndarray, side_m: float, course: float
    ) -> None:
        right, down, ahead = self._axes @ (place - self._place)
        if max(abs(right), abs(down)) < ahead / 2:
            east, north, up = place - self._place
            view = shapes.View(math.atan2(east, north) - course, math.atan2(up, math.hypot(east, north)) + 0.15)
            px_per_m = self._focal_px / ahead
            centre = SIZE[0] / 2 + right * px_per_m, SIZE[1] / 2 + down * px_per_m
            paste(image, shapes.draw(parts, view), centre, round(side_m * px_per_m))
