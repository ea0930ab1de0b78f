"""The papers' recipes: which augmenters run, how often, and in what order."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from drone_edge.calibration.augment import blending, blurring, geometric, grids
from drone_edge.calibration.augment.example import Example, clipped, resized
from drone_edge.calibration.augment.mddpe import mddpe
from drone_edge.core.options import Recipe

__all__ = ["Example", "augmented"]

Subject = TypeVar("Subject")


def augmented(recipe: Recipe, draw: Callable[[], Example], seed: int) -> Example:
    """`draw` is called once, or once for each cell of a grid. The result may share memory with what it gave.

    No random choice depends on pixel values, so one seed transforms both frames of a temporal pair alike.
    """
    rng = np.random.default_rng(seed)

    def source() -> Example:
        example = draw()
        return Example(np.ascontiguousarray(example.pixels), clipped(example.labels, example.size))

    if recipe in _SINGLE:
        return _SINGLE[recipe](source(), rng)
    if recipe == Recipe.GRID_3X5:
        return grids.joined([_blurred(cell, rng) for cell in grids.fitted([source() for _ in range(15)])])
    grid = grids.joined([resized(source(), grids.SQUARE_CELL) for _ in range(12)])
    if recipe == Recipe.GRID_MIXED:
        return (_blended, _blurred, _warped)[rng.integers(3)](grid, rng)
    return _blurred(grid, rng) if recipe == Recipe.GRID_BLURRED else grid


def _one_or_two(
    augmenters: Sequence[Callable[[Subject, Generator], Subject]], chance: float, subject: Subject, rng: Generator
) -> Subject:
    """Selects one or two augmenters, and applies each with the given chance."""
    for index in sorted(rng.choice(len(augmenters), rng.integers(1, 3), replace=False)):
        if rng.random() < chance:
            subject = augmenters[index](subject, rng)
    return subject


def _blended(example: Example, rng: Generator) -> Example:
    return Example(_one_or_two(blending.AUGMENTERS, 0.90, example.pixels, rng), example.labels)


def _blurred(example: Example, rng: Generator) -> Example:
    return Example(_one_or_two(blurring.AUGMENTERS, 0.95, example.pixels, rng), example.labels)


def _warped(example: Example, rng: Generator) -> Example:
    return _one_or_two(geometric.AUGMENTERS, 0.93, example, rng)


_SINGLE = {Recipe.BLENDING: _blended, Recipe.BLURRING: _blurred, Recipe.GEOMETRIC: _warped, Recipe.MDDPE: mddpe}
