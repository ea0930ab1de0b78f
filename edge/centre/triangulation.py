"""Triangulate one object's position from the bearings of several cameras."""

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from drone_edge.centre import geodesy
from drone_edge.core.pose import Position

MAX_SKEW_S = 2.0  # between the times of bearings that are triangulated together
SPEED_M_S = 15.0  # one standard deviation of a drone's speed across a bearing
MIN_ANGLE_DEG = 10.0
MIN_RANGE_M = 5.0
MAX_RANGE_M = 5000.0
MAX_MISS_SIGMAS = 3.5  # standard deviations by which bearings of one object may miss each other
_SIGMAS_95 = math.sqrt(7.815)  # standard deviations to the ellipsoid that holds 95% in three dimensions


class TrackKey(NamedTuple):
    """Identifies a track among those of all nodes."""

    node: str
    camera: str
    track_id: str


@dataclass(frozen=True)
class Bearing:
    """The direction from a camera to an object at one time. Errors are one standard deviation."""

    camera: Position
    azimuth_deg: float
    elevation_deg: float
    error_deg: float
    time_s: float
    time_error_s: float = 0.0
    noise_deg: float = 0.1  # the part of the error that changes from frame to frame

    @cached_property
    def ray(self) -> np.ndarray:
        """The ray in ECEF coordinates, as two rows: its origin and its unit direction."""
        origin, axes = _camera_frame(self.camera.latitude_deg, self.camera.longitude_deg, self.camera.altitude_m)
        return np.array([origin, geodesy.enu_direction(self.azimuth_deg, self.elevation_deg) @ axes])


@dataclass(frozen=True)
class Fix:
    """A triangulated position, with its error ellipse.

    The object is inside the ellipse, and within `vertical_m` of the altitude, at least 95% of the time.
    """

    tracks: tuple[TrackKey, ...]
    time_s: float
    latitude_deg: float
    longitude_deg: float
    altitude_m: float
    height_m: float  # above the lowest of the cameras
    major_m: float  # the ellipse's semi-major axis
    minor_m: float
    major_azimuth_deg: float
    vertical_m: float
    speed_m_s: float | None = None  # over the ground. It and the course are None in the first second
    course_deg: float | None = None  # clockwise from true north

    @property
    def position(self) -> Position:
        return Position(latitude_deg=self.latitude_deg, longitude_deg=self.longitude_deg, altitude_m=self.altitude_m)


def to_arrays(bearings: Sequence[Bearing]) -> tuple[np.ndarray, ...]:
    """Return the bearings' origins, directions, errors in radians, times and errors of time."""
    origins, directions = np.array([bearing.ray for bearing in bearings]).swapaxes(0, 1)
    rows = [(math.radians(bearing.error_deg), bearing.time_s, bearing.time_error_s) for bearing in bearings]
    errors_rad, times_s, time_errors_s = np.array(rows).T
    return origins, directions, errors_rad, times_s, time_errors_s


def nearest_in_time(bearings: Sequence[Bearing], time_s: float) -> Bearing:
    """Return the bearing whose time is nearest. They are given oldest first."""
    index = bisect.bisect_left(bearings, time_s, hi=len(bearings) - 1, key=attrgetter("time_s"))
    before, after = bearings[max(index - 1, 0)], bearings[index]
    return before if time_s - before.time_s <= after.time_s - time_s else after


def triangulate(tracks: Mapping[TrackKey, Sequence[Bearing]], time_s: float | None = None) -> Fix | None:
    """Find one object's position by weighted least squares, by default at the latest time that all tracks cover.

    `tracks` holds the recent bearings of each track, oldest first. There is no fix if they do not settle a position.
    """
    if time_s is None:
        time_s = min(bearings[-1].time_s for bearings in tracks.values())
    chosen = [nearest_in_time(bearings, time_s) for bearings in tracks.values()]
    origins, directions, errors_rad, times_s, time_errors_s = to_arrays(chosen)
    is_near_parallel = abs(directions @ directions.T).min() > math.cos(math.radians(MIN_ANGLE_DEG))
    if is_near_parallel or np.ptp(times_s) > MAX_SKEW_S:
        return None

    projectors = np.eye(3) - directions[:, :, None] * directions[:, None]  # onto the plane across each ray
    motion_variance = SPEED_M_S**2 * ((times_s - time_s) ** 2 + time_errors_s**2) + 0.01
    ranges_m = np.ones(len(chosen))
    for _ in range(3):  # the weights depend on the ranges, which depend on the solution
        weights = projectors / ((ranges_m * errors_rad) ** 2 + motion_variance)[:, None, None]
        covariance = np.linalg.inv(weights.sum(axis=0))
        point = origins[0] + covariance @ np.einsum("nij,nj->i", weights, origins - origins[0])
        ranges_m = ((point - origins) * directions).sum(axis=1)
    mahalanobis_squared = np.einsum("ni,nij,nj->n", point - origins, weights, point - origins)
    if mahalanobis_squared.max() > MAX_MISS_SIGMAS**2 or ranges_m.min() < MIN_RANGE_M or ranges_m.max() > MAX_RANGE_M:
        return None

    position = geodesy.ecef_to_geodetic(point)
    axes = geodesy.enu_axes(position)
    enu_covariance = axes @ covariance @ axes.T
    variances, ellipse_axes = np.linalg.eigh(enu_covariance[:2, :2])
    minor_m, major_m = (_SIGMAS_95 * np.sqrt(variances)).tolist()
    if major_m > ranges_m.max():  # so uncertain that it says nothing of the range
        return None
    return Fix(
        tuple(tracks),
        time_s,
        **position.model_dump(),
        height_m=position.altitude_m - min(bearing.camera.altitude_m for bearing in chosen),
        major_m=major_m,
        minor_m=minor_m,
        major_azimuth_deg=math.degrees(math.atan2(*ellipse_axes[:, 1])) % 180,
        vertical_m=_SIGMAS_95 * math.sqrt(enu_covariance[2, 2]),
    )


@lru_cache(maxsize=4096)  # by plain numbers, as comparing two `Position`s takes longer than the rest of a ray
def _camera_frame(latitude_deg: float, longitude_deg: float, altitude_m: float) -> tuple[np.ndarray, np.ndarray]:
    camera = Position(latitude_deg=latitude_deg, longitude_deg=longitude_deg, altitude_m=altitude_m)
    return geodesy.geodetic_to_ecef(camera), geodesy.enu_axes(camera)
