"""Read a Jetson's NVMM buffers without a copy, from the kernels and from the CPU."""

import ctypes
import functools
import weakref
from contextlib import ExitStack
from ctypes import POINTER, c_byte, c_uint32, c_void_p
from typing import Any

import numpy as np

from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.image import ImageBuffer
from drone_edge.inference.tensorrt.gpu import Gpu
from drone_edge.plugins.nvrtc import checked

LIBRARY = "libnvbufsurface.so.1.0.0"
_SURFACE_ARRAY = 4  # NVBUF_MEM_SURFACE_ARRAY
_PITCH_LAYOUT = 0  # NVBUF_LAYOUT_PITCH
_READ = 0  # NVBUF_MAP_READ


class _SurfaceParams(ctypes.Structure):
    """The start of nvbufsurface.h's NvBufSurfaceParams, which later releases only add to."""

    _fields_ = (
        *((name, c_uint32) for name in ("width", "height", "pitch", "colour_format", "layout")),
        ("_unused", c_byte * 260),
        ("planes", c_void_p * 4),
        ("egl_image", c_void_p),
    )


class _Surface(ctypes.Structure):
    """The start of nvbufsurface.h's NvBufSurface."""

    _fields_ = (("_unused", c_byte * 16), ("memory_type", c_uint32), ("surface_list", POINTER(_SurfaceParams)))


@functools.cache
def _library() -> Any:
    return ctypes.CDLL(LIBRARY)


def map_nvmm(gpu: Gpu, address: int, release: ExitStack) -> ImageBuffer:
    """Map the NvBufSurface at `address` as an RGBA image. `release` is closed once nothing refers to the image."""
    from cuda.bindings import driver

    surface = ctypes.cast(address, POINTER(_Surface))
    library = _library()

    def call(name: str, *arguments: int) -> None:
        if getattr(library, name)(surface, 0, *arguments):
            raise DroneEdgeError(f"{name} failed")

    with gpu, release as undo:
        params = surface.contents.surface_list.contents
        if (surface.contents.memory_type, params.layout) != (_SURFACE_ARRAY, _PITCH_LAYOUT):
            raise DroneEdgeError("the buffer is not a pitch-linear surface")
        call("NvBufSurfaceMap", 0, _READ)
        undo.callback(library.NvBufSurfaceUnMap, surface, 0, 0)
        call("NvBufSurfaceSyncForCpu", 0)
        call("NvBufSurfaceMapEglImage")
        undo.callback(library.NvBufSurfaceUnMapEglImage, surface, 0)
        resource = checked(driver.cuGraphicsEGLRegisterImage(params.egl_image, 0))
        undo.callback(driver.cuGraphicsUnregisterResource, resource)
        device = checked(driver.cuGraphicsResourceGetMappedEglFrame(resource, 0, 0)).frame.pPitch[0]
        pixels = (c_byte * (params.pitch * params.height)).from_address(params.planes[0])
        data = np.frombuffer(pixels, np.uint8)
        weakref.finalize(data, _release, gpu, undo.pop_all()).atexit = False
        return ImageBuffer(data, "RGBA", params.width, params.height, (0,), (params.pitch,), device=int(device))


def _release(gpu: Gpu, undo: ExitStack) -> None:
    with gpu:
        undo.close()
