"""Search for the best score threshold, NMS IoU and top-k, by decoding the same raw outputs again."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from drone_edge.calibration.scoring.matching import ClassMap, GroundTruth, MatchCounts, MatchRule, match_detections
from drone_edge.inference.backend import Heads
from drone_edge.inference.job import InferenceJob
from drone_edge.inference.merging import add_predicted, merge_canvases
from drone_edge.inference.scan import Plan
from drone_edge.model.spec import Size
from drone_edge.plugins.detection_nms import detection_nms
from drone_edge.plugins.head import Head, SizedHead

LOWEST_SCORE = 0.05
MIN_SCORES = tuple(round(0.05 * step, 2) for step in range(1, 20))
IOUS = (0.1, 0.3, 0.5, 0.7)
TOP_KS = (100, 1000)
MIN_F1_GAIN = 0.005  # a smaller gain is no reason to change the IoU or top-k


def decode_heads(heads: Sequence[Heads], head: Head, min_score: float, plan: Plan, frame_size: Size) -> np.ndarray:
    """Return the rows that the detector would have made of these raw outputs with these settings."""
    class_count, anchor_count = heads[0][1].shape
    sized = SizedHead(head, plan.size, anchor_count, class_count)
    limits = plan.limits(head, min_score)
    rows_by_canvas = [detection_nms(boxes, scores, limits, sized)[0] for boxes, scores in heads]
    return merge_canvases(rows_by_canvas, plan, frame_size).found


def decode_job(heads: Sequence[Heads], head: Head, job: InferenceJob) -> np.ndarray:
    """Return a frame's rows down to `LOWEST_SCORE`. A track that had no crop keeps its predicted box."""
    return add_predicted(decode_heads(heads, head, LOWEST_SCORE, job.plan, job.image.size), job.predicted_rows)


class ThresholdSearch:
    """Counts found and false drones at each setting. The IoU and top-k are varied one at a time."""

    def __init__(self, head: Head, class_map: ClassMap, match_rule: MatchRule) -> None:
        self._model_head = head
        self._class_map = class_map
        self._match_rule = match_rule
        settings = [(head.iou, head.top_k), *((iou, head.top_k) for iou in IOUS), *((head.iou, k) for k in TOP_KS)]
        self._heads = [replace(head, iou=iou, top_k=top_k) for iou, top_k in dict.fromkeys(settings)]
        self._counts: dict[tuple[Head, float], MatchCounts] = defaultdict(MatchCounts)

    def add(self, heads: Sequence[Heads], job: InferenceJob, drones: GroundTruth) -> None:
        """Score one frame's raw outputs at every setting."""
        for head in self._heads:
            rows = self._class_map.drone_rows(decode_job(heads, head, job))
            scores, is_false = match_detections(rows, drones, self._match_rule)
            for min_score in MIN_SCORES:
                self._counts[head, min_score].add(scores, rows[is_false, 4], min_score)

    def summary(self) -> dict[str, Any]:
        """Return the figures at every setting, and the setting with the best F1."""
        points = [
            {"min_score": min_score, "iou": head.iou, "top_k": head.top_k} | counts.summary()
            for (head, min_score), counts in self._counts.items()
        ]
        best = max((point for point in points if point["f1"]), key=self._priority, default=None)
        return {"by": self._match_rule, "recommended": best, "points": points}

    def _priority(self, point: dict[str, Any]) -> float:
        is_unchanged = (point["iou"], point["top_k"]) == (self._model_head.iou, self._model_head.top_k)
        return point["f1"] + MIN_F1_GAIN * is_unchanged
