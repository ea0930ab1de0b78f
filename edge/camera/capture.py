"""One run of a GStreamer pipeline, from a source to images."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from drone_edge.camera.gst import GLib, Gst
from drone_edge.camera.importer import NVMM, NVMM_BUFFERS, BufferImporter
from drone_edge.camera.source import Source
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.core.image import FORMATS, ImageBuffer

# decodebin ranks NVIDIA's decoders first where they exist, and passes raw video through.
_DECODE = 'decodebin name=decoder expose-all-streams=false caps="video/x-raw(ANY)"'
# RGBA, because nvvidconv drops the colour matrix from its caps.
_FROM_NVMM = "nvvidconv ! video/x-raw,format=RGBA"
_STAY_IN_NVMM = (
    f'nvvidconv bl-output=false output-buffers={NVMM_BUFFERS} ! capsfilter caps="video/x-raw({NVMM}),format=RGBA"'
)
# Both elements pass a frame through unchanged if it needs no work, which is the usual case.
_TO_IMAGE = (
    f'videoconvert ! videoflip video-direction=auto ! capsfilter caps="video/x-raw,format={{{",".join(FORMATS)}}}"'
)
_POLL_NS = 50 * Gst.MSECOND


class EndOfStream(Exception):  # noqa: N818
    """The source has no more frames, or the reader was told to stop."""


def parse_pipeline(launch: str) -> Any:
    """Create the pipeline for a launch string, without starting it."""
    description = f"{launch} ! {_DECODE} appsink name=images max-buffers=2 enable-last-sample=false"
    try:
        return Gst.parse_launch_full(description, None, Gst.ParseFlags.FATAL_ERRORS)
    except GLib.Error as error:
        raise InputError(error.message) from None


class CapturePipeline:
    """Starts a GStreamer pipeline, and returns its decoded images one at a time.

    With `paced`, a source that is not live plays at its own speed. Without it, it plays as fast as it decodes.
    """

    def __init__(self, source: Source, launch: str, *, paced: bool, importer: BufferImporter | None = None) -> None:
        self._pipeline = parse_pipeline(launch)
        self._importer = importer or BufferImporter()
        if element := self._pipeline.get_by_name("source"):
            element.set_properties(**source.properties())
        self._end_reason: Exception | None = None
        self._sink = self._pipeline.get_by_name("images")
        self._bus = self._pipeline.get_bus()
        is_zero_copy = bool(self._importer.map_nvmm) and source.kind != "file"  # a file may need to be rotated
        self._pipeline.get_by_name("decoder").connect("pad-added", _link_video, is_zero_copy)
        self.is_live = self._pipeline.set_state(Gst.State.PAUSED) == Gst.StateChangeReturn.NO_PREROLL
        self._sink.set_property("sync", paced and not self.is_live)
        self._pipeline.set_state(Gst.State.PLAYING)

    def next(self, timeout_s: float, stop: threading.Event | None = None) -> tuple[ImageBuffer, float | None]:
        """Return the next image, and its running time in seconds if it has one. Raise `EndOfStream` at the end."""
        deadline = time.monotonic() + timeout_s
        while True:
            self._drain_bus()
            if stop and stop.is_set():
                raise EndOfStream
            if sample := self._sink.try_pull_sample(_POLL_NS):
                break
            if self._end_reason:  # raised only now, so that the frames ahead of it are not lost
                raise self._end_reason
            if time.monotonic() > deadline:
                raise DroneEdgeError(f"no frame for {timeout_s:g} s")
            time.sleep(0.001)  # a sink that is not playing returns at once
        time_ns = sample.get_buffer().pts
        if time_ns != Gst.CLOCK_TIME_NONE:
            time_ns = sample.get_segment().to_running_time(Gst.Format.TIME, time_ns)
        time_s = None if time_ns == Gst.CLOCK_TIME_NONE else time_ns / Gst.SECOND
        return self._importer.image(sample), time_s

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

    def close(self) -> None:
        self._pipeline.set_state(Gst.State.NULL)
        self._end_reason = None  # its traceback refers to this object, and would keep file descriptors open

    def _drain_bus(self) -> None:
        """Note an error or the end of the stream. Discard all other messages, or they would pile up."""
        message = self._bus.pop_filtered(Gst.MessageType.ERROR | Gst.MessageType.EOS)
        if message and not self._end_reason:
            is_end = message.type == Gst.MessageType.EOS
            self._end_reason = EndOfStream() if is_end else DroneEdgeError(message.parse_error()[0].message)


def _link_video(decoder: Any, pad: Any, is_zero_copy: bool) -> None:
    """Link the decoder's first video pad to the sink, through the converters that it needs."""
    pipeline = decoder.get_parent()
    sink = pipeline.get_by_name("images")
    if sink.get_static_pad("sink").is_linked():
        return
    is_nvmm = NVMM in (pad.get_current_caps() or pad.query_caps(None)).to_string()
    from_nvmm = _STAY_IN_NVMM if is_zero_copy else f"{_FROM_NVMM} ! {_TO_IMAGE}"
    convert = Gst.parse_bin_from_description(from_nvmm if is_nvmm else _TO_IMAGE, True)
    pipeline.add(convert)
    convert.link(sink)
    convert.sync_state_with_parent()
    pad.link(convert.get_static_pad("sink"))
