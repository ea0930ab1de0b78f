"""Decode videos and photos into memory, with their labels."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from drone_edge.core.errors import InputError
from drone_edge.core.frame import Frame, Timestamp
from drone_edge.core.image import ImageBuffer

FRAME_S = 0.1  # from one frame of training footage to the next, as from one of the verifier's samples to the next
NO_OBJECTS = np.empty((0, 5), np.float32)


@dataclass(frozen=True, eq=False)
class Footage:
    """A video or a photo. A photo has one frame."""

    luma: np.ndarray  # shaped (frames, height, width)
    chroma: np.ndarray  # Cr and Cb, at half the resolution
    objects: list[np.ndarray]  # for each frame, rows of centre x, centre y, width, height and class id
    is_thermal: bool = False
    is_ground: bool = False  # whether it shows so little sky that a dot in it is not flying
    is_fully_labelled: bool = True  # whether all that lies outside the labels is clutter
    frame_s: float = FRAME_S

    @classmethod
    def from_images(cls, images: Iterable[np.ndarray], objects: Iterable[np.ndarray], **flags: Any) -> "Footage":
        """Convert BGR images of one size."""
        luma = []
        chroma = []
        for image in images:
            height, width = (side - side % 2 for side in image.shape[:2])
            planes = cv2.cvtColor(image[:height, :width], cv2.COLOR_BGR2YCrCb)
            luma.append(cv2.extractChannel(planes, 0))
            chroma.append(cv2.resize(planes, None, None, 0.5, 0.5, cv2.INTER_AREA)[..., 1:])
        return cls(np.array(luma), np.array(chroma), list(objects), **flags)

    @property
    def size(self) -> np.ndarray:
        """The width and the height."""
        return np.array(self.luma.shape[:0:-1])

    @property
    def is_photo(self) -> bool:
        return len(self.luma) == 1

    def frames(self) -> Iterator[Frame]:
        """Yield each frame as a camera would give it."""
        _, height, width = self.luma.shape
        for number, (luma, chroma) in enumerate(zip(self.luma, self.chroma, strict=True)):
            data = np.concatenate([luma, cv2.extractChannel(chroma, 1), cv2.extractChannel(chroma, 0)], axis=None)
            offsets = 0, luma.size, luma.size * 5 // 4
            image = ImageBuffer(data, "I420", width, height, offsets, (width, width // 2, width // 2), full_range=True)
            yield Frame(image, number, Timestamp(number * self.frame_s, 0))

    def varied(self, scale: float, rng: np.random.Generator) -> "Footage":
        """Return a copy at another scale, which may be mirrored and may run backwards."""
        half = np.maximum(self.size * scale / 2, 1).round().astype(int)
        across, order = rng.choice([1, -1], 2)
        luma, chroma = (
            np.array([cv2.resize(plane, size, interpolation=cv2.INTER_AREA)[:, ::across] for plane in planes[::order]])
            for planes, size in ((self.luma, 2 * half), (self.chroma, half))
        )
        scales = 2 * half / self.size
        factors = np.array([scales[0] * across, scales[1], *scales, 1])
        shift = np.array([2 * half[0] * (across < 0), 0, 0, 0, 0])
        return replace(
            self, luma=luma, chroma=chroma, objects=[rows * factors + shift for rows in self.objects[::order]]
        )


def load_photo(path: Path, objects: np.ndarray = NO_OBJECTS, **flags: bool) -> Footage:
    """Read a photo."""
    image = cv2.imread(str(path))
    if image is None:
        raise InputError(f"cannot read the image {path}")
    return Footage.from_images([image], [objects], **flags)


def load_video(path: Path, objects: Mapping[int, np.ndarray], *, is_thinned: bool, **flags: bool) -> Footage:
    """Decode a video. `objects` is keyed by the number of the frame. A thinned video has a frame every `FRAME_S`."""
    capture = cv2.VideoCapture(str(path))
    fps = capture.get(cv2.CAP_PROP_FPS)
    step = max(round(fps * FRAME_S + 0.01), 1) if is_thinned else 1
    footage = Footage.from_images(_frames(capture, step), [], **flags)
    if not len(footage.luma):
        raise InputError(f"cannot read the video {path}")
    kept_objects = [objects.get(step * index, NO_OBJECTS) for index in range(len(footage.luma))]
    return replace(footage, objects=kept_objects, frame_s=step / fps)


def _frames(capture: cv2.VideoCapture, step: int) -> Iterator[np.ndarray]:
    for number in count():
        if not capture.grab():
            return
        if number % step == 0:
            yield capture.retrieve()[1]
