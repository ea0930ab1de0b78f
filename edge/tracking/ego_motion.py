"""Measure the camera's own motion, so that a pan or a swaying pole is not taken for flight."""

import math
import statistics

import numpy as np

from drone_edge.core.image import ImageBuffer

_THUMBNAIL_PX = 320
_TILE_PX = 32
_TILES_USED = 8
_MIN_TEXTURE = 3.0  # in grey levels; below it a tile shows only the sensor's own pattern, which never moves
_MIN_INLIERS = 3
_WINDOW = np.outer(*[np.hanning(_TILE_PX)] * 2).astype(np.float32)
_FREQUENCIES = np.hypot(np.fft.fftfreq(_TILE_PX)[:, None], np.fft.rfftfreq(_TILE_PX))
_LOW_PASS = np.exp(-((_FREQUENCIES / 0.22) ** 2)).astype(np.float32)


class EgoMotion:
    """Estimates how far the background moves between images, by phase correlation of its most textured tiles."""

    def __init__(self) -> None:
        self._tiles = np.empty((0, 0, 0), np.uint8)

    def shift(self, image: ImageBuffer) -> complex | None:
        """Return the shift in pixels since the last call, or None if the image cannot tell, as under a blank sky."""
        step = math.ceil(max(image.size) / _THUMBNAIL_PX)
        before = self._tiles
        now = self._tiles = _cut_tiles(image.brightness()[::step, ::step])
        if before.shape != now.shape:
            return None
        texture = _texture(now)
        best = np.argsort(-texture)[:_TILES_USED]
        best = best[texture[best] > _MIN_TEXTURE]
        if len(best) < _MIN_INLIERS:
            return None
        shifts = _phase_correlate(before[best], now[best])
        # Plain Python is faster than NumPy on so few values.
        median = complex(statistics.median(shifts.real.tolist()), statistics.median(shifts.imag.tolist()))
        inliers = [shift for shift in shifts.tolist() if abs(shift - median) < 0.3 + 0.1 * abs(median)]
        return sum(inliers) / len(inliers) * step if len(inliers) >= max(_MIN_INLIERS, 0.6 * len(best)) else None


def _cut_tiles(thumbnail: np.ndarray) -> np.ndarray:
    """Cut square tiles. Spare rows are left out at the top, because the ground is at the bottom."""
    rows, columns = (side // _TILE_PX for side in thumbnail.shape)
    grid = thumbnail[len(thumbnail) - rows * _TILE_PX :, : columns * _TILE_PX]
    return grid.reshape(rows, _TILE_PX, columns, _TILE_PX).swapaxes(1, 2).copy().reshape(-1, _TILE_PX, _TILE_PX)


def _texture(tiles: np.ndarray) -> np.ndarray:
    """Return each tile's contrast across or down, whichever is less. A bare horizon cannot show a pan."""
    coarse = tiles[:, 4:-3:3, 4:-3:3].astype(np.float32)
    return np.minimum(*(np.diff(coarse, axis=axis).std(axis=(1, 2)) for axis in (1, 2)))


def _phase_correlate(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """Return the shift of each pair of tiles, to a fraction of a pixel."""
    pairs = np.stack([before, now]).astype(np.float32)
    first, second = np.fft.rfft2((pairs - pairs.mean(axis=(2, 3), keepdims=True)) * _WINDOW)
    cross_power = second * first.conj()
    response = np.fft.irfft2(cross_power * (_LOW_PASS / (np.abs(cross_power) + 1e-3)))
    tile = np.arange(len(response))
    y, x = np.divmod(response.reshape(len(response), -1).argmax(axis=1), _TILE_PX)

    def refine(peak: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        fraction = (upper - lower) / (4 * response[tile, y, x] - 2 * (lower + upper) + 1e-9)
        return (peak + _TILE_PX // 2) % _TILE_PX - _TILE_PX // 2 + fraction

    across = refine(x, response[tile, y, x - 1], response[tile, y, (x + 1) % _TILE_PX])
    down = refine(y, response[tile, y - 1, x], response[tile, (y + 1) % _TILE_PX, x])
    return across + 1j * down
