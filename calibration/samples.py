"""Draw single frames from clips, each with the earlier frame that a temporal model would pair it with."""

import os
import pickle
import random
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import overload

import numpy as np

from drone_edge.calibration.data.clip import IGNORED, Label, Labels
from drone_edge.core.frame import Frame
from drone_edge.core.image import ImageBuffer
from drone_edge.core.options import Recipe
from drone_edge.images import to_pil
from drone_edge.inference.backend import Heads
from drone_edge.inference.detector import Detector
from drone_edge.inference.scan import Plan
from drone_edge.model.spec import ModelSpec

SPACING_S = 0.25  # closer frames are nearly alike
_SLACK_BYTES = 4096  # lets a sample with more labels take the place of another of its size


@dataclass(frozen=True)
class Sample:
    """One frame that can be run on its own, with its labels if it has any."""

    image: ImageBuffer
    earlier: ImageBuffer | None  # None pairs the image with itself
    labels: Labels | None
    plan: Plan | None = None  # what the model sees of it; the default is all

    def detect(self, detector: Detector, heads: list[Heads] | None = None) -> np.ndarray:
        """Return the detector's rows for this frame. If `heads` is given, the raw outputs are added to it."""
        return detector.detect_still(self.image, self.earlier, heads, self.plan).rows

    def objects(self, detector: Detector) -> Labels:
        """Return the labelled objects, without the ignored regions. If it has no labels, the detector finds them."""
        if self.labels is None:
            return rows_to_labels(self.detect(detector), detector.model.spec.labels)
        return tuple(label for label in self.labels if label.name != IGNORED)


def spaced_samples(
    frames: Iterable[tuple[Frame, Labels | None]], spec: ModelSpec, *, labelled: bool
) -> Iterator[tuple[float, Sample]]:
    """Yield samples at least `SPACING_S` apart, each with its time in seconds from the first frame.

    With `labelled`, frames that have no labels are skipped.
    """
    recent: deque[ImageBuffer] = deque(maxlen=spec.lag if spec.states else 0)
    first_s = None
    next_s = 0.0
    for frame, labels in frames:
        if first_s is None:
            first_s = frame.captured.monotonic_s
        time_s = frame.captured.monotonic_s - first_s
        if time_s >= next_s and (labels is not None or not labelled):
            is_paired = recent and recent[0].size == frame.image.size
            yield time_s, Sample(frame.image, recent[0] if is_paired else None, labels)
            next_s = time_s + SPACING_S - 1e-3
        recent.append(frame.image)


class Reservoir(Sequence[Sample]):
    """A uniform random choice of at most `size` of the samples that are offered (reservoir sampling).

    The samples are kept on disk, so that they take no memory.
    Their file has no name, so the system frees it however the process ends.
    """

    def __init__(self, size: int, scratch: Path | None = None) -> None:
        self.size = size
        self.offered = 0
        self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115 - it lives as long as the reservoir
        weakref.finalize(self, self._file.close)
        self._extents: dict[int, range] = {}  # the bytes of the file that each slot may use
        self._rng = random.Random(0)

    def offer(self, sample: Sample) -> None:
        """Keep a sample, or not, so that all that were offered have the same chance."""
        slot = self.offered if self.offered < self.size else self._rng.randint(0, self.offered)
        self.offered += 1
        if slot < self.size:
            self._write(slot, pickle.dumps(sample))

    def _write(self, slot: int, data: bytes) -> None:
        if len(data) > len(self._extents.get(slot, ())):
            data += bytes(_SLACK_BYTES)
            end = self._file.seek(0, os.SEEK_END)
            self._extents[slot] = range(end, end + len(data))
        self._file.seek(self._extents[slot].start)
        self._file.write(data)

    def __len__(self) -> int:
        return min(self.offered, self.size)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | Sequence[Sample]:
        slots = range(len(self))[index]
        return list(map(self._read, slots)) if isinstance(slots, range) else self._read(slots)

    def _read(self, slot: int) -> Sample:
        self._file.seek(self._extents[slot].start)
        return pickle.load(self._file)


def augment_sample(recipe: Recipe, samples: Sequence[Sample], index: int) -> Sample:
    """Return an augmented copy of `samples[index]`, which a grid joins with other samples.

    The image and its earlier frame are changed in the same way.
    """
    from drone_edge.calibration.augment.recipes import Example, apply_recipe

    def transform(image_of: Callable[[Sample], ImageBuffer]) -> Example:
        rng = random.Random(index)
        indices = iter([index, *rng.choices(range(len(samples)), k=20)])

        def next_example() -> Example:
            sample = samples[next(indices)]
            return Example(np.asarray(to_pil(image_of(sample))), sample.labels or ())

        return apply_recipe(recipe, next_example, seed=index)

    current = transform(lambda sample: sample.image)
    earlier = None
    if samples[index].earlier:
        earlier = ImageBuffer.from_array(transform(lambda sample: sample.earlier or sample.image).pixels)
    return Sample(ImageBuffer.from_array(current.pixels), earlier, current.labels)


def rows_to_labels(rows: np.ndarray, class_names: Sequence[str]) -> Labels:
    """Convert a detector's rows to labels."""
    return tuple(Label(x1, y1, x2, y2, class_names[int(class_id)]) for x1, y1, x2, y2, _, class_id in rows.tolist())
