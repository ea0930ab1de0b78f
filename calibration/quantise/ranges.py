"""How large each activation gets, gathered in constant memory."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from onnx import TensorProto, helper

from drone_edge.calibration.data.clip import corners
from drone_edge.calibration.samples import Sample
from drone_edge.core.detections import overlaps
from drone_edge.core.image import ImageBuffer
from drone_edge.core.options import Method
from drone_edge.inference.cpu.backend import open_session
from drone_edge.inference.detector import Detector
from drone_edge.inference.scan import Canvas
from drone_edge.model.spec import IMAGE
from drone_edge.plugins.preprocess import preprocess

PERCENTILE = 99.999  # a drone may be one pixel in 100,000
_BINS = 1024  # on either side of zero
_DRAWN = 8192  # values of a tensor that one frame adds to its histogram; its peak is found among all of them


class Spread:
    """A tensor's exact peak magnitude, and a histogram whose span doubles when it has to."""

    def __init__(self) -> None:
        self.peak, self._span = 0.0, 2.0**-20
        self._counts = np.zeros(2 * _BINS, np.int64)
        self.channel_peaks = np.zeros(1, np.float32)
        self._frames = 0

    def add(self, tensor: np.ndarray) -> None:
        channels = tensor.reshape(math.prod(tensor.shape[:2]), -1)
        self.channel_peaks = np.maximum(self.channel_peaks, np.maximum(channels.max(axis=1), -channels.min(axis=1)))
        peak = float(self.channel_peaks.max())
        self.peak = max(self.peak, peak if math.isfinite(peak) else math.inf)
        if math.isinf(self.peak):
            return
        while self._span <= self.peak:
            self._span, self._counts = 2 * self._span, np.pad(self._counts.reshape(-1, 2).sum(axis=1), _BINS // 2)
        step, self._frames = tensor.size // _DRAWN | 1, self._frames + 1
        drawn = tensor.reshape(-1)[self._frames * 7919 % step :: step]
        bins = (drawn * np.float32(_BINS / self._span) + _BINS).astype(np.intp)
        self._counts += np.bincount(bins, minlength=2 * _BINS + 1)[:-1]

    def limit(self, method: Method) -> float:
        """The magnitude that maps to 127."""
        if method == Method.MIN_MAX or not self.peak:
            return self.peak
        width = self._span / _BINS
        if method == Method.PERCENTILE:
            by_magnitude = (self._counts[_BINS:] + self._counts[_BINS - 1 :: -1]).cumsum()
            return min(float(np.searchsorted(by_magnitude, by_magnitude[-1] * PERCENTILE / 100) + 1) * width, self.peak)
        from onnxruntime.quantization.calibrate import HistogramCollector

        used = max(math.ceil(self.peak / width), 128)
        counts, edges = (
            self._counts[_BINS - used : _BINS + used].copy(),
            np.arange(-used, used + 1, dtype=np.float32) * width,
        )
        counts[used] = counts[used + 1]  # ReLU's zeros are exact at any scale, and would swamp the rest
        counts, edges = np.append(counts, 0), np.append(edges, edges[-1]).astype(np.float32)
        collector = HistogramCollector("entropy", True, len(counts), 255, None, "same")
        return float(
            collector.get_entropy_threshold((counts, edges, -np.float32(self.peak), np.float32(self.peak)), 255)[1]
        )


class Ranges:
    """Feeds samples through the detector's own scan and preprocessing, and watches some tensors."""

    def __init__(self, detector: Detector, tensors: Iterable[str]) -> None:
        self._detector, self._spec = detector, detector.model.spec
        self.spreads = {name: Spread() for name in tensors}
        self.frames = 0
        model = detector.model.graph()
        known = {tensor.name for tensor in (*model.graph.input, *model.graph.output)}
        model.graph.output.extend(
            helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in self.spreads if n not in known
        )
        self._outputs = [tensor.name for tensor in model.graph.output]
        self._session = open_session(model.SerializeToString())

    def add(self, sample: Sample) -> None:
        self.frames += 1
        for feed in self.feeds(sample):
            tensors = feed | dict(zip(self._outputs, self._session.run(self._outputs, feed), strict=True))
            for name, spread in self.spreads.items():
                spread.add(tensors[name])

    def feeds(self, sample: Sample) -> Iterator[dict[str, np.ndarray]]:
        """The model's inputs for each canvas, with a temporal model's features of the earlier frame."""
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
        """Of a tiled frame, those that show a target, and one other in turn."""
        canvases = self._detector.plan(sample.image.size).canvases
        views = np.array([(r.x, r.y, r.x + r.width, r.y + r.height) for ((r, _),) in canvases])
        is_wanted = overlaps(views, corners(sample.labels or ())).sum(axis=1) > 0
        is_wanted[self.frames % len(canvases)] = True
        return [canvas for canvas, wanted in zip(canvases, is_wanted, strict=True) if wanted]
