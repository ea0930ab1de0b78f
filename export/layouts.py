"""List the ways in which the outputs of a file that does not state its layout could be read, the most usual first."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import onnx

from drone_edge.export import normalisations as known
from drone_edge.export.remove_nms import RAW_BOXES, RAW_SCORES, RemovedNms
from drone_edge.export.source import Outputs
from drone_edge.model.description import BoxSlice, OutputSlice, ScoreSlice, TensorLayout
from drone_edge.model.detr import DETR_MIN_SCORE, query_head
from drone_edge.model.graph import has_operator
from drone_edge.model.spec import Size
from drone_edge.model.yolo import ULTRALYTICS_HEAD, YOLOV5_HEAD, objectness_layout
from drone_edge.plugins.head import MAX_TOP_K, Head, Level
from drone_edge.plugins.preprocess import Normalisation

_YOLOX_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32))
_YOLOX_HEAD = replace(YOLOV5_HEAD, across_classes=True)
_YOLOX_MIN_SCORE = 0.3
_YOLOX_NORMALISATIONS = (known.BGR_LEVELS, known.IMAGENET, known.RGB_OVER_255)  # its first release took ImageNet's
_BOX_WORDS = {"corners": "corners", "centre_size": "centres and sizes"}
_DETR_NAMES = {
    False: "a DETR",
    True: "a DETR whose first column is no class",
    "last": "a DETR whose last column is no class",
}


@dataclass(frozen=True)
class Layout:
    """One way to read a source's outputs, with the settings that its family predicts with."""

    name: str
    head: Head
    tensors: TensorLayout
    normalisations: Sequence[Normalisation] = known.USUAL
    min_score: float = 0.25
    centred: bool = True
    stretched: bool = False


@dataclass(frozen=True)
class LayoutFinder:
    """Finds the layouts that fit a graph, and its outputs for one image of `size`."""

    graph: onnx.GraphProto
    outputs: Outputs
    size: Size
    classes: int

    def layouts(self, nms: RemovedNms | None) -> list[Layout]:
        """Return the layouts. `nms` is what `remove_nms` has cut from the graph."""
        if nms:
            tensors = TensorLayout(boxes=BoxSlice(output=RAW_BOXES), scores=ScoreSlice(output=RAW_SCORES))
            layout = Layout("a detector with NMS inside", nms.head, tensors, min_score=nms.min_score)
            return [layout] if self.outputs[RAW_SCORES].shape[-1] == self.classes else []
        tables = [name for name, array in self.outputs.items() if array.ndim in (2, 3)]
        # Scores may have four columns too.
        candidates = [name for name in tables if self.outputs[name].shape[-1] == 4]
        boxes = max(candidates, key=lambda name: ("box" in name or name == "dets", self._table(name).sum()), default="")
        if boxes and (layouts := list(self._apart(boxes))):
            return layouts
        return list(self._joined(tables[0])) if tables else []

    def _joined(self, name: str) -> Iterator[Layout]:
        """Yield the layouts of one output that holds everything."""
        table = self._table(name)
        width = table.shape[1]
        tensors = TensorLayout(boxes=BoxSlice(output=name, column=0), scores=ScoreSlice(output=name, column=4))
        # The score of a YOLO's only class may be exactly 1 throughout, and that is no class id.
        if width == 6 and _is_whole(table[:, 5]) and not (self.classes == 1 and table[:, 5].all()):
            rows = tensors.model_copy(update={"classes": OutputSlice(output=name, column=5)})
            yield from self._rows(table[:, :4], rows)
        elif width == 5 + self.classes and _is_probability(table[:, 4:]):
            yield from self._with_objectness(name, table)
        elif width == 4 + self.classes and _is_probability(table[:, 4:]):
            yield from _class_scores(table[:, :4], tensors)
        elif len(table) == 4 + self.classes and _is_probability(table[4:]):
            yield from _class_scores(table[:4].T, tensors.model_copy(update={"anchors_last": True}))

    def _apart(self, name: str) -> Iterator[Layout]:
        """Yield the layouts in which one output holds the boxes alone."""
        boxes = self._table(name)
        others = {other: array for other, array in self.outputs.items() if other != name}
        vectors = {other: array for other, array in others.items() if array.size == len(boxes)}
        if len(vectors) >= 2:
            # An integer type marks the classes even where there are no rows to look at.
            order = sorted(vectors, key=lambda each: (vectors[each].dtype.kind in "iu", _is_whole(vectors[each])))
            classes = OutputSlice(output=order[-1])
            tensors = TensorLayout(boxes=BoxSlice(output=name), scores=ScoreSlice(output=order[0]), classes=classes)
            yield from self._rows(boxes, tensors)
            return
        for other, array in others.items():
            if array.shape[:-1] != self.outputs[name].shape[:-1] or array.shape[-1] - self.classes not in (0, 1):
                continue
            if not _is_probability(array):
                yield from self._logits(name, other)
            elif array.shape[-1] == self.classes:
                tensors = TensorLayout(boxes=BoxSlice(output=name), scores=ScoreSlice(output=other))
                yield from _class_scores(boxes, tensors)
            return

    def _with_objectness(self, name: str, table: np.ndarray) -> Iterator[Layout]:
        """Yield the layouts of YOLOX, YOLOv5 and YOLOv7, whose outputs have the same shape."""
        tensors = objectness_layout(name)
        yolox = Layout("YOLOX", _YOLOX_HEAD, tensors, _YOLOX_NORMALISATIONS, _YOLOX_MIN_SCORE, centred=False)
        if np.median(table[:, 0]) < self.size[0] / 4:  # centres in pixels would lie all over the image
            for levels in map(_cell_levels, _YOLOX_STRIDES):
                if sum(math.prod(level.grid(self.size)) for level in levels) == len(table):
                    yield replace(yolox, head=replace(_YOLOX_HEAD, coding="deltas", levels=levels))
            return
        yolo = Layout("YOLOv3, 5 or 7", YOLOV5_HEAD, tensors, (known.RGB_OVER_255,))
        if has_operator(self.graph, "Exp"):  # YOLOX and the first YOLOv3 decode sizes with it, and YOLOv5 by squaring
            yield from (yolo, yolox)
        elif self.classes == 1 and name == "output":  # YOLOv7's name for it. With one class it trains no class score
            alone = TensorLayout(boxes=tensors.boxes, scores=ScoreSlice(output=name, column=4), unused_columns=1)
            yield replace(yolo, tensors=alone)
        else:
            yield yolo

    def _rows(self, boxes: np.ndarray, tensors: TensorLayout) -> Iterator[Layout]:
        """Yield the layouts of rows that each have one score and a class."""
        is_detr = has_operator(self.graph, "GridSample") or _is_relative(boxes)
        # DeepStream-Yolo writes a row for every anchor, and leaves NMS to DeepStream.
        iou = 1 if is_detr or has_operator(self.graph, "TopK", "NonMaxSuppression") else YOLOV5_HEAD.iou
        for coding in _codings(boxes):
            name = f"rows of {_BOX_WORDS[coding]}, a score and a class"
            yield Layout(name, Head(coding, top_k=MAX_TOP_K, iou=iou), _scaled(tensors, boxes), stretched=is_detr)

    def _logits(self, boxes: str, scores: str) -> Iterator[Layout]:
        """Yield the layouts of a DETR's raw outputs."""
        logits = self._table(scores)
        backgrounds: list[bool | Literal["last"]] = [False]
        is_softmax = False
        if logits.shape[1] > self.classes:
            # Most queries find nothing. With a softmax the last column then wins, and with sigmoids all are negative.
            is_softmax = bool(np.median(logits[:, -1]) > 0 and np.median(logits.argmax(1)) == self.classes)
            backgrounds = ["last"] if is_softmax else ["last", True]
        normalisations = (known.IMAGENET, known.RGB_OVER_255)
        if not is_softmax and boxes != "dets":  # RT-DETR and D-FINE, but not RF-DETR
            normalisations = normalisations[::-1]
        head = query_head(every_class=not is_softmax)
        for background in backgrounds:
            tensors = TensorLayout(
                boxes=BoxSlice(output=boxes, relative=True),
                scores=ScoreSlice(output=scores, softmax=is_softmax, background=background),
            )
            yield Layout(_DETR_NAMES[background], head, tensors, normalisations, DETR_MIN_SCORE, stretched=True)

    def _table(self, name: str) -> np.ndarray:
        array = self.outputs[name]
        return array.reshape(math.prod(array.shape[:-1]), array.shape[-1]).astype(np.float32)


def _class_scores(boxes: np.ndarray, tensors: TensorLayout) -> Iterator[Layout]:
    """Yield the layouts in which each anchor has a box, and a probability for each class."""
    is_detr = _is_relative(boxes)
    for coding in _codings(boxes):
        head = replace(query_head(every_class=False) if is_detr else ULTRALYTICS_HEAD, coding=coding)
        yield Layout(f"{_BOX_WORDS[coding]} and class scores", head, _scaled(tensors, boxes), stretched=is_detr)


def _scaled(tensors: TensorLayout, boxes: np.ndarray) -> TensorLayout:
    """Return the layout with its boxes marked as relative, if these are."""
    return tensors.model_copy(update={"boxes": tensors.boxes.model_copy(update={"relative": _is_relative(boxes)})})


def _codings(boxes: np.ndarray) -> list[Literal["corners", "centre_size"]]:
    is_ordered = (boxes[:, 2:] >= boxes[:, :2]).all(axis=1)
    return ["corners", "centre_size"] if is_ordered.sum() >= 0.9 * len(boxes) else ["centre_size", "corners"]


def _cell_levels(strides: Sequence[int]) -> tuple[Level, ...]:
    """Return levels whose one anchor is a cell, centred on its own corner. YOLOX's offsets are deltas from that."""
    return tuple(Level(stride, ((-stride / 2, -stride / 2, stride / 2, stride / 2),)) for stride in strides)


def _is_whole(values: np.ndarray) -> bool:
    return not (values % 1).any()


def _is_probability(values: np.ndarray) -> bool:
    return bool(((values >= -0.001) & (values <= 1.001)).all())  # a fast sigmoid overshoots a little


def _is_relative(boxes: np.ndarray) -> bool:
    return bool(0 < np.abs(boxes).max(initial=0) <= 2)
