"""Draw single frames from clips, each with the earlier frame that a temporal model would pair it with."""

import pickle
import random
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import overload

import numpy as np

from drone_edge.calibration.data.clip import Label, Labels
from drone_edge.core.frame import Frame
from drone_edge.core.image import ImageBuffer
from drone_edge.core.options import Recipe
from drone_edge.images import to_pil
from drone_edge.inference.backend import Heads
from drone_edge.inference.detector import Detector
from drone_edge.model.spec import ModelSpec

SPACING_S = 0.25  # closer frames are nearly alike


@dataclass(frozen=True)
class Sample:
    """One frame that can be run on its own, with its labels if it has any."""

    image: ImageBuffer
    earlier: ImageBuffer | None  # None pairs the image with itself
    labels: Labels | None

    def detect(self, detector: Detector, heads: list[Heads] | None = None) -> np.ndarray:
        """Return the detector's rows for this frame. If `heads` is given, the raw outputs are added to it."""
        return detector.detect_still(self.image, self.earlier, heads).rows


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
    """

    def __init__(self, size: int, scratch: Path) -> None:
        self.size = size
        self.offered = 0
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        self._rng = random.Random(0)

    def offer(self, sample: Sample) -> None:
        """Keep a sample, or not, so that all that were offered have the same chance."""
        slot = self.offered if self.offered < self.size else self._rng.randint(0, self.offered)
        self.offered += 1
        if slot < self.size:
            (self._folder / str(slot)).write_bytes(pickle.dumps(sample))

    def __len__(self) -> int:
        return min(self.offered, self.size)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | Sequence[Sample]:
        slots = range(len(self))[index]
        if isinstance(slots, range):
            return [self[slot] for slot in slots]
        return pickle.loads((self._folder / str(slots)).read_bytes())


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
