"""Keep the surfaces of one NVMM pool mapped, so that its frames need no copy."""

import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from drone_edge.camera.gst import mapped
from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.image import ImageBuffer

POOL_SIZE = 16
_MAX_LENT = 12  # further frames must be copied, so that the pool never runs empty


class MappedSurface(Protocol):
    """An NvBufSurface that the CPU and the kernels can read. It is unmapped once nothing refers to it."""

    def sync(self) -> ImageBuffer:
        """Bring the CPU's view up to date, and return the image."""


MapNvmm = Callable[[int], MappedSurface]  # takes the address of an NvBufSurface


class SurfaceCache:
    """Maps each buffer of a pool at its first use. Call `clear` before the pool is freed."""

    def __init__(self, map_nvmm: MapNvmm) -> None:
        self._map_nvmm = map_nvmm
        self._surfaces: dict[int, MappedSurface] = {}
        self._loans = threading.Semaphore(_MAX_LENT)

    def image(self, sample: Any) -> ImageBuffer:
        """Return a view of a sample, which stays out of the pool for as long as the view lives.

        If the view has no `device`, the caller must copy it and let it go.
        """
        with mapped(sample.get_buffer()) as header:  # these bytes are an NvBufSurface, not pixels
            address = header.ctypes.data
        if address not in self._surfaces:
            if len(self._surfaces) == POOL_SIZE:
                raise DroneEdgeError("the converter does not reuse its buffers")
            self._surfaces[address] = self._map_nvmm(address)
        surface = self._surfaces[address]
        image = surface.sync()
        # Through a memoryview, so that NumPy's views keep this array alive, and not the one under it.
        data = np.frombuffer(image.data.data, np.uint8)
        weakref.finalize(data, _drop_in_order, [surface, sample]).atexit = False
        if not self._loans.acquire(blocking=False):
            return replace(image, data=data, device=0)
        weakref.finalize(data, self._loans.release)
        return replace(image, data=data)

    def clear(self) -> None:
        """Unmap each surface, now or when its image is dropped."""
        self._surfaces.clear()


def _drop_in_order(references: list[Any]) -> None:
    """Drop a surface before its sample, because a closed pool frees the memory of a sample that comes back."""
    while references:
        del references[0]
