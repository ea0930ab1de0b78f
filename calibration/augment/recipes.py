"""The papers' recipes: which augmenters run, how often, and in what order."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from drone_edge.calibration.augment import blending, blurring, geometric, grids
from drone_edge.calibration.augment.example import Example, clamp_labels, resize
from drone_edge.calibration.augment.mddpe import mddpe
from drone_edge.calibration.data.clip import Labels, scale_labels
from drone_edge.core.detections import side_px
from drone_edge.core.options import Recipe

__all__ = ["Example", "apply_recipe", "suitable_recipes"]

MIN_BLURRED_PX = 16  # the papers' blur and noise can hide a smaller object

Data = TypeVar("Data")


def suitable_recipes(labels: Labels, size: tuple[int, int]) -> list[Recipe]:
    """Return the recipes that neither blur nor shrink an image's objects until they may be hidden."""
    if _has_small_object(labels):
        return [Recipe.GEOMETRIC]
    in_cell = scale_labels(labels, grids.SQUARE_CELL[0] / size[0], grids.SQUARE_CELL[1] / size[1])
    return list(_SINGLE_IMAGE_RECIPES if _has_small_object(in_cell) else Recipe)


def apply_recipe(recipe: Recipe, next_example: Callable[[], Example], seed: int) -> Example:
    """Return one augmented example. It may share memory with the input.

    `next_example` is called once, or once for each cell of a grid.
    No random choice depends on pixel values, so one seed transforms both frames of a temporal pair alike.
    """
    rng = np.random.default_rng(seed)

    def load() -> Example:
        example = next_example()
        return Example(np.ascontiguousarray(example.pixels), clamp_labels(example.labels, example.size))

    if recipe in _SINGLE_IMAGE_RECIPES:
        return _SINGLE_IMAGE_RECIPES[recipe](load(), rng)
    if recipe == Recipe.GRID_3X5:
        cells = grids.fit_cells([load() for _ in range(15)])
        return grids.join_cells([_blur(cell, rng) for cell in cells])
    grid = grids.join_cells([resize(load(), grids.SQUARE_CELL) for _ in range(12)])
    if recipe == Recipe.GRID_MIXED:
        sequence = (_blend, _blur, _warp)[rng.integers(3)]
        return sequence(grid, rng)
    return _blur(grid, rng) if recipe == Recipe.GRID_BLURRED else grid


def _has_small_object(labels: Labels) -> bool:
    return any(side_px(label[:4]) < MIN_BLURRED_PX for label in labels)


def _apply_one_or_two(
    augmenters: Sequence[Callable[[Data, Generator], Data]], chance: float, data: Data, rng: Generator
) -> Data:
    """Choose one or two augmenters, and apply each with the given chance."""
    for index in sorted(rng.choice(len(augmenters), rng.integers(1, 3), replace=False)):
        if rng.random() < chance:
            data = augmenters[index](data, rng)
    return data


def _blend(example: Example, rng: Generator) -> Example:
    return Example(_apply_one_or_two(blending.AUGMENTERS, 0.90, example.pixels, rng), example.labels)


def _blur(example: Example, rng: Generator) -> Example:
    return Example(_apply_one_or_two(blurring.AUGMENTERS, 0.95, example.pixels, rng), example.labels)


def _warp(example: Example, rng: Generator) -> Example:
    return _apply_one_or_two(geometric.AUGMENTERS, 0.93, example, rng)


_SINGLE_IMAGE_RECIPES = {Recipe.BLENDING: _blend, Recipe.BLURRING: _blur, Recipe.GEOMETRIC: _warp, Recipe.MDDPE: mddpe}
