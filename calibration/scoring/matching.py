"""Match detections to labelled objects."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from drone_edge.calibration.data.clip import IGNORED, Clip, Labels, class_names_in, corners
from drone_edge.calibration.data.dataset import shortened
from drone_edge.core.detections import areas, centres, overlaps
from drone_edge.core.errors import InputError
from drone_edge.verification.classes import means_drone
from drone_edge.verification.policy import Policy

log = logging.getLogger(__name__)

MIN_IOU = 0.5
SIZE_BOUNDS_PX = (16, 32, 96)  # of a box's longer side
SIZE_NAMES = ("under 16 px", "16 to 32 px", "32 to 96 px", "96 px and over")

MatchRule = Literal["centre", "overlap"]


@dataclass(frozen=True)
class GroundTruth:
    """The labelled objects of one frame."""

    boxes: np.ndarray
    classes: np.ndarray  # class ids, as `ClassMap` gives them
    ignored: np.ndarray  # the boxes of the regions in which no detection is false

    def of_class(self, class_id: int) -> "GroundTruth":
        """Return only the objects of one class."""
        is_wanted = self.classes == class_id
        return GroundTruth(self.boxes[is_wanted], self.classes[is_wanted], self.ignored)

    @property
    def size_indices(self) -> np.ndarray:
        """An index into `SIZE_NAMES` for each object."""
        longer_sides_px = (self.boxes[:, 2:] - self.boxes[:, :2]).max(axis=1)
        return np.digitize(longer_sides_px, SIZE_BOUNDS_PX)


class ClassMap:
    """Maps a data set's class names to the model's class ids. All drone classes count as one, `drone_id`."""

    def __init__(self, policy: Policy) -> None:
        self.drone_id = min(policy.drone_classes, default=-1)
        self._model_names = policy.labels
        merged_ids = [
            self.drone_id if class_id in policy.drone_classes else class_id for class_id in range(len(policy.labels))
        ]
        self._merged_ids = np.array(merged_ids)
        # A set without names calls its classes by their ids.
        self._ids_by_name = {str(class_id): merged_id for class_id, merged_id in enumerate(merged_ids)}
        self._ids_by_name |= dict(zip(map(str.casefold, policy.labels), merged_ids, strict=True))

    def class_id(self, name: str) -> int:
        """Return the id for a class name, or -1 if the model lacks that class."""
        return self._ids_by_name.get(name.casefold(), self.drone_id if means_drone(name) else -1)

    def check_names(self, clips: Iterable[Clip]) -> list[str]:
        """Log how the set's classes are matched, and return those that the model lacks.

        Raise `InputError` if it lacks all of them.
        """
        names = class_names_in(clips)
        unknown = [name for name in names if self.class_id(name) < 0]
        if names and len(unknown) == len(names):
            raise InputError(f"the labels name {shortened(unknown)}, and the model only {shortened(self._model_names)}")
        known = [name for name in names if name not in unknown]
        numbers = [name for name in known if name.isdecimal() and name not in self._model_names]
        parts = []
        if named := [name for name in known if name not in numbers]:
            pairs = (f"{name} as {self._model_names[self.class_id(name)]}" for name in named)
            parts.append(f"matched by name: {shortened(pairs)}")
        if numbers:
            pairs = (f"{name} as {self._model_names[int(name)]}" for name in numbers)
            parts.append(f"GUESSED by number, as the set does not name them: {shortened(pairs)}")
        if unknown:
            parts.append(f"left out, as the model has no such class: {shortened(unknown)}")
        if parts:
            log.log(logging.WARNING if numbers else logging.INFO, "classes %s", "; ".join(parts))
        return unknown

    def ground_truth(self, labels: Labels) -> GroundTruth:
        """Convert a frame's labels, and leave out the classes that the model lacks."""
        boxes = corners(labels)
        classes = np.array([self.class_id(label.name) for label in labels], int)
        is_ignored = np.array([label.name == IGNORED for label in labels], bool)
        return GroundTruth(boxes[classes >= 0], classes[classes >= 0], boxes[is_ignored])

    def merge_drone_classes(self, rows: np.ndarray) -> np.ndarray:
        """Return the detections with every drone class replaced by `drone_id`."""
        return np.column_stack([rows[:, :5], self._merged_ids[rows[:, 5].astype(int)]]).astype(np.float32)

    def drone_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return only the detections of drones, all as `drone_id`."""
        rows = self.merge_drone_classes(rows)
        return rows[rows[:, 5] == self.drone_id]


def boxes_contain(boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return whether each box contains each point, with a row for each point."""
    return np.all((boxes[:, :2] <= points[:, None]) & (points[:, None] <= boxes[:, 2:]), axis=2)


def match_detections(rows: np.ndarray, truth: GroundTruth, rule: MatchRule) -> tuple[np.ndarray, np.ndarray]:
    """Match detections to objects greedily. `rows` has the best detection first, and each takes at most one object.

    Return each object's score, which is 0 if it is not found, and whether each detection is false.
    """
    boxes = rows[:, :4]
    box_centres = centres(boxes)
    if rule == "centre":
        distances = np.linalg.norm(box_centres[:, None] - centres(truth.boxes), axis=2)
        similarity = boxes_contain(truth.boxes, box_centres) / (1 + distances)
    else:
        intersections = overlaps(boxes, truth.boxes)
        unions = areas(boxes)[:, None] + areas(truth.boxes) - intersections
        similarity = intersections / np.maximum(unions, 1e-9)
        similarity[similarity < MIN_IOU] = 0
    similarity[rows[:, 5:] != truth.classes] = 0
    scores = np.zeros(len(truth.boxes), np.float32)
    is_false = boxes_contain(truth.ignored, box_centres).sum(axis=1) == 0
    for row in np.flatnonzero(similarity.any(axis=1)):
        best = similarity[row].argmax()
        if similarity[row, best]:
            scores[best] = rows[row, 4]
            is_false[row] = False
            similarity[:, best] = 0
    return scores, is_false


@dataclass
class MatchCounts:
    """Counts true positives (`found`), labelled objects, and false positives (`false`)."""

    found: int = 0
    objects: int = 0
    false: int = 0

    def add(self, scores: np.ndarray, false_scores: np.ndarray, min_score: float = 0.0) -> None:
        """Add one frame: the score of each object, and that of each false detection."""
        self.found += int((scores > min_score).sum())
        self.objects += len(scores)
        self.false += int((false_scores > min_score).sum())

    def summary(self) -> dict[str, float | None]:
        """Return the counts, with precision, recall and F1."""
        return vars(self) | {
            "precision": ratio(self.found, self.found + self.false),
            "recall": ratio(self.found, self.objects),
            "f1": ratio(2 * self.found, self.found + self.false + self.objects),
        }


def ratio(numerator: float, denominator: float) -> float | None:
    """Divide and round to four places. Return None if the denominator is 0."""
    return round(numerator / denominator, 4) if denominator else None
