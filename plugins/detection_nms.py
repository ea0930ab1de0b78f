"""`DetectionNMS`: score filter, top-k, box decoding and NMS."""

import math
from collections.abc import Iterable
from ctypes import c_void_p
from itertools import accumulate

import numpy as np
from numpy.typing import DTypeLike

from drone_edge.plugins import nvrtc
from drone_edge.plugins.head import MAX_LOG_GROWTH, Limits, SizedHead

_THREADS = 256
_MAX_BLOCKS = 1024
_BINS = 1024
_SPARE_KEYS = 1 << 15  # room for the candidates that share a histogram bin with the k-th


def detection_nms(boxes: np.ndarray, scores: np.ndarray, limits: Limits, sized: SizedHead) -> tuple[np.ndarray, int]:
    """Turn raw `boxes` (4, anchors) and `scores` (classes, anchors) into detections. This is the kernel's reference.

    Return rows of x1, y1, x2, y2, score, class, best first, and how many candidates top-k cut.
    Of equal scores, the lower anchor wins, then the lower class.
    """
    head = sized.head
    anchors, classes, values = _candidates(scores.astype(np.float32, copy=False), limits.threshold, head.every_class)
    ranges = np.searchsorted(anchors, sized.groups)
    chosen = np.concatenate([start + _top_k(values[start:end], head.top_k) for start, end in ranges])
    chosen = chosen[np.argsort(-values[chosen], kind="stable")]
    cut = len(values) - len(chosen)
    chosen = chosen[np.isfinite(boxes[:, anchors[chosen]]).all(axis=0)]
    corners = decode_boxes(boxes[:, anchors[chosen]].astype(np.float32), anchors[chosen], sized)
    if head.clip:
        corners = corners.clip(0, np.array(limits[1:] * 2, np.float32)[:, None])
    nms_classes = np.zeros_like(chosen) if head.across_classes else classes[chosen]
    kept = _suppress(corners, nms_classes, head.iou, head.max_detections)
    probabilities = head.probabilities(values[chosen[kept]])
    return np.column_stack([corners[:, kept].T, probabilities, classes[chosen[kept]]]).astype(np.float32), cut


def _candidates(scores: np.ndarray, threshold: float, every_class: bool) -> tuple[np.ndarray, ...]:
    """Return the anchor, class id and raw score of each candidate over the threshold."""
    over = scores > np.float32(threshold)
    anchors = np.flatnonzero(over.any(axis=0))
    if every_class:
        rows, classes = np.nonzero(over[:, anchors].T)
        anchors = anchors[rows]
    else:
        classes = np.where(over[:, anchors], scores[:, anchors], -np.inf).argmax(axis=0)
    return anchors, classes, scores[classes, anchors]


def _top_k(values: np.ndarray, k: int) -> np.ndarray:
    """Return the indices of the k highest values, in their original order."""
    if len(values) <= k:
        return np.arange(len(values))
    kth = np.partition(values, -k)[-k]
    is_top = values > kth
    is_top[np.flatnonzero(values == kth)[: k - is_top.sum()]] = True
    return np.flatnonzero(is_top)


def decode_boxes(raw: np.ndarray, anchors: np.ndarray, sized: SizedHead) -> np.ndarray:
    """Decode the raw FP32 values (4, n) of some anchors into corners (4, n)."""
    head = sized.head
    centre = raw[:2]
    extent = raw[2:]
    if head.coding == "deltas":
        centre, extent = np.split(raw / np.array(head.delta_weights, np.float32)[:, None], 2)
        extent = np.exp(np.minimum(extent, np.float32(MAX_LOG_GROWTH)))
        starts = sized.level_starts
        for level, start, end in zip(head.levels, starts, starts[1:], strict=False):
            in_level = (anchors >= start) & (anchors < end)
            dimensions = (*level.grid(sized.size)[::-1], len(level.anchors))
            row, column, shape = np.unravel_index(anchors[in_level] - start, dimensions)
            low, high = np.split(np.array(level.anchors, np.float32)[shape].T, 2)
            corner = (np.array([column, row]).T * sized.spacing(level)).T.astype(np.float32)
            centre[:, in_level] = corner + (low + high) / 2 + centre[:, in_level] * (high - low)
            extent[:, in_level] *= high - low
    return raw if head.coding == "corners" else np.vstack([centre - extent / 2, centre + extent / 2])


def _suppress(corners: np.ndarray, classes: np.ndarray, iou: float, limit: int) -> list[int]:
    """Run greedy NMS on boxes that are sorted best first, and return the indices to keep."""
    low, high = corners[:2], corners[2:]
    areas = (high - low).prod(axis=0)
    remaining = np.arange(len(areas))
    kept: list[int] = []
    while len(remaining) and len(kept) < limit:
        best = remaining[0]
        remaining = remaining[1:]
        kept.append(best)
        sides = np.minimum(high[:, remaining], high[:, best, None]) - np.maximum(low[:, remaining], low[:, best, None])
        overlap = np.maximum(sides, 0).prod(axis=0)
        union = np.maximum(areas[best] + areas[remaining] - overlap, 0)
        is_close = overlap > np.float32(iou) * union
        remaining = remaining[~is_close | (classes[remaining] != classes[best])]
    return kept


def workspace_bytes(sized: SizedHead) -> int:
    """Return the size of the device memory that the kernels need as `Workspace`."""
    top_k = sized.head.top_k
    return len(sized.groups) * (32 * top_k + 8 * (top_k + _SPARE_KEYS) + 4 * _BINS + 32)


class DetectionNmsKernel:
    """`detection_nms` on device memory, compiled for one head."""

    def __init__(self, sized: SizedHead, dtype: DTypeLike) -> None:
        self._module = nvrtc.load("detection_nms.cu", HALF=int(np.dtype(dtype) == np.float16), **_macros(sized))
        self._groups = len(sized.groups)
        longest = max(end - start for start, end in sized.groups)
        self._scan_blocks = min(math.ceil(longest / _THREADS), _MAX_BLOCKS)
        self._rank_blocks = min(math.ceil(self._groups * sized.head.top_k * 32 / _THREADS), _MAX_BLOCKS)

    def launch(self, inputs: Iterable[int], outputs: Iterable[int], workspace: int, stream: int) -> None:
        """Queue the kernels.

        `inputs` are the addresses of the boxes, the scores, and `Limits` in FP32.
        `outputs` are those of (max_detections, 6) FP32 rows, and of two int32 counts.
        """
        boxes, scores, limits = map(c_void_p, inputs)
        work = c_void_p(workspace)
        launch = self._module.launch
        groups = self._groups
        launch("clear", (2 * groups, 1), _BINS, stream, work)
        launch("count", (self._scan_blocks, groups), _THREADS, stream, scores, limits, work)
        launch("gather", (self._scan_blocks, groups), _THREADS, stream, scores, limits, work)
        launch("choose", (1, groups), _BINS, stream, scores, limits, work)
        launch("rank", (self._rank_blocks, 1), _THREADS, stream, boxes, limits, work)
        launch("suppress", (1, 1), 32 * 32, stream, work, *map(c_void_p, outputs))


def _macros(sized: SizedHead) -> dict[str, object]:
    """Return the macros that compile detection_nms.cu for one head."""
    head = sized.head
    first_shapes = accumulate((len(level.anchors) for level in head.levels), initial=0)
    levels = [  # the fields of `Level` in detection_nms.cu
        (start, level.grid(sized.size)[0], *sized.spacing(level), len(level.anchors), first_shape)
        for level, start, first_shape in zip(head.levels, sized.level_starts, first_shapes, strict=False)
    ]
    return {
        "ANCHORS": sized.anchors,
        "CLASSES": sized.classes,
        "CODING": head.coding,
        "LEVELS": _braces(levels or [[0]]),
        "SHAPES": _braces([shape for level in head.levels for shape in level.anchors] or [[0]]),
        "DELTA_WEIGHTS": _braces(head.delta_weights),
        "MAX_LOG_GROWTH": f"{MAX_LOG_GROWTH}f",
        "LOGITS": int(head.logits),
        "EVERY_CLASS": int(head.every_class),
        "GROUPS": len(sized.groups),
        "GROUP_STARTS": _braces([0, *(end for _, end in sized.groups)]),
        "TOP_K": head.top_k,
        "CAPACITY": head.top_k + _SPARE_KEYS,
        "WORKSPACE_BYTES": workspace_bytes(sized),
        "CLIP": int(head.clip),
        "IOU": f"{float(head.iou)}f",
        "ACROSS_CLASSES": int(head.across_classes),
        "MAX_DETECTIONS": head.max_detections,
    }


def _braces(values: object) -> str:
    """Format nested values as a C initialiser."""
    return "{" + ", ".join(map(_braces, values)) + "}" if isinstance(values, Iterable) else str(values)
