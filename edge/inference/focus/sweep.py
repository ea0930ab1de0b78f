"""The rolling sweep, which shows every unmasked pixel to the model within a set time."""

import math

import numpy as np

from drone_edge.inference.scan import CROP_STEP_PX, ROW_PX, spread_starts
from drone_edge.plugins.preprocess import Rect

OVERLAP_PX = 22  # ten strips cover 1080 rows
MAX_LEAD = 0.08  # the fraction of a lap by which the sweep may get ahead, so that it can skip a busy frame


def default_period_s(frame_size: tuple[int, int]) -> float:
    """Return the default time for one lap: 1 s up to 1080p, and 2 s at 4K."""
    return max(1.0, math.sqrt(math.prod(frame_size) / (1920 * 1080)))


class Sweep:
    """Steps through the frame in strips that are one canvas row high. A lap is one pass through all of them.

    Progress is counted in pixels along the strips.
    """

    def __init__(self, masked: np.ndarray, period_s: float) -> None:
        self._strips = _strips(masked)
        self._period_s = period_s
        self.lap_px = sum(strip.width for strip in self._strips)
        self.backlog_px = 0.0  # how far it is behind its schedule; negative when it is ahead
        self._strip_index = 0
        self._done_px = 0  # of that strip

    def advance(self, seconds: float, next_s: float) -> None:
        """Add one frame's `seconds` to the schedule.

        `next_s` is the expected wait for the next frame. A lap must end on the last frame inside the period.
        """
        fraction = seconds / max(self._period_s - next_s, 1e-6)
        self.backlog_px = max(self.backlog_px, -MAX_LEAD * self.lap_px) + (1 + MAX_LEAD) * self.lap_px * fraction

    def take(self, width: int) -> tuple[Rect, int]:
        """Return the next piece, which is at most `width` wide, and the progress that it makes."""
        strip = self._strips[self._strip_index]
        start = max(self._done_px - OVERLAP_PX, 0)
        end = min(start + width, strip.width)
        progress = end - self._done_px
        self.backlog_px -= progress
        self._done_px = end
        if end == strip.width:
            self._strip_index = (self._strip_index + 1) % len(self._strips)
            self._done_px = 0
        return Rect(strip.x + start, strip.y, end - start, strip.height), progress


def _strips(masked: np.ndarray) -> list[Rect]:
    """Return the strips that cover every unmasked pixel."""
    height, width = masked.shape
    strips = []
    strip_height = min(ROW_PX, height)
    for top in spread_starts(height, strip_height, OVERLAP_PX):
        steps = np.arange(0, width, CROP_STEP_PX)
        is_unmasked = np.logical_or.reduceat(~masked[top : top + strip_height].all(axis=0), steps)
        # One masked step is added on each side, so that an object at the mask's edge has some context.
        is_shown = np.convolve(is_unmasked, np.ones(3))[1:-1] > 0
        ends = np.flatnonzero(np.diff(is_shown, prepend=False, append=False)).reshape(-1, 2) * CROP_STEP_PX
        strips += [Rect(left, top, min(right, width) - left, strip_height) for left, right in ends.tolist()]
    return strips
