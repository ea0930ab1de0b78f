"""A stream and its buffers on the first GPU, owned through pycuda."""

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from drone_edge.plugins.graph import Graph

_NON_BLOCKING = 1  # or a library that uses the default stream would fail while any camera records a graph
_starting = threading.Lock()  # pycuda would detach a second object for the primary context as it dropped it


@functools.cache
def _primary_context() -> Any:
    """Shared with TensorRT, and held for the life of the process because loaded kernels belong to it."""
    from pycuda import driver

    # What lasts for the whole process is dropped at its exit, by another thread than made it.
    warnings.filterwarnings("ignore", ".* in out-of-thread context could not be cleaned up")
    driver.init()
    return driver.Device(0).retain_primary_context()


class Gpu:
    """Use it inside `with gpu:`, which any thread may enter. Copies are queued on `stream`."""

    def __init__(self) -> None:
        from pycuda import driver

        self._driver = driver
        with _starting:
            self._context = _primary_context()
        self._allocations: list[Any] = []
        with self:
            self._stream = driver.Stream(_NON_BLOCKING)
            self.stream: int = self._stream.handle
            device = self._context.get_device()
            self.name = f"{device.name()}, {device.multiprocessor_count} SMs"
            self.is_integrated = bool(device.get_attribute(driver.device_attribute.INTEGRATED))

    def __enter__(self) -> "Gpu":
        self._context.push()
        return self

    def __exit__(self, *_: object) -> None:
        self._context.pop()

    def allocate(self, size_bytes: int) -> int:
        """Zeroed device memory that lasts until `close`."""
        memory = self._driver.mem_alloc(size_bytes)
        self._allocations.append(memory)
        self._driver.memset_d8_async(memory, 0, size_bytes, self._stream)
        return int(memory)

    def host_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """Page-locked memory, which copies reach without waiting. It must not be touched after `close`."""
        array = self._driver.pagelocked_empty(shape, dtype)
        self._allocations.append(array.base)
        return array

    def frame_buffer(self, size_bytes: int) -> tuple[np.ndarray, int]:
        """Host bytes and a device address. On an integrated GPU, as a Jetson's is, they are the same memory."""
        if not self.is_integrated:
            return self.host_array((size_bytes,), np.uint8), self.allocate(size_bytes)
        array = self._driver.pagelocked_empty(size_bytes, np.uint8, mem_flags=self._driver.host_alloc_flags.DEVICEMAP)
        self._allocations.append(array.base)
        return array, array.base.get_device_pointer()

    def record(self, queue_work: Callable[[], None]) -> Callable[[], None]:
        """What `queue_work` would put on `stream`, as one call that queues it all again."""
        return Graph(queue_work, self.stream).launch

    def upload(self, address: int, array: np.ndarray) -> None:
        self._driver.memcpy_htod_async(address, array, self._stream)

    def download(self, array: np.ndarray, address: int) -> None:
        self._driver.memcpy_dtoh_async(array, address, self._stream)

    def wait(self) -> None:
        self._stream.synchronize()

    def close(self) -> None:
        with self:
            self.wait()
            while self._allocations:
                self._allocations.pop().free()
            del self._stream
