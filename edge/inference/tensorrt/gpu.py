"""A stream and its buffers on the first GPU, owned through pycuda."""

import atexit
import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from drone_edge.plugins.graph import CudaGraph

_NON_BLOCKING = 1  # or a library that uses the default stream would fail while any camera records a graph
_context_lock = threading.Lock()  # if two threads retained the context, pycuda would detach it as it dropped one

# TensorRT may wait for the whole GPU as it loads or drops an engine, which breaks graph capture on other threads.
# So those three steps take this lock, as does all other work on the GPU that no caller waits for. Inference never does.
setup_lock = threading.Lock()
# Python ends its daemon threads as it exits. If one has the context current then, pycuda aborts the process.
atexit.register(setup_lock.acquire, timeout=30)


@functools.cache
def _primary_context() -> Any:
    """Return the context that TensorRT also uses. It is never released, because loaded kernels belong to it."""
    from pycuda import driver

    # Objects that last until the process exits are dropped by another thread than the one that made them.
    warnings.filterwarnings("ignore", ".* in out-of-thread context could not be cleaned up")
    driver.init()
    return driver.Device(0).retain_primary_context()


class Gpu:
    """A CUDA stream, and the memory that was allocated for it.

    Use it inside `with gpu:`, which makes the context current. Any thread may do so.
    """

    def __init__(self) -> None:
        from pycuda import driver

        self._driver = driver
        with _context_lock:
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
        """Return the address of zeroed device memory that lasts until `close`."""
        memory = self._driver.mem_alloc(size_bytes)
        self._allocations.append(memory)
        self._driver.memset_d8_async(memory, 0, size_bytes, self._stream)
        return int(memory)

    def host_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """Return an array in page-locked memory, for asynchronous copies. It must not be used after `close`."""
        array = self._driver.pagelocked_empty(shape, dtype)
        self._allocations.append(array.base)
        return array

    def frame_buffer(self, size_bytes: int) -> tuple[np.ndarray, int]:
        """Return host bytes and a device address. On an integrated GPU, such as a Jetson's, both are one memory."""
        if not self.is_integrated:
            return self.host_array((size_bytes,), np.uint8), self.allocate(size_bytes)
        array = self._driver.pagelocked_empty(size_bytes, np.uint8, mem_flags=self._driver.host_alloc_flags.DEVICEMAP)
        self._allocations.append(array.base)
        return array, array.base.get_device_pointer()

    def record(self, queue_work: Callable[[], None]) -> Callable[[], None]:
        """Record what `queue_work` puts on `stream` as a CUDA graph, and return the function that launches it."""
        return CudaGraph(queue_work, self.stream).launch

    def upload(self, address: int, array: np.ndarray) -> None:
        """Queue a copy from the host to the device."""
        self._driver.memcpy_htod_async(address, array, self._stream)

    def download(self, array: np.ndarray, address: int) -> None:
        """Queue a copy from the device to the host."""
        self._driver.memcpy_dtoh_async(array, address, self._stream)

    def copy(self, target: int, source: int, size_bytes: int) -> None:
        """Queue a copy within the device."""
        self._driver.memcpy_dtod_async(target, source, size_bytes, self._stream)

    def wait(self) -> None:
        """Wait until all work on the stream is done."""
        self._stream.synchronize()

    def close(self) -> None:
        with self:
            self.wait()
            while self._allocations:
                self._allocations.pop().free()
            del self._stream


class Staging:
    """A page-locked array with device memory of the same size. It grows to the most rows that have been asked for."""

    def __init__(self, gpu: Gpu, row_shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._gpu = gpu
        self._host = np.empty((0, *row_shape), dtype)
        self._address = 0

    def rows(self, count: int) -> tuple[np.ndarray, int]:
        """Return the first rows of the array, and the device address. Earlier contents may be lost."""
        if count > len(self._host):
            with self._gpu as gpu:
                self._host = gpu.host_array((2 * count, *self._host.shape[1:]), self._host.dtype)
                self._address = gpu.allocate(self._host.nbytes)
                gpu.wait()  # it is zeroed on this stream, and may be used on another
        return self._host[:count], self._address
