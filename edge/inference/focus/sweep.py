"""The rolling sweep, which shows every unmasked pixel to the model within a set time."""

import math

import numpy as np

from drone_edge.inference.scan import CROP_STEP_PX, ROW_PX, spread_starts
from drone_edge.plugins.preprocess import Rect

OVERLAP_PX = 22  # ten strips cover 1080 rows
LEAD = 0.08  # of a lap: how far spare room may get the sweep ahead, and so excuse it from a busy frame


def default_period_s(frame_size: tuple[int, int]) -> float:
    """1 s up to 1080p, and 2 s at 4K."""
    return max(1.0, math.sqrt(math.prod(frame_size) / (1920 * 1080)))


class Sweep:
    """Walks along strips a row high. Progress is counted in pixels along them."""

    def __init__(self, masked: np.ndarray, period_s: float) -> None:
        self._strips = _strips(masked)
        self._period_s = period_s
        self.lap_px = sum(strip.width for strip in self._strips)
        self.owed_px = 0.0
        self._strip = self._done_px = 0

    def advance(self, seconds: float, next_s: float) -> None:
        """Fall behind by one frame. The lap must end by the last frame inside the period, not `next_s` after it."""
        share = seconds / max(self._period_s - next_s, 1e-6)
        self.owed_px = max(self.owed_px, -LEAD * self.lap_px) + (1 + LEAD) * self.lap_px * share

    def take(self, width: int) -> tuple[Rect, int]:
        """The next piece, at most this wide, and the progress that it makes."""
        strip, start = self._strips[self._strip], max(self._done_px - OVERLAP_PX, 0)
        end = min(start + width, strip.width)
        progress = end - self._done_px
        self.owed_px, self._done_px = self.owed_px - progress, end
        if end == strip.width:
            self._strip, self._done_px = (self._strip + 1) % len(self._strips), 0
        return Rect(strip.x + start, strip.y, end - start, strip.height), progress


def _strips(masked: np.ndarray) -> list[Rect]:
    (height, width), strips = masked.shape, []
    tall = min(ROW_PX, height)
    for top in spread_starts(height, tall, OVERLAP_PX):
        steps = np.arange(0, width, CROP_STEP_PX)
        is_open = np.logical_or.reduceat(~masked[top : top + tall].all(axis=0), steps)
        # A step of the mask on either side gives an object at its edge some surroundings.
        is_shown = np.convolve(is_open, np.ones(3))[1:-1] > 0
        ends = np.flatnonzero(np.diff(is_shown, prepend=False, append=False)).reshape(-1, 2) * CROP_STEP_PX
        strips += [Rect(left, top, min(right, width) - left, tall) for left, right in ends.tolist()]
    return strips
