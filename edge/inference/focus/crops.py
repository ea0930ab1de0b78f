"""Choose the crop for each box: the object, with a margin round it."""

from typing import NamedTuple

import numpy as np

from drone_edge.core.detections import centres
from drone_edge.inference.scan import CROP_STEP_PX, ROW_PX
from drone_edge.model.spec import Size
from drone_edge.plugins.preprocess import Rect

MIN_WIDTH_PX = 96
MARGIN_PX = 16  # round a box; raising it follows sharper turns, with fewer crops on a canvas
LARGEST_OBJECT_PX = 160  # a larger one is shrunk to this
# The exact centre is a corner of cells of stride 8, 16 and 32, where a model divides its score among four cells.
_OFF_CENTRE_PX = 4
# How far a crop may reach past the frame's edge. That part is padding, so no other crop touches that edge.
_OVERHANG_PX = 32


class Crop(NamedTuple):
    """A part of the frame, where it lies in a slot on a canvas, and that slot's size."""

    source: Rect
    target: Rect
    slot: Size

    @classmethod
    def filling(cls, source: Rect, slot: Size) -> "Crop":
        """Return a crop that fills its whole slot."""
        return cls(source, Rect(0, 0, *slot), slot)


def crops_around(boxes: np.ndarray, frame_size: Size, canvas_size: Size) -> list[tuple[int, Crop]]:
    """Return crops for some boxes, each with its box's index. A box that an earlier crop shows well gets none."""
    boxes = boxes.clip(0, frame_size * 2)
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 1)

    # The size of each slot, in canvas pixels.
    steps = np.array([CROP_STEP_PX, ROW_PX])
    largest = np.minimum(np.array(canvas_size) // steps * steps - 2 * MARGIN_PX, LARGEST_OBJECT_PX)
    scales = np.minimum((largest / sides).min(axis=1, keepdims=True), 1)
    slots = np.maximum(np.ceil((sides * scales + 2 * MARGIN_PX) / steps - 1e-4) * steps, (MIN_WIDTH_PX, 0))

    # The area that each slot covers, in frame pixels.
    spans = slots / scales
    overhangs = _OVERHANG_PX / scales
    centred_starts = centres(boxes) - spans / 2 + _OFF_CENTRE_PX
    starts = np.maximum(np.minimum(centred_starts, frame_size - spans + overhangs), -overhangs).round()

    # The part of that area that is inside the frame, and where it lies in the slot.
    lows = np.maximum(starts, 0)
    highs = np.minimum((starts + spans).round(), frame_size)
    offsets = np.floor((lows - starts) * scales)
    sizes = ((highs - lows) * scales).round().clip(1, slots - offsets)

    # Whether each crop shows each box unscaled, with the margin round it.
    is_inside = (boxes[:, :2] >= starts[:, None] + MARGIN_PX) & (boxes[:, 2:] <= (starts + spans)[:, None] - MARGIN_PX)
    shows = is_inside[..., 0] & is_inside[..., 1] & (scales == 1)

    is_shown = np.zeros(len(boxes), bool)
    crops = []
    for index, row in enumerate(np.concatenate([lows, highs - lows, offsets, sizes, slots], 1).astype(int).tolist()):
        if not is_shown[index]:
            crops.append((index, Crop(Rect(*row[:4]), Rect(*row[4:8]), (row[8], row[9]))))
            is_shown |= shows[index]
    return crops
