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
_STILL_PX = 0.5  # in the thumbnail; after a smaller shift, the same tiles are used again
_MAX_USES = 10
_FREQUENCIES = np.hypot(np.fft.fftfreq(_TILE_PX)[:, None], np.fft.rfftfreq(_TILE_PX))
_LOW_PASS = np.exp(-((_FREQUENCIES / 0.22) ** 2)).astype(np.float32)

# On tiles this small, products with these matrices are several times as fast as an FFT.
# A complex matrix that is viewed as floats has the real and the imaginary part of each column side by side.
_WINDOW = np.diag(np.hanning(_TILE_PX + 2)[1:-1])  # without its zeros, which would waste the outer pixels
_FORWARD_DOWN = np.fft.fft(_WINDOW, axis=0).astype(np.complex64)
_FORWARD_ACROSS = np.fft.rfft(_WINDOW).astype(np.complex64).view(np.float32)
_INVERSE_DOWN = np.fft.ifft(np.eye(_TILE_PX)).astype(np.complex64)
_INVERSE_ACROSS = np.fft.irfft(np.eye(_TILE_PX + 2).view(complex)).astype(np.float32)


class EgoMotion:
    """Estimates how far the background moves between images, by phase correlation of its most textured tiles."""

    def __init__(self) -> None:
        self._size = (0, 0)
        self._chosen: tuple[np.ndarray, ...] = ()  # the rows and the columns of the tiles in use
        self._spectra = np.empty(0)  # of those tiles, in the last image
        self._uses = 0

    def shift(self, image: ImageBuffer) -> complex | None:
        """Return the shift in pixels since the last call, or None if the image cannot tell, as under a blank sky."""
        step = math.ceil(max(image.size) / _THUMBNAIL_PX)
        tiles = _as_tiles(image.brightness()[::step, ::step])
        shift = None
        if image.size == self._size and len(self._spectra) >= _MIN_INLIERS:
            before = self._spectra
            self._spectra = _spectra(tiles[self._chosen])
            shift = _consensus(_phase_correlate(before, self._spectra))
        self._size = image.size
        self._uses += 1
        # The choice costs as much as the measurement, and a still camera's best tiles stay the same.
        if shift is None or abs(shift) > _STILL_PX or self._uses == _MAX_USES:
            self._chosen = _most_textured(tiles)
            self._spectra = _spectra(tiles[self._chosen])
            self._uses = 0
        return None if shift is None else shift * step


def _as_tiles(thumbnail: np.ndarray) -> np.ndarray:
    """Return a view of square tiles, by row and column. Spare rows are left out at the top, away from the ground."""
    rows, columns = (side // _TILE_PX for side in thumbnail.shape)
    grid = thumbnail[len(thumbnail) - rows * _TILE_PX :, : columns * _TILE_PX]
    return grid.reshape(rows, _TILE_PX, columns, _TILE_PX).swapaxes(1, 2)


def _most_textured(tiles: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the rows and the columns of the tiles with most contrast both ways. A bare horizon cannot show a pan."""
    coarse = tiles[..., 4:-3:3, 4:-3:3].astype(np.float32)
    texture = np.diff([coarse, coarse.swapaxes(2, 3)], axis=3).std(axis=(3, 4)).min(axis=0).ravel()
    best = np.argsort(-texture)[:_TILES_USED]
    return np.divmod(best[texture[best] > _MIN_TEXTURE], tiles.shape[1])


def _spectra(tiles: np.ndarray) -> np.ndarray:
    """Return each tile's Fourier transform, under a window."""
    levels = tiles.astype(np.float32)
    levels -= levels.sum(axis=(1, 2), keepdims=True) / _TILE_PX**2
    return _FORWARD_DOWN @ (levels @ _FORWARD_ACROSS).view(np.complex64)


def _phase_correlate(before: np.ndarray, now: np.ndarray) -> list[complex]:
    """Return the shift between each pair of spectra, to a fraction of a pixel."""
    cross_power = now * before.conj()
    cross_power *= _LOW_PASS / (np.abs(cross_power) + 1e-3)
    shifts = []
    for response in (_INVERSE_DOWN @ cross_power).view(np.float32) @ _INVERSE_ACROSS:
        y, x = divmod(int(response.argmax()), _TILE_PX)
        shifts.append(complex(_refine_peak(response[y], x), _refine_peak(response[:, x], y)))
    return shifts


def _consensus(shifts: list[complex]) -> complex | None:
    """Return the mean of the shifts that are near the median, or None if too few are."""
    across = statistics.median(shift.real for shift in shifts)
    down = statistics.median(shift.imag for shift in shifts)
    median = complex(across, down)
    inliers = [shift for shift in shifts if abs(shift - median) < 0.3 + 0.1 * abs(median)]
    return sum(inliers) / len(inliers) if len(inliers) >= max(_MIN_INLIERS, 0.6 * len(shifts)) else None


def _refine_peak(line: np.ndarray, index: int) -> float:
    """Return the signed position of the top of a parabola through a peak and its neighbours."""
    lower, peak, upper = line.item(index - 1), line.item(index), line.item((index + 1) % _TILE_PX)
    fraction = (upper - lower) / (4 * peak - 2 * (lower + upper) + 1e-9)
    return (index + _TILE_PX // 2) % _TILE_PX - _TILE_PX // 2 + fraction
