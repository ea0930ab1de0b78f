"""Lay crops side by side in the rows of as few canvases as will hold them."""

import math

from drone_edge.inference.focus.crops import Crop
from drone_edge.inference.scan import CROP_STEP_PX, ROW_PX, Canvas
from drone_edge.model.spec import Size
from drone_edge.plugins.preprocess import Rect, Region


class Packer:
    """Packs crops onto canvases of one size, first fit. It starts with one empty canvas."""

    def __init__(self, size: Size) -> None:
        self._width = size[0] // CROP_STEP_PX * CROP_STEP_PX
        self._rows = size[1] // ROW_PX
        self._regions: list[list[Region]] = []
        self._filled: list[list[int]] = []  # the width in use in each row of each canvas
        self.add_canvas()

    @property
    def canvases(self) -> tuple[Canvas, ...]:
        return tuple(map(tuple, self._regions))

    @property
    def widest_gap(self) -> int:
        """The largest free width in any row, in pixels."""
        return self._width - min(map(min, self._filled))

    def add_canvas(self) -> None:
        """Add an empty canvas."""
        self._regions.append([])
        self._filled.append([0] * self._rows)

    def place(self, crop: Crop) -> None:
        """Put a crop in the first gap that is large enough, or on a new canvas. Its slot must fit an empty canvas."""
        source, target, slot = crop
        width = math.ceil(slot[0] / CROP_STEP_PX) * CROP_STEP_PX
        rows = math.ceil(slot[1] / ROW_PX)
        for regions, filled in zip(self._regions, self._filled, strict=True):
            if min(filled) + width > self._width:
                continue
            for row in range(self._rows - rows + 1):
                left = max(filled[row : row + rows])
                if left + width <= self._width:
                    filled[row : row + rows] = [left + width] * rows
                    placed = Rect(left + target.x, row * ROW_PX + target.y, target.width, target.height)
                    regions.append(Region(source, placed))
                    return
        self.add_canvas()
        self.place(crop)
