"""Find near-duplicate frames: those that show the same scene, with the same objects in the same places.

An image hash would not work here, because a drone of a few pixels does not change it.
"""

import math
from collections import deque

import numpy as np

from drone_edge.calibration.data.clip import Label, Labels
from drone_edge.core.image import ImageBuffer
from drone_edge.images import to_pil

MAX_REMEMBERED_FRAMES = 1000  # raising it finds duplicates that lie farther apart, but takes longer
CHANGED_LEVELS = 12  # a thumbnail's pixel has changed if it differs by more than this
CHANGED_FRACTION = 0.05  # a scene is new if this fraction of its thumbnail has changed
JITTER_PX = 4.0  # how much the box of a still object moves, or changes its size
MAX_SIZE_RATIO = 1.3

Thumbnail = np.ndarray


def make_thumbnail(image: ImageBuffer) -> Thumbnail:
    """Shrink an image to 32x18 grey pixels. Each is a mean, so that sensor noise cancels."""
    return np.asarray(to_pil(image, size=(128, 72)).convert("L").reduce(4), np.int16)


class DuplicateFilter:
    """Compares each frame with the latest distinct frames."""

    def __init__(self) -> None:
        self._known: deque[tuple[Thumbnail, Labels]] = deque(maxlen=MAX_REMEMBERED_FRAMES)

    def add_if_new(self, thumbnail: Thumbnail, objects: Labels) -> bool:
        """Return whether the frame is new. Only new frames are remembered, so a slow drift adds up to a new one."""
        for known_thumbnail, known_objects in self._known:
            if _same_objects(objects, known_objects) and _same_scene(thumbnail, known_thumbnail):
                return False
        self._known.appendleft((thumbnail, objects))
        return True


def _same_scene(first: Thumbnail, second: Thumbnail) -> bool:
    changed = np.count_nonzero(np.abs(first - second) > CHANGED_LEVELS)
    return bool(changed < CHANGED_FRACTION * first.size)


def _same_objects(first: Labels, second: Labels) -> bool:
    return len(first) == len(second) and all(any(_same_object(one, other) for other in second) for one in first)


def _same_object(first: Label, second: Label) -> bool:
    small_px, large_px = sorted(max(label.x2 - label.x1, label.y2 - label.y1) for label in (first, second))
    shift_x = (first.x1 + first.x2 - second.x1 - second.x2) / 2
    shift_y = (first.y1 + first.y2 - second.y1 - second.y2) / 2
    is_near = math.hypot(shift_x, shift_y) < max(small_px, JITTER_PX)
    is_same_size = large_px < max(MAX_SIZE_RATIO * small_px, small_px + JITTER_PX)
    return first.name == second.name and is_near and is_same_size
