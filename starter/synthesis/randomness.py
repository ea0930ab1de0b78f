"""Random draws that the detector's recipe and the verifier's recipe both make."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
Pools = Sequence[tuple[float, Sequence[Item]]]  # each pool is a weight and its items


def pick(items: Sequence[Item], rng: np.random.Generator) -> Item:
    """Return one of the items, each with the same probability."""
    return items[int(rng.integers(len(items)))]


def pick_from_pools(pools: Pools[Item], rng: np.random.Generator) -> Item:
    """Choose a pool by its weight, and return one of its items."""
    bounds = np.cumsum([weight for weight, _ in pools])
    _, items = pools[np.searchsorted(bounds, rng.random() * bounds[-1])]
    return pick(items, rng)


def pick_index(probabilities: Sequence[float], rng: np.random.Generator) -> int:
    """Return an index into `probabilities`, which must add up to 1."""
    return int(np.searchsorted(np.cumsum(probabilities[:-1]), rng.random()))


def log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    """Return a number between `low` and `high` whose logarithm is uniformly distributed."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def random_transform(scale: float, angle: float, rng: np.random.Generator) -> np.ndarray:
    """Return a 2x2 matrix that scales and rotates. Half of the time it also mirrors left and right."""
    cos = scale * math.cos(angle)
    sin = scale * math.sin(angle)
    mirror = 1 - 2 * rng.integers(2)
    return np.array([[cos * mirror, -sin], [sin * mirror, cos]])
