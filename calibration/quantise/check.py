"""Compare a reduced model with its FP32 source, on frames that did not set its ranges."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from drone_edge.calibration.progress import progress
from drone_edge.calibration.samples import SPACING_S, Sample
from drone_edge.calibration.scoring.matching import SIZE_NAMES, Classes, Truth, match
from drone_edge.calibration.scoring.sweep import redetect
from drone_edge.core.errors import DroneEdgeError
from drone_edge.inference.backend import Heads
from drone_edge.inference.detector import Detector

MAX_LOSS_POINTS = 2.0
MIN_OBJECTS = 50  # with fewer, one object is more than the loss allowed
_OTHERS = "other classes"


@dataclass(frozen=True)
class Tally:
    found: Counter[str]
    false: int


class Check:
    """Without labels, the objects are what FP32 detects at half its threshold.

    A score that wavers round the threshold then counts as often for the reduced model as against it.
    """

    def __init__(self, source: Detector, samples: Sequence[Sample], classes: Classes) -> None:
        self._samples, self._classes = samples, classes
        self._truths: list[Truth] = []
        self._is_labelled = False
        found = []
        for sample in progress(samples, "running FP32"):
            heads: list[Heads] = []
            found.append(classes.merged(sample.detect(source, heads)))
            if sample.labels is None:
                size, head = sample.image.size, source.model.spec.head
                faint = classes.merged(redetect(heads, head, source.min_score / 2, source.last_plan, size))
                self._truths.append(Truth(faint[:, :4], faint[:, 5].astype(int), faint[:0, :4]))
            else:
                self._truths.append(classes.truth(sample.labels))
                self._is_labelled = True
        self._source = self._tally(found)
        everything = Counter(name for truth in self._truths for name in self._rows(truth))
        self._objects = everything if self._is_labelled else self._source.found
        drones = self._source.found.total() - self._source.found[_OTHERS]
        if drones < MIN_OBJECTS:
            raise DroneEdgeError(
                f"too few objects to judge: FP32 finds {drones} drones in the {len(samples)} frames kept for checking, "
                f"and {MIN_OBJECTS} are needed; a second of video gives at most {1 / SPACING_S:.0f} frames, "
                "so give more footage with drones in it"
            )

    def report(self, reduced: Detector) -> dict[str, Any]:
        """Its `faults` are empty if the model passes."""
        tally = self._tally([self._classes.merged(s.detect(reduced)) for s in progress(self._samples, "checking")])
        rows, faults = {}, []
        for name in (name for name in (*SIZE_NAMES, _OTHERS) if self._objects[name]):
            objects, before, after = self._objects[name], self._source.found[name], tally.found[name]
            rows[name] = {"objects": objects, "found_by_fp32": before, "found": after}
            if _exceeds(before - after, objects):
                what = name if name == _OTHERS else f"objects {name}"
                faults.append(f"recall of {what} falls by {100 * (before - after) / objects:.1f} points")
        if _exceeds(rise := tally.false - self._source.false, self._objects.total()):
            faults.append(f"false detections rise by {100 * rise / self._objects.total():.1f} for each 100 objects")
        return {
            "against": "labels" if self._is_labelled else "FP32's detections",
            "frames": len(self._samples),
            "recall": rows,
            "false_by_fp32": self._source.false,
            "false": tally.false,
            "faults": faults,
        }

    def _rows(self, truth: Truth) -> list[str]:
        """Drones by size, so that birds cannot hide their loss. A model without drones has all its classes so."""
        is_drone = (truth.classes == self._classes.drone) | (self._classes.drone < 0)
        return [SIZE_NAMES[size] if drone else _OTHERS for size, drone in zip(truth.sizes, is_drone, strict=True)]

    def _tally(self, found: list[np.ndarray]) -> Tally:
        hits: Counter[str] = Counter()
        false = 0
        for rows, truth in zip(found, self._truths, strict=True):
            scores, is_false = match(rows, truth, "centre")
            hits.update(name for name, score in zip(self._rows(truth), scores, strict=True) if score)
            false += int(is_false.sum())
        return Tally(hits, false)


def _exceeds(change: int, objects: int) -> bool:
    """A single object is chance, however rare its size."""
    return change > max(1, objects * MAX_LOSS_POINTS / 100)
