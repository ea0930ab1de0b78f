"""Cut small grey crops of a tracked object. They look alike whether the detector's boxes are tight or loose."""

import math
from typing import NamedTuple

import numpy as np

from drone_edge.core.detections import Box, side_px
from drone_edge.core.image import YUV_FORMATS, ImageBuffer

CROP_PX = 32
_OFFSETS = np.arange(CROP_PX, dtype=np.float32) - (CROP_PX - 1) / 2
_POWERS = np.stack([_OFFSETS**0, _OFFSETS, _OFFSETS**2])


def _blur_matrix(radius_px: float) -> np.ndarray:
    weights = np.exp(-(((_OFFSETS[:, None] - _OFFSETS) / radius_px) ** 2))
    return weights / weights.sum(axis=1, keepdims=True)


_NARROW_BLUR = _blur_matrix(1)
_WIDE_BLUR = _blur_matrix(9)


class Blob(NamedTuple):
    """The part of a box that stands out from its background."""

    centre: complex  # x + iy, in the frame's pixels
    span_px: float  # its width or its height, whichever is more
    contrast: float  # at its peak, in grey levels


def has_colour(image: ImageBuffer) -> bool:
    """Return whether the image shows any colour. Thermal and night video does not, even when it is stored as colour."""
    first, second, third = (
        samples[:: max(len(samples) // 8, 1), :: max(samples.shape[1] // 8, 1)].astype(np.float32)
        for _, samples in image.components()
    )
    tints = (second - 128, third - 128) if image.format in YUV_FORMATS else (first - second, third - second)
    return bool(np.abs(tints).mean() > 2)


def view_px(box: Box) -> float:
    """Return the side of the square that a box's crop shows. Small boxes tend to be loose, and large ones tight."""
    return max(24.0, 1.4 * side_px(box) - 8)


def crop(levels: np.ndarray, centre: complex, side: float, pixels: int = CROP_PX) -> np.ndarray:
    """Resample a square to `pixels` a side, to a fraction of a pixel. The image's edge is repeated beyond it."""
    rows, down = _resampling(centre.imag, side, pixels, levels.shape[0])
    columns, across = _resampling(centre.real, side, pixels, levels.shape[1])
    return down @ levels[rows, columns].astype(np.float32) @ across.T


def find_blob(levels: np.ndarray, centre: complex, side: float) -> Blob:
    """Locate the object in a square. A detector's centre jitters by a pixel or two, which would hide a wing beat."""
    patch = crop(levels, centre, side)
    contrast = np.abs(_NARROW_BLUR @ patch @ _NARROW_BLUR.T - _WIDE_BLUR @ patch @ _WIDE_BLUR.T)
    x = y = 0.0
    for radius in (8, 10):
        window = np.exp(-(((_OFFSETS - y) / radius) ** 2))[:, None] * np.exp(-(((_OFFSETS - x) / radius) ** 2))
        weighted = window * contrast
        peak = float(weighted.max())
        moments = _POWERS @ (np.maximum(weighted - 0.3 * peak, 0) + 1e-6) @ _POWERS.T
        (_, x, xx), (y, _, _), (yy, _, _) = (moments / moments[0, 0]).tolist()
    scale = side / CROP_PX
    return Blob(centre + complex(x, y) * scale, 4 * scale * math.sqrt(max(xx - x**2, yy - y**2, 0.1)), peak)


def _resampling(centre: float, side: float, pixels: int, length: int) -> tuple[slice, np.ndarray]:
    """Return the pixels to read along one axis, and the matrix that resamples them."""
    scale = side / pixels
    wanted = (np.arange(pixels, dtype=np.float32) * scale + (centre - 0.5 - (side - scale) / 2)).clip(0, length - 1)
    radius = max(scale, 1.0)
    # Skipping pixels bounds the work for a near object.
    used = slice(max(int(wanted[0] - radius), 0), min(int(wanted[-1] + radius) + 1, length), math.ceil(scale / 3))
    given = np.arange(used.start, used.stop, used.step, dtype=np.float32)
    weights = np.maximum(radius - np.abs(wanted[:, None] - given), 0)
    return used, weights / weights.sum(axis=1, keepdims=True)
