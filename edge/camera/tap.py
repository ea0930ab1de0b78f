"""Get every frame of a camera in encoded form, for recording."""

import io
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from PIL import Image

from drone_edge.camera.gst import Gst, factory_name, is_video_decoder, mapped
from drone_edge.camera.jpeg_encoder import JpegEncoder
from drone_edge.camera.packets import JPEG, PARSERS, Packet, VideoFormat, jpeg_caps

_KEEPS_THE_PICTURE = ("queue", "videoconvert")
_FORMAT_FIELDS = ("width", "height", "stream-format", "alignment", "codec_data")  # others may change within a video


class PacketSink(Protocol):
    """Takes a camera's packets, on several threads. It must not block."""

    encoding_fault: str | None

    def add_packet(self, packet: Packet) -> None: ...


class StreamTap:
    """Passes one run of a pipeline to a sink: the camera's own stream if it can, or else JPEGs of its frames.

    It holds no element, because the pipeline holds it, and Python cannot collect such a cycle.
    """

    def __init__(self, sink: PacketSink) -> None:
        self._sink = sink
        self._opened_s = time.monotonic()
        self._encoder = JpegEncoder(self._opened_s)
        self._may_copy = True
        self._has_copied = False
        self._segment: Any = None
        self._codec = ""
        self._format: VideoFormat | None = None

    def attach(self, pipeline: Any) -> None:
        """Watch the input of the pipeline's decoder, which may not exist yet."""
        pipeline.iterate_recurse().foreach(self._watch)
        pipeline.connect("deep-element-added", lambda _pipeline, _bin, element: self._watch(element))

    def stream_s(self, running_s: float | None) -> float:
        """Turn a running time into one that goes on rising when the camera is opened again."""
        return time.monotonic() if running_s is None else self._opened_s + running_s

    def offer(self, sample: Any, orientation: str | None, running_s: float | None) -> None:
        """Encode a decoded frame, unless the camera's own stream shows the same. This never raises."""
        if orientation or not self._has_copied:
            self._may_copy = False
        with self._reporting_failure():
            if not self._may_copy and (packet := self._encoder.encode(sample, orientation, self.stream_s(running_s))):
                self._send(packet)

    def close(self) -> None:
        self._may_copy = False
        self._encoder.close()

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # detection must go on, whatever has failed here
            self._sink.encoding_fault = f"clips are not recorded: {error!r}"

    def _send(self, packet: Packet) -> None:
        self._sink.add_packet(packet)
        self._sink.encoding_fault = None

    def _watch(self, element: Any) -> None:
        if factory_name(element) in ("h264parse", "h265parse"):
            element.set_property("config-interval", -1)  # a clip may start at any key frame
        elif is_video_decoder(element) and _feeds_detection(element):
            pad = element.get_static_pad("sink")
            pad.add_probe(Gst.PadProbeType.EVENT_DOWNSTREAM, self._note_event)
            pad.add_probe(Gst.PadProbeType.BUFFER, self._copy)

    def _note_event(self, _pad: Any, probe: Any) -> Any:
        event = probe.get_event()
        if event.type == Gst.EventType.SEGMENT:
            self._segment = event.parse_segment().copy()
        elif event.type == Gst.EventType.CAPS:
            caps = event.parse_caps()
            structure = caps.get_structure(0)
            self._codec = structure.get_name()
            self._format = self._video_format(structure)
        return Gst.PadProbeReturn.OK

    def _copy(self, _pad: Any, probe: Any) -> Any:
        with self._reporting_failure():
            if self._may_copy and (packet := self._packet(probe.get_buffer())):
                self._has_copied = True
                self._send(packet)
        return Gst.PadProbeReturn.OK if self._may_copy else Gst.PadProbeReturn.REMOVE

    def _packet(self, buffer: Any) -> Packet | None:
        pts = buffer.pts
        if self._codec not in PARSERS or self._segment is None or pts == Gst.CLOCK_TIME_NONE:
            self._may_copy = False
            return None
        running_ns = self._segment.to_running_time(Gst.Format.TIME, pts)
        with mapped(buffer) as view:
            data = view.tobytes()
        video_format = self._jpeg_format(data) if self._codec == JPEG else self._format
        if not video_format or running_ns == Gst.CLOCK_TIME_NONE:
            return None
        is_key = self._codec == JPEG or not buffer.has_flags(Gst.BufferFlags.DELTA_UNIT)
        return Packet(data, self.stream_s(running_ns / Gst.SECOND), is_key, video_format)

    def _jpeg_format(self, data: bytes) -> VideoFormat | None:
        """Read the size from the picture itself, since the caps of an HTTP camera lack it."""
        try:
            size = Image.open(io.BytesIO(data), formats=["JPEG"]).size
        except (OSError, Image.DecompressionBombError):
            self._may_copy = False  # the buffers are not whole pictures
            return None
        return VideoFormat(jpeg_caps(size), size, is_original=True, opened_s=self._opened_s)

    def _video_format(self, structure: Any) -> VideoFormat | None:
        size = structure.get_int("width")[1], structure.get_int("height")[1]
        kept = structure.copy()
        for field in map(structure.nth_field_name, range(structure.n_fields())):
            if field not in _FORMAT_FIELDS:
                kept.remove_field(field)
        caps = kept.to_string().removesuffix(";")
        return VideoFormat(caps, size, is_original=True, opened_s=self._opened_s) if all(size) else None


def _feeds_detection(element: Any) -> bool:
    """Return whether an element's pictures reach detection as they are. A `gst:` pipeline may crop or turn them."""
    if "decoder" in (element.get_name(), element.get_parent().get_name()):
        return True
    pad = element.get_static_pad("src")
    following = pad and pad.get_peer() and pad.get_peer().get_parent_element()
    if not following:
        return False
    return following.get_name() == "decoder" or (
        factory_name(following) in _KEEPS_THE_PICTURE and _feeds_detection(following)
    )
