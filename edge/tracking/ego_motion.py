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
_FREQUENCIES = np.hypot(np.fft.fftfreq(_TILE_PX)[:, None], np.fft.rfftfreq(_TILE_PX))
_LOW_PASS = np.exp(-((_FREQUENCIES / 0.22) ** 2)).astype(np.float32)

# On tiles this small, products with these matrices are several times as fast as an FFT.
# A complex matrix that is viewed as floats has the real and the imaginary part of each column side by side.
_WINDOW = np.diag(np.hanning(_TILE_PX))
_FORWARD_DOWN = np.fft.fft(_WINDOW, axis=0).astype(np.complex64)
_FORWARD_ACROSS = np.fft.rfft(_WINDOW).astype(np.complex64).view(np.float32)
_INVERSE_DOWN = np.fft.ifft(np.eye(_TILE_PX)).astype(np.complex64)
_INVERSE_ACROSS = np.fft.irfft(np.eye(_TILE_PX + 2).view(complex)).astype(np.float32)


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
        across = statistics.median(shift.real for shift in shifts)
        down = statistics.median(shift.imag for shift in shifts)
        median = complex(across, down)
        inliers = [shift for shift in shifts if abs(shift - median) < 0.3 + 0.1 * abs(median)]
        return sum(inliers) / len(inliers) * step if len(inliers) >= max(_MIN_INLIERS, 0.6 * len(best)) else None


def _cut_tiles(thumbnail: np.ndarray) -> np.ndarray:
    """Cut square tiles. Spare rows are left out at the top, because the ground is at the bottom."""
    rows, columns = (side // _TILE_PX for side in thumbnail.shape)
    grid = thumbnail[len(thumbnail) - rows * _TILE_PX :, : columns * _TILE_PX]
    return grid.reshape(rows, _TILE_PX, columns, _TILE_PX).swapaxes(1, 2).copy().reshape(-1, _TILE_PX, _TILE_PX)


def _texture(tiles: np.ndarray) -> np.ndarray:
    """Return each tile's contrast across or down, whichever is less. A bare horizon cannot show a pan."""
    coarse = tiles[:, 4:-3:3, 4:-3:3]
    return np.diff(np.array([coarse, coarse.swapaxes(1, 2)], np.float32), axis=2).std(axis=(2, 3)).min(axis=0)


def _phase_correlate(before: np.ndarray, now: np.ndarray) -> list[complex]:
    """Return the shift of each pair of tiles, to a fraction of a pixel."""
    pairs = np.array([before, now], np.float32)
    pairs -= pairs.mean(axis=(2, 3), keepdims=True)
    first, second = _FORWARD_DOWN @ (pairs @ _FORWARD_ACROSS).view(np.complex64)
    cross_power = second * first.conj()
    cross_power *= _LOW_PASS / (np.abs(cross_power) + 1e-3)
    shifts = []
    for response in (_INVERSE_DOWN @ cross_power).view(np.float32) @ _INVERSE_ACROSS:
        y, x = divmod(int(response.argmax()), _TILE_PX)
        shifts.append(complex(_refine_peak(response[y], x), _refine_peak(response[:, x], y)))
    return shifts


def _refine_peak(line: np.ndarray, index: int) -> float:
    """Return the signed position of the top of a parabola through a peak and its neighbours."""
    lower, peak, upper = line.item(index - 1), line.item(index), line.item((index + 1) % _TILE_PX)
    fraction = (upper - lower) / (4 * peak - 2 * (lower + upper) + 1e-9)
    return (index + _TILE_PX // 2) % _TILE_PX - _TILE_PX // 2 + fraction
