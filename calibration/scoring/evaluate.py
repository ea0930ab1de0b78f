"""Run the pipeline over a labelled set, and compute every figure."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.progress import progress
from drone_edge.calibration.scoring.alerting import ClipAlerts, summarise_alerts
from drone_edge.calibration.scoring.coco import AveragePrecision
from drone_edge.calibration.scoring.gallery import ErrorGallery
from drone_edge.calibration.scoring.matching import (
    SIZE_NAMES,
    ClassMap,
    GroundTruth,
    MatchCounts,
    MatchRule,
    match_detections,
)
from drone_edge.calibration.scoring.resample import Resampling
from drone_edge.calibration.scoring.threshold_search import LOWEST_SCORE, ThresholdSearch, decode_heads
from drone_edge.core.errors import InputError
from drone_edge.core.frame import Frame
from drone_edge.inference.backend import Heads
from drone_edge.pipeline import Pipeline

log = logging.getLogger(__name__)

SEARCH_EVERY = 10  # of a video's labelled frames; the threshold search costs several times what a small model does
_MATCH_RULES: tuple[MatchRule, ...] = ("centre", "overlap")


class _GroupMetrics:
    """The figures of one sensor, or of the whole set."""

    def __init__(self) -> None:
        self.frames = 0
        self.by_rule = {rule: MatchCounts() for rule in _MATCH_RULES}
        self.by_size = [MatchCounts() for _ in SIZE_NAMES]
        self.clips: list[ClipAlerts] = []

    def summary(self) -> dict[str, Any]:
        recall_by_size = {
            name: {key: counts.summary()[key] for key in ("found", "objects", "recall")}
            for name, counts in zip(SIZE_NAMES, self.by_size, strict=True)
        }
        return {
            "frames": self.frames,
            "drones": {rule: counts.summary() for rule, counts in self.by_rule.items()},
            "drone_recall_by_size": recall_by_size,
            "alerts": summarise_alerts(self.clips) if self.clips else None,
        }


class Evaluation:
    """Scores a pipeline's detections and alerts against labels.

    `match_rule` applies to the recall by size, the threshold search and the galleries.
    """

    def __init__(self, pipeline: Pipeline, match_rule: MatchRule) -> None:
        self.misses = ErrorGallery()
        self.false_alarms = ErrorGallery()
        self._pipeline = pipeline
        self._detector = pipeline.detector
        self._match_rule = match_rule
        self._class_map = ClassMap(pipeline.policy)
        self._groups: dict[str, _GroupMetrics] = defaultdict(_GroupMetrics)
        self._average_precision = AveragePrecision()
        self._threshold_search = ThresholdSearch(pipeline.detector.model.spec.head, self._class_map, match_rule)

    def run(self, clips: Sequence[Clip], resampling: Resampling) -> dict[str, Any]:
        """Score the clips, and return the figures as `eval --json` prints them."""
        self._class_map.check_names(clips)
        root = os.path.commonpath([clip.path.parent for clip in clips])
        for clip in progress(clips, "scoring clips and images"):
            self._run_clip(clip, str(clip.path.relative_to(root)), resampling)
        if not self._groups["all"].frames:
            cause = "--fps drops them all" if resampling.fps else "its videos do not have those frames"
            raise InputError(f"no labelled frame was scored: {cause}")
        return {
            "model": self._detector.model.digest,
            "runtime": self._detector.runtime,
            "min_score": self._detector.min_score,
            "sensitivity": self._pipeline.policy.sensitivity.value,
            **vars(resampling),
            "coco": self._average_precision.summary(),
            "groups": {name: group.summary() for name, group in self._groups.items()},
            "sweep": self._threshold_search.summary(),
        }

    def _run_clip(self, clip: Clip, name: str, resampling: Resampling) -> None:
        groups = [self._groups[group] for group in dict.fromkeys(["all", clip.group or "all"])]
        alerts = ClipAlerts(name)
        scored_frames = 0
        self._pipeline.reset()
        for frame, labels in progress(resampling.apply(clip.frames()), f"frames of {name}"):
            if labels is None:
                alerts.add(self._pipeline.process_frame(frame), None)
                continue
            heads: list[Heads] = []
            result = self._pipeline.process_frame(frame, heads)
            truth = self._class_map.ground_truth(labels)
            drones = truth.of_class(self._class_map.drone_id)
            alerts.add(result, drones)
            plan = self._detector.last_plan
            all_rows = decode_heads(heads, self._detector.model.spec.head, LOWEST_SCORE, plan, frame.image.size)
            self._average_precision.add(self._class_map.merge_drone_classes(all_rows), truth)
            if scored_frames % SEARCH_EVERY == 0:
                self._threshold_search.add(heads, plan, frame.image.size, drones)
            self._count_drones(name, frame, self._class_map.drone_rows(result.detections.rows), drones, groups)
            scored_frames += 1
        if scored_frames < len(clip.truth) and not resampling.fps:
            log.warning("%s: %d labelled frames lie beyond its end", name, len(clip.truth) - scored_frames)
        if unjudged := alerts.unjudged_alerts:
            log.warning("%s: %d alerts are too far from any labelled frame to be judged", name, unjudged)
        if not scored_frames:
            log.warning("%s is left out, as none of its labelled frames was scored", name)
        elif not clip.is_still:
            for group in groups:
                group.clips.append(alerts)

    def _count_drones(
        self, name: str, frame: Frame, rows: np.ndarray, drones: GroundTruth, groups: list[_GroupMetrics]
    ) -> None:
        """Add one frame's drone detections to its groups, and offer its errors to the galleries."""
        matches = {rule: match_detections(rows, drones, rule) for rule in _MATCH_RULES}
        scores, is_false = matches[self._match_rule]
        for group in groups:
            group.frames += 1
            for rule, (rule_scores, rule_is_false) in matches.items():
                group.by_rule[rule].add(rule_scores, rows[rule_is_false, 4])
            for size_index, score in zip(drones.size_indices, scores[:, None], strict=True):
                group.by_size[size_index].add(score, false_scores=np.empty(0))
        for box in drones.boxes[scores == 0].tolist():
            side_px = max(box[2] - box[0], box[3] - box[1])
            self.misses.offer(name, frame, box, side_px, f"{side_px:.0f} px")
        for *box, score, _ in rows[is_false][:1].tolist():
            self.false_alarms.offer(name, frame, box, score, f"score {score:.2f}")
