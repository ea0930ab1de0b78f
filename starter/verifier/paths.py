"""Generate the flight classifier's training paths. Some are recorded, and others simulate what the footage lacks."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from drone_edge.starter.classes import BIRD, CLUTTER, FIXED_WING, MULTIROTOR
from drone_edge.starter.footage import FRAME_S
from drone_edge.starter.synthesis.randomness import log_uniform, pick, pick_index
from drone_edge.starter.verifier.tracks import RecordedTrack
from drone_edge.verification.sampler import PATH_SAMPLES, relative

# Both tuples are indexed by class id.
_CLASS_FRACTIONS = (0.25, 0.12, 0.2, 0.13, 0.1, 0.2)
# The footage's drones are flown by hand and seldom rest. One that hovers or follows a route must count too.
_SIMULATED_FRACTIONS = (0.45, 1, 0.15, 0.35, 0.15, 0.45)
LENS_BLUR_PX = 2.2  # the span that a point of light is measured to have


class PathGenerator:
    """Generates any number of labelled flight paths from recorded tracks."""

    def __init__(self, tracks: Sequence[RecordedTrack]) -> None:
        # For each class id, every track and sample index at which a path may end.
        self._ends: dict[int, list[tuple[RecordedTrack, int]]] = defaultdict(list)
        for track in tracks:
            # Only the cameras that follow birds and aircraft pan under a blank sky, so that would reveal the class.
            unknown_shifts = np.ptp(track.path[:, 3])
            if len(track.path) > 1 and unknown_shifts < 0.3 * len(track.path):
                for index, class_id in enumerate(track.class_ids.tolist()):
                    self._ends[class_id].append((track, index))

    def generate(self, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        """Return a path of `PATH_SAMPLES` waypoints, and its class id."""
        class_id = pick_index(_CLASS_FRACTIONS, rng)
        # The times are drawn alike for every class, as a clip's length means nothing.
        length = pick([PATH_SAMPLES, int(rng.integers(1, PATH_SAMPLES)), int(rng.integers(1, 20))], rng)
        steps = rng.geometric(pick([1, 1, 1, 0.9, 0.6], rng), length) * pick([1, 1, 1, 1, 1, 2, 3], rng)
        times_s = (steps.cumsum() - steps[0]) * FRAME_S
        positions = self.positions(class_id, times_s, rng)
        times_s = times_s * log_uniform(0.85, 1.35, rng)
        unknown_shift_fraction = pick([0, 0, 0, 0, 0, 0.1, 0.5, 1], rng)
        if rng.random() < 0.06 + 0.3 * unknown_shift_fraction:
            positions += _unmeasured_pan(times_s, rng)
        # Every class comes in every size, and a dot's position is known only to a fraction of a pixel.
        size_px = log_uniform(0.6, 12, rng)
        span_px = math.hypot(size_px, LENS_BLUR_PX * rng.uniform(0.9, 1.3))
        positions = positions * size_px + rng.normal(0, span_px * log_uniform(0.004, 0.08, rng), positions.shape)
        unknown_shifts = np.cumsum(rng.random(length) < unknown_shift_fraction)
        path = np.column_stack([times_s, positions, unknown_shifts, np.full(length, span_px)])
        latest = np.maximum(np.arange(length - PATH_SAMPLES, length), 0)  # a short path repeats its first row
        return relative(path[latest]), class_id

    def positions(self, class_id: int, times_s: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return where an object of this class is at each time from 0, in units of its size."""
        path = None if rng.random() < _SIMULATED_FRACTIONS[class_id] else self._recorded(class_id, times_s[-1], rng)
        if path is None:
            return _simulate(class_id, times_s, rng)
        if class_id == MULTIROTOR and rng.random() < 0.4:  # a heavier drone, flown more gently
            times_s = times_s * rng.uniform(0.3, 0.8)
        wanted_s = path[-1, 0] - (times_s if rng.random() < 0.5 else times_s[-1] - times_s)
        positions = np.column_stack([np.interp(wanted_s, path[:, 0], axis) for axis in path[:, 1:3].T])
        size_px = math.sqrt(max(path[:, 4].mean() ** 2 - LENS_BLUR_PX**2, 2))
        flattening = pick([1, 1, log_uniform(0.2, 1, rng)], rng)
        return (positions - positions[0]) / size_px * log_uniform(0.5, 1.8, rng) * (1, flattening)

    def _recorded(self, class_id: int, seconds: float, rng: np.random.Generator) -> np.ndarray | None:
        """Return the waypoints of a track that lasts for this long, if one is found."""
        for _ in range(12 if self._ends[class_id] else 0):
            track, end = pick(self._ends[class_id], rng)
            if track.path[end, 0] - track.path[0, 0] >= seconds:
                return track.path[: end + 1]
        return None


def _simulate(class_id: int, times_s: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a position for each time, in units of the object's size."""
    if class_id == FIXED_WING:
        speed = log_uniform(1, 25, rng)
        turns = _oscillation(times_s, speed * log_uniform(0.01, 2, rng), 0.1, rng) * (rng.random() < 0.6)
        return _straight_line(times_s, speed, rng) + turns * (1, 0.5)
    if class_id == MULTIROTOR:
        speed = log_uniform(0.7, 40, rng)
        if rng.random() < 0.3:  # it was sent somewhere
            return _straight_line(times_s, speed, rng) + _oscillation(times_s, log_uniform(0.005, 0.1, rng), 0.4, rng)
        return _route(times_s, speed, 0.3, rng) + _oscillation(times_s, log_uniform(0.01, 0.3, rng), 0.4, rng)
    if class_id == BIRD:
        speed = log_uniform(3, 50, rng)
        wing_beat = _oscillation(times_s, log_uniform(0.03, 0.3, rng), 4, rng)
        course = _straight_line(times_s, speed, rng)
        turns = _oscillation(times_s, speed * log_uniform(0.02, 0.5, rng), 0.2, rng)
        return course + turns + wing_beat
    if class_id != CLUTTER:
        return _straight_line(times_s, log_uniform(0.1, 20, rng), rng)
    branch = _oscillation(times_s, log_uniform(0.002, 0.4, rng), log_uniform(0.3, 3, rng), rng)
    cloud = _straight_line(times_s, log_uniform(0.01, 0.5, rng), rng)
    person = _route(times_s, log_uniform(0.3, 5, rng), 0.4, rng) * (1, 0.3) + _oscillation(times_s, 0.1, 2, rng)
    insect = _oscillation(times_s, log_uniform(2, 30, rng), log_uniform(0.7, 3, rng), rng)
    vehicle = _route(times_s, log_uniform(0.3, 8, rng), 0.15, rng)
    snow = times_s[:, None] * (rng.normal(0, 3), log_uniform(3, 50, rng)) + _oscillation(times_s, 0.5, 1, rng)
    return pick([branch, branch, cloud, person, insect, vehicle, snow], rng)


def _straight_line(times_s: np.ndarray, speed: float, rng: np.random.Generator) -> np.ndarray:
    return times_s[:, None] * rng.normal(0, speed, 2) * (1, 0.4)


def _route(times_s: np.ndarray, speed: float, rest_fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Return straight segments and rests, with a smooth change of velocity between them."""
    velocities = rng.normal(0, speed, (5, 2)) * (1, 0.5) * (rng.random((5, 1)) > rest_fraction)
    smoothing_s = rng.uniform(0.15, 0.7)
    changes_s = np.cumsum(rng.exponential(3.5, 4)) - 1
    since_change_s = smoothing_s * np.logaddexp(0, (times_s[:, None] - changes_s) / smoothing_s)
    return times_s[:, None] * velocities[0] + since_change_s @ np.diff(velocities, axis=0)


def _oscillation(times_s: np.ndarray, amplitude: float, hertz: float, rng: np.random.Generator) -> np.ndarray:
    waves = np.sin(math.tau * (times_s[:, None] * hertz * rng.uniform(0.2, 1.3, 4) + rng.random(4)))
    return waves @ rng.normal(0, amplitude / 2, (4, 2))


def _unmeasured_pan(times_s: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return camera motion that the ego-motion estimate missed: one push, or an unsteady hand."""
    if rng.random() < 0.5:
        progress = np.tanh((times_s - rng.uniform(0, times_s[-1] + 0.1)) / log_uniform(0.05, 0.5, rng))
        return progress[:, None] * rng.normal(0, log_uniform(0.5, 15, rng), 2)
    return _oscillation(times_s, log_uniform(0.2, 5, rng), log_uniform(0.3, 2, rng), rng)
