"""Try other score, NMS and top-k settings on the same raw heads."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from drone_edge.calibration.scoring.matching import By, Classes, Counts, Truth, match
from drone_edge.inference.backend import Heads
from drone_edge.inference.merging import merge_canvases
from drone_edge.inference.scan import Plan
from drone_edge.model.spec import Size
from drone_edge.plugins.detection_nms import detection_nms
from drone_edge.plugins.head import Head, SizedHead

LOWEST_SCORE = 0.05
SCORES = tuple(round(0.05 * step, 2) for step in range(1, 20))
IOUS, TOP_KS = (0.1, 0.3, 0.5, 0.7), (100, 1000)
MARGIN = 0.005  # of F1; less is no reason to change NMS or top-k


def redetect(heads: Sequence[Heads], head: Head, min_score: float, plan: Plan, frame_size: Size) -> np.ndarray:
    """The rows that the detector would have given with these settings."""
    sized, limits = SizedHead(head, plan.size, *heads[0][1].shape[::-1]), plan.limits(head, min_score)
    return merge_canvases([detection_nms(*pair, limits, sized)[0] for pair in heads], plan, frame_size).found


class Sweep:
    def __init__(self, head: Head, classes: Classes, by: By) -> None:
        self._own, self._classes, self._by = head, classes, by
        settings = [(head.iou, head.top_k), *((iou, head.top_k) for iou in IOUS), *((head.iou, k) for k in TOP_KS)]
        self._heads = [replace(head, iou=iou, top_k=top_k) for iou, top_k in dict.fromkeys(settings)]
        self._counts: dict[tuple[Head, float], Counts] = defaultdict(Counts)

    def add(self, heads: Sequence[Heads], plan: Plan, frame_size: Size, drones: Truth) -> None:
        for head in self._heads:
            rows = self._classes.drones(redetect(heads, head, LOWEST_SCORE, plan, frame_size))
            scores, is_false = match(rows, drones, self._by)
            for min_score in SCORES:
                self._counts[head, min_score].add(scores, rows[is_false, 4], min_score)

    def summary(self) -> dict[str, Any]:
        points = [
            {"min_score": min_score, "iou": head.iou, "top_k": head.top_k} | counts.summary()
            for (head, min_score), counts in self._counts.items()
        ]

        def merit(point: dict[str, Any]) -> float:
            return point["f1"] + MARGIN * ((point["iou"], point["top_k"]) == (self._own.iou, self._own.top_k))

        best = max((point for point in points if point["f1"]), key=merit, default=None)
        return {"by": self._by, "recommended": best, "points": points}
