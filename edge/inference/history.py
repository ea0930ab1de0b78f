"""Pair each frame with the earlier frame that a temporal model compares it to."""

import math
from collections import deque

from drone_edge.core.frame import Frame
from drone_edge.core.image import ImageBuffer
from drone_edge.inference.backend import Pass

MAX_GAP_S = 1.0  # a frame older than this shows another scene


def pair(image: ImageBuffer, earlier: ImageBuffer, first_slot: int = 0) -> list[Pass]:
    """Return the passes of both images through the model. The earlier one passes only to make its features."""
    return [Pass(earlier, first_slot + 1, first_slot), Pass(image, first_slot, first_slot + 1)]


class FrameHistory:
    """A stream's latest frames, since its start, its last reconnect or its last long gap."""

    def __init__(self, lag: int, *, keeps_images: bool) -> None:
        self.step = 0  # the camera's frames since the last one here: 1 if none was dropped, and 0 after a new start
        self._lag = lag
        self._images: deque[ImageBuffer] = deque(maxlen=lag + 1 if keeps_images else 1)
        self._earlier_frames = 0
        self._last_number = 0
        self._last_time_s = math.inf

    def add(self, frame: Frame, image: ImageBuffer) -> None:
        """Add a frame. `image` is its image as the back end has loaded it."""
        gap_s = frame.captured.monotonic_s - self._last_time_s
        self.step = max(frame.number - self._last_number, 0) if gap_s >= 0 else 0
        self._last_number = frame.number
        self._last_time_s = frame.captured.monotonic_s
        if not self.step or gap_s > MAX_GAP_S:
            self._earlier_frames = 0
            self._images.clear()
        else:
            self._earlier_frames += 1
        self._images.append(image)

    @property
    def previous(self) -> ImageBuffer | None:
        """The image before the latest, if images are kept."""
        return self._images[-2] if len(self._images) > 1 else None

    def paired_passes(self) -> list[Pass]:
        """Return the passes for a canvas that changes with each frame, so that cached features would not line up."""
        return pair(self._images[-1], self._images[0])

    def cached_passes(self, canvas: int) -> list[Pass]:
        """Return the passes for a canvas that is the same on every frame. It keeps a ring of `lag + 1` slots."""
        image = self._images[-1]
        slots = self._lag + 1
        first = canvas * slots
        if not self._earlier_frames:
            return pair(image, image, first)
        read = max(self._earlier_frames - self._lag, 0) % slots
        return [Pass(image, first + read, first + self._earlier_frames % slots)]
