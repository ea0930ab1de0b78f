"""Detect a picture that has stopped changing, even if the camera still draws a clock on it."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from drone_edge.core.detections import Detection, centres
from drone_edge.core.image import ImageBuffer

FROZEN_S = 3.0
FROZEN_FEATURELESS_S = 15.0  # an encoder may repeat a featureless sky exactly until its next key frame
FROZEN_UNDER_CAPTION_S = 10.0  # and it may repeat any still part of a scene
CAPTION_FRACTION = 0.2  # of the height, at the top and at the bottom
FEATURELESS_STEP = 12  # the largest difference between nearby pixels of a featureless image
RECENT_HASHES = 48  # an encoder turns one frozen image into a cycle of a dozen or so
_SAMPLE_BYTES = 400
_SAMPLE_EVERY_S = 0.25
# Whole frames are read once the sample has repeated for this long. A still scene may repeat until the next key frame.
_QUIET_S = 0.5
_USUAL_KEY_INTERVAL_S = 2.0
_MAX_KEY_INTERVAL_S = 10.0
_MOVED_PX = 40  # the digits of a clock may be tracked too, but stay nearer than this


class _RecentHashes:
    def __init__(self) -> None:
        self._hashes: deque[int] = deque(maxlen=RECENT_HASHES)

    def add(self, *parts: np.ndarray) -> bool:
        """Add the hash of some values, and return whether it was new."""
        key = hash(tuple(part.tobytes() for part in parts))
        if is_new := key not in self._hashes:
            self._hashes.append(key)
        return is_new


class FreezeCheck:
    """Finds whether each frame equals a recent one in every pixel, or in every pixel between its captions.

    To save time, a few hundred bytes are compared now and then. Whole frames are read only while those repeat.
    """

    def __init__(self) -> None:
        self.is_frozen = False
        self.unchanged_s = 0.0  # between the captions
        self._sample = _RecentHashes()
        self._middle = _RecentHashes()
        self._whole = _RecentHashes()
        self._key_interval_s = _USUAL_KEY_INTERVAL_S
        self._last_repeat_s = 0.0  # how long the sample last repeated, if a key frame may have ended that
        self._sampled_s = -math.inf
        self._sample_changed_s = math.inf
        self._middle_changed_s = -math.inf
        self._whole_changed_s = -math.inf
        self._is_featureless: tuple[bool, bool] | None = None  # the whole image, and its middle
        self._first_centres: dict[str | None, np.ndarray] = {}

    def update(self, image: ImageBuffer, time_s: float, tracks: Sequence[Detection], *, is_encoded: bool) -> None:
        """Check the next frame. A track that moves shows that the picture is live."""
        repeat_s = max(self._key_interval_s, self._last_repeat_s) if is_encoded else 0.0
        if time_s - self._sample_changed_s >= repeat_s + _QUIET_S:
            self._compare_pixels(image, time_s, tracks)
        else:
            self._note_change(time_s)
        if time_s - self._sampled_s >= _SAMPLE_EVERY_S:
            self._compare_sample(image, time_s, is_encoded)
        self.unchanged_s = time_s - self._middle_changed_s
        self.is_frozen = self.unchanged_s >= FROZEN_S and self._is_long_enough(image, time_s, is_encoded)

    def _compare_sample(self, image: ImageBuffer, time_s: float, is_encoded: bool) -> None:
        middle = _middle(image)
        step = max(math.isqrt(middle.size // _SAMPLE_BYTES), 1)
        # The samples skip frames, so one may be new although the whole frame is known.
        if self._sample.add(middle[::step, ::step]) and self._middle_changed_s > self._sampled_s:
            if is_encoded:
                self._learn_key_interval(time_s - self._sample_changed_s)
            self._sample_changed_s = time_s
        self._sampled_s = time_s

    def _learn_key_interval(self, repeat_s: float) -> None:
        """Expect the next repeat to last as long as this one. Two in a row of one length are the key-frame interval."""
        if not 0 < repeat_s < _MAX_KEY_INTERVAL_S + _QUIET_S:
            repeat_s = 0.0
        if abs(repeat_s - self._last_repeat_s) < _QUIET_S:
            self._key_interval_s = max(self._key_interval_s, repeat_s)
        self._last_repeat_s = repeat_s

    def _compare_pixels(self, image: ImageBuffer, time_s: float, tracks: Sequence[Detection]) -> None:
        top, middle, bottom = _checksums(image, _margin(image))
        if self._whole.add(*top, *middle, *bottom):
            self._whole_changed_s = time_s
        if self._middle.add(*middle) or self._has_moved(tracks):
            self._middle_changed_s = time_s
            self._is_featureless = None
            self._first_centres = {}

    def _note_change(self, time_s: float) -> None:
        self._whole_changed_s = time_s
        self._middle_changed_s = time_s
        self._is_featureless = None

    def _has_moved(self, tracks: Sequence[Detection]) -> bool:
        now = centres(np.array([track.box for track in tracks]).reshape(-1, 4))
        first = [self._first_centres.get(track.track_id, centre) for track, centre in zip(tracks, now, strict=True)]
        self._first_centres = {track.track_id: centre for track, centre in zip(tracks, first, strict=True)}
        return any(math.dist(*pair) > _MOVED_PX for pair in zip(first, now, strict=True))

    def _is_long_enough(self, image: ImageBuffer, time_s: float, is_encoded: bool) -> bool:
        if self._is_featureless is None:
            self._is_featureless = _is_featureless(image.brightness()), _is_featureless(_middle(image))
        is_all_featureless, is_middle_featureless = self._is_featureless
        needed_s = FROZEN_FEATURELESS_S if is_encoded and is_all_featureless else FROZEN_S
        if time_s - self._whole_changed_s >= needed_s:
            return True
        return self.unchanged_s >= FROZEN_UNDER_CAPTION_S and not is_middle_featureless


def _margin(image: ImageBuffer) -> int:
    return int(CAPTION_FRACTION * image.height)


def _middle(image: ImageBuffer) -> np.ndarray:
    """Return the brightness between the captions."""
    return image.brightness()[_margin(image) : image.height - _margin(image)]


def _checksums(image: ImageBuffer, margin: int) -> list[list[np.ndarray]]:
    """Return the sums of rows and columns of the top, the middle and the bottom of each plane.

    Padding is left out, as it differs between a pool's buffers.
    """
    bands: list[list[np.ndarray]] = [[], [], []]
    for plane, (component, samples) in {pair[0].plane: pair for pair in image.components()}.items():
        start = image.offsets[plane]
        stride = image.strides[plane]
        rows = len(samples)
        row_bytes = min(samples.shape[1] * component.step, stride)
        words = np.ndarray((rows, row_bytes // 8), np.uint64, image.data, start, (stride, 8))
        rest = np.ndarray((rows, row_bytes % 8), np.uint8, image.data, start + row_bytes // 8 * 8, (stride, 1))
        top = -(-margin * rows // image.height)
        for sums, band in zip(bands, (slice(top), slice(top, rows - top), slice(rows - top, rows)), strict=True):
            sums += [words[band].sum(axis=0), words[band].sum(axis=1), rest[band]]
    return bands


def _is_featureless(plane: np.ndarray) -> bool:
    levels = plane[::2, ::2].astype(np.int16)
    return all(np.abs(np.diff(levels, axis=axis)).max(initial=0) <= FEATURELESS_STEP for axis in (0, 1))
