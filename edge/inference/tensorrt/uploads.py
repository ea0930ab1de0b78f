"""Frames in memory that both the CPU and the kernels can read."""

import threading
import weakref
from collections import deque
from dataclasses import replace

import numpy as np

from drone_edge.core.image import ImageBuffer
from drone_edge.inference.tensorrt.gpu import Gpu


class Uploads:
    """Any thread may upload, on a stream that overlaps inference. A buffer is reused once its image is gone.

    `gpu` must stay open, since an image may outlive every detector.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._lock = gpu, threading.Lock()
        self._spare: deque[tuple[np.ndarray, int]] = deque()

    def upload(self, image: ImageBuffer) -> ImageBuffer:
        if image.device:
            return image
        size = image.data.nbytes
        with self._gpu as gpu:
            buffer, address = self._reuse(size) or gpu.frame_buffer(size)
            # Through a memoryview, so that NumPy's views keep this array alive, and not the buffer under it.
            data = np.frombuffer(buffer.data, np.uint8, size)
            weakref.finalize(data, self._spare.append, (buffer, address))
            data[:] = image.data
            if not gpu.is_integrated:
                gpu.upload(address, data)
                gpu.wait()
        return replace(image, data=data, device=address)

    def _reuse(self, size: int) -> tuple[np.ndarray, int] | None:
        with self._lock:
            for _ in range(len(self._spare)):
                if (spare := self._spare.popleft())[0].nbytes >= size:
                    return spare
                self._spare.append(spare)
        return None
