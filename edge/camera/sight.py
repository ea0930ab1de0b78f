"""Detect a camera whose image is black, washed out or frozen, and so cannot show a drone."""

import math
from collections import deque

import numpy as np

from drone_edge.contract import Sight
from drone_edge.core.frame import Frame
from drone_edge.core.image import ImageBuffer

DARK_LEVEL = 16
BRIGHT_LEVEL = 245
BAD_EXPOSURE_FRACTION = 0.98  # of the image; the rest may be a caption
EXPOSURE_EVERY_S = 0.25
BAD_EXPOSURE_S = 2.0  # a camera adjusts to a passing shadow or flash in less
FROZEN_S = 3.0
FROZEN_FEATURELESS_S = 15.0  # an encoder may repeat a featureless sky exactly until its next key frame
FEATURELESS_STEP = 12  # the largest difference between nearby pixels of a featureless image
RECENT_HASHES = 48  # an encoder turns one frozen image into a cycle of a dozen or so
_EXPOSURE_ROWS = 24
_EXPOSURE_COLUMNS = 32
_SAMPLE_BYTES = 500


class SightCheck:
    """Keeps one camera's `sight` up to date.

    An image is frozen when each frame equals a recent one in every pixel. To save time, a sample of a few hundred bytes
    is compared first. Whole frames are read only while those samples repeat.
    """

    def __init__(self, *, is_encoded: bool) -> None:
        self.sight: Sight = "ok"
        self.unchanged_s = 0.0
        self._is_encoded = is_encoded
        self._exposure: Sight = "ok"
        self._exposure_checked_s = -math.inf
        self._exposure_since_s = -math.inf
        self._changed_s = -math.inf
        self._sample_repeated_s = -math.inf
        self._frozen_after_s: float | None = None  # chosen once the image has not changed for `FROZEN_S`
        self._sample_hashes: deque[int] = deque(maxlen=RECENT_HASHES)
        self._frame_hashes: deque[int] = deque(maxlen=RECENT_HASHES)

    def update(self, frame: Frame, *, is_tracking: bool) -> None:
        """Check the next frame. A camera that is tracking something is never too dark or too bright."""
        image = frame.image
        time_s = frame.captured.monotonic_s
        if self._has_changed(image, time_s):
            self._changed_s = time_s
            self._frozen_after_s = None
        self.unchanged_s = time_s - self._changed_s
        if self._frozen_after_s is None and self.unchanged_s >= FROZEN_S:
            self._frozen_after_s = FROZEN_FEATURELESS_S if self._is_encoded and _is_featureless(image) else FROZEN_S

        if time_s - self._exposure_checked_s >= EXPOSURE_EVERY_S:
            self._exposure_checked_s = time_s
            exposure = "ok" if is_tracking else _exposure(image)
            if exposure != self._exposure:
                self._exposure = exposure
                self._exposure_since_s = time_s

        if self._exposure != "ok" and time_s - self._exposure_since_s >= BAD_EXPOSURE_S:
            self.sight = self._exposure
        else:
            self.sight = "frozen" if self.unchanged_s >= (self._frozen_after_s or math.inf) else "ok"

    def _has_changed(self, image: ImageBuffer, time_s: float) -> bool:
        step = max(math.isqrt(image.width * image.height // _SAMPLE_BYTES), 1)
        if not _add_if_new(image.brightness()[::step, ::step], self._sample_hashes):
            self._sample_repeated_s = time_s
        return time_s - self._sample_repeated_s > FROZEN_S or _add_if_new(_checksum(image), self._frame_hashes)


def _add_if_new(values: np.ndarray, hashes: deque[int]) -> bool:
    """Add the hash of some values to `hashes`, and return whether it was new."""
    key = hash(values.tobytes())
    if key in hashes:
        return False
    hashes.append(key)
    return True


def _checksum(image: ImageBuffer) -> np.ndarray:
    """Return the sums of each plane's rows and columns. Padding is left out, as it differs between a pool's buffers."""
    parts = []
    for plane, (component, samples) in {pair[0].plane: pair for pair in image.components()}.items():
        start, stride = image.offsets[plane], image.strides[plane]
        rows, row_bytes = len(samples), min(samples.shape[1] * component.step, stride)
        words = np.ndarray((rows, row_bytes // 8), np.uint64, image.data, start, (stride, 8))
        rest = np.ndarray((rows, row_bytes % 8), np.uint8, image.data, start + row_bytes // 8 * 8, (stride, 1))
        parts += [words.sum(axis=0).view(np.uint8), words.sum(axis=1).view(np.uint8), rest.ravel()]
    return np.concatenate(parts)


def _is_featureless(image: ImageBuffer) -> bool:
    _, samples = image.components()[0]
    levels = samples[::2, ::2].astype(np.int16)
    return all(np.abs(np.diff(levels, axis=axis)).max(initial=0) <= FEATURELESS_STEP for axis in (0, 1))


def _exposure(image: ImageBuffer) -> Sight:
    """Classify an image's exposure from a grid of its pixels."""
    rows = (np.arange(1, 2 * _EXPOSURE_ROWS, 2) * image.height // (2 * _EXPOSURE_ROWS))[:, None]
    columns = np.arange(1, 2 * _EXPOSURE_COLUMNS, 2) * image.width // (2 * _EXPOSURE_COLUMNS)
    *weights, offset = image.colour_matrix("grey")[0]
    grey = offset + sum(
        weight * samples[rows >> component.shift_y, columns >> component.shift_x]
        for weight, (component, samples) in zip(weights, image.components(), strict=True)
        if weight
    )
    if np.mean(grey <= DARK_LEVEL) >= BAD_EXPOSURE_FRACTION:
        return "black"
    return "washed out" if np.mean(grey >= BRIGHT_LEVEL) >= BAD_EXPOSURE_FRACTION else "ok"
