"""The one form that every data set is read into."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drone_edge.camera.recording import UNSTAMPED_FPS, is_image, read_frames
from drone_edge.core.errors import InputError
from drone_edge.core.frame import Frame, Timestamp

IGNORED = ""  # the name of a region in which nothing counts, either as found or as missed


class Label(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float
    name: str


Labels = tuple[Label, ...]


def corners(labels: Iterable[Label]) -> np.ndarray:
    return np.array([label[:4] for label in labels], np.float32).reshape(-1, 4)


@dataclass(frozen=True, eq=False)
class Clip:
    """A video, a still, or a folder of numbered frames. A frame that `truth` lacks is unlabelled, not empty."""

    path: Path
    truth: Mapping[int, Labels]
    relative: bool = False  # whether `truth` is in shares of the frame, not pixels
    size: tuple[int, int] | None = None  # as the labels state it
    group: str = ""  # such as the sensor, for reports

    @property
    def is_still(self) -> bool:
        return is_image(self.path)

    def frames(self) -> Iterator[tuple[Frame, Labels | None]]:
        """Decodes as it goes. Labels are in pixels."""
        for frame in _sequence(self.path) if self.path.is_dir() else read_frames(self.path):
            labels, (width, height) = self.truth.get(frame.number), frame.image.size
            if labels and self.size not in (None, frame.image.size):
                raise InputError(f"{self.path} is {width}x{height}, but its labels are for a size of {self.size}")
            if labels and self.relative:
                labels = tuple(Label(a * width, b * height, c * width, d * height, name) for a, b, c, d, name in labels)
            yield frame, labels


def _sequence(folder: Path) -> Iterator[Frame]:
    started = Timestamp.now()
    images = [path for path in folder.iterdir() if is_image(path) and not path.name.startswith(".")]
    for number, path in enumerate(sorted(images, key=lambda path: (len(path.name), path.name))):
        (frame,) = read_frames(path)
        yield replace(frame, number=number, captured=started.plus(number / UNSTAMPED_FPS))
