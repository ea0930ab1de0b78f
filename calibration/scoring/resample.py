"""Resample footage to a lower frame rate or another resolution."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from drone_edge.calibration.data.clip import Labels, scale_labels
from drone_edge.core.errors import InputError
from drone_edge.core.frame import Frame
from drone_edge.core.image import YUV_FORMATS, ImageBuffer, check_size

LabelledFrame = tuple[Frame, Labels | None]


@dataclass(frozen=True)
class Resampling:
    """A frame rate to drop down to, and a factor to resize by."""

    fps: float | None = None
    scale: float = 1.0

    def __post_init__(self) -> None:
        if self.fps is not None and not 0.1 <= self.fps <= 1000:
            raise InputError(f"--fps is from 0.1 to 1000, not {self.fps}")
        if not 0.1 <= self.scale <= 8:
            raise InputError(f"--scale is from 0.1 to 8, not {self.scale}")

    def apply(self, frames: Iterable[LabelledFrame]) -> Iterator[LabelledFrame]:
        """Yield the frames that are kept, resized together with their labels."""
        due_s = -np.inf
        for frame, labels in frames:
            if self.fps:
                time_s = frame.captured.monotonic_s
                if time_s < due_s - 0.002:  # timestamps are rounded to milliseconds
                    continue
                period_s = 1 / self.fps
                is_on_schedule = time_s - due_s < period_s
                due_s = (due_s if is_on_schedule else time_s) + period_s
            yield (frame, labels) if self.scale == 1 else self._scale(frame, labels)

    def _scale(self, frame: Frame, labels: Labels | None) -> LabelledFrame:
        width, height = (max(round(side * self.scale), 1) for side in frame.image.size)
        check_size(width, height)
        if labels:
            labels = scale_labels(labels, width / frame.image.width, height / frame.image.height)
        return replace(frame, image=_resize(frame.image, width, height)), labels


def _resize(image: ImageBuffer, width: int, height: int) -> ImageBuffer:
    interpolation = cv2.INTER_AREA if width < image.width else cv2.INTER_CUBIC
    planes = np.array(
        [cv2.resize(plane, (width, height), interpolation=interpolation) for _, plane in image.components()]
    )
    if image.format not in YUV_FORMATS:
        return ImageBuffer.from_array(planes.transpose(1, 2, 0))
    offsets = 0, width * height, 2 * width * height
    strides = (width,) * 3
    return ImageBuffer(planes.ravel(), "Y444", width, height, offsets, strides, image.luma_weights, image.full_range)
