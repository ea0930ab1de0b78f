"""Automatic gain, which turns a thermal camera's deep pixels into 8-bit levels."""

import math

import numpy as np

_SAMPLE_SIDE = 64
_TELEMETRY_ROWS = 3  # some modules put numbers into the first or last rows
_MARGIN = 0.06  # of the scene's range, at each end
# The range of the levels, in standard deviations of the noise. The first keeps an empty sky from turning into noise.
# The second keeps a faint object visible beside a very hot one.
_MIN_SPAN = 30
_MAX_SPAN = 1500
_STEP = 1 / 4000  # the most that either end moves in a frame, as a part of the range: under 1% a second
_FULL_RANGE_SPREAD = 4096  # a picture whose middle half spans more is an ordinary one in 16 bits


class AutoGain:
    """Maps the frames of one video to 8 bits.

    The mapping follows a shift of the whole picture at once, as after the camera's own calibration.
    It follows a change in the scene's range only slowly, so a hot object that enters the view hardly alters the rest.
    """

    def __init__(self) -> None:
        self._sample = np.empty((0, 0), np.float32)
        self._low = 0.0
        self._high = 1.0
        self._is_fixed = False

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """Return the next frame's levels. `pixels` is shaped (height, width), and has any type of number."""
        rows = pixels[_TELEMETRY_ROWS:-_TELEMETRY_ROWS] if len(pixels) > 4 * _TELEMETRY_ROWS else pixels
        step = math.ceil(max(rows.shape) / _SAMPLE_SIDE)
        self._follow(rows[::step, ::step].astype(np.float32), rows[::step].astype(np.float32))
        levels = np.subtract(pixels, self._low, dtype=np.float32)
        levels *= 255 / (self._high - self._low)
        levels += 0.5
        return levels.clip(0, 255, out=levels).astype(np.uint8)

    def _follow(self, sample: np.ndarray, rows: np.ndarray) -> None:
        earlier, self._sample = self._sample, sample
        is_new = earlier.shape != sample.shape
        if self._is_fixed and not is_new:
            return
        if not is_new:
            shift = _middle_mean(sample - earlier)
            self._low += shift
            self._high += shift
        lowest, lower, upper, highest = np.percentile(sample, [0.5, 25, 75, 99.5]).tolist()
        low, high = _wanted_range(lowest, highest, (lower + upper) / 2, _noise(rows))
        if is_new or lower > self._high or upper < self._low:  # the last two mean another scene
            self._is_fixed = is_new and upper - lower > _FULL_RANGE_SPREAD and 0 <= lowest <= highest <= 0xFFFF
            self._low, self._high = (0, 0xFFFF) if self._is_fixed else (low, high)
            return
        limit = _STEP * (self._high - self._low)
        self._low += min(max(low - self._low, -limit), limit)
        self._high += min(max(high - self._high, -limit), limit)


def _wanted_range(lowest: float, highest: float, middle: float, noise: float) -> tuple[float, float]:
    """Return the values that should be black and white."""
    scene = highest - lowest
    span = min(max((1 + 2 * _MARGIN) * scene, _MIN_SPAN * noise), _MAX_SPAN * noise)
    low = lowest - max(_MARGIN * span, 0.3 * (span - scene))  # more room is left above, as a drone is warm
    low = max(low, middle - 0.7 * span)
    return low, low + span


def _middle_mean(values: np.ndarray) -> float:
    """Return the mean of the middle half of some values."""
    ordered = np.sort(values, axis=None)
    return float(ordered[ordered.size // 4 : ordered.size - ordered.size // 4].mean())


def _noise(rows: np.ndarray) -> float:
    """Estimate the noise from the steps between neighbours. It is never less than that of rounding."""
    steps = np.abs(np.diff(rows[:, :: 1 + rows.shape[1] // 1000], axis=1))
    if not steps.any():
        return 1.0
    smallest = float(steps[steps > 0].min())
    return max(0.9 * float(np.minimum(steps, 4 * (np.median(steps[:, ::7]) + smallest)).mean()), 0.6 * smallest)
