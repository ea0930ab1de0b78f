"""Find the cells of a frame that change more than their neighbours do, and more than they usually do."""

import math

import numpy as np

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
        self._is_unmasked = ~masked
        self._mean_changes = np.zeros(masked.shape, np.float32)  # a moving average for each cell

    def boxes(self, changes: np.ndarray, elapsed_s: float, max_boxes: int) -> np.ndarray:
        """Return the cells that moved, as x1, y1, x2, y2 in the frame, the strongest first."""
        changes = changes.astype(np.float32)
        # Rain, a panning camera and a new key frame change a cell's neighbours as much as the cell.
        background = np.maximum(self._mean_changes, _neighbour_means(changes))
        ratios = (changes * self._is_unmasked / (background + NOISE_LEVELS)).ravel()
        weight = np.float32(-math.expm1(-elapsed_s / BACKGROUND_S))
        self._mean_changes += (changes - self._mean_changes) * weight

        cells = np.flatnonzero(ratios > MIN_CHANGE_RATIO)
        strongest = cells[np.argsort(-ratios[cells], kind="stable")[:max_boxes]]
        rows, columns = np.divmod(strongest, changes.shape[1])
        return CELL_PX * np.column_stack([columns, rows, columns + 1, rows + 1]).astype(np.float32)


def _neighbour_means(values: np.ndarray) -> np.ndarray:
    """Return the mean of each cell's neighbours along its row or its column, whichever is higher.

    Taking the higher one makes a long edge that slides count as background.
    """
    rows, columns = values.shape
    padded = np.pad(values, _NEIGHBOUR_CELLS, "symmetric")
    shifts = [shift for shift in range(2 * _NEIGHBOUR_CELLS + 1) if shift != _NEIGHBOUR_CELLS]
    inside = slice(_NEIGHBOUR_CELLS, -_NEIGHBOUR_CELLS)
    across = sum(padded[inside, shift : shift + columns] for shift in shifts)
    down = sum(padded[shift : shift + rows, inside] for shift in shifts)
    return np.maximum(across, down) / len(shifts)
