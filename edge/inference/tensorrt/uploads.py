"""Copy frames into memory that both the CPU and the kernels can read."""

import functools
import threading
import weakref
from collections import deque
from dataclasses import replace

import numpy as np

from drone_edge.core.image import ImageBuffer
from drone_edge.inference.tensorrt.gpu import Gpu

_creation_lock = threading.Lock()  # or cameras that start together would each make an uploader


class Uploader:
    """Uploads images into a pool of buffers. A buffer is reused once nothing refers to its image.

    Any thread may upload, on a stream that overlaps inference. `gpu` must stay open, since an image may outlive
    every detector.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._lock = threading.Lock()
        self._free: deque[tuple[np.ndarray, int]] = deque()

    def upload(self, image: ImageBuffer) -> ImageBuffer:
        """Return a copy of an image that the kernels can read, or the image itself if they already can."""
        if image.device:
            return image
        size = image.data.nbytes
        with self._gpu as gpu:
            buffer, address = self._take_free(size) or gpu.frame_buffer(size)
            # Through a memoryview, so that NumPy's views keep this array alive, and not the buffer under it.
            data = np.frombuffer(buffer.data, np.uint8, size)
            weakref.finalize(data, self._free.append, (buffer, address))
            data[:] = image.data
            if not gpu.is_integrated:
                gpu.upload(address, data)
                gpu.wait()
        return replace(image, data=data, device=address)

    def _take_free(self, size: int) -> tuple[np.ndarray, int] | None:
        with self._lock:
            for _ in range(len(self._free)):
                buffer, address = self._free.popleft()
                if buffer.nbytes >= size:
                    return buffer, address
                self._free.append((buffer, address))
        return None


def shared_uploader() -> Uploader:
    """Return the process's uploader, whose buffers serve every camera and engine."""
    with _creation_lock:
        return _create_uploader()


@functools.cache
def _create_uploader() -> Uploader:
    return Uploader(Gpu())
