"""Gishyan's grids (2.3.5): many images joined into one, three to a row."""

from collections.abc import Sequence

import numpy as np

from drone_edge.calibration.augment.example import Example, resize, shift_labels
from drone_edge.calibration.data.clip import Labels

COLUMNS = 3
SQUARE_CELL = 352, 352
MAX_GRID_SIDE_PX = 4096  # a grid of 4K frames would be larger than the other commands read


def fit_cells(cells: Sequence[Example]) -> list[Example]:
    """Resize images so that they fill a grid and keep their aspect ratios.

    The images of a row get the height of the lowest, and then every row gets the width of the narrowest.
    """
    widths, heights = np.array([cell.size for cell in cells]).T.reshape(2, -1, COLUMNS)
    aspects = widths / heights
    row_aspects = aspects.sum(axis=1)
    narrowest_row_px = (row_aspects * heights.min(axis=1)).min()
    width_at_max_height = MAX_GRID_SIDE_PX / (1 / row_aspects).sum()
    width = max(round(min(narrowest_row_px, MAX_GRID_SIDE_PX, width_at_max_height)), COLUMNS)
    # Every cell gets one pixel and its fraction of the rest, which fills the row exactly.
    edges = np.round(aspects.cumsum(axis=1) / row_aspects[:, None] * (width - COLUMNS))
    cell_widths = 1 + np.diff(edges, prepend=0).ravel()
    cell_heights = np.round(width / row_aspects).clip(1).repeat(COLUMNS)
    return [resize(cell, (int(w), int(h))) for cell, w, h in zip(cells, cell_widths, cell_heights, strict=True)]


def join_cells(cells: Sequence[Example]) -> Example:
    """Join images into a grid. Their sizes must already fit together."""
    rows = [_concatenate(cells[first : first + COLUMNS], axis=1) for first in range(0, len(cells), COLUMNS)]
    return _concatenate(rows, axis=0)


def _concatenate(parts: Sequence[Example], axis: int) -> Example:
    labels: Labels = ()
    offset = 0
    for part in parts:
        labels += shift_labels(part.labels, offset, 0) if axis else shift_labels(part.labels, 0, offset)
        offset += part.pixels.shape[axis]
    return Example(np.concatenate([part.pixels for part in parts], axis), labels)
