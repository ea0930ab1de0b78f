"""One run of a GStreamer pipeline, from a source to images."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from drone_edge.camera import network
from drone_edge.camera.decoders import DecoderWatch, is_in_hardware_decoder
from drone_edge.camera.gst import NVMM, Gst, offer_pool, parse_launch, stop_pipeline
from drone_edge.camera.importer import IMAGE_CAPS, BufferImporter, StreamImporter
from drone_edge.camera.source import Source
from drone_edge.camera.tap import StreamTap
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.core.image import ImageBuffer

# decodebin ranks NVIDIA's decoders first where they exist, and passes raw video through.
_DECODE = 'decodebin name=decoder expose-all-streams=false caps="video/x-raw(ANY)"'
# The formats that need no conversion come first.
_SINK_CAPS = f"video/x-raw({NVMM}); {IMAGE_CAPS}; video/x-raw"
_SINK = f'appsink name=images max-buffers=1 enable-last-sample=false caps="{_SINK_CAPS}"'
_TURNED = re.compile("rotate-(90|180|270)|flip-rotate-(0|90|180|270)")
_RESOURCE_ERROR = "gst-resource-error-quark"  # a camera that is absent, busy or unreachable, or a wrong password
_POLL_NS = 50 * Gst.MSECOND


class EndOfStream(Exception):  # noqa: N818
    """The source has no more frames, or the reader was told to stop."""


class Decoded(NamedTuple):
    """A frame as the decoder left it."""

    sample: Any
    time_s: float | None  # its running time, if it has one
    orientation: str | None  # its tag, if it must be turned


def parse_pipeline(launch: str) -> Any:
    """Create the pipeline for a launch string, without starting it."""
    return parse_launch(f"{launch} ! {_DECODE} {_SINK}")


class CapturePipeline:
    """Starts a GStreamer pipeline, and returns its decoded images one at a time.

    With `paced`, a source that is not live plays at its own speed. Without it, it plays as fast as it decodes.
    With `software`, NVIDIA's decoders are left out.
    """

    def __init__(
        self,
        source: Source,
        launch: str,
        *,
        paced: bool,
        importer: BufferImporter | None = None,
        software: bool = False,
        tap: StreamTap | None = None,
    ) -> None:
        self._pipeline = parse_pipeline(launch)
        self.decoder = DecoderWatch(self._pipeline, paced=paced, software=software)
        if tap:
            tap.attach(self._pipeline)
        self._importer = StreamImporter(importer or BufferImporter())
        if element := self._pipeline.get_by_name("source"):
            element.set_properties(**source.properties())
        self._streams = network.StreamChoice(element) if source.kind == "rtsp" else None
        # A network source that is not marked as live, such as souphttpsrc in a `gst:` pipeline, may still be a camera.
        self.is_on_network = _has_network_source(self._pipeline)
        self._end_reason: Exception | None = None
        self._has_sample = False
        self._has_image = False
        self._sink = self._pipeline.get_by_name("images")
        self._sink_pad = self._sink.get_static_pad("sink")
        offer_pool(self._sink_pad)
        self._bus = self._pipeline.get_bus()
        self._pipeline.get_by_name("decoder").connect("pad-added", _link_video)
        self.is_live = self._pipeline.set_state(Gst.State.PAUSED) == Gst.StateChangeReturn.NO_PREROLL
        self._sink.set_property("sync", paced and not self.is_live)
        self._pipeline.set_state(Gst.State.PLAYING)

    def next(self, timeout_s: float, stop: threading.Event | None = None) -> tuple[ImageBuffer, float | None]:
        """Return the next image, and its running time in seconds if it has one. Raise `EndOfStream` at the end."""
        decoded = self.pull(timeout_s, stop)
        return self.image(decoded), decoded.time_s

    def pull(self, timeout_s: float, stop: threading.Event | None = None) -> Decoded:
        """Return the next frame, neither converted nor copied. Raise `EndOfStream` at the end."""
        deadline = time.monotonic() + timeout_s
        is_late = False
        while True:
            self._drain_bus()
            if stop and stop.is_set():
                raise EndOfStream
            if sample := self._sink.try_pull_sample(_POLL_NS):
                break
            if self._end_reason:  # raised only now, so that the frames ahead of it are not lost
                raise self._end_reason
            if time.monotonic() > deadline:
                problem = f"no frame for {timeout_s:g} s"
                is_blamed = self._is_decoder_silent or (is_late and self.decoder.has_new_data)
                raise self.decoder.blame(problem) if is_blamed else DroneEdgeError(problem)
            if not is_late and time.monotonic() > deadline - timeout_s / 2:
                is_late = True
                self.decoder.await_data(self._pipeline)
            time.sleep(0.001)  # a sink that is not playing returns at once
        self._has_sample = True
        time_ns = sample.get_buffer().pts
        if time_ns != Gst.CLOCK_TIME_NONE:
            time_ns = sample.get_segment().to_running_time(Gst.Format.TIME, time_ns)
        time_s = None if time_ns == Gst.CLOCK_TIME_NONE else time_ns / Gst.SECOND
        return Decoded(sample, time_s, self._orientation())

    def image(self, decoded: Decoded) -> ImageBuffer:
        """Convert and copy a frame, before `close`. Any thread may do so, but only one at a time."""
        try:
            image = self._importer.image(decoded.sample, decoded.orientation)
        except DroneEdgeError as error:
            if self.decoder.is_fed and not (self._has_image or isinstance(error, InputError)):
                raise self.decoder.blame(str(error)) from None  # its output is of no use
            raise
        self._has_image = True
        return image

    def running_time_s(self) -> float:
        """Return for how long the pipeline has been playing."""
        clock = self._pipeline.get_clock()
        return 0.0 if clock is None else (clock.get_time() - self._pipeline.get_base_time()) / Gst.SECOND

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Pause the pipeline for the length of a `with` block."""
        self._pipeline.set_state(Gst.State.PAUSED)
        yield
        self._pipeline.set_state(Gst.State.PLAYING)

    def duration_s(self) -> float:
        """Return the duration that the file states, or 0."""
        is_known, duration = self._pipeline.query_duration(Gst.Format.TIME)
        return duration / Gst.SECOND if is_known else 0.0

    def is_camera(self) -> bool:
        """Return whether the source should go on for ever, so that its end is a fault."""
        return self.is_live or (self.is_on_network and self.duration_s() <= 0)

    def close(self) -> None:
        self._importer.close()
        stop_pipeline(self._pipeline)
        self._end_reason = None  # its traceback refers to this object, and would keep file descriptors open

    @property
    def _is_decoder_silent(self) -> bool:
        return self.decoder.is_fed and not self._has_sample

    def _orientation(self) -> str | None:
        for scope in range(2):  # the stream's tags, and the file's
            if event := self._sink_pad.get_sticky_event(Gst.EventType.TAG, scope):
                _, tag = event.parse_tag().get_string(Gst.TAG_IMAGE_ORIENTATION)
                if tag and _TURNED.fullmatch(tag):
                    return tag
        return None

    def _drain_bus(self) -> None:
        """Note an error or the end of the stream. Discard all other messages, or they would pile up."""
        message = self._bus.pop_filtered(Gst.MessageType.ERROR | Gst.MessageType.EOS)
        if message and not self._end_reason:
            self._end_reason = self._explain(message)

    def _explain(self, message: Any) -> Exception:
        """Return the exception for a message that ends the stream."""
        if message.type == Gst.MessageType.EOS:
            is_blamed = self._is_decoder_silent and not self.is_live  # a live source ends when its camera dies
            return self.decoder.blame("it gave no frame") if is_blamed else EndOfStream()
        if self._streams and self._streams.has_no_video:
            return DroneEdgeError("the camera offers no video at this path, only sound or data")
        if self.is_on_network and (failure := network.explain(message)):
            return failure
        error, _ = message.parse_error()
        # An element that refuses data may say nothing, and leave the message to the source or to decodebin.
        is_refusal = bool(self.decoder.hardware) and not self._has_sample and error.domain != _RESOURCE_ERROR
        if is_refusal or is_in_hardware_decoder(message.src):
            return self.decoder.blame(error.message)
        return DroneEdgeError(error.message)


def _has_network_source(pipeline: Any) -> bool:
    kinds: list[str] = []
    pipeline.iterate_sources().foreach(lambda element: kinds.append(element.get_metadata("klass") or ""))
    return any("Network" in kind for kind in kinds)


def _link_video(decoder: Any, pad: Any) -> None:
    """Link the decoder's first video pad to the sink."""
    sink_pad = decoder.get_parent().get_by_name("images").get_static_pad("sink")
    if not sink_pad.is_linked():
        pad.link(sink_pad)
