"""Measure cheaply how much a model's scores differ from FP32's, on mosaics of many targets."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import onnxruntime

from drone_edge.calibration.data.clip import corners
from drone_edge.calibration.quantise.feeds import Feed, make_feed, render
from drone_edge.calibration.samples import Sample
from drone_edge.inference.cpu.backend import open_session
from drone_edge.inference.detector import Detector
from drone_edge.inference.scan import FOCUS_CANVAS, ROW_PX, Canvas
from drone_edge.model.spec import SCORES, Size
from drone_edge.plugins.head import MAX_QUERIES
from drone_edge.plugins.preprocess import Region

TARGET_COUNT = 12  # raising it steadies the ranking of layers, and slows it in proportion
_GRID_PX = 32  # a move by whole steps of this keeps a target where it was on the network's grid
_CELL_MARGIN = 1.5  # a cell is at least this many times as large as a typical target


class _Target(NamedTuple):
    sample: Sample
    canvas: Canvas
    canvas_size: Size
    centre: np.ndarray  # on the canvas
    side_px: float  # on the canvas


class ScoreProbe:
    """Holds a few inputs, and FP32's scores for them. Each is a mosaic of cells, and each cell shows one target.

    Most of a frame is sky, whose scores say nothing. So a mosaic tells as much as many whole frames do.
    """

    def __init__(self, fp32: Detector, target_samples: Sequence[Sample]) -> None:
        self._detector = fp32
        self._spec = fp32.model.spec
        session = open_session(fp32.model.data)
        self.feeds = [make_feed(session, self._spec, mosaic) for mosaic in self._mosaics(target_samples)]
        self._fp32_scores = self._scores(session, self.feeds)

    def error(self, session: onnxruntime.InferenceSession, feeds: Sequence[Feed] | None = None) -> float:
        """Return the sum of the squared changes in the scores. Scores far below the threshold do not count.

        `feeds` take the place of the probe's own, for a session that has more inputs.
        """
        error = float(np.square(self._scores(session, feeds or self.feeds) - self._fp32_scores).sum())
        return math.inf if math.isnan(error) else error

    def _scores(self, session: onnxruntime.InferenceSession, feeds: Sequence[Feed]) -> np.ndarray:
        head = self._spec.head
        scores = np.concatenate([session.run([SCORES], feed)[0] for feed in feeds])
        if not head.levels and scores.shape[-1] <= MAX_QUERIES:
            scores.sort(axis=-1)
        return np.maximum(head.probabilities(scores), self._detector.min_score / 4)

    def _mosaics(self, samples: Sequence[Sample]) -> Iterator[np.ndarray]:
        size = self._spec.padded(FOCUS_CANVAS)
        typical_px = np.median([target.side_px for target in self._targets(samples, TARGET_COUNT)])
        cell_px = max(ROW_PX, math.ceil(_CELL_MARGIN * typical_px / _GRID_PX) * _GRID_PX)
        width, height = (min(side, cell_px) for side in size)
        places = list(product(range(0, size[1] - height + 1, height), range(0, size[0] - width + 1, width)))
        mosaic_count = math.ceil(TARGET_COUNT / len(places))
        targets = self._targets(samples, mosaic_count * len(places))
        for _ in range(mosaic_count):
            mosaic = render(samples[0], (), size, self._spec)  # all padding
            for (top, left), target in zip(places, targets, strict=False):
                cell = self._cut(target, width, height)
                mosaic[..., top : top + cell.shape[2], left : left + cell.shape[3]] = cell
            yield mosaic

    def _targets(self, samples: Sequence[Sample], count: int) -> Iterator[_Target]:
        """Yield one target from each of some evenly spaced samples, on the canvas that shows it best."""
        for turn, index in enumerate(np.linspace(0, len(samples) - 1, count).round().astype(int).tolist()):
            sample = samples[index]
            boxes = corners(sample.labels or ())
            box = boxes[turn % len(boxes)].reshape(2, 2)
            point = box.mean(axis=0).clip(0, sample.image.size)
            plan = sample.plan or self._detector.plan(sample.image.size)
            regions = [(_distance(point, region), canvas, region) for canvas in plan.canvases for region in canvas]
            _, canvas, region = min(regions, key=itemgetter(0))
            (start, extent), (corner, shown) = np.reshape(region, (2, 2, 2))
            scale = shown / extent
            yield _Target(sample, canvas, plan.size, corner + (point - start) * scale, max((box[1] - box[0]) * scale))

    def _cut(self, target: _Target, width: int, height: int) -> np.ndarray:
        """Cut a cell out of the input that shows a target, so that it keeps the scale that it has live."""
        starts = ((target.centre - (width / 2, height / 2)) / _GRID_PX).round() * _GRID_PX
        left, top = np.maximum(np.minimum(starts, np.subtract(target.canvas_size, (width, height))), 0).astype(int)
        pixels = render(target.sample, target.canvas, target.canvas_size, self._spec)
        return pixels[..., top : top + height, left : left + width]


def _distance(point: np.ndarray, region: Region) -> tuple[bool, bool, float]:
    """Return how badly a region shows a point: whether it misses it, whether it is shrunk, and how far off centre."""
    start, extent = np.reshape(region.source, (2, 2))
    offset = float((np.abs(point - start - extent / 2) / extent).max())
    return offset > 0.5, region.target.width < region.source.width, offset
