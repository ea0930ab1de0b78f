"""Measure an image in tiles: how bright it is, its colour, its edges, and how sharp and noisy it is."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np

from drone_edge.core.image import FORMATS, ImageBuffer
from drone_edge.plugins.component import CACHED_LAYOUTS, Layout, empty_image, layout_of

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
# Products with these average the rows of each tile, and its columns.
_TILE_ROWS = np.eye(TILES[0], dtype=np.float32).repeat(TILE_PX, axis=1) / TILE_PX
_TILE_COLUMNS = np.eye(TILES[1], dtype=np.float32).repeat(TILE_PX, axis=0) / TILE_PX


@dataclass(frozen=True)
class Picture:
    """What the sight checks know of one image. Levels run from 0 to 255.

    Edges, detail, texture and sharpness are divided by the brightness, so that they stay when the light fades.
    """

    size: tuple[int, int]
    level: float  # the mean
    levels: np.ndarray  # of each tile
    colours: np.ndarray  # each tile's red and blue, less its level
    brightest: float  # the level of all but a caption or a few lamps
    noise: float
    edges: np.ndarray  # for each tile, a complex number for each of its pixels. Their mean is 0
    edge_energy: np.ndarray  # their mean square in each tile
    detail: np.ndarray  # the strength of each tile's edges, without the noise
    texture: np.ndarray  # the same, for the thumbnail's finest changes. Cloud has these, and an encoder keeps them
    sharpness: np.ndarray  # the same, for the image's finest edges

    @classmethod
    def of(cls, image: ImageBuffer) -> "Picture":
        sums, fine = _sample(image)
        gain, offset = _level_scale(image)
        thumbnail = sums * (gain / _SAMPLES**2) + offset
        levels = tile_means(thumbnail)
        level = float(levels.sum()) / levels.size
        brightness = np.maximum(0.5 * (levels + level), 0) + 8
        fine_energy = gain**2 * tile_means(fine)
        fine_floor = _noise_floor(fine_energy)
        noise = fine_floor**0.5 / _FINE_NOISE
        edges = centred_tiles(_edges(thumbnail))
        edge_energy = energy(edges)
        texture_energy = tile_means(_curvature(thumbnail))
        return cls(
            size=image.size,
            level=level,
            levels=levels,
            colours=_tile_colours(image),
            brightest=ranked(thumbnail[::2, ::2], -46),
            noise=noise,
            edges=edges * (1 / brightness)[..., None],
            edge_energy=edge_energy / brightness**2,
            detail=_amplitude(edge_energy, (_EDGE_NOISE * noise) ** 2) / brightness,
            texture=_amplitude(texture_energy, 1.5 * _noise_floor(texture_energy)) / brightness,
            sharpness=_amplitude(fine_energy, 1.5 * fine_floor) / brightness,
        )

    @cached_property
    def overall(self) -> np.ndarray:
        """The detail and the texture of the stronger tiles, wherever they are. The strongest may be a caption."""
        strengths = np.array([self.detail, self.texture]).reshape(2, -1)
        strengths.sort()
        stronger = strengths[:, _STRONGER_TILES]
        return stronger.sum(axis=1) / stronger.shape[1]

    @cached_property
    def is_monochrome(self) -> bool:
        return bool(np.abs(self.colours).sum() < _MONOCHROME * self.colours.size)


def ranked(values: np.ndarray, index: int) -> float:
    """Return the value that would have this index if all were sorted."""
    values = values.flatten()
    values.sort()
    return values.item(index)


def tile_means(plane: np.ndarray) -> np.ndarray:
    return _TILE_ROWS @ plane @ _TILE_COLUMNS


def centred_tiles(plane: np.ndarray) -> np.ndarray:
    """Cut a thumbnail into tiles, and take away each tile's mean. An even slope of light then counts for nothing."""
    tiles = plane.reshape(TILES[0], TILE_PX, TILES[1], TILE_PX).swapaxes(1, 2).reshape(*TILES, -1)
    return tiles - tiles.sum(axis=2, keepdims=True) / TILE_PX**2


def joined_tiles(tiles: np.ndarray) -> np.ndarray:
    return tiles.reshape(*TILES, TILE_PX, TILE_PX).swapaxes(1, 2).reshape(GRID)


def product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the mean product of two sets of edges in each tile."""
    sums = first.view(np.float32)[..., None, :] @ second.view(np.float32)[..., None]
    return sums[..., 0, 0] / TILE_PX**2


def energy(edges: np.ndarray) -> np.ndarray:
    return product(edges, edges)


@cache
def _positions(length: int, count: int) -> np.ndarray:
    """Return evenly spread indices, shaped (`_SAMPLES`, count). Each has neighbours `_FINE_STEP_PX` away."""
    indices = (np.arange(0.5, _SAMPLES * count) * length / (_SAMPLES * count)).astype(np.intp)
    return indices.clip(_FINE_STEP_PX, length - 1 - _FINE_STEP_PX).reshape(count, _SAMPLES).T.copy()


def _sample(image: ImageBuffer) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum of the samples of each thumbnail pixel, and the squared second differences at its centre."""
    plane = image.brightness()
    if min(plane.shape) <= 2 * _FINE_STEP_PX:
        plane = np.pad(plane, _FINE_STEP_PX, "edge")
    upper_ys, ys, lower_ys = _positions(plane.shape[0], GRID[0])
    all_xs = _positions(plane.shape[1], GRID[1])
    xs = all_xs[_SAMPLES // 2]
    rows = plane[ys]
    middle = rows.take(all_xs, 1).astype(np.float32)
    columns = middle + plane[upper_ys].take(all_xs, 1) + plane[lower_ys].take(all_xs, 1)
    twice = 2 * middle[:, _SAMPLES // 2]
    across = twice - rows.take(xs - _FINE_STEP_PX, 1) - rows.take(xs + _FINE_STEP_PX, 1)
    down = twice - plane[ys - _FINE_STEP_PX].take(xs, 1) - plane[ys + _FINE_STEP_PX].take(xs, 1)
    return columns.sum(axis=1), (across * across + down * down) / 2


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
    return ranked(energies, energies.size // 10)


def _amplitude(energies: np.ndarray, noise_energy: float) -> np.ndarray:
    """Return each tile's amplitude, without the noise."""
    return np.sqrt(np.maximum(energies - noise_energy, 0))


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
    """Return the red and the blue of each tile, less its green, from four of its pixels."""
    indices, weights, offsets = _colour_sampling(layout_of(image))
    return (weights @ image.data.take(indices).astype(np.float32) + offsets).reshape(2, *TILES)


@lru_cache(CACHED_LAYOUTS)
def _colour_sampling(layout: Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices of each tile's twelve bytes, their weights in the two colours, and the colours' offsets."""
    image = empty_image(layout)
    ys = np.arange(1, 4 * TILES[0], 2).reshape(-1, 2).T[:, None, :, None] * image.height // (4 * TILES[0])
    xs = np.arange(1, 4 * TILES[1], 2).reshape(-1, 2).T[None, :, None, :] * image.width // (4 * TILES[1])
    indices = [
        image.offsets[plane] + first_byte + (ys >> shift_y) * image.strides[plane] + (xs >> shift_x) * step
        for plane, first_byte, step, shift_x, shift_y in FORMATS[image.format]
    ]
    rgb = image.colour_matrix("rgb")
    matrix = (rgb[::2] - rgb[1]).astype(np.float32)
    return np.reshape(indices, (12, -1)), matrix[:, :3].repeat(4, axis=1) / 4, matrix[:, 3:]
