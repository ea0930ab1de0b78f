"""Compare an INT8 or FP16 model with its FP32 source, on frames that were not used for calibration."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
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
MIN_OBJECTS = 50  # with fewer, one object is more than the loss allowed
_OTHER_CLASSES = "other classes"


@dataclass(frozen=True)
class _DetectionCounts:
    found: Counter[str]  # by the row of the report
    false: int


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
        self._fp32_counts = self._count(detections)
        all_objects = Counter(name for truth in self._truths for name in self._row_names(truth))
        self._objects = all_objects if self._is_labelled else self._fp32_counts.found
        drones = self._fp32_counts.found.total() - self._fp32_counts.found[_OTHER_CLASSES]
        if drones < MIN_OBJECTS:
            raise DroneEdgeError(
                f"too few objects to judge: FP32 finds {drones} drones in the {len(samples)} frames kept for checking, "
                f"and {MIN_OBJECTS} are needed; a second of video gives at most {1 / SPACING_S:.0f} frames, "
                "so give more footage with drones in it"
            )

    def run(self, reduced: Detector) -> dict[str, Any]:
        """Check a model, and return the report. The model passes if the report's `faults` are empty."""
        samples = progress(self._samples, "checking")
        counts = self._count([self._class_map.merge_drone_classes(sample.detect(reduced)) for sample in samples])
        recall = {}
        faults = []
        for name in (*SIZE_NAMES, _OTHER_CLASSES):
            if not (objects := self._objects[name]):
                continue
            found_by_fp32 = self._fp32_counts.found[name]
            recall[name] = {"objects": objects, "found_by_fp32": found_by_fp32, "found": counts.found[name]}
            lost = found_by_fp32 - counts.found[name]
            if _exceeds_limit(lost, objects):
                what = name if name == _OTHER_CLASSES else f"objects {name}"
                faults.append(f"recall of {what} falls by {100 * lost / objects:.1f} points")
        added = counts.false - self._fp32_counts.false
        if _exceeds_limit(added, self._objects.total()):
            faults.append(f"false detections rise by {100 * added / self._objects.total():.1f} for each 100 objects")
        return {
            "against": "labels" if self._is_labelled else "FP32's detections",
            "frames": len(self._samples),
            "recall": recall,
            "false_by_fp32": self._fp32_counts.false,
            "false": counts.false,
            "faults": faults,
        }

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

    def _count(self, detections: list[np.ndarray]) -> _DetectionCounts:
        found: Counter[str] = Counter()
        false = 0
        for rows, truth in zip(detections, self._truths, strict=True):
            scores, is_false = match_detections(rows, truth, "centre")
            found.update(name for name, score in zip(self._row_names(truth), scores, strict=True) if score)
            false += int(is_false.sum())
        return _DetectionCounts(found, false)


def _exceeds_limit(change: int, objects: int) -> bool:
    """Return whether a change is too large. A change of one object may be chance, so it always passes."""
    return change > max(1, objects * MAX_LOSS_POINTS / 100)
