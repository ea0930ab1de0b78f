"""Test a set of anchors.

Boxes from anchors that are all too large still follow an object. But several anchors find each object, from different
cells and with different shapes, and only with the right anchors do the model's deltas undo those differences.
"""

import numpy as np

from drone_edge.core.detections import areas, centres, overlaps
from drone_edge.inference.backend import Heads
from drone_edge.plugins.detection_nms import decode_boxes
from drone_edge.plugins.head import SizedHead

# For x, y and the aspect ratio: the factor by which the corrections may be off, and how to say that they are.
_TESTS = ((1.4, "{:.1f} times as wide as"), (1.4, "{:.1f} times as high as"), (1.7, "to have other shapes than"))
_MIN_ANCHORS = 8  # fewer show nothing: some heads give each object one anchor
_MAX_ANCHORS = 400


class AnchorFit:
    """Collects how the anchors that find the same object differ, and what the model does about it."""

    def __init__(self) -> None:
        # Each row holds x, y and the log of the aspect ratio, less their means over the anchors of one object.
        self._anchors = np.empty((0, 3))
        self._corrections = np.empty((0, 3))  # from the anchor to its box

    def add(self, heads: Heads, sized: SizedHead, min_score: float) -> None:
        """Add the objects in one run's outputs."""
        scores = sized.head.probabilities(heads[1]).max(axis=0)
        best = np.argsort(-scores)[:_MAX_ANCHORS]
        best = best[scores[best] > min_score]
        boxes = decode_boxes(heads[0][:, best], best, sized).T
        anchors = decode_boxes(np.zeros((4, len(best)), np.float32), best, sized).T
        sizes = areas(boxes)
        shared = overlaps(boxes, boxes)
        is_free = np.ones(len(best), bool)
        for index in range(len(best)):
            if not is_free[index]:
                continue
            is_member = is_free & (shared[index] > 0.25 * np.minimum(sizes, sizes[index]))
            is_free &= ~is_member
            is_member &= scores[best] > scores[best[index]] / 2
            if is_member.sum() > 1:
                side = np.sqrt(sizes[index])  # so that a large object counts no more than a small one
                before = _deviations(anchors[is_member], side)
                self._anchors = np.vstack([self._anchors, before])
                self._corrections = np.vstack([self._corrections, _deviations(boxes[is_member], side) - before])

    @property
    def fault(self) -> str | None:
        """How the anchors are wrong, or None if nothing shows that they are."""
        for anchors, corrections, (limit, words) in zip(self._anchors.T, self._corrections.T, _TESTS, strict=True):
            # This is 1 if the corrections undo the differences. A weak model's caution and its noise cancel in it.
            ratio = float(corrections @ corrections) / max(-float(corrections @ anchors), 1e-6)
            if (np.abs(anchors) > 0.02).sum() >= _MIN_ANCHORS and not 1 / limit < ratio < limit:
                return f"its anchors seem {words.format(min(ratio, 99))} those that it was trained with"
        return None


def _deviations(boxes: np.ndarray, side: float) -> np.ndarray:
    width, height = np.maximum(boxes[:, 2:] - boxes[:, :2], 1e-3).T
    values = np.column_stack([centres(boxes) / side, np.log(height / width)])
    return values - values.mean(axis=0)
