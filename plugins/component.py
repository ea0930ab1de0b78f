"""Tell a kernel where an image's three colour components lie, counted from the image's address."""

import ctypes
import functools
import operator
from typing import Any

import numpy as np

from drone_edge.core.image import FORMATS, ImageBuffer

CACHED_LAYOUTS = 64

# All that describes an image but its bytes and their address. A camera's frames share one, so it is a key for caches.
Layout = tuple[Any, ...]
layout_of = operator.attrgetter("format", "width", "height", "offsets", "strides", "luma_weights", "full_range")


class DeviceComponent(ctypes.Structure):
    """The same layout as `Component` in component.cuh."""

    _fields_ = tuple((name, ctypes.c_int) for name in ("start", "stride", "step", "shift_x", "shift_y", "image_bytes"))


def empty_image(layout: Layout) -> ImageBuffer:
    """Return an image that has a layout and no bytes."""
    return ImageBuffer(np.empty(0, np.uint8), *layout)


def device_components(image: ImageBuffer) -> list[DeviceComponent]:
    """Describe each component of an image."""
    components = [
        (image.offsets[plane] + first_byte, image.strides[plane], *sampling)
        for plane, first_byte, *sampling in FORMATS[image.format]
    ]
    last_byte = max(
        start + ((image.height - 1) >> shift_y) * stride + ((image.width - 1) >> shift_x) * step
        for start, stride, step, shift_x, shift_y in components
    )
    return [DeviceComponent(*component, last_byte + 1) for component in components]


@functools.lru_cache(CACHED_LAYOUTS)
def device_brightness(layout: Layout) -> DeviceComponent:
    """Describe the component that `ImageBuffer.brightness` shows. Threads share the result, so it must not change."""
    image = empty_image(layout)
    return device_components(image)[image.brightness_index]
