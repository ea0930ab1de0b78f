"""Motion analysis: how much each small square of an image has changed since an earlier one."""

import ctypes
import math
from ctypes import c_int, c_void_p

import numpy as np

from drone_edge.core.image import ImageBuffer
from drone_edge.plugins import nvrtc
from drone_edge.plugins.component import device_brightness, layout_of

CELL_PX = 16
_BAND_CELLS = 8  # a band's differences stay in the CPU's cache
_THREADS = 128
_BLOCK_PX = 4 * _THREADS  # each thread reads a word of each row


def grid_shape(size: tuple[int, int]) -> tuple[int, int]:
    """Return the rows and columns of cells that cover an image of (width, height)."""
    return math.ceil(size[1] / CELL_PX), math.ceil(size[0] / CELL_PX)


def cell_changes(image: ImageBuffer, earlier: ImageBuffer) -> np.ndarray:
    """Return each cell's highest pixel difference minus its lowest, up to 255. This is the kernel's reference.

    A change of exposure moves both by the same amount, so it cancels.
    """
    now = image.brightness()
    before = earlier.brightness()
    rows, columns = grid_shape(image.size)
    highs, lows = np.empty((2, rows, columns * CELL_PX), np.int16)
    for top in range(0, rows, _BAND_CELLS):
        band = slice(top * CELL_PX, (top + _BAND_CELLS) * CELL_PX)
        cells = slice(top, top + _BAND_CELLS)
        difference = _pad_to_cells(np.subtract(now[band], before[band], dtype=np.int16))
        difference.max(axis=1, out=highs[cells])
        difference.min(axis=1, out=lows[cells])
    while highs.shape[1] > columns:  # far quicker than NumPy's reduction along so short an axis
        highs = np.maximum(highs[:, ::2], highs[:, 1::2])
        lows = np.minimum(lows[:, ::2], lows[:, 1::2])
    return np.minimum(highs - lows, 255).astype(np.uint8)


def _pad_to_cells(band: np.ndarray) -> np.ndarray:
    """Pad a band to whole cells, and shape it as (rows of cells, CELL_PX, width)."""
    missing = [(0, -side % CELL_PX) for side in band.shape]
    if any(after for _, after in missing):
        band = np.pad(band, missing, "edge")
    return band.reshape(-1, CELL_PX, band.shape[1])


class _Job(ctypes.Structure):
    """The same layout as `Job` in motion.cu."""

    _fields_ = (("now", c_void_p), ("earlier", c_void_p), ("out", c_void_p), ("width", c_int), ("height", c_int))


def launch_cell_changes(image: ImageBuffer, earlier: ImageBuffer, out: int, stream: int) -> None:
    """Queue `cell_changes` for images of one size in device memory."""
    width, height = image.width, image.height
    if width != earlier.width or height != earlier.height:
        raise ValueError(f"cannot compare images of two sizes: {image.size} and {earlier.size}")
    now = device_brightness(layout_of(image))
    before = device_brightness(layout_of(earlier))
    job = _Job(image.device, earlier.device, out, width, height)
    grid = -(-width // _BLOCK_PX), -(-height // CELL_PX)
    nvrtc.load("motion.cu", CELL=CELL_PX).launch("cell_changes", grid, _THREADS, stream, now, before, job)
