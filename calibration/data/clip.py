"""The one form that every data set is read into."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drone_edge.camera.recording import UNSTAMPED_FPS, is_image, read_frames
from drone_edge.core.errors import InputError
from drone_edge.core.frame import Frame, Timestamp
from drone_edge.core.gain import AutoGain
from drone_edge.images import read_image

IGNORED = ""  # the name of a region in which nothing counts, either as found or as missed


class Label(NamedTuple):
    """One object's box, and the name of its class."""

    x1: float
    y1: float
    x2: float
    y2: float
    name: str


Labels = tuple[Label, ...]


def corners(labels: Iterable[Label]) -> np.ndarray:
    """Return the boxes as an array with rows of x1, y1, x2, y2."""
    return np.array([label[:4] for label in labels], np.float32).reshape(-1, 4)


def scale_labels(labels: Labels, scale_x: float, scale_y: float) -> Labels:
    """Multiply the coordinates of each box."""
    return tuple(Label(x1 * scale_x, y1 * scale_y, x2 * scale_x, y2 * scale_y, name) for x1, y1, x2, y2, name in labels)


@dataclass(frozen=True, eq=False)
class Clip:
    """A video, a still, or a folder of numbered frames. A frame that `truth` lacks is unlabelled, not empty."""

    path: Path
    truth: Mapping[int, Labels]  # by frame number
    relative: bool = False  # whether `truth` is in fractions of the frame, not pixels
    size: tuple[int, int] | None = None  # as the labels state it
    group: str = ""  # such as the sensor, for reports
    class_names: Mapping[int, str] = field(default_factory=dict)  # all that its set lists, numbered from 0

    @property
    def is_still(self) -> bool:
        return is_image(self.path)

    def frames(self) -> Iterator[tuple[Frame, Labels | None]]:
        """Decode and yield each frame, with its labels in pixels, or with None if it is unlabelled."""
        for frame in _read_frame_folder(self.path) if self.path.is_dir() else read_frames(self.path):
            labels = self.truth.get(frame.number)
            width, height = frame.image.size
            if labels and self.size not in (None, frame.image.size):
                raise InputError(f"{self.path} is {width}x{height}, but its labels are for a size of {self.size}")
            if labels and self.relative:
                labels = scale_labels(labels, width, height)
            yield frame, labels


def class_names_in(clips: Iterable[Clip]) -> list[str]:
    """Return the class names that the clips' labels use, in sorted order."""
    return sorted({label.name for clip in clips for labels in clip.truth.values() for label in labels} - {IGNORED})


def _read_frame_folder(folder: Path) -> Iterator[Frame]:
    started = Timestamp.now()
    images = [path for path in folder.iterdir() if is_image(path) and not path.name.startswith(".")]
    images.sort(key=lambda path: (len(path.name), path.name))  # puts 9.jpg before 10.jpg
    gain = AutoGain()
    for number, path in enumerate(images):
        yield Frame(read_image(path, gain), number, started.plus(number / UNSTAMPED_FPS))
