"""Write a labelled set again, with one augmented image for each original."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

from drone_edge.calibration.augment import grids
from drone_edge.calibration.augment.example import Example, clamp_labels
from drone_edge.calibration.augment.recipes import SINGLE_IMAGE_RECIPES, apply_recipe
from drone_edge.calibration.data.clip import Clip, Labels, class_names_in
from drone_edge.calibration.data.reader import read_labelled_set
from drone_edge.calibration.data.writer import new_folder, writing_set
from drone_edge.calibration.progress import progress
from drone_edge.core.errors import InputError
from drone_edge.core.options import DatasetFormat, Recipe
from drone_edge.images import to_pil
from drone_edge.verification.classes import means_drone

log = logging.getLogger(__name__)

_MAX_GRID_CELLS = 15
_MAX_STEM_CHARS = 40  # file names have a limit in bytes


def write_training_set(
    data: Path, output: Path, recipes: Sequence[Recipe], set_format: DatasetFormat, seed: int, every_s: float
) -> int:
    """Write the originals and their augmented copies, and return the number of originals.

    The originals are divided equally among the recipes. With none given, they are all that keep the objects visible.
    """
    clips = read_labelled_set(data, "train")
    class_names = _class_names_by_id(clips)
    if (not recipes or Recipe.MDDPE in recipes) and not any(map(means_drone, class_names)):
        log.warning("no class is named as a drone, so mddpe always blurs and never crops")
    named = ", ".join(recipes) or "the default recipes"
    description = f"{data.resolve().name} with its own labels, augmented by {named} with seed {seed}"
    rng = np.random.default_rng(seed)
    with new_folder(output) as folder, writing_set(folder, set_format, class_names, description) as add:
        originals: list[tuple[str, Labels]] = []
        has_tiny_objects = False
        for name, image, labels in progress(_spaced_frames(clips, every_s), "copying originals"):
            stem = f"{len(originals):06d}-{name}"
            originals.append((stem, labels))
            add(stem, image, labels)
            has_tiny_objects |= grids.would_erase(labels, image.size)
        if not originals:
            raise InputError(f"the labels in {data} are all for frames that its videos do not have")
        recipes = recipes or _default_recipes(has_tiny_objects)

        # The originals are read back from disk, so a grid can mix the whole set while memory holds only its cells.
        def load(index: int) -> Example:
            stem, labels = originals[index]
            with Image.open(folder / f"images/{stem}.jpg") as stored:
                return Example(np.asarray(stored), labels)

        order = rng.permutation(len(originals)).tolist()
        for index, recipe in zip(progress(order, "augmenting"), cycle(recipes)):
            sources = map(load, _cell_indices(index, len(originals), rng))
            pixels, labels = apply_recipe(recipe, sources.__next__, int(rng.integers(2**63)))
            add(f"{originals[index][0]}-{recipe.value}", Image.fromarray(pixels), labels)
    return len(originals)


def _default_recipes(has_tiny_objects: bool) -> list[Recipe]:
    if not has_tiny_objects:
        return list(Recipe)
    log.warning("the grids are left out, as they would shrink some objects to under %d pixels", grids.MIN_VISIBLE_PX)
    return list(SINGLE_IMAGE_RECIPES)


def _class_names_by_id(clips: Sequence[Clip]) -> list[str]:
    """Return the classes in the source's order, so that its other splits still fit. Unlisted ones follow."""
    names = next((clip.class_names for clip in clips if clip.class_names), {})
    listed = [names.get(class_id, str(class_id)) for class_id in range(max(names, default=-1) + 1)]
    return listed + [name for name in class_names_in(clips) if name not in listed]


def _spaced_frames(clips: Sequence[Clip], every_s: float) -> Iterator[tuple[str, Image.Image, Labels]]:
    """Yield labelled frames at least `every_s` apart, since neighbouring frames teach nothing new."""
    for clip in clips:
        kept_s = -math.inf
        for frame, labels in clip.frames():
            # Rounded, so that the clock's value at the start cannot change which frames are kept.
            if labels is not None and round(frame.captured.monotonic_s - kept_s, 4) >= every_s:
                kept_s = frame.captured.monotonic_s
                name = clip.path.stem[:_MAX_STEM_CHARS] + ("" if clip.is_still else f"-{frame.number}")
                yield name, to_pil(frame.image), clamp_labels(labels, frame.image.size)


def _cell_indices(first: int, count: int, rng: np.random.Generator) -> Iterator[int]:
    """Return `first`, and then other indices at random. They repeat only if the set is smaller than the grid."""
    others = rng.choice(count, min(count, _MAX_GRID_CELLS), replace=False).tolist()
    return cycle([first, *(other for other in others if other != first)])
