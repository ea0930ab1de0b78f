"""Gishyan's grids (2.3.5): many images joined into one, three to a row."""

from collections.abc import Sequence

import numpy as np

from drone_edge.calibration.augment.example import Example, resized, shifted
from drone_edge.calibration.data.clip import Labels

COLUMNS = 3
SQUARE_CELL = 352, 352
MAX_GRID_SIDE_PX = 4096  # a grid of 4K frames would be larger than the other commands read


def fitted(cells: Sequence[Example]) -> list[Example]:
    """Scales each row's images to its lowest, then every row to the narrowest, so that all keep their shapes."""
    widths, heights = np.array([cell.size for cell in cells]).T.reshape(2, -1, COLUMNS)
    aspects = widths / heights
    row_aspects = aspects.sum(axis=1)
    width = min((row_aspects * heights.min(axis=1)).min(), MAX_GRID_SIDE_PX, MAX_GRID_SIDE_PX / (1 / row_aspects).sum())
    width = max(round(width), COLUMNS)
    # Every cell gets one pixel and its share of the rest, which fills the row exactly.
    edges = np.round(aspects.cumsum(axis=1) / row_aspects[:, None] * (width - COLUMNS))
    cell_widths = 1 + np.diff(edges, prepend=0).ravel()
    cell_heights = np.round(width / row_aspects).clip(1).repeat(COLUMNS)
    return [resized(cell, (int(w), int(h))) for cell, w, h in zip(cells, cell_widths, cell_heights, strict=True)]


def joined(cells: Sequence[Example]) -> Example:
    rows = [_side_by_side(cells[first : first + COLUMNS], axis=1) for first in range(0, len(cells), COLUMNS)]
    return _side_by_side(rows, axis=0)


def _side_by_side(parts: Sequence[Example], axis: int) -> Example:
    labels: Labels = ()
    offset = 0
    for part in parts:
        labels += shifted(part.labels, offset, 0) if axis else shifted(part.labels, 0, offset)
        offset += part.pixels.shape[axis]
    return Example(np.concatenate([part.pixels for part in parts], axis), labels)
