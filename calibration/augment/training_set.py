"""Write a labelled set again, with one augmented image for each original."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

from drone_edge.calibration.augment.example import Example, clamp_labels
from drone_edge.calibration.augment.recipes import apply_recipe, suitable_recipes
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
    data: Path, output: Path, recipes: Sequence[Recipe] | None, set_format: DatasetFormat, seed: int, every_s: float
) -> int:
    """Write the originals and their augmented copies, and return the number of originals.

    The originals are divided equally among the recipes. The default for each is `suitable_recipes`.
    """
    clips = read_labelled_set(data, "train")
    class_names = _class_names_by_id(clips)
    named = ", ".join(recipes or ["the default recipes"])
    description = f"{data.resolve().name} with its own labels, augmented by {named} with seed {seed}"
    rng = np.random.default_rng(seed)
    with new_folder(output) as folder, writing_set(folder, set_format, class_names, description) as add:
        originals: list[tuple[str, Labels]] = []
        choices: list[Sequence[Recipe]] = []  # for each original
        for name, image, labels in progress(_spaced_frames(clips, every_s), "copying originals"):
            stem = f"{len(originals):06d}-{name}"
            originals.append((stem, labels))
            add(stem, image, labels)
            choices.append(recipes or suitable_recipes(labels, image.size))
        if not originals:
            raise InputError(f"the labels in {data} are all for frames that its videos do not have")
        indices_by_recipe = {recipe: np.flatnonzero([recipe in each for each in choices]) for recipe in Recipe}
        if len(indices_by_recipe[Recipe.MDDPE]) and not any(map(means_drone, class_names)):
            log.warning("no class is named as a drone, so mddpe always blurs and never crops")

        # The originals are read back from disk, so a grid can mix the whole set while memory holds only its cells.
        def load(index: int) -> Example:
            stem, labels = originals[index]
            with Image.open(folder / f"images/{stem}.jpg") as stored:
                return Example(np.asarray(stored), labels)

        order = rng.permutation(len(originals)).tolist()
        for turn, index in enumerate(progress(order, "augmenting")):
            recipe = choices[index][turn % len(choices[index])]
            sources = map(load, _cell_indices(index, indices_by_recipe[recipe], rng))
            pixels, labels = apply_recipe(recipe, sources.__next__, int(rng.integers(2**63)))
            add(f"{originals[index][0]}-{recipe.value}", Image.fromarray(pixels), labels)
    return len(originals)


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


def _cell_indices(first: int, indices: np.ndarray, rng: np.random.Generator) -> Iterator[int]:
    """Return `first`, and then other indices at random. They repeat only if there are fewer than a grid has cells."""
    others = rng.choice(indices, min(len(indices), _MAX_GRID_CELLS), replace=False).tolist()
    return cycle([first, *(other for other in others if other != first)])
