"""Cut the verifier's images of an object from a frame. They look alike whether a detector's boxes are tight or loose.

A crop is small and grey, and is centred on the object itself. A view is larger and in colour.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from drone_edge.core.detections import Box, side_px
from drone_edge.core.image import ImageBuffer
from drone_edge.inference.cpu.backend import preprocessed
from drone_edge.model.spec import Size
from drone_edge.plugins.preprocess import Normalisation, Rect, Region
from drone_edge.plugins.track_crops import track_crops

VIEWS = 2  # of the object, and of its surroundings
VIEW_PX = 64
PADDING_LEVEL = 114.0  # of what lies outside the frame
_RGB_LEVELS = Normalisation("rgb", (0, 0, 0), (1, 1, 1), (PADDING_LEVEL,) * 3)


class Cropper(Protocol):
    """Cuts parts from one frame, on the device that holds it."""

    def track_crops(self, squares: np.ndarray) -> np.ndarray:
        """Return what `track_crops` does."""

    def preprocess(self, regions: Sequence[Region], normalisation: Normalisation, size: Size) -> np.ndarray:
        """Return the planes that `preprocess` fills."""


@dataclass(frozen=True)
class CpuCropper:
    """The `Cropper` of an image in the host's memory."""

    image: ImageBuffer

    def track_crops(self, squares: np.ndarray) -> np.ndarray:
        return track_crops(self.image, squares)

    def preprocess(self, regions: Sequence[Region], normalisation: Normalisation, size: Size) -> np.ndarray:
        return preprocessed(self.image, regions, normalisation, size)


def close_side_px(box_side_px: float) -> float:
    """Return the side of the square that a crop or a close view shows. Small boxes are mostly looser than large."""
    return max(24.0, 1.4 * box_side_px - 8)


def wide_side_px(close_px: float) -> float:
    """Return the side of the square that shows an object's surroundings."""
    return max(144.0, 3 * close_px)


def close_square(box: Box) -> tuple[float, float, float]:
    """Return the centre's x and y, and the side, of the square that a box's crop is searched in."""
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, close_side_px(side_px(box))


def cut_views(boxes: Sequence[Box], frame_size: Size, cropper: Cropper) -> np.ndarray:
    """Return each box's views, as RGB levels shaped (boxes, `VIEWS`, 3, `VIEW_PX`, `VIEW_PX`)."""
    squares = [(x, y, side) for x, y, close in map(close_square, boxes) for side in (close, wide_side_px(close))]
    regions = []
    for index, (x, y, side) in enumerate(squares):
        left, width, target_left, target_width = _clip_to_frame(x, side, frame_size[0])
        top, height, target_top, target_height = _clip_to_frame(y, side, frame_size[1])
        target = Rect(target_left, index * VIEW_PX + target_top, target_width, target_height)
        regions.append(Region(Rect(left, top, width, height), target))
    planes = cropper.preprocess(regions, _RGB_LEVELS, (VIEW_PX, len(squares) * VIEW_PX))
    return planes.reshape(3, len(boxes), VIEWS, VIEW_PX, VIEW_PX).transpose(1, 2, 0, 3, 4)


def _clip_to_frame(centre: float, side: float, length: int) -> tuple[int, int, int, int]:
    """Return where a square starts in the frame and how long it is there, along one axis, and the same in the view."""
    start = min(max(centre, 0), length) - side / 2
    first = max(round(start), 0)
    last = min(round(start + side), length)
    scale = VIEW_PX / side
    target_first = math.floor(max(-start, 0) * scale)
    target_last = VIEW_PX - math.floor(max(start + side - length, 0) * scale)
    return first, last - first, target_first, target_last - target_first
