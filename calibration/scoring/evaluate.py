"""Run a detector over a labelled set, and gather every figure."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.progress import progress
from drone_edge.calibration.scoring import alerting
from drone_edge.calibration.scoring.coco import AveragePrecision
from drone_edge.calibration.scoring.gallery import Gallery
from drone_edge.calibration.scoring.matching import SIZE_NAMES, By, Classes, Counts, Truth, match
from drone_edge.calibration.scoring.resample import Resampling
from drone_edge.calibration.scoring.sweep import LOWEST_SCORE, Sweep, redetect
from drone_edge.core.frame import Frame
from drone_edge.inference.backend import Heads
from drone_edge.pipeline import Pipeline

log = logging.getLogger(__name__)

SWEEP_EVERY = 10  # of a video's labelled frames; the sweep costs several times what a small model does
_BOTH: tuple[By, ...] = ("centre", "overlap")


class _Group:
    """The figures of one sensor, or of the whole set."""

    def __init__(self) -> None:
        self.frames = 0
        self.drones: dict[By, Counts] = {by: Counts() for by in _BOTH}
        self.sizes = [Counts() for _ in SIZE_NAMES]
        self.clips: list[alerting.ClipAlerts] = []

    def summary(self) -> dict[str, Any]:
        sizes = zip(SIZE_NAMES, map(Counts.summary, self.sizes), strict=True)
        return {
            "frames": self.frames,
            "drones": {by: counts.summary() for by, counts in self.drones.items()},
            "drone_recall_by_size": {name: {k: row[k] for k in ("found", "objects", "recall")} for name, row in sizes},
            "alerts": alerting.summarise(self.clips) if self.clips else None,
        }


class Evaluation:
    """`by` decides a match for the recall by size, the sweep and the galleries."""

    def __init__(self, pipeline: Pipeline, by: By) -> None:
        self._pipeline = pipeline
        self._detector = pipeline.detector
        self._by = by
        self._classes = Classes(pipeline.policy)
        self._groups: dict[str, _Group] = defaultdict(_Group)
        self._precision = AveragePrecision()
        self._sweep = Sweep(pipeline.detector.model.spec.head, self._classes, by)
        self.misses, self.false_alarms = Gallery(), Gallery()

    def run(self, clips: Sequence[Clip], resampling: Resampling) -> dict[str, Any]:
        if unknown := self._classes.check(clips):
            log.info("left out, as the model has no such class: %s", ", ".join(unknown))
        root = os.path.commonpath([clip.path.parent for clip in clips])
        for clip in progress(clips, "scoring clips and images"):
            self._run_clip(clip, str(clip.path.relative_to(root)), resampling)
        return {
            "model": self._detector.model.digest,
            "runtime": self._detector.runtime,
            "min_score": self._detector.min_score,
            "sensitivity": self._pipeline.policy.sensitivity.value,
            **vars(resampling),
            "coco": self._precision.summary(),
            "groups": {name: group.summary() for name, group in self._groups.items()},
            "sweep": self._sweep.summary(),
        }

    def _run_clip(self, clip: Clip, name: str, resampling: Resampling) -> None:
        groups = [self._groups[group] for group in dict.fromkeys(["all", clip.group or "all"])]
        alerts, scored = alerting.ClipAlerts(name), 0
        self._pipeline.reset()
        for frame, labels in progress(resampling.of(clip.frames()), f"frames of {name}"):
            heads: list[Heads] = []
            result = self._pipeline.process_frame(frame, None if labels is None else heads)
            truth = None if labels is None else self._classes.truth(labels)
            drones = truth.only(self._classes.drone) if truth else None
            alerts.add(result, drones)
            if truth and drones:
                plan, size = self._detector.last_plan, frame.image.size
                faint = redetect(heads, self._detector.model.spec.head, LOWEST_SCORE, plan, size)
                self._precision.add(self._classes.merged(faint), truth)
                if scored % SWEEP_EVERY == 0:
                    self._sweep.add(heads, plan, size, drones)
                self._count(name, frame, self._classes.drones(result.detections.rows), drones, groups)
                scored += 1
        if scored < len(clip.truth) and not resampling.fps:
            log.warning("%s: %d labelled frames lie beyond its end", name, len(clip.truth) - scored)
        for group in () if clip.is_still else groups:
            group.clips.append(alerts)

    def _count(self, name: str, frame: Frame, rows: np.ndarray, drones: Truth, groups: list[_Group]) -> None:
        matches = {by: match(rows, drones, by) for by in _BOTH}
        scores, is_false = matches[self._by]
        for group in groups:
            group.frames += 1
            for by, (found, wrong) in matches.items():
                group.drones[by].add(found, rows[wrong, 4])
            for size, score in zip(drones.sizes, scores[:, None], strict=True):
                group.sizes[size].add(score, score[:0])
        for box in drones.boxes[scores == 0].tolist():
            side = max(box[2] - box[0], box[3] - box[1])
            self.misses.offer(name, frame, box, side, f"{side:.0f} px")
        for *box, score, _ in rows[is_false][:1].tolist():
            self.false_alarms.offer(name, frame, box, score, f"score {score:.2f}")
