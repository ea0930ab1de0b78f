"""Footage as a slower camera, or one with other pixels, would have given it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from drone_edge.calibration.data.clip import Label, Labels
from drone_edge.core.errors import InputError
from drone_edge.core.frame import Frame
from drone_edge.core.image import YUV_FORMATS, ImageBuffer, check_size

Labelled = tuple[Frame, Labels | None]


@dataclass(frozen=True)
class Resampling:
    fps: float | None = None
    scale: float = 1.0

    def __post_init__(self) -> None:
        if self.fps is not None and not 0.1 <= self.fps <= 1000:
            raise InputError(f"--fps is from 0.1 to 1000, not {self.fps}")
        if not 0.1 <= self.scale <= 8:
            raise InputError(f"--scale is from 0.1 to 8, not {self.scale}")

    def of(self, frames: Iterable[Labelled]) -> Iterator[Labelled]:
        due_s = -np.inf
        for frame, labels in frames:
            if self.fps:
                if (time_s := frame.captured.monotonic_s) < due_s - 0.002:  # stamps are rounded to milliseconds
                    continue
                due_s = (due_s if time_s - due_s < 1 / self.fps else time_s) + 1 / self.fps
            yield (frame, labels) if self.scale == 1 else self._scaled(frame, labels)

    def _scaled(self, frame: Frame, labels: Labels | None) -> Labelled:
        width, height = (max(round(side * self.scale), 1) for side in frame.image.size)
        check_size(width, height)
        x, y = width / frame.image.width, height / frame.image.height
        labels = labels and tuple(Label(x1 * x, y1 * y, x2 * x, y2 * y, name) for x1, y1, x2, y2, name in labels)
        return replace(frame, image=_resized(frame.image, width, height)), labels


def _resized(image: ImageBuffer, width: int, height: int) -> ImageBuffer:
    method = cv2.INTER_AREA if width < image.width else cv2.INTER_CUBIC
    planes = np.array([cv2.resize(plane, (width, height), interpolation=method) for _, plane in image.components()])
    if image.format not in YUV_FORMATS:
        return ImageBuffer.from_array(planes.transpose(1, 2, 0))
    layout = (0, width * height, 2 * width * height), (width,) * 3
    return ImageBuffer(planes.ravel(), "Y444", width, height, *layout, image.luma_weights, image.full_range)
