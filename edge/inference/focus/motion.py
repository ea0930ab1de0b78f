"""Which changes in a frame are news: those that stand out from their surroundings and from their own past."""

import math

import numpy as np

from drone_edge.plugins.motion import CELL_PX

GRAIN_LEVELS = 4.0  # raising it ignores more of a clean sky's noise, and fainter objects with it
STANDS_OUT = 2.5  # times the usual change; lowering it spends more crops on leaves and compression
HABIT_S = 0.5  # how soon a place that keeps changing, such as a tree in wind, stops being news
_REACH_CELLS = 3


class MotionDetector:
    def __init__(self, masked: np.ndarray) -> None:
        for axis in (0, 1):
            masked = np.logical_and.reduceat(masked, np.arange(0, masked.shape[axis], CELL_PX), axis)
        self._is_open = ~masked
        self._usual = np.zeros(masked.shape, np.float32)

    def boxes(self, changes: np.ndarray, elapsed_s: float, most: int) -> np.ndarray:
        """The cells that stand out, as corners in the frame, the most striking first."""
        changes = changes.astype(np.float32)
        # Rain, a panning camera and a new key frame change a cell's surroundings as much as the cell.
        ratios = (changes * self._is_open / (np.maximum(self._usual, _surroundings(changes)) + GRAIN_LEVELS)).ravel()
        self._usual += (changes - self._usual) * np.float32(-math.expm1(-elapsed_s / HABIT_S))
        cells = np.flatnonzero(ratios > STANDS_OUT)
        rows, columns = np.divmod(cells[np.argsort(-ratios[cells], kind="stable")[:most]], changes.shape[1])
        return CELL_PX * np.column_stack([columns, rows, columns + 1, rows + 1]).astype(np.float32)


def _surroundings(values: np.ndarray) -> np.ndarray:
    """The mean along each cell's row or column nearby, whichever is more, so that a sliding edge is no news."""
    (rows, columns), padded = values.shape, np.pad(values, _REACH_CELLS, "symmetric")
    shifts, inside = [n for n in range(2 * _REACH_CELLS + 1) if n != _REACH_CELLS], slice(_REACH_CELLS, -_REACH_CELLS)
    across = sum(padded[inside, shift : shift + columns] for shift in shifts)
    down = sum(padded[shift : shift + rows, inside] for shift in shifts)
    return np.maximum(across, down) / len(shifts)
