"""What a detector's raw outputs mean: `boxes` is (1, 4, anchors) and `scores` is (1, classes, anchors)."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

import numpy as np

MAX_TOP_K = 30_000
MAX_DETECTIONS = 2_000
MAX_QUERIES = 1000  # a head with no more outputs than this, and no grid, may give them in any order
MAX_LOG_GROWTH = math.log(1000 / 16)  # the bound on size deltas that torchvision and Detectron2 use


class Limits(NamedTuple):
    """What may change without a new engine: the raw score to exceed, and where the image ends in the input."""

    threshold: float
    right: float = math.inf
    bottom: float = math.inf


@dataclass(frozen=True)
class Level:
    """A pyramid level. Each anchor is x1, y1, x2, y2 from a cell's top left corner, in pixels."""

    stride: int
    anchors: tuple[tuple[float, float, float, float], ...]

    def grid(self, size: tuple[int, int]) -> tuple[int, int]:
        """Return the columns and rows of cells at an input size."""
        return math.ceil(size[0] / self.stride), math.ceil(size[1] / self.stride)


@dataclass(frozen=True)
class Head:
    """How to decode a detector's raw outputs and run NMS. Anchors are ordered by level, row, column and shape."""

    coding: Literal["corners", "centre_size", "deltas"]
    levels: tuple[Level, ...] = ()
    fitted_strides: bool = False  # whether cells lie `side // cells` apart, as torchvision puts them
    delta_weights: tuple[float, float, float, float] = (1.0, 1.0, 1.0, 1.0)
    logits: bool = False  # whether scores still need a sigmoid
    every_class: bool = False  # whether each class of an anchor is a candidate, or only its best
    top_k: int = 4096
    top_k_per_level: bool = False
    clip: bool = False  # whether boxes are clipped to the image before NMS
    iou: float = 0.5
    across_classes: bool = False  # whether a box also suppresses those of other classes
    max_detections: int = 300

    def __post_init__(self) -> None:
        if (self.coding == "deltas" or self.top_k_per_level) and not self.levels:
            raise ValueError("deltas and top_k_per_level need levels")
        if any(level.stride < 1 or not level.anchors for level in self.levels):
            raise ValueError("each level needs a positive stride and an anchor")
        if not (0 < self.top_k <= MAX_TOP_K and 0 < self.max_detections <= MAX_DETECTIONS):
            raise ValueError(f"top_k is 1 to {MAX_TOP_K}, and max_detections 1 to {MAX_DETECTIONS}")
        if not 0 <= self.iou <= 1 or min(self.delta_weights) <= 0:
            raise ValueError("iou is 0 to 1, and delta_weights are positive")

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Convert raw scores to probabilities."""
        return np.exp(-np.logaddexp(0, -scores)) if self.logits else scores

    def threshold(self, min_score: float) -> float:
        """Return the raw value that a score must exceed."""
        if not self.logits:
            return min_score
        if min_score in (0, 1):
            return math.copysign(math.inf, min_score - 0.5)
        return math.log(min_score / (1 - min_score))


@dataclass(frozen=True)
class SizedHead:
    """A head at one input size."""

    head: Head
    size: tuple[int, int]
    anchors: int
    classes: int

    def __post_init__(self) -> None:
        if self.head.levels and self.level_starts[-1] != self.anchors:
            raise ValueError(f"its levels give {self.level_starts[-1]} anchors, but its outputs hold {self.anchors}")
        if self.anchors * self.classes >= 2**31:
            raise ValueError("it has more than 2^31 scores")

    @classmethod
    def of_outputs(cls, head: Head, size: tuple[int, int], boxes: Sequence[int], scores: Sequence[int]) -> "SizedHead":
        """Size a head from the shapes of the two outputs."""
        if len(scores) != 3 or tuple(boxes) != (scores[0], 4, scores[2]) or scores[0] != 1:
            raise ValueError(f"boxes {boxes} and scores {scores} are not (1, 4, anchors) and (1, classes, anchors)")
        return cls(head, size, scores[2], scores[1])

    @property
    def level_starts(self) -> list[int]:
        """Each level's first anchor, then the end of the last."""
        counts = (len(level.anchors) * math.prod(level.grid(self.size)) for level in self.head.levels)
        return list(accumulate(counts, initial=0))

    def spacing(self, level: Level) -> tuple[int, int]:
        """Return the distance between a level's cells in x and in y, in pixels."""
        columns, rows = level.grid(self.size)
        if self.head.fitted_strides:
            return self.size[0] // columns, self.size[1] // rows
        return level.stride, level.stride

    @property
    def groups(self) -> list[tuple[int, int]]:
        """The ranges of anchors that each keep their own top k."""
        return list(pairwise(self.level_starts)) if self.head.top_k_per_level else [(0, self.anchors)]

    def to_json(self) -> str:
        """Serialise it, for the `settings` of the NMS plugin."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> "SizedHead":
        """Parse what `to_json` wrote."""
        fields = json.loads(text)
        head = fields["head"]
        head["levels"] = tuple(Level(level["stride"], tuple(map(tuple, level["anchors"]))) for level in head["levels"])
        head["delta_weights"] = tuple(head["delta_weights"])
        return cls(Head(**head), tuple(fields["size"]), fields["anchors"], fields["classes"])
