"""Triangulate positions from the bearings of several cameras. Ambiguous bearings give no position."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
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
MAX_BEARINGS = 200  # at once; among more, nearly every intersection is by chance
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

    @cached_property
    def ray(self) -> np.ndarray:
        """The ray in ECEF coordinates, as two rows: its origin and its unit direction."""
        direction = geodesy.enu_direction(self.azimuth_deg, self.elevation_deg) @ geodesy.enu_axes(self.camera)
        return np.array([geodesy.geodetic_to_ecef(self.camera), direction])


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


def triangulate(tracks: Mapping[TrackKey, Sequence[Bearing]]) -> list[Fix]:
    """Return a fix for each group of tracks that must be one object.

    `tracks` holds the recent bearings of each track, oldest first.
    """
    if not 2 <= len(tracks) <= MAX_BEARINGS:
        return []
    keys = list(tracks)
    latest = [bearings[-1] for bearings in tracks.values()]
    fixes = []
    for indices in _connected_components(_match_pairs(latest)):
        group = {keys[index]: tracks[keys[index]] for index in indices}
        cameras = {(key.node, key.camera) for key in group}
        # Two tracks of one camera are two objects, and then nothing says which of them the others see.
        is_unambiguous = len(cameras) == len(group)
        if len(group) > 1 and is_unambiguous and (fix := _triangulate_group(group)):
            fixes.append(fix)
    return fixes


def _to_arrays(bearings: Sequence[Bearing]) -> tuple[np.ndarray, ...]:
    origins, directions = np.stack([bearing.ray for bearing in bearings], axis=1)
    rows = [(math.radians(bearing.error_deg), bearing.time_s, bearing.time_error_s) for bearing in bearings]
    errors_rad, times_s, time_errors_s = np.array(rows).T
    return origins, directions, errors_rad, times_s, time_errors_s


def _match_pairs(bearings: Sequence[Bearing]) -> np.ndarray:
    """Return a matrix that says, for each pair of bearings, whether one object could explain both.

    A pair that is too near parallel to give a fix also matches, as it makes the other matches ambiguous.
    """
    origins, directions, errors_rad, times_s, time_errors_s = _to_arrays(bearings)
    baselines = origins[None] - origins[:, None]
    projections_m = np.einsum("ijk,ik->ij", baselines, directions)
    cosines = directions @ directions.T
    # At [i, j], the range along ray i at which it is closest to ray j.
    closest_m = (projections_m + cosines * projections_m.T) / np.maximum(1 - cosines**2, 1e-12)
    skew_s = abs(times_s[:, None] - times_s)
    motion_variance = SPEED_M_S**2 * (skew_s**2 + time_errors_s[:, None] ** 2 + time_errors_s**2)

    def intersect_at(range_m: np.ndarray) -> np.ndarray:
        offsets = range_m[..., None] * directions[:, None]
        miss_squared = ((offsets - offsets.swapaxes(0, 1) - baselines) ** 2).sum(axis=2)
        angle_variance = (range_m * errors_rad[:, None]) ** 2
        return miss_squared <= MAX_MISS_SIGMAS**2 * (angle_variance + angle_variance.T + motion_variance)

    in_range = (closest_m >= MIN_RANGE_M) & (closest_m <= MAX_RANGE_M)
    intersect_in_range = in_range & in_range.T & intersect_at(closest_m)
    intersect_far_away = intersect_at(np.full_like(closest_m, MAX_RANGE_M))
    return (skew_s <= MAX_SKEW_S) & (intersect_in_range | intersect_far_away)


def _connected_components(adjacency: np.ndarray) -> Iterator[list[int]]:
    unvisited = set(range(len(adjacency)))
    while unvisited:
        component = [unvisited.pop()]
        for index in component:
            neighbours = unvisited.intersection(np.flatnonzero(adjacency[index]).tolist())
            unvisited -= neighbours
            component += neighbours
        yield sorted(component)


def _triangulate_group(tracks: Mapping[TrackKey, Sequence[Bearing]]) -> Fix | None:
    """Find one object's position by weighted least squares, at the latest time that every track covers."""
    time_s = min(bearings[-1].time_s for bearings in tracks.values())
    chosen = [min(bearings, key=lambda bearing: abs(bearing.time_s - time_s)) for bearings in tracks.values()]
    origins, directions, errors_rad, times_s, time_errors_s = _to_arrays(chosen)
    is_near_parallel = abs(directions @ directions.T).min() > math.cos(math.radians(MIN_ANGLE_DEG))
    if is_near_parallel:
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
