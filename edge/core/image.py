"""An image as a camera or decoder lays it out in memory, and the colours that its bytes mean."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from drone_edge.core.errors import InputError
from drone_edge.core.options import MAX_SIDE_PX

# The weights of red and blue in luma.
BT601 = (0.299, 0.114)
BT709 = (0.2126, 0.0722)


class Component(NamedTuple):
    """Where one of Y, U, V or R, G, B lies. It is subsampled by two to the power of each shift."""

    plane: int
    first_byte: int = 0
    step: int = 1
    shift_x: int = 0
    shift_y: int = 0


# Keyed by GStreamer's names.
YUV_FORMATS = {
    "NV12": (Component(0), Component(1, 0, 2, 1, 1), Component(1, 1, 2, 1, 1)),
    "I420": (Component(0), Component(1, 0, 1, 1, 1), Component(2, 0, 1, 1, 1)),
    "Y42B": (Component(0), Component(1, 0, 1, 1), Component(2, 0, 1, 1)),
    "Y444": (Component(0), Component(1), Component(2)),
    "YUY2": (Component(0, 0, 2), Component(0, 1, 4, 1), Component(0, 3, 4, 1)),
}
FORMATS = YUV_FORMATS | {
    "RGBA": (Component(0, 0, 4), Component(0, 1, 4), Component(0, 2, 4)),
    "RGB": (Component(0, 0, 3), Component(0, 1, 3), Component(0, 2, 3)),
    "GRAY8": (Component(0), Component(0), Component(0)),
}


@dataclass(frozen=True, eq=False)
class ImageBuffer:
    """An image in one of `FORMATS`. `data` is flat bytes; `offsets` and `strides` give each plane's start and pitch."""

    data: np.ndarray
    format: str
    width: int
    height: int
    offsets: tuple[int, ...]
    strides: tuple[int, ...]
    luma_weights: tuple[float, float] = BT601
    full_range: bool = False
    device: int = 0  # the address at which kernels can read the same bytes, for as long as `data` lives

    @classmethod
    def from_array(cls, pixels: np.ndarray) -> "ImageBuffer":
        """Wrap 8-bit grey `(H, W)`, RGB `(H, W, 3)` or RGBA `(H, W, 4)` pixels."""
        name = {(): "GRAY8", (3,): "RGB", (4,): "RGBA"}.get(pixels.shape[2:])
        if name is None or pixels.ndim < 2 or pixels.dtype != np.uint8 or not pixels.size:
            raise ValueError(f"expected 8-bit grey, RGB or RGBA pixels, not {pixels.dtype} {pixels.shape}")
        height, width = pixels.shape[:2]
        return cls(pixels.ravel(), name, width, height, (0,), (pixels.size // height,))

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def brightness_index(self) -> int:
        """The component that best shows brightness: luma, or green in an RGB image."""
        return 0 if self.format in YUV_FORMATS else 1

    def brightness(self) -> np.ndarray:
        """Return a view of that component, shaped (height, width)."""
        return self._samples(FORMATS[self.format][self.brightness_index])

    def components(self) -> list[tuple[Component, np.ndarray]]:
        """Return the three components, each with a view of its samples."""
        return [(component, self._samples(component)) for component in FORMATS[self.format]]

    def colour_matrix(self, colours: str) -> np.ndarray:
        """Return a row for each channel of `rgb`, `bgr` or `grey`. It maps the three components and a 1 to 0..255."""
        red, blue = self.luma_weights
        green = 1 - red - blue
        if self.format in YUV_FORMATS:
            black, luma_span, chroma_span = (0, 255, 255) if self.full_range else (16, 219, 224)
            luma = np.array([1, 0, 0, -black]) * 255 / luma_span
            u = np.array([0, 1, 0, -128]) * 255 / chroma_span * 2 * (1 - blue)
            v = np.array([0, 0, 1, -128]) * 255 / chroma_span * 2 * (1 - red)
            rgb = np.array([luma + v, luma - (blue * u + red * v) / green, luma + u])
        else:
            luma = np.array([red, green, blue, 0])
            rgb = np.eye(3, 4)
        return {"rgb": rgb, "bgr": rgb[::-1], "grey": luma[None]}[colours]

    def _samples(self, component: Component) -> np.ndarray:
        shape = -(-self.height >> component.shift_y), -(-self.width >> component.shift_x)
        start = self.offsets[component.plane] + component.first_byte
        return np.ndarray(shape, np.uint8, self.data, start, (self.strides[component.plane], component.step))


def check_size(width: int, height: int) -> None:
    """Raise `InputError` for an image that is over the size limit."""
    if max(width, height) > MAX_SIDE_PX:
        raise InputError(f"{width}x{height} is over the limit of {MAX_SIDE_PX} pixels a side")
