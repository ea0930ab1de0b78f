"""Preprocessing: regions of an image to a model's planar input."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import c_float, c_int, c_void_p
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from drone_edge.core.image import Component, ImageBuffer
from drone_edge.plugins import nvrtc
from drone_edge.plugins.component import (
    CACHED_LAYOUTS,
    DeviceComponent,
    Layout,
    device_components,
    empty_image,
    layout_of,
)

_BAND_PIXELS = 1 << 16  # a band's intermediate arrays stay in the CPU's cache
# A block makes one tile of the input. These must agree with THREADS, WARP and RUN in preprocess.cu.
_THREADS = 256
_ROWS = 4
_TILE_WIDTH = 32 * 4
_TILE_HEIGHT = _THREADS // 32 * _ROWS


class Rect(NamedTuple):
    """A rectangle in whole pixels, from its top left corner."""

    x: int
    y: int
    width: int
    height: int


class Region(NamedTuple):
    """A part of the image (`source`), and where it goes in the input (`target`). Targets must not overlap."""

    source: Rect
    target: Rect


@dataclass(frozen=True)
class Normalisation:
    """How levels of 0 to 255 become a model's input: `(level - mean) / std`. `padding` is a level too."""

    colours: Literal["rgb", "bgr", "grey"] = "rgb"
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (255.0, 255.0, 255.0)
    padding: tuple[float, ...] = (114.0, 114.0, 114.0)

    def __post_init__(self) -> None:
        if {len(self.mean), len(self.std), len(self.padding)} != {self.channels} or min(self.std) <= 0:
            raise ValueError(f"{self.colours} takes {self.channels} each of mean, positive std and padding")
        for name in ("mean", "std", "padding"):  # a list could not be a cache's key
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def channels(self) -> int:
        return 1 if self.colours == "grey" else 3

    def coefficients(self, image: ImageBuffer) -> np.ndarray:
        """Return a row for each channel: three weights, bias, lowest value, highest value, padding."""
        limits = [(0, 255, padding) for padding in self.padding]
        rows = np.hstack([image.colour_matrix(self.colours), limits])
        rows[:, 3:] -= np.array(self.mean)[:, None]
        return (rows / np.array(self.std)[:, None]).astype(np.float32)


@functools.lru_cache(CACHED_LAYOUTS)
def _coefficients(layout: Layout, normalisation: Normalisation) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, normalisation.coefficients(empty_image(layout)).tolist()))


def preprocess(image: ImageBuffer, regions: Sequence[Region], normalisation: Normalisation, out: np.ndarray) -> None:
    """Fill `out`, shaped (channels, height, width), from regions of an image. This is the kernel's reference.

    Scaling is bilinear.
    """
    coefficients = _coefficients(layout_of(image), normalisation)
    components = image.components()
    used = [k for k in range(3) if any(row[k] for row in coefficients)]
    if sum(target.width * target.height for _, target in regions) < out[0].size:
        for plane, (*_, padding) in zip(out, coefficients, strict=True):
            plane.fill(padding)
    for region in regions:
        x, y, width, height = region.target
        band = max(1, _BAND_PIXELS // width)
        for top in range(0, height, band):
            rows = range(top, min(top + band, height))
            samples = {k: _sample(*components[k], region, rows) for k in used}
            planes = out[:, y + rows.start : y + rows.stop, x : x + width]
            for plane, (*weights, bias, low, high, _) in zip(planes, coefficients, strict=True):
                total, *others = (samples[k] * weights[k] for k in used if weights[k])
                for term in (bias, *others):
                    total += term
                total.clip(low, high, out=plane)


def _crop(component: Component, samples: np.ndarray, x: int, y: int, width: int, height: int) -> np.ndarray:
    """Return a rectangle of one component at full resolution. It is subsampled by at most two on each axis."""
    shift_x, shift_y = component.shift_x, component.shift_y
    block = samples[y >> shift_y : ((y + height - 1) >> shift_y) + 1, x >> shift_x : ((x + width - 1) >> shift_x) + 1]
    if shift_x:  # each byte twice, many times as fast as `repeat` along rows
        block = (block.astype(np.uint16) * 0x0101).view(np.uint8)[:, x & 1 :]
    if shift_y:
        block = block.repeat(2, axis=0)[y & 1 :]
    return block[:height, :width].astype(np.float32)


def _sample(component: Component, samples: np.ndarray, region: Region, rows: range) -> np.ndarray:
    """Return one component's values for some rows of a region's target."""
    source, target = region
    if source[2:] == target[2:]:
        return _crop(component, samples, source.x, source.y + rows.start, source.width, len(rows))
    left, right, across = _interpolation_points(range(target.width), source.x, source.width, target.width)
    above, below, down = _interpolation_points(rows, source.y, source.height, target.height)
    left = left >> component.shift_x
    right = right >> component.shift_x
    lines = samples[np.array([above, below]) >> component.shift_y]
    upper, lower = _lerp(lines.take(left, axis=2), lines.take(right, axis=2), across)
    return _lerp(upper, lower, down[:, None])


def _interpolation_points(positions: range, start: int, size: int, target_size: int) -> tuple[np.ndarray, ...]:
    """Return the two source positions that each target position lies between, and the weight of the second."""
    numerators = np.maximum((2 * np.arange(positions.start, positions.stop) + 1) * size - target_size, 0)
    first, remainder = np.divmod(numerators, 2 * target_size)
    fraction = (remainder / (2 * target_size)).astype(np.float32)
    return start + first, start + np.minimum(first + 1, size - 1), fraction


def _lerp(a: np.ndarray, b: np.ndarray, fraction: np.ndarray) -> np.ndarray:
    return a + fraction * np.subtract(b, a, dtype=np.float32)


class _KernelSource(ctypes.Structure):
    """The same layout as `Source` in preprocess.cu."""

    _fields_ = (("components", DeviceComponent * 3), ("channels", c_float * 21))


class _Job(ctypes.Structure):
    """The same layout as `Job` in preprocess.cu."""

    _fields_ = (
        *((name, c_void_p) for name in ("image", "regions", "out")),
        *((name, c_int) for name in ("count", "width", "height")),
    )


@functools.lru_cache(CACHED_LAYOUTS)
def _kernel_setup(
    layout: Layout, normalisation: Normalisation, dtype: np.dtype
) -> tuple[_KernelSource, dict[str, int]]:
    """Return the kernel's constant argument and its macros. Threads share them, so they must not change."""
    if dtype not in (np.float32, np.float16):
        raise ValueError(f"the preprocessing kernel writes float32 or float16, not {dtype}")
    image = empty_image(layout)
    coefficients = normalisation.coefficients(image)
    macros = {
        "CHANNELS": normalisation.channels,
        "COMPONENTS": 3 if coefficients[:, 1:3].any() else 1,
        "ROWS": _ROWS,
        "HALF": int(dtype == np.float16),
    }
    return _KernelSource(tuple(device_components(image)), tuple(coefficients.flat)), macros


class PreprocessKernel:
    """`preprocess` for an image in device memory. It writes FP32 or FP16, and is cheap to make for each frame."""

    def __init__(self, image: ImageBuffer, normalisation: Normalisation, dtype: DTypeLike = np.float32) -> None:
        self._image = image.device
        self._source, macros = _kernel_setup(layout_of(image), normalisation, np.dtype(dtype))
        self._module = nvrtc.load("preprocess.cu", **macros)

    def launch(self, regions: int, count: int, out: int, size: tuple[int, int], stream: int) -> None:
        """Queue the kernel. `regions` points to `count` rows of eight int32: the source rectangle, then the target.

        That address must be a multiple of 16. It may be mapped host memory, since each block reads the rows once.
        """
        width, height = size
        grid = -(-width // _TILE_WIDTH), -(-height // _TILE_HEIGHT)
        job = _Job(self._image, regions, out, count, width, height)
        self._module.launch("preprocess", grid, _THREADS, stream, self._source, job)
