"""Observe the range of each activation, in constant memory."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from onnx import TensorProto, helper

from drone_edge.calibration.data.clip import corners
from drone_edge.calibration.samples import Sample
from drone_edge.core.detections import overlaps
from drone_edge.core.image import ImageBuffer
from drone_edge.core.options import CalibrationMethod
from drone_edge.inference.cpu.backend import open_session
from drone_edge.inference.detector import Detector
from drone_edge.inference.scan import Canvas
from drone_edge.model.spec import IMAGE
from drone_edge.plugins.preprocess import preprocess

PERCENTILE = 99.999  # a drone may be one pixel in 100,000
_BINS = 1024  # on either side of zero
_SAMPLED_VALUES = 8192  # about how many of a tensor's values go into the histogram; the peak is found among all
_OFFSET_PRIME = 7919  # moves the sampled positions from one tensor to the next


class HistogramObserver:
    """Records one tensor's exact peak magnitude, and a histogram whose range doubles when a value exceeds it."""

    def __init__(self) -> None:
        self.peak = 0.0
        self.channel_peaks = np.zeros(1, np.float32)
        self._range = 2.0**-20  # the histogram covers this much on either side of zero
        self._counts = np.zeros(2 * _BINS, np.int64)
        self._observations = 0

    def observe(self, tensor: np.ndarray) -> None:
        """Add one value of the tensor. After an infinity or a NaN, `peak` stays infinite."""
        channels = tensor.reshape(math.prod(tensor.shape[:2]), -1)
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
        return (
            self._percentile_amax(bin_width)
            if method == CalibrationMethod.PERCENTILE
            else self._entropy_amax(bin_width)
        )

    def _percentile_amax(self, bin_width: float) -> float:
        cumulative = (self._counts[_BINS:] + self._counts[_BINS - 1 :: -1]).cumsum()  # by magnitude
        bins = np.searchsorted(cumulative, cumulative[-1] * PERCENTILE / 100) + 1
        return min(float(bins) * bin_width, self.peak)

    def _entropy_amax(self, bin_width: float) -> float:
        from onnxruntime.quantization.calibrate import HistogramCollector

        used_bins = max(math.ceil(self.peak / bin_width), 128)  # on either side of zero
        counts = self._counts[_BINS - used_bins : _BINS + used_bins].copy()
        counts[used_bins] = counts[used_bins + 1]  # ReLU's zeros are exact at any scale, and would outweigh the rest
        counts = np.append(counts, 0)
        edges = np.arange(-used_bins, used_bins + 1, dtype=np.float32) * bin_width
        edges = np.append(edges, edges[-1]).astype(np.float32)
        collector = HistogramCollector("entropy", True, len(counts), 255, None, "same")
        histogram = counts, edges, -np.float32(self.peak), np.float32(self.peak)
        return float(collector.get_entropy_threshold(histogram, 255)[1])


class RangeCollector:
    """Runs samples through the detector's own scan and preprocessing, with an observer on each named tensor."""

    def __init__(self, detector: Detector, tensors: Iterable[str]) -> None:
        self.observers = {name: HistogramObserver() for name in tensors}
        self.frame_count = 0
        self._detector = detector
        self._spec = detector.model.spec
        model = detector.model.graph()
        exposed = {tensor.name for tensor in (*model.graph.input, *model.graph.output)}
        hidden = [name for name in self.observers if name not in exposed]
        model.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in hidden)
        self._outputs = [tensor.name for tensor in model.graph.output]
        self._session = open_session(model.SerializeToString())

    def add(self, sample: Sample) -> None:
        """Run the model on a sample, and update the observers."""
        self.frame_count += 1
        for feed in self.feeds(sample):
            tensors = feed | dict(zip(self._outputs, self._session.run(self._outputs, feed), strict=True))
            for name, observer in self.observers.items():
                observer.observe(tensors[name])

    def feeds(self, sample: Sample) -> Iterator[dict[str, np.ndarray]]:
        """Yield the model's inputs for each canvas. A temporal model also gets the earlier frame's features."""
        for canvas in self._canvases(sample):
            feed = self._inputs(sample.image, canvas)
            if states := self._spec.states:
                earlier = self._inputs(sample.earlier or sample.image, canvas)
                features = self._session.run([state.output for state in states], earlier)
                feed |= dict(zip((state.input for state in states), features, strict=True))
            yield feed

    def _inputs(self, image: ImageBuffer, canvas: Canvas) -> dict[str, np.ndarray]:
        shapes = self._spec.input_shapes(self._detector.plan(image.size).size)
        feed = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        preprocess(image, canvas, self._spec.normalisation, feed[IMAGE][0])
        return feed

    def _canvases(self, sample: Sample) -> Sequence[Canvas]:
        """Return the tiles that show a target, and one more, which changes from frame to frame."""
        canvases = self._detector.plan(sample.image.size).canvases
        tiles = np.array([(rect.x, rect.y, rect.x + rect.width, rect.y + rect.height) for ((rect, _),) in canvases])
        is_wanted = overlaps(tiles, corners(sample.labels or ())).sum(axis=1) > 0
        is_wanted[self.frame_count % len(canvases)] = True
        return [canvas for canvas, wanted in zip(canvases, is_wanted, strict=True) if wanted]
