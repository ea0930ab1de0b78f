"""Compare an INT8 or FP16 model with its FP32 source, on frames that were not used for calibration."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from drone_edge.calibration.progress import progress
from drone_edge.calibration.samples import SPACING_S, Sample
from drone_edge.calibration.scoring.matching import SIZE_NAMES, ClassMap, GroundTruth, match_detections
from drone_edge.calibration.scoring.threshold_search import decode_heads
from drone_edge.core.errors import DroneEdgeError
from drone_edge.inference.backend import Heads
from drone_edge.inference.detector import Detector

MAX_LOSS_POINTS = 2.0
MAX_LOST_FRACTION = 0.1  # of what FP32 finds. Where its recall is low, 2 points may be all that it has
MIN_OBJECTS = 50  # with fewer, one object is more than the loss allowed
_OTHER_CLASSES = "other classes"
_FALSE = "false detections"
_MIN_FRAMES_TO_STOP = 12
_SURE_DEVIATIONS = 2.0  # raising it makes a failing check run longer; lowering it may stop one that would have passed


class AccuracyCheck:
    """Measures how much recall a model loses against FP32, and how many false detections it adds.

    Without labels, the ground truth is what FP32 detects at half its threshold.
    A score that is close to the threshold then counts as often for the model as against it.
    """

    def __init__(self, fp32: Detector, samples: Sequence[Sample], class_map: ClassMap) -> None:
        self._samples = samples
        self._class_map = class_map
        self._truths: list[GroundTruth] = []
        self._is_labelled = False
        detections = []
        for sample in progress(samples, "running FP32"):
            heads: list[Heads] = []
            detections.append(class_map.merge_drone_classes(sample.detect(fp32, heads)))
            if sample.labels is None:
                self._truths.append(self._truth_from_fp32(fp32, heads, sample))
            else:
                self._truths.append(class_map.ground_truth(sample.labels))
                self._is_labelled = True
        self._fp32_by_frame = list(map(self._count, detections, self._truths))
        self._fp32_counts = sum(self._fp32_by_frame, Counter[str]())
        self._objects = Counter(name for truth in self._truths for name in self._row_names(truth))
        if not self._is_labelled:
            self._objects = Counter({name: count for name, count in self._fp32_counts.items() if name != _FALSE})
        drones = sum(self._fp32_counts[name] for name in SIZE_NAMES)
        if drones < MIN_OBJECTS:
            raise DroneEdgeError(
                f"too few objects to judge: FP32 finds {drones} drones in the {len(samples)} frames kept for checking, "
                f"and {MIN_OBJECTS} are needed; a second of video gives at most {1 / SPACING_S:.0f} frames, "
                "so give more footage with drones in it"
            )

    def run(self, reduced: Detector, *, may_stop_early: bool = False) -> dict[str, Any]:
        """Check a model, and return the report. The model passes if the report's `faults` are empty.

        With `may_stop_early`, a model that is failing clearly gets a report with only `faults`.
        A pass always takes every frame.
        """
        counts: Counter[str] = Counter()
        harm: Counter[str] = Counter()
        squared_changes: Counter[str] = Counter()
        order = random.Random(0).sample(range(len(self._samples)), len(self._samples))
        for done, index in enumerate(progress(order, "checking"), 1):
            rows = self._class_map.merge_drone_classes(self._samples[index].detect(reduced))
            frame_counts = self._count(rows, self._truths[index])
            counts.update(frame_counts)
            changes = _harm(self._fp32_by_frame[index], frame_counts)
            harm.update(changes)
            squared_changes.update({name: change**2 for name, change in changes.items()})
            may_stop = may_stop_early and _MIN_FRAMES_TO_STOP <= done < len(order)
            if may_stop and (faults := self._sure_faults(harm, squared_changes, done)):
                return {"faults": faults}
        return self._report(counts)

    def _report(self, counts: Counter[str]) -> dict[str, Any]:
        fp32 = self._fp32_counts
        recall = {
            name: {"objects": self._objects[name], "found_by_fp32": fp32[name], "found": counts[name]}
            for name in (*SIZE_NAMES, _OTHER_CLASSES)
            if self._objects[name]
        }
        harm = _harm(fp32, counts)
        return {
            "against": "labels" if self._is_labelled else "FP32's detections",
            "frames": len(self._samples),
            "recall": recall,
            "too_few_to_judge": [name for name in SIZE_NAMES if fp32[name] < MIN_OBJECTS],
            "false_by_fp32": fp32[_FALSE],
            "false": counts[_FALSE],
            "faults": [self._fault(name, change) for name, change in harm.items() if change > self._limit(name)],
        }

    def _sure_faults(self, harm: Counter[str], squared_changes: Counter[str], done: int) -> list[str]:
        """Return the faults that the rest of the frames are very unlikely to undo. The frames come in random order."""
        scale = len(self._samples) / done
        faults = []
        for name, change in harm.items():
            deviation = math.sqrt(squared_changes[name] * scale * (scale - 1))  # of the projected total
            if change * scale - _SURE_DEVIATIONS * deviation > self._limit(name):
                faults.append(f"{self._fault(name, change * scale)}, judging by {done} frames")
        return faults

    def _objects_behind(self, name: str) -> int:
        return max(self._objects.total() if name == _FALSE else self._objects[name], 1)

    def _limit(self, name: str) -> float:
        """Return the largest harm that passes. A change of one object may be chance, so it always does."""
        limit = self._objects_behind(name) * MAX_LOSS_POINTS / 100
        if name != _FALSE:
            limit = min(limit, MAX_LOST_FRACTION * max(self._fp32_counts[name], MIN_OBJECTS))
        return max(1, limit)

    def _fault(self, name: str, change: float) -> str:
        points = 100 * change / self._objects_behind(name)
        if name == _FALSE:
            return f"false detections rise by {points:.1f} for each 100 objects"
        return (
            f"recall of {name if name == _OTHER_CLASSES else f'objects {name}'} falls by {min(points, 100):.1f} points"
        )

    def _truth_from_fp32(self, fp32: Detector, heads: list[Heads], sample: Sample) -> GroundTruth:
        rows = decode_heads(heads, fp32.model.spec.head, fp32.min_score / 2, fp32.last_plan, sample.image.size)
        rows = self._class_map.merge_drone_classes(rows)
        return GroundTruth(boxes=rows[:, :4], classes=rows[:, 5].astype(int), ignored=rows[:0, :4])

    def _row_names(self, truth: GroundTruth) -> list[str]:
        """Return the report's row for each object.

        Drones have rows of their own, by size, so that birds cannot hide their loss.
        If the model has no drone class, all objects are counted by size.
        """
        is_drone = (truth.classes == self._class_map.drone_id) | (self._class_map.drone_id < 0)
        pairs = zip(truth.size_indices, is_drone, strict=True)
        return [SIZE_NAMES[size_index] if drone else _OTHER_CLASSES for size_index, drone in pairs]

    def _count(self, rows: np.ndarray, truth: GroundTruth) -> Counter[str]:
        """Return one frame's found objects by the row of the report, and its false detections."""
        scores, is_false = match_detections(rows, truth, "centre")
        counts = Counter(name for name, score in zip(self._row_names(truth), scores, strict=True) if score)
        counts[_FALSE] = int(is_false.sum())
        return counts


def _harm(fp32: Counter[str], reduced: Counter[str]) -> dict[str, int]:
    """Return the objects lost in each row of the report, and the false detections added."""
    lost = {name: fp32[name] - reduced[name] for name in (*SIZE_NAMES, _OTHER_CLASSES)}
    return lost | {_FALSE: reduced[_FALSE] - fp32[_FALSE]}
