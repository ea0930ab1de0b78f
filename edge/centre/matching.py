"""Score whether two tracks show one object.

A score is a log-likelihood ratio: above zero, one object is likelier than two. Minus infinity rules it out.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from drone_edge.centre import geodesy
from drone_edge.centre.open_track import OpenTrack
from drone_edge.centre.triangulation import (
    MAX_RANGE_M,
    MAX_SKEW_S,
    MIN_RANGE_M,
    SPEED_M_S,
    Bearing,
    Fix,
    nearest_in_time,
    to_arrays,
)

_CROSSING = 1.5  # the best score for bearings that cross, before they have moved
_MAX_MISS_SIGMAS = 5.0
_MAX_FIX_AGE_S = 3.0
_USUAL_RANGE_M = 100.0  # where bearings that do not cross are compared
_MAX_SPEED_M_S = 30.0
_SWERVE_M_S = 3.0  # one standard deviation of a drone's departure from its course
# The same in the image, in frame widths.
_IMAGE_ERROR = 0.005
_MAX_IMAGE_SPEED_PER_S = 0.15
_IMAGE_SWERVE_PER_S = 0.003

PATH_S = 6.0  # of each track, that `path_scores` compares
_STEPS = 12
_STEP_S = PATH_S / _STEPS
_MAX_SAMPLE_GAP_S = 0.3  # from a step to the nearest bearing
_BIAS_SPAN_RAD = 0.5  # a wrong roll or lens makes a camera's error differ over this angle
_LATENCY_ERROR_S = 0.3  # cameras differ in how late they deliver a frame
# How the mismatch between the bearings of two different drones is spread: its value, its rate and its acceleration.
_STRANGER_RAD = np.radians([10.0, 0.5, 0.1])


def image_score(earlier: OpenTrack, later: OpenTrack) -> float:
    """Score two tracks of one camera, by how near the later one began to where the earlier one was heading."""
    last = earlier.points[-1]
    before = next(point for point in earlier.points if last.time_s - point.time_s <= 1.5)
    first = later.first_point or later.points[0]
    gap_s = first.time_s - last.time_s
    if abs(first.place - last.place) > _IMAGE_ERROR + earlier.side + _MAX_IMAGE_SPEED_PER_S * gap_s:
        return -math.inf
    velocity = (last.place - before.place) / max(last.time_s - before.time_s, 0.25)
    miss = abs(last.place + velocity * gap_s - first.place)
    error = _IMAGE_ERROR + earlier.side + gap_s * (_IMAGE_SWERVE_PER_S + abs(velocity) / 5)
    return _place_score(miss, error, gap_s)


def fix_score(fix: Fix, bearing: Bearing) -> float:
    """Score a bearing by how near it points to where a fix's course puts the drone at that time."""
    gap_s = bearing.time_s - fix.time_s
    origin, direction = bearing.ray
    point, velocity = _ecef_motion(fix)
    toward = point - origin
    error_m = math.hypot(fix.major_m / 3, math.radians(bearing.error_deg) * math.hypot(*toward))
    if math.dist(toward, max(toward @ direction, 0) * direction) > _MAX_SPEED_M_S * abs(gap_s) + 5 * error_m:
        return -math.inf
    toward += gap_s * velocity
    range_m = max(math.hypot(*toward), MIN_RANGE_M)
    error_rad = math.hypot(error_m, _SWERVE_M_S * gap_s) / range_m
    return _place_score(math.dist(toward / range_m, direction), error_rad, abs(gap_s))


def bearing_scores(bearing: Bearing, others: Sequence[OpenTrack]) -> list[float]:
    """Score a track's first bearing against the tracks of other cameras, which may have been lost a while before."""
    fixes = {o: o.fix for o in others if o.fix and o.last_seen_s - o.fix.time_s < _MAX_FIX_AGE_S}
    by_fix = {fix: fix_score(fix, bearing) for fix in set(fixes.values())}
    scores = {other: by_fix[fix] for other, fix in fixes.items()}
    if rest := [other for other in others if other not in fixes]:
        nearest = [nearest_in_time(other.bearings, bearing.time_s) for other in rest]
        misses = _miss_sigmas([bearing] * len(rest), nearest).tolist()
        for other, seen, miss in zip(rest, nearest, misses, strict=True):
            scores[other] = _crossing_score(miss, abs(bearing.time_s - seen.time_s))
    return [scores[other] for other in others]


def path_scores(tracks: Sequence[OpenTrack], pairs: np.ndarray) -> list[float]:
    """Score pairs of tracks of different cameras, by whether their bearings keep agreeing as they move.

    Two bearings of one object lie in one plane with the line between their cameras. A camera's wrong aim takes them
    out of that plane by an amount that hardly changes, while the bearings of two drones drift apart.
    `pairs` has two indices into `tracks` in each row. A pair that was never seen at the same time scores zero.
    """
    ages_s = _STEP_S * np.arange(_STEPS)[::-1]
    end_s = max(track.bearings[-1].time_s for track in tracks)
    samples = [_resample(track.bearings, end_s - ages_s) for track in tracks]
    directions, is_sampled = map(np.array, zip(*samples, strict=True))
    latest = [track.bearings[-1] for track in tracks]
    origins, _, errors_rad, _, time_errors_s = to_arrays(latest)
    noises_rad = np.radians([bearing.noise_deg for bearing in latest])
    bias_covariances = errors_rad[:, None, None] ** 2 * np.exp((_gram(directions) - 1) / _BIAS_SPAN_RAD**2)
    rates = np.gradient(directions, _STEP_S, axis=1)

    first, second = pairs.T
    baseline = origins[second] - origins[first]
    baseline = (baseline / (np.linalg.norm(baseline, axis=1, keepdims=True) + 1e-9))[:, None]
    is_shared = is_sampled[first] & is_sampled[second]
    # How the mismatch changes with each camera's direction.
    gradients = np.cross(directions[second], baseline), np.cross(baseline, directions[first])
    mismatch = _dot(directions[first], gradients[0]) * is_shared
    covariance = np.zeros((len(pairs), _STEPS, _STEPS))
    noise = np.full(mismatch.shape, 1e-10)
    for index, gradient in zip((first, second), gradients, strict=True):
        timing = _dot(gradient, rates[index]) * np.hypot(time_errors_s[index], _LATENCY_ERROR_S)[:, None]
        covariance += _gram(gradient) * bias_covariances[index] + _gram(timing[..., None])
        noise += _dot(gradient, gradient) * noises_rad[index, None] ** 2
    scale = np.sqrt(_dot(gradients[0], gradients[0]) * _dot(gradients[1], gradients[1]))
    drift = scale[..., None] * _STRANGER_RAD * ages_s[:, None] ** np.arange(3)

    covariance = covariance * _gram(is_shared[..., None] * 1.0) + noise[..., None] * np.eye(_STEPS)
    stranger_covariance = covariance + _gram(drift * is_shared[..., None])
    scores = _log_density(mismatch, covariance) - _log_density(mismatch, stranger_covariance)
    misses = _miss_sigmas([latest[index] for index in first], [latest[index] for index in second])
    return np.where(misses <= _MAX_MISS_SIGMAS, scores, -math.inf).tolist()


@lru_cache(maxsize=1024)
def _ecef_motion(fix: Fix) -> tuple[np.ndarray, np.ndarray]:
    """Return a fix's position and velocity."""
    course = geodesy.enu_direction(fix.course_deg or 0, 0) @ geodesy.enu_axes(fix.position)
    return geodesy.geodetic_to_ecef(fix.position), (fix.speed_m_s or 0) * course


def _crossing_score(miss_sigmas: float, gap_s: float) -> float:
    """Score two single bearings that are this far apart in space and in time."""
    if gap_s <= MAX_SKEW_S:
        return _CROSSING - miss_sigmas**2 / 2 - gap_s if miss_sigmas <= _MAX_MISS_SIGMAS else -math.inf
    return _reachable_score(gap_s) - miss_sigmas**2 / 2 if miss_sigmas <= _MAX_SPEED_M_S / SPEED_M_S else -math.inf


def _miss_sigmas(firsts: Sequence[Bearing], seconds: Sequence[Bearing]) -> np.ndarray:
    """Return, for each pair, by how many standard deviations the bearings miss each other where they are closest.

    It allows for the drone's flight between the times of the two.
    """
    origin, direction, error_rad, time_s, time_error_s = to_arrays(firsts)
    other_origin, other_direction, other_error_rad, other_time_s, other_time_error_s = to_arrays(seconds)
    baseline = other_origin - origin
    along_m = _dot(baseline, direction)
    other_along_m = _dot(baseline, other_direction)
    cosine = _dot(direction, other_direction)
    closest_m = (along_m - cosine * other_along_m) / np.maximum(1 - cosine**2, 1e-12)
    do_cross = np.minimum(closest_m, closest_m * cosine - other_along_m) >= MIN_RANGE_M
    least_m = np.where(do_cross, MIN_RANGE_M, _USUAL_RANGE_M)
    range_m = np.array([closest_m.clip(least_m, MAX_RANGE_M), np.full_like(closest_m, MAX_RANGE_M)])
    other_range_m = (range_m * cosine - other_along_m).clip(least_m, MAX_RANGE_M)
    miss = range_m[..., None] * direction - other_range_m[..., None] * other_direction - baseline
    motion_variance = SPEED_M_S**2 * ((time_s - other_time_s) ** 2 + time_error_s**2 + other_time_error_s**2)
    variance = (range_m * error_rad) ** 2 + (other_range_m * other_error_rad) ** 2 + motion_variance
    return np.sqrt(_dot(miss, miss) / variance).min(axis=0)


def _resample(bearings: Sequence[Bearing], times_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a track's directions at these times, and whether it was seen close enough to each."""
    seen_s = np.array([bearing.time_s for bearing in bearings])
    seen = np.array([bearing.ray[1] for bearing in bearings])
    directions = np.array([np.interp(times_s, seen_s, axis) for axis in seen.T]).T
    is_near = abs(times_s[:, None] - seen_s).min(axis=1) <= _MAX_SAMPLE_GAP_S
    is_sampled = is_near & (seen_s[0] <= times_s) & (times_s <= seen_s[-1])
    return directions / (np.linalg.norm(directions, axis=1, keepdims=True) + 1e-12), is_sampled


def _place_score(miss: float, error: float, gap_s: float) -> float:
    """Score a miss in two dimensions, against an object that could be anywhere in a view one unit wide.

    A drone may turn sharply while it is out of sight, so a wide miss still leaves a low score.
    """
    scores = [-math.log(2 * math.pi * spread**2) - (miss / spread) ** 2 / 2 for spread in (error, 4 * error)]
    return max(scores[0], scores[1] - 2, _reachable_score(gap_s))


def _reachable_score(gap_s: float) -> float:
    """Score a drone that could merely have flown from one track to the other in this time."""
    return -4 - gap_s / 4


def _log_density(values: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return the log-density of each row under a normal distribution, without its constant."""
    whitened = np.linalg.solve(covariance, values[..., None])[..., 0]
    return -(_dot(values, whitened) + np.linalg.slogdet(covariance)[1]) / 2


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * second).sum(axis=-1)


def _gram(vectors: np.ndarray) -> np.ndarray:
    return vectors @ vectors.swapaxes(-1, -2)
