"""Turn a decoded GStreamer buffer into an `ImageBuffer` that stays valid after the sample is dropped."""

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
NVMM_BUFFERS = 16  # in the converter's pool
_MAX_ZERO_COPY_IMAGES = 12  # further frames are copied, so that the pool never runs empty


@dataclass
class BufferImporter:
    """Makes images from GStreamer samples, with at most one copy of the pixels.

    `upload` makes that copy if it puts them where a GPU can read them. Otherwise they go to ordinary memory.
    With `map_nvmm`, NVMM frames are not copied at all.
    """

    upload: Callable[[ImageBuffer], ImageBuffer] = lambda image: image
    map_nvmm: Callable[[int, ExitStack], ImageBuffer] | None = None
    _zero_copy_slots: threading.Semaphore = field(
        default_factory=lambda: threading.Semaphore(_MAX_ZERO_COPY_IMAGES), init=False
    )

    def image(self, sample: Any) -> ImageBuffer:
        """Return the image in a sample."""
        buffer = sample.get_buffer()
        caps = sample.get_caps()
        info = GstVideo.VideoInfo.new_from_caps(caps)
        check_size(info.width, info.height)
        is_mapped, mapping = buffer.map(Gst.MapFlags.READ)
        if not is_mapped:
            raise DroneEdgeError("a frame's memory cannot be read")
        with ExitStack() as release:
            release.callback(buffer.unmap, mapping)
            data = np.frombuffer(mapping.data, np.uint8)
            if not (self.map_nvmm and NVMM in caps.to_string()):
                layout = GstVideo.buffer_get_video_meta(buffer) or info
                return self._copy(_wrap(data, info, layout))
            # These bytes are an NvBufSurface, not pixels. The callback holds the sample, and so keeps it from reuse.
            release.callback(sample.get_buffer)
            if has_slot := self._zero_copy_slots.acquire(blocking=False):
                release.callback(self._zero_copy_slots.release)
            mapped = self.map_nvmm(data.ctypes.data, release.pop_all())
            return mapped if has_slot else self._copy(replace(mapped, device=0))

    def _copy(self, image: ImageBuffer) -> ImageBuffer:
        uploaded = self.upload(image)
        return uploaded if uploaded.device else replace(image, data=image.data.copy())


def _wrap(data: np.ndarray, info: Any, layout: Any) -> ImageBuffer:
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
