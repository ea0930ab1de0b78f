"""Find the cells of a frame that change more than their neighbours do, and more than they usually do."""

import functools
import math

import numpy as np

from drone_edge.core.detections import Box
from drone_edge.plugins.motion import CELL_PX

NOISE_LEVELS = 4.0  # raising it ignores more of a clean sky's noise, and fainter objects with it
MIN_CHANGE_RATIO = 2.5  # to the background change; lowering it spends more crops on leaves and compression
BACKGROUND_S = 0.5  # how soon a place that keeps changing, such as a tree in wind, becomes background
_NEIGHBOUR_CELLS = 3  # on each side


class MotionDetector:
    """Finds motion in one camera's frames. `masked` is true for each pixel to ignore."""

    def __init__(self, masked: np.ndarray) -> None:
        for axis in (0, 1):
            masked = np.logical_and.reduceat(masked, np.arange(0, masked.shape[axis], CELL_PX), axis)
        self._noise = np.where(masked.ravel(), np.inf, NOISE_LEVELS).astype(np.float32)  # no masked cell exceeds it
        self._mean_changes = np.zeros(masked.size, np.float32)  # a moving average for each cell
        self._neighbours = _neighbour_indices(*masked.shape)

    def boxes(self, changes: np.ndarray, elapsed_s: float, max_boxes: int) -> list[Box]:
        """Return the cells that moved, as boxes in the frame, the strongest first."""
        columns = changes.shape[1]
        changes = changes.ravel().astype(np.float32)
        # Few cells pass this first test, so only they are compared with their neighbours.
        (cells,) = (changes > MIN_CHANGE_RATIO * (self._mean_changes + self._noise)).nonzero()
        # Rain, a panning camera and a new key frame change a cell's neighbours as much as the cell.
        # Of the row and the column the higher mean counts, so that a long edge that slides is background.
        across, down = changes.take(self._neighbours[cells]).sum(axis=2).T / self._neighbours.shape[2]
        ratios = changes[cells] / (np.maximum(self._mean_changes[cells], np.maximum(across, down)) + NOISE_LEVELS)
        self._mean_changes += (changes - self._mean_changes) * -math.expm1(-elapsed_s / BACKGROUND_S)

        count = min(np.count_nonzero(ratios > MIN_CHANGE_RATIO), max_boxes)
        strongest = cells[(-ratios).argsort(kind="stable")[:count]].tolist()
        corners = ((cell % columns * CELL_PX, cell // columns * CELL_PX) for cell in strongest)
        return [(x, y, x + CELL_PX, y + CELL_PX) for x, y in corners]


@functools.lru_cache(8)
def _neighbour_indices(rows: int, columns: int) -> np.ndarray:
    """Return each cell's neighbours along its row and along its column, as flat indices shaped (cells, 2, count)."""
    padded = np.pad(np.arange(rows * columns).reshape(rows, columns), _NEIGHBOUR_CELLS, "symmetric")
    shifts = [shift for shift in range(2 * _NEIGHBOUR_CELLS + 1) if shift != _NEIGHBOUR_CELLS]
    inside = slice(_NEIGHBOUR_CELLS, -_NEIGHBOUR_CELLS)
    across = [padded[inside, shift : shift + columns].ravel() for shift in shifts]
    down = [padded[shift : shift + rows, inside].ravel() for shift in shifts]
    return np.array([across, down], np.int32).transpose(2, 0, 1).copy()
