"""Write a labelled set again, with one augmented image for each original."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

from drone_edge.calibration.augment.example import Example, clipped
from drone_edge.calibration.augment.recipes import augmented
from drone_edge.calibration.data.clip import IGNORED, Clip, Labels
from drone_edge.calibration.data.reader import read_set
from drone_edge.calibration.data.writer import new_folder, writing_set
from drone_edge.calibration.progress import progress
from drone_edge.core.errors import InputError
from drone_edge.core.options import Recipe, SetFormat
from drone_edge.images import to_pil
from drone_edge.verification.policy import means_drone

log = logging.getLogger(__name__)

_MOST_CELLS = 15
_STEM_CHARS = 40  # file names have a limit in bytes


def write_training_set(
    data: Path, output: Path, recipes: Sequence[Recipe], form: SetFormat, seed: int, every_s: float
) -> int:
    """Returns the number of originals. The recipes share them equally."""
    clips = _labelled_clips(data)
    names = sorted({label.name for clip in clips for labels in clip.truth.values() for label in labels} - {IGNORED})
    if Recipe.MDDPE in recipes and not any(map(means_drone, names)):
        log.warning("no class is named as a drone, so mddpe always blurs and never crops")
    description = f"{data.resolve().name} with its own labels, augmented by {', '.join(recipes)} with seed {seed}"
    rng = np.random.default_rng(seed)
    with new_folder(output) as folder, writing_set(folder, form, names, description) as add:
        originals: list[tuple[str, Labels]] = []
        for name, image, labels in progress(_thinned(clips, every_s), "copying originals"):
            originals.append((f"{len(originals):06d}-{name}", labels))
            add(originals[-1][0], image, labels)
        if not originals:
            raise InputError(f"the labels in {data} are all for frames that its videos do not have")

        # The pool is the originals on disk, so a grid mixes the whole set while memory holds only its own cells.
        def load(index: int) -> Example:
            stem, labels = originals[index]
            with Image.open(folder / f"images/{stem}.jpg") as stored:
                return Example(np.asarray(stored), labels)

        order = rng.permutation(len(originals)).tolist()
        for index, recipe in zip(progress(order, "augmenting"), cycle(recipes)):
            sources = map(load, _cells_from(index, len(originals), rng))
            pixels, labels = augmented(recipe, sources.__next__, int(rng.integers(2**63)))
            add(f"{originals[index][0]}-{recipe.value}", Image.fromarray(pixels), labels)
    return len(originals)


def _labelled_clips(data: Path) -> list[Clip]:
    clips = read_set(data)
    labelled = [clip for clip in clips if clip.truth]
    if not labelled:
        raise InputError(f"{data} has no labels beside its images or videos; docs/data.md lists the layouts")
    if len(labelled) < len(clips):
        log.warning("leaving out %d images or videos that have no labels", len(clips) - len(labelled))
    return labelled


def _thinned(clips: Sequence[Clip], every_s: float) -> Iterator[tuple[str, Image.Image, Labels]]:
    """Labelled frames at least `every_s` apart, since neighbours in a video teach nothing new."""
    for clip in clips:
        kept_s = -math.inf
        for frame, labels in clip.frames():
            # Rounded, so that the clock's value at the start cannot change which frames are kept.
            if labels is not None and round(frame.captured.monotonic_s - kept_s, 4) >= every_s:
                kept_s = frame.captured.monotonic_s
                name = clip.path.stem[:_STEM_CHARS] + ("" if clip.is_still else f"-{frame.number}")
                yield name, to_pil(frame.image), clipped(labels, frame.image.size)


def _cells_from(first: int, count: int, rng: np.random.Generator) -> Iterator[int]:
    """`first`, then others at random. They repeat only in a set that is smaller than the grid."""
    others = rng.choice(count, min(count, _MOST_CELLS), replace=False).tolist()
    return cycle([first, *(other for other in others if other != first)])
