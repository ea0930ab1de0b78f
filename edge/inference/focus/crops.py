"""Choose the crop for each box: the object, with a margin round it."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from drone_edge.core.detections import Box, clamp, widened
from drone_edge.inference.scan import CROP_STEP_PX, ROW_PX
from drone_edge.model.spec import Size
from drone_edge.plugins.preprocess import Rect

MIN_WIDTH_PX = 96
MARGIN_PX = 16  # round a box; raising it follows sharper turns, with fewer crops on a canvas
LARGEST_OBJECT_PX = 80  # a larger one is shrunk to this, because an object that fills its crop scores low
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


class CropChooser:
    """Chooses the crops of one frame. A box that an earlier crop shows well gets none."""

    def __init__(self, frame_size: Size) -> None:
        self._frame_size = frame_size
        self._shown: list[Box] = []  # what each unscaled crop shows, less its margin

    def crops_around(self, boxes: Iterable[Box]) -> Iterator[Crop]:
        """Yield a crop for each box that needs one."""
        width, height = self._frame_size
        for box in boxes:
            x1, x2 = clamp(box[0], 0, width), clamp(box[2], 0, width)
            y1, y2 = clamp(box[1], 0, height), clamp(box[3], 0, height)
            for left, top, right, bottom in self._shown:  # twice as quick as `any`, and this runs for each track
                if left <= x1 and x2 <= right and top <= y1 and y2 <= bottom:
                    break
            else:
                yield self._add_crop(x1, y1, x2, y2)

    def leave_out(self, boxes: Iterable[Box]) -> None:
        """Give no crop to anything that lies on one of these boxes, or within the margin round it."""
        self._shown += [widened(box, MARGIN_PX) for box in boxes]

    def _add_crop(self, x1: float, y1: float, x2: float, y2: float) -> Crop:
        width, height = max(x2 - x1, 1), max(y2 - y1, 1)
        scale = min(LARGEST_OBJECT_PX / max(width, height), 1)
        steps = math.ceil((width * scale + 2 * MARGIN_PX) / CROP_STEP_PX)
        slot_width = max(steps * CROP_STEP_PX, MIN_WIDTH_PX)
        x, source_width, target_x, target_width = _fit((x1 + x2) / 2, slot_width, scale, self._frame_size[0])
        y, source_height, target_y, target_height = _fit((y1 + y2) / 2, ROW_PX, scale, self._frame_size[1])
        if scale == 1:
            left, top = x - target_x + MARGIN_PX, y - target_y + MARGIN_PX
            self._shown.append((left, top, left + slot_width - 2 * MARGIN_PX, top + ROW_PX - 2 * MARGIN_PX))
        source = Rect(x, y, source_width, source_height)
        return Crop(source, Rect(target_x, target_y, target_width, target_height), (slot_width, ROW_PX))


def _fit(centre: float, slot_px: int, scale: float, frame_px: int) -> tuple[int, int, int, int]:
    """Centre a slot on a point, along one axis. Return the start and length of the source, and then of the target."""
    span = slot_px / scale
    overhang = _OVERHANG_PX / scale
    start = round(max(min(centre - span / 2 + _OFF_CENTRE_PX, frame_px - span + overhang), -overhang))
    if scale == 1 and 0 <= start <= frame_px - slot_px:  # the usual case, and this runs for each track of each frame
        return start, slot_px, 0, slot_px
    low = max(start, 0)
    length = min(round(start + span), frame_px) - low
    offset = math.floor((low - start) * scale)
    return low, length, offset, min(max(round(length * scale), 1), slot_px - offset)
