"""Encoded video frames, and the Matroska stream that holds them."""

from typing import NamedTuple

from drone_edge.camera.chain import Chain
from drone_edge.camera.gst import Gst

JPEG = "image/jpeg"
# Each codec that is recorded as it is, with the element that gives it the form that Matroska needs.
PARSERS = {"video/x-h264": "h264parse", "video/x-h265": "h265parse", JPEG: "identity"}


class VideoFormat(NamedTuple):
    """What the packets of one video have in common."""

    caps: str
    frame_size: tuple[int, int]  # of the frames that detection sees
    is_original: bool  # whether the camera encoded it
    opened_s: float  # tells one connection to the camera from the next


class Packet(NamedTuple):
    """One encoded frame. `time_s` is on the same clock as `Frame.stream_s`."""

    data: bytes
    time_s: float
    is_key: bool
    format: VideoFormat
    left_out: int = 0  # the frames just before it that were not recorded


def jpeg_caps(size: tuple[int, int]) -> str:
    return f"{JPEG},width={size[0]},height={size[1]}"


class Muxer(Chain):
    """Turns packets into Matroska, from a key frame on. What it has given so far can always be played."""

    def __init__(self, first: Packet) -> None:
        caps = first.format.caps
        super().__init__(caps, f"{PARSERS[caps.partition(',')[0]]} ! matroskamux streamable=true")
        self._start_s = first.time_s

    def add(self, packet: Packet) -> bytes:
        """Return the bytes to append for a packet."""
        if packet.time_s < self._start_s:  # it is shown before the first key frame, and needs frames from before that
            return b""
        buffer = Gst.Buffer.new_wrapped(packet.data)
        buffer.pts = round((packet.time_s - self._start_s) * Gst.SECOND)
        if not packet.is_key:
            buffer.set_flags(Gst.BufferFlags.DELTA_UNIT)
        return self.push(buffer)
