"""Encode a raw camera's frames as JPEGs, within a budget of processor time. An Orin Nano has no hardware encoder."""

import time
from collections import deque
from statistics import median
from typing import Any

from drone_edge.camera.chain import Chain
from drone_edge.camera.gst import Gst, GstVideo
from drone_edge.camera.importer import BufferImporter, StreamImporter
from drone_edge.camera.packets import Packet, VideoFormat, jpeg_caps
from drone_edge.core.image import ImageBuffer

CORE_FRACTION = 0.25  # for each camera
MIN_FPS = 10  # the budget lowers the rate down to this, and then the size
QUALITY = 80
_BURST_S = 0.1  # of processor time that can be saved up
_TIMED_FRAMES = 9
_MAX_SHRINK = 8


class JpegEncoder:
    """Encodes the frames of one stream on the caller's thread, and leaves out those that the budget does not allow."""

    def __init__(self, opened_s: float) -> None:
        self._opened_s = opened_s
        self._importer = StreamImporter(BufferImporter())
        self._chain: Chain | None = None
        self._chain_key: object = None
        self._shrink = 1
        self._costs_s: deque[float] = deque(maxlen=_TIMED_FRAMES)
        self._credit_s = _BURST_S
        self._credited_s = time.monotonic()
        self._left_out = 0

    def encode(self, sample: Any, orientation: str | None, time_s: float) -> Packet | None:
        """Return the packet for a decoded frame, or None if it is left out."""
        now = time.monotonic()
        self._credit_s = min(self._credit_s + (now - self._credited_s) * CORE_FRACTION, _BURST_S)
        self._credited_s = now
        if self._credit_s <= 0:
            self._left_out += 1
            return None
        started_s = time.thread_time()
        try:
            image = self._importer.image(sample, orientation)
            size = max(image.width // self._shrink, 1), max(image.height // self._shrink, 1)
            jpeg = self._compress(image, size)
        finally:
            self._charge(time.thread_time() - started_s)
        video_format = VideoFormat(jpeg_caps(size), image.size, is_original=False, opened_s=self._opened_s)
        packet = Packet(jpeg, time_s, True, video_format, self._left_out)
        self._left_out = 0
        return packet

    def close(self) -> None:
        self._importer.close()
        self._close_chain()

    def _close_chain(self) -> None:
        if self._chain:
            self._chain.close()
        self._chain = None

    def _charge(self, cost_s: float) -> None:
        self._credit_s -= cost_s
        self._costs_s.append(cost_s)
        is_too_slow = len(self._costs_s) == _TIMED_FRAMES and median(self._costs_s) * MIN_FPS > CORE_FRACTION
        if is_too_slow and self._shrink < _MAX_SHRINK:
            self._shrink *= 2
            self._costs_s.clear()

    def _compress(self, image: ImageBuffer, size: tuple[int, int]) -> bytes:
        if not self._chain or self._chain_key != (image.format, image.size, size):
            self._close_chain()
            self._chain_key = image.format, image.size, size
            self._chain = Chain(
                f"video/x-raw,format={image.format},width={image.width},height={image.height},framerate=0/1",
                f"videoscale ! videoconvert ! video/x-raw,format=I420,width={size[0]},height={size[1]}"
                f" ! jpegenc quality={QUALITY}",
            )
        buffer = Gst.Buffer.new_wrapped(image.data.tobytes())
        pixel_format = GstVideo.VideoFormat.from_string(image.format)
        planes = GstVideo.VideoFormat.get_info(pixel_format).n_planes
        layout = ([*values, 0, 0, 0][:4] for values in (image.offsets, image.strides))
        GstVideo.buffer_add_video_meta_full(buffer, 0, pixel_format, *image.size, planes, *layout)
        return self._chain.push(buffer)
