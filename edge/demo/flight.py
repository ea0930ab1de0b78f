"""A drone and some birds over a field with distant masts, as each of two cameras sees them.

Positions are ENU: metres east, north and up from `FIELD`.
"""

import math

import numpy as np
import shapely
from PIL import Image, ImageDraw

from drone_edge.centre import geodesy
from drone_edge.centre.areas import Area
from drone_edge.core.pose import Pose, Position
from drone_edge.synthetic import shapes
from drone_edge.synthetic.sky import backdrop, paste

SIZE = (960, 540)
DURATION_S = 18.0
FIELD = Position(latitude_deg=52.0, longitude_deg=5.0, altitude_m=0.0)
POLES = {"west-pole": ((-45.0, 0.0, 4.0), 35.0), "east-pole": ((45.0, 0.0, 4.0), 325.0)}  # position, heading
# The tops of the masts that the west pole sees, from left to right. They stay below the flight.
MASTS = [
    Position(latitude_deg=latitude_deg, longitude_deg=longitude_deg, altitude_m=altitude_m)
    for latitude_deg, longitude_deg, altitude_m in [
        (52.0027, 5.0009, 32),
        (52.0033, 5.0019, 24),
        (52.0022, 5.0015, 26),
        (52.0030, 5.0032, 22),
        (52.0020, 5.0025, 20),
        (52.0021, 5.0034, 36),
    ]
]

_TILT_DEG = 8.0
_FIELD_OF_VIEW_DEG = 34.0
_DRONE_SIDE_M = 1.6  # of the square that it is drawn in
_BIRD_SIDE_M = 1.3
_MAST_BASE_M = 3.0
_MAST_COLOUR = (88, 94, 104)
# Seconds, then the drone's position: it comes down into view, crosses, hovers and climbs away.
_WAYPOINTS = np.array(
    [(0, 16, 72, 34), (2.5, 13, 68, 21), (8, -4, 58, 15), (11, -4.5, 58, 15), (15, -14, 66, 21), (18, -18, 70, 40)]
)
# Each bird's first position, and its velocity.
_BIRDS = [((-60, 60, 11), (9, 0.5, 0.3)), ((-85, 74, 23), (10, -0.6, 0)), ((95, 70, 19), (-9, -0.5, -0.2))]
# The western, southern, eastern and northern edges.
_EDGES_M = {"fence": (-55, -12, 55, 90), "yard": (-30, 25, -8, 52)}


def site_areas() -> list[Area]:
    """Return the field's fence, and the yard inside it."""
    areas = []
    for name, (west, south, east, north) in _EDGES_M.items():
        low, high = (geodesy.enu_to_geodetic(FIELD, np.array(each)) for each in ((west, south, 0), (east, north, 0)))
        outline = shapely.box(low.longitude_deg, low.latitude_deg, high.longitude_deg, high.latitude_deg)
        areas.append(Area(name, outline, "alarm", is_fence=name == "fence"))
    return areas


def drone_enu_m(time_s: float) -> np.ndarray:
    """Return the drone's position. The path is smoothed over 1.5 s, as a drone does not turn instantly."""
    times_s = time_s + np.linspace(-0.75, 0.75, 15)
    return np.array([np.interp(times_s, _WAYPOINTS[:, 0], axis).mean() for axis in _WAYPOINTS.T[1:]])


class PoleCamera:
    """A simulated camera on one of the `POLES`."""

    def __init__(self, name: str) -> None:
        enu_m, heading_deg = POLES[name]
        self._enu_m = np.array(enu_m)
        self.pose = Pose(
            **geodesy.enu_to_geodetic(FIELD, self._enu_m).model_dump(),
            heading_deg=heading_deg,
            tilt_deg=_TILT_DEG,
            field_of_view_deg=_FIELD_OF_VIEW_DEG,
        )
        right = geodesy.enu_direction(heading_deg + 90, 0)
        down = geodesy.enu_direction(heading_deg, _TILT_DEG - 90)
        ahead = geodesy.enu_direction(heading_deg, _TILT_DEG)
        self._axes = np.array([right, down, ahead])
        self._focal_px = SIZE[0] / 2 / math.tan(math.radians(_FIELD_OF_VIEW_DEG) / 2)
        self._rng = np.random.default_rng(list(POLES).index(name))
        scenery = backdrop(SIZE, self._rng)
        for top in MASTS:
            self._draw_mast(scenery, geodesy.geodetic_to_enu(FIELD, top))
        self._sky = np.asarray(scenery)
        self._noise = self._rng.integers(3, size=self._sky.shape, dtype=np.uint8)
        self._drone = shapes.multirotor(np.random.default_rng(0))

    def render(self, time_s: float) -> Image.Image:
        """Return the camera's image at a time of the flight. The sky is empty before the flight and after it."""
        # Add sensor noise, as a node treats identical frames as a frozen camera.
        image = Image.fromarray(self._sky + np.roll(self._noise, self._rng.integers(self._noise.size)))
        for index, (start, velocity) in enumerate(_BIRDS):
            bird = shapes.bird(np.random.default_rng([0, index]), phase=time_s * (19 + 3 * index))
            enu_m = np.add(start, np.multiply(velocity, time_s))
            enu_m[2] += 0.5 * math.sin(1.3 * time_s + index)
            self._draw(image, bird, enu_m, _BIRD_SIDE_M, math.atan2(velocity[0], velocity[1]))
        self._draw(image, self._drone, drone_enu_m(time_s), _DRONE_SIDE_M, 0.2 + 0.05 * time_s)
        return image

    def _draw(
        self, image: Image.Image, parts: list[shapes.Part], enu_m: np.ndarray, side_m: float, course_rad: float
    ) -> None:
        if projected := self._project(enu_m):
            centre, px_per_m = projected
            east, north, up = enu_m - self._enu_m
            azimuth = math.atan2(east, north)
            elevation = math.atan2(up, math.hypot(east, north))
            view = shapes.View(azimuth - course_rad, elevation + 0.15)
            paste(image, shapes.draw(parts, view), centre, round(side_m * px_per_m))

    def _draw_mast(self, image: Image.Image, top_enu_m: np.ndarray) -> None:
        top = self._project(top_enu_m)
        foot = self._project(top_enu_m * (1, 1, 0))
        if top and foot:
            (x, y), px_per_m = foot
            half_px = _MAST_BASE_M / 2 * px_per_m
            ImageDraw.Draw(image).polygon([top[0], (x - half_px, y), (x + half_px, y)], _MAST_COLOUR)

    def _project(self, enu_m: np.ndarray) -> tuple[tuple[float, float], float] | None:
        """Return a position's pixel and the pixels in a metre there, or None if it is far outside the view."""
        right, down, ahead = self._axes @ (enu_m - self._enu_m)
        if max(abs(right), abs(down)) >= ahead / 2:
            return None
        px_per_m = self._focal_px / ahead
        return (SIZE[0] / 2 + right * px_per_m, SIZE[1] / 2 + down * px_per_m), px_per_m
