"""Single frames drawn from clips, each with the earlier frame that a temporal model would pair it with."""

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
    image: ImageBuffer
    earlier: ImageBuffer | None  # None pairs the image with itself
    labels: Labels | None

    def detect(self, detector: Detector, heads: list[Heads] | None = None) -> np.ndarray:
        return detector.detect_still(self.image, self.earlier, heads).rows


def spaced_samples(
    frames: Iterable[tuple[Frame, Labels | None]], spec: ModelSpec, *, labelled: bool
) -> Iterator[tuple[float, Sample]]:
    """Each with its seconds from the first frame."""
    recent: deque[ImageBuffer] = deque(maxlen=spec.lag if spec.states else 0)
    first_s, next_s = None, 0.0
    for frame, labels in frames:
        first_s = frame.captured.monotonic_s if first_s is None else first_s
        if (time_s := frame.captured.monotonic_s - first_s) >= next_s and not (labelled and labels is None):
            is_paired = recent and recent[0].size == frame.image.size
            yield time_s, Sample(frame.image, recent[0] if is_paired else None, labels)
            next_s = time_s + SPACING_S - 1e-3
        recent.append(frame.image)


class Reservoir(Sequence[Sample]):
    """An even draw of at most `size` from all that are offered. It lies on disk, so memory does not grow with it."""

    def __init__(self, size: int, scratch: Path) -> None:
        self.size, self.offered = size, 0
        self._folder, self._rng = Path(tempfile.mkdtemp(dir=scratch)), random.Random(0)

    def offer(self, sample: Sample) -> None:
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


def augmented_sample(recipe: Recipe, samples: Sequence[Sample], number: int) -> Sample:
    """Sample `number`, joined by others if the recipe is a grid. Both frames of a pair change alike."""
    from drone_edge.calibration.augment.recipes import Example, augmented

    def transform(image_of: Callable[[Sample], ImageBuffer]) -> Example:
        rng = random.Random(number)
        numbers = iter([number, *rng.choices(range(len(samples)), k=20)])

        def draw() -> Example:
            sample = samples[next(numbers)]
            return Example(np.asarray(to_pil(image_of(sample))), sample.labels or ())

        return augmented(recipe, draw, number)

    now = transform(lambda sample: sample.image)
    earlier = transform(lambda sample: sample.earlier or sample.image) if samples[number].earlier else None
    return Sample(
        ImageBuffer.from_array(now.pixels), ImageBuffer.from_array(earlier.pixels) if earlier else None, now.labels
    )


def as_labels(rows: np.ndarray, names: Sequence[str]) -> Labels:
    return tuple(Label(row[0], row[1], row[2], row[3], names[int(row[5])]) for row in rows.tolist())
