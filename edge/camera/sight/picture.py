"""Measure an image in tiles: how bright it is, its colour, its edges, and how sharp and noisy it is."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from drone_edge.core.image import ImageBuffer

TILES = (9, 16)
TILE_PX = 8
GRID = (TILES[0] * TILE_PX, TILES[1] * TILE_PX)  # of the thumbnail, whatever the image's size
_SAMPLES = 3  # along each side of a thumbnail's pixel
_FINE_STEP_PX = 2  # sharpness is measured over this many of the image's own pixels
_STRONGER_TILES = slice(-40, -16)
_MONOCHROME = 0.75  # the mean chroma of a camera in its infrared mode is below this
# The standard deviation that noise of 1 gives a second difference, and the thumbnail's edges.
_FINE_NOISE = 6**0.5
_EDGE_NOISE = 0.22


@dataclass(frozen=True)
class Picture:
    """What the sight checks know of one image. Levels run from 0 to 255.

    Edges, detail, texture and sharpness are divided by the brightness, so that they stay when the light fades.
    """

    size: tuple[int, int]
    levels: np.ndarray  # of each tile
    colours: np.ndarray  # each tile's red and blue, less its level
    brightest: float  # the level of all but a caption or a few lamps
    noise: float
    edges: np.ndarray  # for each tile, a complex number for each of its pixels. Their mean is 0
    detail: np.ndarray  # the strength of each tile's edges, without the noise
    texture: np.ndarray  # the same, for the thumbnail's finest changes. Cloud has these, and an encoder keeps them
    sharpness: np.ndarray  # the same, for the image's finest edges

    @classmethod
    def of(cls, image: ImageBuffer) -> "Picture":
        samples, fine = _sample(image)
        rgb = _tile_colours(image)
        gain, offset = _level_scale(image)
        thumbnail = gain * _shrink(samples) + offset
        levels = tile_means(thumbnail)
        brightness = 0.5 * (levels + levels.mean()).clip(0) + 8
        fine_energy = gain**2 * tile_means(fine)
        noise = _noise_floor(fine_energy) ** 0.5 / _FINE_NOISE
        edges = centred_tiles(_edges(thumbnail))
        edge_energy = energy(edges) - (_EDGE_NOISE * noise) ** 2
        texture_energy = tile_means(_curvature(thumbnail))
        return cls(
            size=image.size,
            levels=levels,
            colours=rgb[::2] - rgb[1],
            brightest=float(np.partition(thumbnail[::2, ::2], -46, axis=None)[-46]),
            noise=noise,
            edges=edges / brightness[..., None],
            detail=np.sqrt(edge_energy.clip(0)) / brightness,
            texture=_above_noise(texture_energy) / brightness,
            sharpness=_above_noise(fine_energy) / brightness,
        )

    @cached_property
    def overall(self) -> np.ndarray:
        """The detail and the texture of the stronger tiles, wherever they are. The strongest may be a caption."""
        return np.sort([self.detail.ravel(), self.texture.ravel()])[:, _STRONGER_TILES].mean(axis=1)

    @cached_property
    def is_monochrome(self) -> bool:
        return bool(np.abs(self.colours).mean() < _MONOCHROME)


def tile_means(plane: np.ndarray) -> np.ndarray:
    rows = plane.reshape(TILES[0], TILE_PX, -1).sum(axis=1)
    return rows.reshape(*TILES, TILE_PX) @ np.full(TILE_PX, TILE_PX**-2, np.float32)


def centred_tiles(plane: np.ndarray) -> np.ndarray:
    """Cut a thumbnail into tiles, and take away each tile's mean. An even slope of light then counts for nothing."""
    tiles = plane.reshape(TILES[0], TILE_PX, TILES[1], TILE_PX).swapaxes(1, 2).reshape(*TILES, -1)
    return tiles - tiles.mean(axis=2, keepdims=True)


def joined_tiles(tiles: np.ndarray) -> np.ndarray:
    return tiles.reshape(*TILES, TILE_PX, TILE_PX).swapaxes(1, 2).reshape(GRID)


def product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the mean product of two sets of edges in each tile."""
    return np.einsum("ijk,ijk->ij", first.view(np.float32), second.view(np.float32)) / TILE_PX**2


def energy(edges: np.ndarray) -> np.ndarray:
    return product(edges, edges)


@cache
def _positions(length: int, count: int) -> np.ndarray:
    """Return evenly spread indices that have a neighbour `_FINE_STEP_PX` away on each side."""
    return (np.arange(0.5, count) * length / count).astype(np.intp).clip(_FINE_STEP_PX, length - 1 - _FINE_STEP_PX)


def _sample(image: ImageBuffer) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid of the image's brightness, and the squared second differences at a coarser grid."""
    plane = image.brightness()
    if min(plane.shape) <= 2 * _FINE_STEP_PX:
        plane = np.pad(plane, _FINE_STEP_PX, "edge")
    ys, xs = (_positions(length, _SAMPLES * count) for length, count in zip(plane.shape, GRID, strict=True))
    rows = plane[ys]
    samples = rows.take(xs, axis=1)
    middle = slice(1, None, _SAMPLES)
    twice = 2 * samples[middle, middle].astype(np.float32)
    across = twice - rows[middle].take(xs[middle] - _FINE_STEP_PX, 1) - rows[middle].take(xs[middle] + _FINE_STEP_PX, 1)
    down = twice - sum(
        plane[ys[middle] + step].take(xs[middle], 1).astype(np.float32) for step in (-_FINE_STEP_PX, _FINE_STEP_PX)
    )
    return samples, (across * across + down * down) / 2


def _shrink(samples: np.ndarray) -> np.ndarray:
    rows = samples[0::3].astype(np.uint16) + samples[1::3] + samples[2::3]
    return (rows[:, 0::3] + rows[:, 1::3] + rows[:, 2::3]).astype(np.float32) / _SAMPLES**2


def _curvature(thumbnail: np.ndarray) -> np.ndarray:
    """Return the squared second differences of a thumbnail. Blur weakens them far more than it does the gradient."""
    twice = 2 * thumbnail[1:-1, 1:-1]
    across = twice - thumbnail[1:-1, :-2] - thumbnail[1:-1, 2:]
    down = twice - thumbnail[:-2, 1:-1] - thumbnail[2:, 1:-1]
    squares = np.zeros(GRID, np.float32)
    squares[1:-1, 1:-1] = (across * across + down * down) / 2
    return squares


def _noise_floor(energies: np.ndarray) -> float:
    """Return the energy that the flattest tenth of the tiles do not exceed."""
    index = energies.size // 10
    return float(np.partition(energies, index, axis=None)[index])


def _above_noise(energies: np.ndarray) -> np.ndarray:
    """Return each tile's amplitude, without the noise."""
    return np.sqrt((energies - 1.5 * _noise_floor(energies)).clip(0))


def _edges(thumbnail: np.ndarray) -> np.ndarray:
    """Return Sobel's gradient with its angle doubled, so that an edge is the same whichever side is the brighter."""
    across = thumbnail[:, 2:] - thumbnail[:, :-2]
    down = thumbnail[2:] - thumbnail[:-2]
    x = (across[:-2] + across[2:] + 2 * across[1:-1]) / 8
    y = (down[:, :-2] + down[:, 2:] + 2 * down[:, 1:-1]) / 8
    scale = 1 / np.sqrt(x * x + y * y + 1e-6)
    edges = np.zeros(GRID, np.complex64)
    edges.real[1:-1, 1:-1] = (x * x - y * y) * scale
    edges.imag[1:-1, 1:-1] = 2 * x * y * scale
    return edges


def _level_scale(image: ImageBuffer) -> tuple[float, float]:
    """Return the gain and the offset that turn the brightness component into levels."""
    is_limited = image.brightness_index == 0 and not image.full_range
    return (255 / 219, -16 * 255 / 219) if is_limited else (1.0, 0.0)


def _tile_colours(image: ImageBuffer) -> np.ndarray:
    """Return the red, green and blue of each tile, from four of its pixels."""
    ys, xs = (
        np.arange(1, 4 * count, 2) * length // (4 * count)
        for length, count in zip(image.size[::-1], TILES, strict=True)
    )
    values = [samples[ys[:, None] >> part.shift_y, xs >> part.shift_x] for part, samples in image.components()]
    means = np.reshape(values, (3, TILES[0], 2, TILES[1], 2)).mean(axis=(2, 4))
    matrix = image.colour_matrix("rgb")
    return np.tensordot(matrix[:, :3], means, 1) + matrix[:, 3, None, None]
