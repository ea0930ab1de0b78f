"""Compose flight paths: filmed ones, and simulated ones for the ways of flying that the footage lacks."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from drone_edge.verification.sampler import PATH_SAMPLES, relative
from starter.chance import log_uniform, pick
from starter.verifier.tracks import BIRD, CLUTTER, DRONE, Filmed

KIND_SHARES = (0.3, 0.25, 0.15, 0.1, 0.2)
# The footage's drones are flown by hand and seldom rest. One that holds its place or follows a route must count too.
SIMULATED_SHARES = (0.42, 0.15, 0.35, 0.15, 0.4)
LENS_PX = 2.2  # the width that a point of light is measured to have


class Composer:
    def __init__(self, filmed: Sequence[Filmed]) -> None:
        self._ends: dict[int, list[tuple[Filmed, int]]] = defaultdict(list)
        for track in filmed:
            # Only the cameras that follow birds and aircraft are turned to a blank sky and panned.
            if np.ptp(track.path[:, 3]) < 0.3 * len(track.path):
                for look, kind in enumerate(track.kinds.tolist()):
                    self._ends[kind].append((track, look))

    def sample(self, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        kind = int(np.searchsorted(np.cumsum(KIND_SHARES[:-1]), rng.random()))
        path = self._filmed(kind, rng)
        times_s = np.abs(path[:, 0] - path[0, 0]) * log_uniform(0.85, 1.35, rng)
        if rng.random() < SIMULATED_SHARES[kind]:
            places = _simulated(kind, times_s, rng)
        else:
            places = path[:, 1:3] / math.sqrt(max(path[:, 4].mean() ** 2 - LENS_PX**2, 2))
            places *= log_uniform(0.5, 1.8, rng) * np.array([1, pick([1, 1, log_uniform(0.2, 1, rng)], rng)])
            if kind == DRONE and rng.random() < 0.4:  # a heavier drone, flown more gently
                slow = rng.uniform(0.3, 0.8)
                places = np.column_stack([np.interp(times_s * slow, times_s, axis) for axis in places.T])
        blind_share = pick([0, 0, 0, 0, 0, 0.1, 0.5, 1], rng)
        if rng.random() < 0.06 + 0.3 * blind_share:
            places += _pan(times_s, rng)
        # Every kind comes in every size, and a dot's place is known only to a part of a pixel.
        own_px = log_uniform(0.6, 12, rng)
        width_px = math.hypot(own_px, LENS_PX * rng.uniform(0.9, 1.3))
        places = places * own_px + rng.normal(0, width_px * log_uniform(0.004, 0.08, rng), places.shape)
        blind = np.cumsum(rng.random(len(path)) < blind_share)
        path = np.column_stack([times_s, places, blind, np.full(len(path), width_px)])
        return relative(path[np.maximum(np.arange(len(path) - PATH_SAMPLES, len(path)), 0)]), kind

    def _filmed(self, kind: int, rng: np.random.Generator) -> np.ndarray:
        """As many looks whatever the kind, since the length of a clip means nothing."""
        wanted = pick([PATH_SAMPLES, int(rng.integers(1, PATH_SAMPLES)), int(rng.integers(1, 20))], rng)
        for _ in range(6):
            track, end = pick(self._ends[kind], rng)
            if end >= wanted:
                break
        looks = np.arange(end + 1)[:: pick([1, 1, 1, 1, 1, 2, 3], rng)]
        looks = looks[(rng.random(len(looks)) < pick([1, 1, 1, 0.9, 0.6], rng)) | (looks == looks[-1])][-wanted:]
        path = track.path[looks]
        return path[::-1] if rng.random() < 0.5 else path


def _simulated(kind: int, times_s: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Places in the object's widths."""
    if kind == DRONE:
        speed = log_uniform(0.7, 40, rng)
        return _legs(times_s, speed, 0.3, rng) + _wander(times_s, log_uniform(0.01, 0.3, rng), 0.4, rng)
    if kind == BIRD:
        speed = log_uniform(3, 50, rng)
        bob = _wander(times_s, log_uniform(0.03, 0.3, rng), 4, rng)
        return _straight(times_s, speed, rng) + _wander(times_s, speed * log_uniform(0.02, 0.5, rng), 0.2, rng) + bob
    if kind != CLUTTER:
        return _straight(times_s, log_uniform(0.1, 20, rng), rng)
    return pick(
        [
            _wander(times_s, log_uniform(0.002, 0.4, rng), log_uniform(0.3, 3, rng), rng),  # a branch or a mast
            _straight(times_s, log_uniform(0.01, 0.5, rng), rng),  # a cloud
            _legs(times_s, log_uniform(0.3, 5, rng), 0.4, rng) * (1, 0.3) + _wander(times_s, 0.1, 2, rng),  # a person
            _wander(times_s, log_uniform(2, 30, rng), log_uniform(0.7, 3, rng), rng),  # an insect
        ],
        rng,
    )


def _straight(times_s: np.ndarray, speed: float, rng: np.random.Generator) -> np.ndarray:
    return times_s[:, None] * rng.normal(0, speed, 2) * (1, 0.4)


def _legs(times_s: np.ndarray, speed: float, rest_share: float, rng: np.random.Generator) -> np.ndarray:
    """Straight legs and rests, with an eased change between them."""
    velocities = rng.normal(0, speed, (5, 2)) * (1, 0.5) * (rng.random((5, 1)) > rest_share)
    ease_s, changes_s = rng.uniform(0.15, 0.7), np.cumsum(rng.exponential(3.5, 4)) - 1
    since_s = ease_s * np.logaddexp(0, (times_s[:, None] - changes_s) / ease_s)
    return times_s[:, None] * velocities[0] + since_s @ np.diff(velocities, axis=0)


def _wander(times_s: np.ndarray, reach: float, hertz: float, rng: np.random.Generator) -> np.ndarray:
    waves = np.sin(math.tau * (times_s[:, None] * hertz * rng.uniform(0.2, 1.3, 4) + rng.random(4)))
    return waves @ rng.normal(0, reach / 2, (4, 2))


def _pan(times_s: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Camera motion that went unmeasured: a shove, or an unsteady hand."""
    if rng.random() < 0.5:
        progress = np.tanh((times_s - rng.uniform(0, times_s[-1] + 0.1)) / log_uniform(0.05, 0.5, rng))
        return progress[:, None] * rng.normal(0, log_uniform(0.5, 15, rng), 2)
    return _wander(times_s, log_uniform(0.2, 5, rng), log_uniform(0.3, 2, rng), rng)
