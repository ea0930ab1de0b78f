"""What a detector found in one frame, and the geometry of its boxes."""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

Box = tuple[float, float, float, float]  # x1, y1, x2, y2 in the frame's pixels
Row = tuple[float, float, float, float, float, float]  # a box, its score and its class id


class Detection(NamedTuple):
    """One object in one frame. `track_id` is None unless a tracker follows the object."""

    label: str
    score: float
    box: Box
    track_id: str | None = None


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects in one frame, best first. Iterate for `Detection` objects, or read the arrays."""

    rows: np.ndarray  # FP32, shaped (n, 6): x1, y1, x2, y2, score, class id
    labels: tuple[str, ...] = ()  # the name of each class id
    track_ids: tuple[str | None, ...] = ()  # one for each row, once the rows have been tracked
    # Rows a little under the minimum score. They keep a track going.
    faint_rows: np.ndarray = field(default_factory=lambda: np.empty((0, 6), np.float32))
    is_truncated: bool = False  # whether there were more objects than the model can report

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Detection:
        x1, y1, x2, y2, score, class_id = self.rows[index].tolist()
        track_id = self.track_ids[index] if self.track_ids else None
        return Detection(self.labels[int(class_id)], score, (x1, y1, x2, y2), track_id)

    def __iter__(self) -> Iterator[Detection]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"Detections({list(self) if self.labels else self.rows})"

    @property
    def boxes(self) -> np.ndarray:
        return self.rows[:, :4]

    @property
    def scores(self) -> np.ndarray:
        return self.rows[:, 4]

    @property
    def classes(self) -> np.ndarray:
        return self.rows[:, 5].astype(int)


def widened(box: Box, margin_px: float) -> Box:
    """Return a box with a margin on each side."""
    return box[0] - margin_px, box[1] - margin_px, box[2] + margin_px, box[3] + margin_px


def side_px(box: Box) -> float:
    """Return the length of a box's longer side."""
    width = box[2] - box[0]
    height = box[3] - box[1]
    return width if width > height else height  # `max` would double the time, and this runs often for each track


def centres(boxes: np.ndarray) -> np.ndarray:
    """Return the x and y of each box's centre."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def areas(boxes: np.ndarray) -> np.ndarray:
    """Return each box's area, which is 0 if its corners are the wrong way round."""
    return np.maximum(boxes[..., 2] - boxes[..., 0], 0) * np.maximum(boxes[..., 3] - boxes[..., 1], 0)


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the area that each of the first boxes shares with each of the second."""
    low = np.maximum(first[:, None, :2], second[:, :2])
    high = np.minimum(first[:, None, 2:], second[:, 2:])
    sides = np.maximum(high - low, 0)
    return sides[..., 0] * sides[..., 1]


def overlapping_pairs(boxes: Sequence[Box]) -> list[tuple[int, int]]:
    """Return the indices of each two boxes that overlap, in rising order.

    It sweeps from left to right, so boxes that lie far apart are never compared.
    """
    ordered = sorted(zip(boxes, range(len(boxes)), strict=True))
    lefts = [box[0] for box, _ in ordered]
    return sorted(
        (first, second) if first < second else (second, first)
        for place, ((_, top, right, bottom), first) in enumerate(ordered, 1)
        for box, second in ordered[place : bisect.bisect_left(lefts, right)]
        if box[1] < bottom and top < box[3]
    )


def clamp(value: float, low: float, high: float) -> float:
    """Return the number in a range that is nearest to a value."""
    return low if value < low else high if value > high else value
