"""Positions from bearings that cross in space and time. Doubt gives no position."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from drone_edge.centre import geodesy
from drone_edge.core.pose import Position

MAX_SKEW_S = 2.0  # between bearings that may cross
SPEED_M_S = 15.0  # one standard deviation of a drone's speed across a bearing
MIN_ANGLE_DEG = 10.0
MIN_RANGE_M, MAX_RANGE_M = 5.0, 5000.0
MAX_MISS = 3.5  # standard deviations by which bearings of one object may miss each other
MAX_BEARINGS = 200  # at once; among more, nearly every crossing is a chance one
_SPREAD = math.sqrt(7.815)  # standard deviations to the ellipsoid that holds 95% in three dimensions


class TrackKey(NamedTuple):
    node: str
    camera: str
    track_id: str


@dataclass(frozen=True)
class Bearing:
    """Errors are one standard deviation."""

    camera: Position
    azimuth_deg: float
    elevation_deg: float
    error_deg: float
    time_s: float
    time_error_s: float = 0.0

    @cached_property
    def ray(self) -> np.ndarray:
        """Rows: its start and its direction."""
        heading = geodesy.direction(self.azimuth_deg, self.elevation_deg) @ geodesy.local_axes(self.camera)
        return np.array([geodesy.to_metres(self.camera), heading])


@dataclass(frozen=True)
class Fix:
    """The object is inside the ellipse, and within `vertical_m` of the altitude, at least 95% of the time."""

    tracks: tuple[TrackKey, ...]
    time_s: float
    latitude_deg: float
    longitude_deg: float
    altitude_m: float
    height_m: float  # above the lowest of the cameras
    major_m: float  # half the ellipse's length
    minor_m: float
    major_azimuth_deg: float
    vertical_m: float


def find_fixes(tracks: Mapping[TrackKey, Sequence[Bearing]]) -> list[Fix]:
    """`tracks` holds the recent bearings of each track, oldest first."""
    if not 2 <= len(tracks) <= MAX_BEARINGS:
        return []
    keys, fixes = list(tracks), []
    for group in _groups(_could_meet([bearings[-1] for bearings in tracks.values()])):
        members = {keys[number]: tracks[keys[number]] for number in group}
        # Two tracks of one camera are two objects, and then nothing says which of them the others see.
        is_clear = len({(track.node, track.camera) for track in members}) == len(members) > 1
        if is_clear and (fix := _triangulate(members)):
            fixes.append(fix)
    return fixes


def _columns(bearings: Sequence[Bearing]) -> tuple[np.ndarray, ...]:
    starts, headings = np.stack([bearing.ray for bearing in bearings], axis=1)
    return starts, headings, *np.array([(math.radians(b.error_deg), b.time_s, b.time_error_s) for b in bearings]).T


def _could_meet(bearings: Sequence[Bearing]) -> np.ndarray:
    """For each pair, whether one object explains both. Pairs too near parallel to give a fix count, as rivals."""
    starts, headings, errors, times_s, time_errors_s = _columns(bearings)
    apart = starts[None] - starts[:, None]
    along, cosine = np.einsum("ijk,ik->ij", apart, headings), headings @ headings.T
    nearest_m = (along + cosine * along.T) / np.maximum(1 - cosine**2, 1e-12)
    skew_s = abs(times_s[:, None] - times_s)
    drift = SPEED_M_S**2 * (skew_s**2 + time_errors_s[:, None] ** 2 + time_errors_s**2)

    def meet_at(range_m: np.ndarray) -> np.ndarray:
        reach = range_m[..., None] * headings[:, None]
        miss = ((reach - reach.swapaxes(0, 1) - apart) ** 2).sum(axis=2)
        blur = (range_m * errors[:, None]) ** 2
        return miss <= MAX_MISS**2 * (blur + blur.T + drift)

    in_range = (nearest_m >= MIN_RANGE_M) & (nearest_m <= MAX_RANGE_M)
    far_away = meet_at(np.full_like(nearest_m, MAX_RANGE_M))
    return (skew_s <= MAX_SKEW_S) & ((in_range & in_range.T & meet_at(nearest_m)) | far_away)


def _groups(is_linked: np.ndarray) -> Iterator[list[int]]:
    left = set(range(len(is_linked)))
    while left:
        group = [left.pop()]
        for member in group:
            found = left.intersection(np.flatnonzero(is_linked[member]).tolist())
            left -= found
            group += found
        yield sorted(group)


def _triangulate(tracks: Mapping[TrackKey, Sequence[Bearing]]) -> Fix | None:
    """Weighted least squares, at the latest moment that every track covers."""
    time_s = min(bearings[-1].time_s for bearings in tracks.values())
    chosen = [min(bearings, key=lambda bearing: abs(bearing.time_s - time_s)) for bearings in tracks.values()]
    starts, headings, errors, times_s, time_errors_s = _columns(chosen)
    if abs(headings @ headings.T).min() > math.cos(math.radians(MIN_ANGLE_DEG)):
        return None
    across = np.eye(3) - headings[:, :, None] * headings[:, None]
    drift = SPEED_M_S**2 * ((times_s - time_s) ** 2 + time_errors_s**2) + 0.01
    ranges_m = np.ones(len(chosen))
    for _ in range(3):
        weights = across / ((ranges_m * errors) ** 2 + drift)[:, None, None]
        covariance = np.linalg.inv(weights.sum(axis=0))
        point = starts[0] + covariance @ np.einsum("nij,nj->i", weights, starts - starts[0])
        ranges_m = ((point - starts) * headings).sum(axis=1)
    misfit = np.einsum("ni,nij,nj->n", point - starts, weights, point - starts).max()
    if misfit > MAX_MISS**2 or ranges_m.min() < MIN_RANGE_M or ranges_m.max() > MAX_RANGE_M:
        return None

    place = geodesy.to_position(point)
    axes = geodesy.local_axes(place)
    local = axes @ covariance @ axes.T
    variances, directions = np.linalg.eigh(local[:2, :2])
    minor_m, major_m = (_SPREAD * np.sqrt(variances)).tolist()
    if major_m > ranges_m.max():  # so vague that it says nothing of the range
        return None
    return Fix(
        tuple(tracks),
        time_s,
        **place.model_dump(),
        height_m=place.altitude_m - min(bearing.camera.altitude_m for bearing in chosen),
        major_m=major_m,
        minor_m=minor_m,
        major_azimuth_deg=math.degrees(math.atan2(*directions[:, 1])) % 180,
        vertical_m=_SPREAD * math.sqrt(local[2, 2]),
    )
