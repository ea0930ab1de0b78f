"""Tell an image that cannot show a drone from one that has none in it."""

import math
from collections import deque

import numpy as np

from drone_edge.contract import Sight
from drone_edge.core.frame import Frame
from drone_edge.core.image import ImageBuffer

DARK, BRIGHT, SHARE = 16, 245, 0.98  # grey levels, and how much of the image; the rest may be a caption
METER_EVERY_S = 0.25
EXPOSURE_S = 2.0  # a camera adjusts to a passing shadow or flash in less
FROZEN_S = 3.0
# An encoder may repeat a featureless sky exactly until its next key frame.
FEATURELESS_STEP, FROZEN_FEATURELESS_S = 12, 15.0
REMEMBERED = 48  # an encoder turns one frozen image into a cycle of a dozen or so
_ROWS, _COLUMNS, _GLANCE_BYTES, _FOLD_WORDS = 24, 32, 500, 509


class SightCheck:
    """An image is frozen when no frame is new in any byte. All bytes are read only while a few hundred repeat."""

    def __init__(self, *, is_encoded: bool) -> None:
        self.sight: Sight = "ok"
        self.unchanged_s = 0.0
        self._is_encoded = is_encoded
        self._metered_s = self._exposure_since_s = self._changed_s = self._repeated_s = -math.inf
        self._exposure: Sight = "ok"
        self._patience_s: float | None = None
        self._glances: deque[int] = deque(maxlen=REMEMBERED)
        self._wholes: deque[int] = deque(maxlen=REMEMBERED)

    def update(self, frame: Frame, *, is_tracking: bool) -> None:
        """A camera that is tracking something is neither too dark nor too bright to see."""
        image, time_s = frame.image, frame.captured.monotonic_s
        if self._has_changed(image.data, time_s):
            self._changed_s, self._patience_s = time_s, None
        self.unchanged_s = time_s - self._changed_s
        if self._patience_s is None and self.unchanged_s >= FROZEN_S:
            self._patience_s = FROZEN_FEATURELESS_S if self._is_encoded and _is_featureless(image) else FROZEN_S
        if time_s - self._metered_s >= METER_EVERY_S:
            self._metered_s = time_s
            if (exposure := "ok" if is_tracking else _exposure(image)) != self._exposure:
                self._exposure, self._exposure_since_s = exposure, time_s

        if self._exposure != "ok" and time_s - self._exposure_since_s >= EXPOSURE_S:
            self.sight = self._exposure
        else:
            self.sight = "frozen" if self.unchanged_s >= (self._patience_s or math.inf) else "ok"

    def _has_changed(self, data: np.ndarray, time_s: float) -> bool:
        if not _is_new(data[:: data.size // _GLANCE_BYTES | 1], self._glances):
            self._repeated_s = time_s
        return time_s - self._repeated_s > FROZEN_S or _is_new(_folded(data), self._wholes)


def _is_new(values: np.ndarray, seen: deque[int]) -> bool:
    if is_new := (key := hash(values.tobytes())) not in seen:
        seen.append(key)
    return is_new


def _folded(data: np.ndarray) -> np.ndarray:
    """A few kilobytes that any change to the data alters, as fast as memory can be read."""
    even = data.size - data.size % (8 * _FOLD_WORDS)
    sums = data[:even].view(np.uint64).reshape(-1, _FOLD_WORDS).sum(axis=0)
    return np.concatenate([sums.view(np.uint8), data[even:]])


def _is_featureless(image: ImageBuffer) -> bool:
    levels = image.components()[0][1][::2, ::2].astype(np.int16)
    return all(np.abs(np.diff(levels, axis=axis)).max(initial=0) <= FEATURELESS_STEP for axis in (0, 1))


def _exposure(image: ImageBuffer) -> Sight:
    rows = (np.arange(1, 2 * _ROWS, 2) * image.height // (2 * _ROWS))[:, None]
    columns = np.arange(1, 2 * _COLUMNS, 2) * image.width // (2 * _COLUMNS)
    *weights, offset = image.colour_matrix("grey")[0]
    parts = zip(weights, image.components(), strict=True)
    grey = offset + sum(w * view[rows >> part.shift_y, columns >> part.shift_x] for w, (part, view) in parts if w)
    if np.mean(grey <= DARK) >= SHARE:
        return "black"
    return "washed out" if np.mean(grey >= BRIGHT) >= SHARE else "ok"
