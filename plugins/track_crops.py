"""Find the object in each of an image's squares, and cut a small grey crop round it for the verifier."""

import ctypes
import math
from ctypes import c_int, c_void_p
from typing import NamedTuple

import numpy as np

from drone_edge.core.image import ImageBuffer
from drone_edge.plugins import nvrtc
from drone_edge.plugins.component import device_brightness, layout_of

# These three must equal CROP, BLOB_VALUES and MAX_PX in track_crops.cu.
CROP_PX = 32
BLOB_VALUES = 4
_MAX_PX = 1e9

ROW_VALUES = BLOB_VALUES + CROP_PX**2

_OFFSETS = np.arange(CROP_PX, dtype=np.float32) - (CROP_PX - 1) / 2
_POWERS = np.stack([_OFFSETS**0, _OFFSETS, _OFFSETS**2])


def _blur_matrix(radius_px: float) -> np.ndarray:
    weights = np.exp(-(((_OFFSETS[:, None] - _OFFSETS) / radius_px) ** 2))
    weights[weights < 1e-12] = 0  # subnormal products are slow
    return weights / weights.sum(axis=1, keepdims=True)


_NARROW_BLUR = _blur_matrix(1)
_WIDE_BLUR = _blur_matrix(9)


class Blob(NamedTuple):
    """The part of a box that stands out from its background."""

    centre: complex  # x + iy, in the frame's pixels
    span_px: float  # its width or its height, whichever is more
    contrast: float  # at its peak, in grey levels


def track_crops(image: ImageBuffer, squares: np.ndarray) -> np.ndarray:
    """Return each square's blob, and the crop round that blob. This is the kernel's reference.

    A row of `squares` is a centre's x and y, and a side.
    A row of the FP32 result is the blob's x, y, span and contrast, and then the crop's pixels.
    """
    _check_squares(squares)
    out = np.empty((len(squares), ROW_VALUES), np.float32)
    if len(squares):
        levels = image.brightness()
        out[:, :BLOB_VALUES] = _find_blobs(levels, squares)
        centred = np.concatenate([out[:, :2], squares[:, 2:]], axis=1)
        out[:, BLOB_VALUES:] = _crops(levels, centred).reshape(len(squares), -1)
    return out


def _check_squares(squares: np.ndarray) -> None:
    if squares.shape[1:] != (3,):
        raise ValueError(f"expected squares shaped (n, 3), not {squares.shape}")
    for x, y, side in squares.tolist():
        if not (abs(x) <= _MAX_PX and abs(y) <= _MAX_PX and 0 < side <= _MAX_PX):
            raise ValueError(f"a square needs a positive side and values within {_MAX_PX:g}, not {x}, {y}, {side}")


def _find_blobs(levels: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Return each square's blob as x, y, span and contrast: the centroid of a difference of Gaussians.

    A detector's centre jitters by a pixel or two, which would hide a wing beat.
    """
    patches = _crops(levels, squares)
    contrast = np.abs(_NARROW_BLUR @ patches @ _NARROW_BLUR.T - _WIDE_BLUR @ patches @ _WIDE_BLUR.T)
    centres = np.zeros((len(squares), 2), np.float32)
    for radius in (8, 10):  # the second window is centred on what the first found
        windows = np.exp(-(((_OFFSETS - centres[:, :, None]) / radius) ** 2))
        weighted = windows[:, 1, :, None] * windows[:, 0, None] * contrast
        peaks = weighted.max(axis=(1, 2), keepdims=True)
        moments = _POWERS @ (np.maximum(weighted - 0.3 * peaks, 0) + 1e-6) @ _POWERS.T
        moments = moments.reshape(-1, 9) / moments[:, 0, :1]  # 1, x, xx, y, xy, xxy, yy and so on
        centres = moments[:, 1:4:2]
    variances = (moments[:, 2:7:4] - centres**2).max(axis=1, keepdims=True, initial=0.1)
    scales = squares[:, 2:] / CROP_PX
    return np.concatenate([squares[:, :2] + centres * scales, 4 * scales * np.sqrt(variances), peaks[:, 0]], axis=1)


def _crops(levels: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Return each square, resampled to a fraction of a pixel. The image's edge is repeated beyond it."""
    height, width = levels.shape
    axes = [axis for x, y, side in squares.tolist() for axis in ((y, side, height), (x, side, width))]
    used, weights = _resampling(axes, CROP_PX)
    crops = np.empty((len(squares), CROP_PX, CROP_PX), np.float32)
    for out, rows, columns, down, across in zip(crops, used[::2], used[1::2], weights[::2], weights[1::2], strict=True):
        samples = levels[rows, columns].astype(np.float32)
        np.matmul(down[: samples.shape[0]].T @ samples, across[: samples.shape[1]], out=out)
    totals = np.ones(weights.shape[1], np.float32) @ weights
    crops /= totals[::2, :, None] * totals[1::2, None]
    return crops


def _resampling(axes: list[tuple[float, float, int]], pixels: int) -> tuple[list[slice], np.ndarray]:
    """Return the samples to read for each (centre, side, image's length), and their weights in a triangle filter.

    The weights are shaped (axes, samples, pixels). They are not normalised, and are zero past an axis's last sample.
    """
    table = [
        (side / pixels, centre - 0.5 - (side - side / pixels) / 2, length - 1, max(side / pixels, 1))
        for centre, side, length in axes
    ]
    scale, origin, last, radius = np.array(table, np.float32).T[:, :, None]
    wanted = np.minimum(np.maximum(np.arange(pixels, dtype=np.float32) * scale + origin, 0), last)
    lows = (wanted[:, 0] - radius[:, 0]).tolist()
    highs = (wanted[:, -1] + radius[:, 0]).tolist()
    # Skipping pixels bounds the work for a near object.
    used = [
        range(max(int(low), 0), min(int(high) + 1, length), math.ceil(side / pixels / 3))
        for low, high, (_, side, length) in zip(lows, highs, axes, strict=True)
    ]
    given = np.full((len(axes), max(map(len, used)), 1), np.inf, np.float32)
    for row, samples in zip(given, used, strict=True):
        row[: len(samples), 0] = np.arange(samples.start, samples.stop, samples.step)
    weights = wanted[:, None] - given
    np.subtract(radius[:, None], np.abs(weights, out=weights), out=weights)
    return [slice(part.start, part.stop, part.step) for part in used], np.maximum(weights, 0, out=weights)


class _Job(ctypes.Structure):
    """The same layout as `Job` in track_crops.cu."""

    _fields_ = (("image", c_void_p), ("squares", c_void_p), ("out", c_void_p), ("width", c_int), ("height", c_int))


def launch_track_crops(image: ImageBuffer, squares_address: int, count: int, out_address: int, stream: int) -> None:
    """Queue `track_crops` for an image and `count` FP32 squares in device memory.

    A square that the reference refuses gets a row of NaN.
    """
    if count:  # CUDA refuses an empty grid
        levels = device_brightness(layout_of(image))
        job = _Job(image.device, squares_address, out_address, image.width, image.height)
        nvrtc.load("track_crops.cu").launch("track_crops", (count, 1), CROP_PX**2, stream, levels, job)
