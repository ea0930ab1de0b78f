"""Tell a kernel where an image's three colour components lie in device memory."""

import ctypes

from drone_edge.core.image import FORMATS, ImageBuffer


class DeviceComponent(ctypes.Structure):
    """The same layout as `Component` in component.cuh."""

    _fields_ = (
        ("samples", ctypes.c_void_p),
        *((name, ctypes.c_int) for name in ("stride", "step", "shift_x", "shift_y")),
    )


def device_components(image: ImageBuffer) -> list[DeviceComponent]:
    """Describe each component of an image that has been uploaded."""
    return [
        DeviceComponent(image.device + image.offsets[plane] + first_byte, image.strides[plane], *layout)
        for plane, first_byte, *layout in FORMATS[image.format]
    ]
