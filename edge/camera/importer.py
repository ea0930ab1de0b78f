"""How a decoded buffer becomes an image that outlives it."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from drone_edge.camera.gst import Gst, GstVideo
from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.image import BT601, ImageBuffer, check_size

NVMM = "memory:NVMM"
NVMM_BUFFERS, _MAX_BORROWED = 16, 12  # the converter's pool, and how much of it images may hold


@dataclass
class BufferImporter:
    """Pixels are copied once: by `upload` if it puts them where a GPU reads them, or else to plain memory.

    With `borrow`, frames that NVIDIA's elements made are not copied at all.
    """

    upload: Callable[[ImageBuffer], ImageBuffer] = lambda image: image
    borrow: Callable[[int, ExitStack], ImageBuffer] | None = None
    _loans: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(_MAX_BORROWED), init=False)

    def image(self, sample: Any) -> ImageBuffer:
        buffer, caps = sample.get_buffer(), sample.get_caps()
        info = GstVideo.VideoInfo.new_from_caps(caps)
        check_size(info.width, info.height)
        is_mapped, mapping = buffer.map(Gst.MapFlags.READ)
        if not is_mapped:
            raise DroneEdgeError("a frame's memory cannot be read")
        with ExitStack() as release:
            release.callback(buffer.unmap, mapping)
            data = np.frombuffer(mapping.data, np.uint8)
            if not (self.borrow and NVMM in caps.to_string()):
                return self._own(_describe(data, info, GstVideo.buffer_get_video_meta(buffer) or info))
            # These bytes only describe the pixels. Holding the sample keeps the buffer out of its pool.
            release.callback(sample.get_buffer)
            if is_loan := self._loans.acquire(blocking=False):
                release.callback(self._loans.release)
            borrowed = self.borrow(data.ctypes.data, release.pop_all())
            return borrowed if is_loan else self._own(replace(borrowed, device=0))

    def _own(self, image: ImageBuffer) -> ImageBuffer:
        uploaded = self.upload(image)
        return uploaded if uploaded.device else replace(image, data=image.data.copy())


def _describe(data: np.ndarray, info: Any, layout: Any) -> ImageBuffer:
    is_known, red, blue = GstVideo.video_color_matrix_get_Kr_Kb(info.colorimetry.matrix)
    return ImageBuffer(
        data,
        info.finfo.name,
        info.width,
        info.height,
        tuple(layout.offset),
        tuple(layout.stride),
        (red, blue) if is_known else BT601,
        full_range=info.colorimetry.range.value_nick == "0-255",
    )
