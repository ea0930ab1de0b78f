"""Read a Jetson's NVMM buffers without a copy, from the kernels and from the CPU."""

import ctypes
import functools
import mmap
import weakref
from contextlib import ExitStack
from ctypes import POINTER, c_byte, c_uint32, c_uint64, c_void_p
from typing import Any

import numpy as np

from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.image import ImageBuffer
from drone_edge.inference.tensorrt.gpu import Gpu
from drone_edge.plugins.nvrtc import CudaError, checked

LIBRARY = "libnvbufsurface.so.1.0.0"
_SURFACE_ARRAY = 4  # NVBUF_MEM_SURFACE_ARRAY
_PITCH_LAYOUT = 0  # NVBUF_LAYOUT_PITCH
_NV12 = 6  # NVBUF_COLOR_FORMAT_NV12
_READ = 0  # NVBUF_MAP_READ
_ALL_PLANES = -1


class _SurfaceParams(ctypes.Structure):
    """The start of nvbufsurface.h's NvBufSurfaceParams, which later releases only add to."""

    _fields_ = (
        *((name, c_uint32) for name in ("width", "height", "pitch", "colour_format", "layout")),
        ("dma_buf", c_uint64),
        ("size_bytes", c_uint32),
        ("_unused", c_byte * 48),
        ("pitches", c_uint32 * 4),
        ("offsets", c_uint32 * 4),
        ("_also_unused", c_byte * 196),
        ("egl_image", c_void_p),
    )


class _Surface(ctypes.Structure):
    """The start of nvbufsurface.h's NvBufSurface."""

    _fields_ = (("_unused", c_byte * 16), ("memory_type", c_uint32), ("surface_list", POINTER(_SurfaceParams)))


@functools.cache
def _library() -> Any:
    return ctypes.CDLL(LIBRARY)


class NvmmSurface:
    """An NV12 NvBufSurface, mapped for the CPU and registered with CUDA until nothing refers to this object."""

    def __init__(self, gpu: Gpu, address: int) -> None:
        self._surface = ctypes.cast(address, POINTER(_Surface))
        params = self._surface.contents.surface_list.contents
        kind = self._surface.contents.memory_type, params.layout, params.colour_format
        if kind != (_SURFACE_ARRAY, _PITCH_LAYOUT, _NV12):
            raise DroneEdgeError("the buffer is not a pitch-linear NV12 surface")
        offsets, pitches = tuple(params.offsets[:2]), tuple(params.pitches[:2])
        with gpu, ExitStack() as undo:
            data = self._map(params, undo)
            frame = self._register(params, undo)
            # An image has one address for the CPU and one for the device, and the same offsets and pitches for both.
            bases = {int(frame.frame.pPitch[plane]) - offset for plane, offset in enumerate(offsets)}
            if len(bases) > 1 or set(pitches) != {frame.pitch}:
                raise DroneEdgeError("the surface's planes are laid out differently for the CPU and the GPU")
            if offsets[1] + pitches[1] * -(-params.height // 2) > data.size:
                raise DroneEdgeError("the surface's planes do not lie in one buffer")
            self._image = ImageBuffer(data, "NV12", params.width, params.height, offsets, pitches, device=bases.pop())
            weakref.finalize(self, _release, gpu, undo.pop_all()).atexit = False

    def sync(self) -> ImageBuffer:
        """Bring the CPU's view up to date with what the hardware wrote, and return the image."""
        self._call("NvBufSurfaceSyncForCpu", _ALL_PLANES)
        return self._image

    def _map(self, params: _SurfaceParams, undo: ExitStack) -> np.ndarray:
        self._call("NvBufSurfaceMap", _ALL_PLANES, _READ)  # only a mapped surface can be synced
        undo.callback(_library().NvBufSurfaceUnMap, self._surface, 0, _ALL_PLANES)
        # The library gives each plane an address of its own. The DMA buffer under them has one for all.
        try:
            return np.frombuffer(mmap.mmap(params.dma_buf, params.size_bytes, prot=mmap.PROT_READ), np.uint8)
        except (OSError, ValueError, OverflowError) as error:
            raise DroneEdgeError(f"the surface cannot be mapped as a whole: {error}") from None

    def _register(self, params: _SurfaceParams, undo: ExitStack) -> Any:
        """Register the surface with CUDA, and return its CUeglFrame."""
        from cuda.bindings import driver

        self._call("NvBufSurfaceMapEglImage")
        undo.callback(_library().NvBufSurfaceUnMapEglImage, self._surface, 0)
        try:
            resource = checked(driver.cuGraphicsEGLRegisterImage(params.egl_image, 0))
            undo.callback(driver.cuGraphicsUnregisterResource, resource)
            return checked(driver.cuGraphicsResourceGetMappedEglFrame(resource, 0, 0))
        except CudaError as error:
            raise DroneEdgeError(f"CUDA cannot register the surface: {error}") from None

    def _call(self, name: str, *arguments: int) -> None:
        if getattr(_library(), name)(self._surface, 0, *arguments):
            raise DroneEdgeError(f"{name} failed")


def _release(gpu: Gpu, undo: ExitStack) -> None:
    with gpu:
        undo.close()
