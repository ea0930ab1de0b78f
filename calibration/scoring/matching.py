"""Pair detections with labelled objects."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from drone_edge.calibration.data.clip import IGNORED, Clip, Labels, corners
from drone_edge.core.detections import areas, centres, overlaps
from drone_edge.core.errors import InputError
from drone_edge.verification.policy import Policy, means_drone

MIN_IOU = 0.5
SIZE_BOUNDS_PX = (16, 32, 96)  # of a box's longer side
SIZE_NAMES = ("under 16 px", "16 to 32 px", "32 to 96 px", "96 px and over")

By = Literal["centre", "overlap"]


@dataclass(frozen=True)
class Truth:
    """One frame's objects. `classes` are the model's, after `Classes.merged`."""

    boxes: np.ndarray
    classes: np.ndarray
    ignored: np.ndarray  # boxes

    def only(self, wanted: int) -> "Truth":
        return Truth(self.boxes[self.classes == wanted], self.classes[self.classes == wanted], self.ignored)

    @property
    def sizes(self) -> np.ndarray:
        """An index into `SIZE_NAMES` for each object."""
        return np.digitize((self.boxes[:, 2:] - self.boxes[:, :2]).max(axis=1), SIZE_BOUNDS_PX)


class Classes:
    """Translates a data set's class names. All the model's drone classes count as one, `drone`."""

    def __init__(self, policy: Policy) -> None:
        self.drone = min(policy.drone_classes, default=-1)
        self._merged = np.array([self.drone if n in policy.drone_classes else n for n in range(len(policy.labels))])
        self._labels = policy.labels
        # A set without names calls its classes by number.
        self._by_name = {str(n): merged for n, merged in enumerate(self._merged.tolist())}
        self._by_name |= dict(zip(map(str.casefold, policy.labels), self._merged.tolist(), strict=True))

    def number(self, name: str) -> int:
        """-1 for a class that the model lacks."""
        return self._by_name.get(name.casefold(), self.drone if means_drone(name) else -1)

    def check(self, clips: Iterable[Clip]) -> list[str]:
        """Returns the set's classes that the model lacks, unless that is all of them."""
        names = {label.name for clip in clips for labels in clip.truth.values() for label in labels} - {IGNORED}
        unknown = sorted(name for name in names if self.number(name) < 0)
        if names and len(unknown) == len(names):
            raise InputError(f"the labels name {', '.join(unknown)}, and the model only {', '.join(self._labels)}")
        return unknown

    def truth(self, labels: Labels) -> Truth:
        boxes, classes = corners(labels), np.array([self.number(label.name) for label in labels], int)
        is_ignored = np.array([label.name == IGNORED for label in labels], bool)
        return Truth(boxes[classes >= 0], classes[classes >= 0], boxes[is_ignored])

    def merged(self, rows: np.ndarray) -> np.ndarray:
        return np.column_stack([rows[:, :5], self._merged[rows[:, 5].astype(int)]]).astype(np.float32)

    def drones(self, rows: np.ndarray) -> np.ndarray:
        rows = self.merged(rows)
        return rows[rows[:, 5] == self.drone]


def holds(boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """For each point, whether each box holds it."""
    return np.all((boxes[:, :2] <= points[:, None]) & (points[:, None] <= boxes[:, 2:]), axis=2)


def match(rows: np.ndarray, truth: Truth, by: By) -> tuple[np.ndarray, np.ndarray]:
    """Best detection first, each takes one object of its class.

    Returns each object's score, 0 if it is not found, and whether each detection is false.
    """
    boxes, middles = rows[:, :4], centres(rows[:, :4])
    if by == "centre":
        distances = np.linalg.norm(middles[:, None] - centres(truth.boxes), axis=2)
        fits = holds(truth.boxes, middles) / (1 + distances)
    else:
        shared = overlaps(boxes, truth.boxes)
        fits = shared / np.maximum(areas(boxes)[:, None] + areas(truth.boxes) - shared, 1e-9)
        fits[fits < MIN_IOU] = 0
    fits[rows[:, 5:] != truth.classes] = 0
    scores, is_false = np.zeros(len(truth.boxes), np.float32), holds(truth.ignored, middles).sum(axis=1) == 0
    for row in np.flatnonzero(fits.any(axis=1)):
        if fits[row, best := fits[row].argmax()]:
            scores[best], is_false[row], fits[:, best] = rows[row, 4], False, 0
    return scores, is_false


@dataclass
class Counts:
    found: int = 0
    objects: int = 0
    false: int = 0

    def add(self, scores: np.ndarray, false_scores: np.ndarray, min_score: float = 0.0) -> None:
        self.found += int((scores > min_score).sum())
        self.objects += len(scores)
        self.false += int((false_scores > min_score).sum())

    def summary(self) -> dict[str, float | None]:
        return vars(self) | {
            "precision": share(self.found, self.found + self.false),
            "recall": share(self.found, self.objects),
            "f1": share(2 * self.found, self.found + self.false + self.objects),
        }


def share(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None
