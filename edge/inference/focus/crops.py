"""The crop that shows an object with room round it."""

from typing import NamedTuple

import numpy as np

from drone_edge.core.detections import centres
from drone_edge.inference.scan import CROP_STEP_PX, ROW_PX
from drone_edge.model.spec import Size
from drone_edge.plugins.preprocess import Rect

MIN_WIDTH_PX = 96
ROOM_PX = 16  # round a box; raising it follows sharper turns, with fewer crops on a canvas
LARGEST_OBJECT_PX = 160  # a larger one is shrunk to this
_NUDGE_PX = 4  # dead centre is a corner between cells of stride 8, 16 and 32, where a model shares its score among four
_GUTTER_PX = 32  # how far a crop may reach past the frame's edge. That part is padding, so no seam lies at the edge


class Crop(NamedTuple):
    """A part of the frame, where it lies in a slot on a canvas, and that slot's size."""

    source: Rect
    target: Rect
    slot: Size

    @classmethod
    def filling(cls, source: Rect, slot: Size) -> "Crop":
        return cls(source, Rect(0, 0, *slot), slot)


def crops_around(boxes: np.ndarray, frame_size: Size, canvas_size: Size) -> list[tuple[int, Crop]]:
    """Each with its box's index. A box that an earlier one's crop shows well gets none."""
    boxes = boxes.clip(0, frame_size * 2)
    sides, steps = np.maximum(boxes[:, 2:] - boxes[:, :2], 1), np.array([CROP_STEP_PX, ROW_PX])
    largest = np.minimum(np.array(canvas_size) // steps * steps - 2 * ROOM_PX, LARGEST_OBJECT_PX)
    scales = np.minimum((largest / sides).min(axis=1, keepdims=True), 1)
    slots = np.maximum(np.ceil((sides * scales + 2 * ROOM_PX) / steps - 1e-4) * steps, (MIN_WIDTH_PX, 0))
    spans, gutters = slots / scales, _GUTTER_PX / scales
    starts = np.maximum(
        np.minimum(centres(boxes) - spans / 2 + _NUDGE_PX, frame_size - spans + gutters), -gutters
    ).round()
    lows, highs = np.maximum(starts, 0), np.minimum((starts + spans).round(), frame_size)
    offsets = np.floor((lows - starts) * scales)
    sizes = ((highs - lows) * scales).round().clip(1, slots - offsets)

    is_shown, crops = np.zeros(len(boxes), bool), []
    for index, row in enumerate(np.hstack([lows, highs - lows, offsets, sizes, slots]).astype(int).tolist()):
        if not is_shown[index]:
            crops.append((index, Crop(Rect(*row[:4]), Rect(*row[4:8]), (row[8], row[9]))))
            if scales[index] == 1:
                first, last = starts[index] + ROOM_PX, starts[index] + spans[index] - ROOM_PX
                is_shown |= ((boxes[:, :2] >= first) & (boxes[:, 2:] <= last)).all(axis=1)
    return crops
