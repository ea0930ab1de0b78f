"""Near-duplicates show the same scene and the same objects in the same places.

An image hash would not do: a drone of a few pixels leaves it unchanged wherever it flies.
"""

import math
from collections import deque

import numpy as np

from drone_edge.calibration.data.clip import Label, Labels
from drone_edge.core.image import ImageBuffer
from drone_edge.images import to_pil

REMEMBERED = 1000  # distinct frames; raising it finds repeats that lie farther apart, more slowly
CHANGED_LEVELS, CHANGED_SHARE = 12, 0.05  # a scene is new when this share of its cells differ by this much
JITTER_PX = 4.0  # boxes wander and breathe this much on an object that keeps still
SIZE_RATIO = 1.3

Scene = np.ndarray


def scene_of(image: ImageBuffer) -> Scene:
    """32x18 grey cells, each a mean, so that sensor noise cancels."""
    return np.asarray(to_pil(image, size=(128, 72)).convert("L").reduce(4), np.int16)


class Novelty:
    def __init__(self) -> None:
        self._known: deque[tuple[Scene, Labels]] = deque(maxlen=REMEMBERED)

    def admit(self, scene: Scene, objects: Labels) -> bool:
        """Whether the frame is new. Only new frames are remembered, so slow drift adds up to a new one."""
        if any(_same_objects(objects, others) and _same_scene(scene, other) for other, others in self._known):
            return False
        self._known.appendleft((scene, objects))
        return True


def _same_scene(first: Scene, second: Scene) -> bool:
    return bool(np.count_nonzero(np.abs(first - second) > CHANGED_LEVELS) < CHANGED_SHARE * first.size)


def _same_objects(first: Labels, second: Labels) -> bool:
    return len(first) == len(second) and all(any(_same_object(one, other) for other in second) for one in first)


def _same_object(first: Label, second: Label) -> bool:
    small, large = sorted(max(label.x2 - label.x1, label.y2 - label.y1) for label in (first, second))
    shift = math.hypot(first.x1 + first.x2 - second.x1 - second.x2, first.y1 + first.y2 - second.y1 - second.y2) / 2
    is_near = shift < max(small, JITTER_PX) and large < max(SIZE_RATIO * small, small + JITTER_PX)
    return first.name == second.name and is_near
