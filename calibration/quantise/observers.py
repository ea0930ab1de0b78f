"""Observe the range of each activation, in constant memory."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from onnx import helper

from drone_edge.calibration.data.clip import corners
from drone_edge.calibration.quantise.feeds import Feed, make_feed, render
from drone_edge.calibration.samples import Sample
from drone_edge.core.detections import overlaps
from drone_edge.core.options import CalibrationMethod
from drone_edge.inference.cpu.backend import open_session
from drone_edge.inference.detector import Detector
from drone_edge.inference.scan import Canvas, Plan
from drone_edge.model.graph import prune, refill

PERCENTILE = 99.999  # a drone may be one pixel in 100,000
_BINS = 1024  # on either side of zero
_LEVELS = 128  # of INT8, from zero up
_THRESHOLD_STEP = 4  # bins between the ranges that the entropy method tries
_SMOOTHING = 1e-4  # stands for a count of zero, whose logarithm is not finite
_SAMPLED_VALUES = 8192  # about how many of a tensor's values go into the histogram; the peak is found among all
_OFFSET_PRIME = 7919  # moves the sampled positions from one tensor to the next


class HistogramObserver:
    """Records one tensor's exact peak magnitude, and a histogram whose range doubles when a value exceeds it."""

    def __init__(self, *, per_channel: bool = False) -> None:
        self.peak = 0.0
        self._channel_axes = 2 if per_channel else 0  # in a transformer, the second axis may change with the input
        self.channel_peaks = np.zeros(1, np.float32)
        self._range = 2.0**-20  # the histogram covers this much on either side of zero
        self._counts = np.zeros(2 * _BINS, np.int64)
        self._observations = 0

    def observe(self, tensor: np.ndarray) -> None:
        """Add one value of the tensor. After an infinity or a NaN, `peak` stays infinite."""
        channels = tensor.reshape(math.prod(tensor.shape[: self._channel_axes]), -1)
        self.channel_peaks = np.maximum(self.channel_peaks, np.maximum(channels.max(axis=1), -channels.min(axis=1)))
        peak = float(self.channel_peaks.max())
        self.peak = max(self.peak, peak if math.isfinite(peak) else math.inf)
        if math.isinf(self.peak):
            return
        while self._range <= self.peak:
            self._range *= 2
            self._counts = np.pad(self._counts.reshape(-1, 2).sum(axis=1), _BINS // 2)
        self._observations += 1
        step = (tensor.size // _SAMPLED_VALUES) | 1  # odd, so that it does not always hit the same columns
        offset = self._observations * _OFFSET_PRIME % step
        sampled = tensor.reshape(-1)[offset::step]
        bins = (sampled * np.float32(_BINS / self._range) + _BINS).astype(np.intp)
        self._counts += np.bincount(bins, minlength=2 * _BINS + 1)[:-1]

    def amax(self, method: CalibrationMethod) -> float:
        """Return the magnitude that maps to 127 in INT8."""
        if method == CalibrationMethod.MIN_MAX or not self.peak:
            return self.peak
        bin_width = self._range / _BINS
        by_magnitude = self._counts[_BINS:] + self._counts[_BINS - 1 :: -1]
        counts = by_magnitude[: int(self.peak / bin_width) + 1]
        bins = _percentile_bins(counts) if method == CalibrationMethod.PERCENTILE else _entropy_bins(counts)
        return min(bins * bin_width, self.peak)


def _percentile_bins(counts: np.ndarray) -> int:
    """Return how many bins of a histogram of magnitudes hold `PERCENTILE` of its values."""
    cumulative = counts.cumsum()
    return int(np.searchsorted(cumulative, cumulative[-1] * PERCENTILE / 100)) + 1


def _entropy_bins(counts: np.ndarray) -> int:
    """Return how many bins to keep, so that clipping and rounding give the least Kullback-Leibler divergence."""
    if len(counts) <= _LEVELS or not counts[1:].any():
        return len(counts)
    counts = counts.astype(float)
    counts[0] = counts[1]  # ReLU's zeros are exact at any scale, and would outweigh the rest

    def divergence(bins: int) -> float:
        kept = counts[:bins]
        clipped = np.append(kept[:-1], counts[bins - 1 :].sum())
        is_used = clipped > 0
        levels = np.arange(bins) * _LEVELS // bins
        # Rounding spreads each level's values evenly over its bins that are in use.
        rounded = (np.bincount(levels, kept) / np.maximum(np.bincount(levels, is_used), 1))[levels]
        return float((clipped[is_used] * np.log(clipped[is_used] / np.maximum(rounded[is_used], _SMOOTHING))).sum())

    return min(range(len(counts), _LEVELS - 1, -_THRESHOLD_STEP), key=divergence)


class RangeCollector:
    """Runs samples through the detector's own scan and preprocessing, with an observer on each named tensor."""

    def __init__(self, detector: Detector, tensors: Iterable[str], *, per_channel: bool = False) -> None:
        self.observers = {name: HistogramObserver(per_channel=per_channel) for name in tensors}
        self.frame_count = 0
        self._detector = detector
        self._spec = detector.model.spec
        model = detector.model.graph()
        wanted = {*self.observers, *(state.output for state in self._spec.states)}
        if outputs := sorted(wanted - {tensor.name for tensor in model.graph.input}):
            refill(model.graph.output, map(helper.make_empty_tensor_value_info, outputs))
            prune(model.graph)  # ONNX Runtime would run the rest too
        self._outputs = [tensor.name for tensor in model.graph.output]
        self._session = open_session(model.SerializeToString())

    def add(self, sample: Sample) -> None:
        """Run the model on a sample, and update the observers."""
        self.frame_count += 1
        for feed in self.feeds(sample):
            tensors = feed | dict(zip(self._outputs, self._session.run(self._outputs, feed), strict=True))
            for name, observer in self.observers.items():
                observer.observe(tensors[name])

    def feeds(self, sample: Sample) -> Iterator[Feed]:
        """Yield the model's inputs for each canvas of a sample that sets the ranges."""
        plan = sample.plan or self._detector.plan(sample.image.size)
        for canvas in plan.canvases if plan.is_packed else self._tiles(plan, sample):
            yield make_feed(self._session, self._spec, render(sample, canvas, plan.size, self._spec))

    def _tiles(self, plan: Plan, sample: Sample) -> Sequence[Canvas]:
        """Return the tiles that show a target, and one more, which changes from frame to frame."""
        tiles = np.array(
            [(rect.x, rect.y, rect.x + rect.width, rect.y + rect.height) for ((rect, _),) in plan.canvases]
        )
        is_wanted = overlaps(tiles, corners(sample.labels or ())).sum(axis=1) > 0
        is_wanted[self.frame_count % len(tiles)] = True
        return [canvas for canvas, wanted in zip(plan.canvases, is_wanted, strict=True) if wanted]
