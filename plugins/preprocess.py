"""Preprocessing: regions of an image to a model's planar FP32 input."""

import ctypes
import math
from collections.abc import Sequence
from ctypes import c_float, c_int, c_void_p
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from drone_edge.core.image import Component, ImageBuffer
from drone_edge.plugins import nvrtc
from drone_edge.plugins.component import DeviceComponent, device_components

_BAND_PIXELS = 1 << 16  # a band's intermediate arrays stay in the CPU's cache
_THREADS = 128
# Each thread makes `_RUN` by `_ROWS` pixels. `_RUN` must equal RUN in preprocess.cu.
_RUN = 4
_ROWS = 4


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

    @property
    def channels(self) -> int:
        return 1 if self.colours == "grey" else 3

    def coefficients(self, image: ImageBuffer) -> np.ndarray:
        """Return a row for each channel: three weights, bias, lowest value, highest value, padding."""
        limits = [(0, 255, padding) for padding in self.padding]
        rows = np.hstack([image.colour_matrix(self.colours), limits])
        rows[:, 3:] -= np.array(self.mean)[:, None]
        return (rows / np.array(self.std)[:, None]).astype(np.float32)


def preprocess(image: ImageBuffer, regions: Sequence[Region], normalisation: Normalisation, out: np.ndarray) -> None:
    """Fill `out`, shaped (channels, height, width), from regions of an image. This is the kernel's reference.

    Scaling is bilinear.
    """
    coefficients = normalisation.coefficients(image).tolist()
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


class PreprocessKernel:
    """`preprocess` for an image in device memory."""

    def __init__(self, image: ImageBuffer, normalisation: Normalisation) -> None:
        coefficients = normalisation.coefficients(image)
        self._source = _KernelSource(tuple(device_components(image)), tuple(coefficients.flat))
        components = 3 if coefficients[:, 1:3].any() else 1
        self._module = nvrtc.load("preprocess.cu", CHANNELS=normalisation.channels, COMPONENTS=components, ROWS=_ROWS)

    def launch(self, regions: int, count: int, out: int, size: tuple[int, int], stream: int) -> None:
        """Queue the kernel. `regions` points to `count` rows of eight int32: the source rectangle, then the target."""
        grid = math.ceil(size[0] / (_THREADS * _RUN)), math.ceil(size[1] / _ROWS)
        arguments = self._source, c_void_p(regions), c_int(count), c_void_p(out), c_int(size[0]), c_int(size[1])
        self._module.launch("preprocess", grid, _THREADS, stream, *arguments)
