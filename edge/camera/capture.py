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
# Both elements pass on untouched what needs no work, which is nearly everything.
_TO_IMAGE = (
    f'videoconvert ! videoflip video-direction=auto ! capsfilter caps="video/x-raw,format={{{",".join(FORMATS)}}}"'
)
_POLL_NS = 50 * Gst.MSECOND


class EndOfStream(Exception):  # noqa: N818
    pass


def assemble(launch: str) -> Any:
    """Make the elements without starting them."""
    description = f"{launch} ! {_DECODE} appsink name=pictures max-buffers=2 enable-last-sample=false"
    try:
        return Gst.parse_launch_full(description, None, Gst.ParseFlags.FATAL_ERRORS)
    except GLib.Error as error:
        raise InputError(error.message) from None


class CapturePipeline:
    """With `paced`, a source that is not live plays at its own speed."""

    def __init__(self, source: Source, launch: str, *, paced: bool, importer: BufferImporter | None = None) -> None:
        self._pipeline, self._importer = assemble(launch), importer or BufferImporter()
        if element := self._pipeline.get_by_name("source"):
            element.set_properties(**source.properties())
        self._outcome: Exception | None = None
        self._sink, self._bus = self._pipeline.get_by_name("pictures"), self._pipeline.get_bus()
        can_borrow = bool(self._importer.borrow) and source.kind != "file"  # a file may need turning upright
        self._pipeline.get_by_name("decoder").connect("pad-added", _link_video, can_borrow)
        self.is_live = self._pipeline.set_state(Gst.State.PAUSED) == Gst.StateChangeReturn.NO_PREROLL
        self._sink.set_property("sync", paced and not self.is_live)
        self._pipeline.set_state(Gst.State.PLAYING)

    def next(self, timeout_s: float, stop: threading.Event | None = None) -> tuple[ImageBuffer, float | None]:
        """The next image, and its running time in seconds if it has one."""
        deadline = time.monotonic() + timeout_s
        while True:
            self._drain_bus()
            if stop and stop.is_set():
                raise EndOfStream
            if sample := self._sink.try_pull_sample(_POLL_NS):
                break
            if self._outcome:  # raised only now, so that the frames ahead of it are not lost
                raise self._outcome
            if time.monotonic() > deadline:
                raise DroneEdgeError(f"no frame for {timeout_s:g} s")
            time.sleep(0.001)  # a sink that is not playing returns at once
        stamp = sample.get_buffer().pts
        if stamp != Gst.CLOCK_TIME_NONE:
            stamp = sample.get_segment().to_running_time(Gst.Format.TIME, stamp)
        return self._importer.image(sample), None if stamp == Gst.CLOCK_TIME_NONE else stamp / Gst.SECOND

    def running_time_s(self) -> float:
        clock = self._pipeline.get_clock()
        return 0.0 if clock is None else (clock.get_time() - self._pipeline.get_base_time()) / Gst.SECOND

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pipeline.set_state(Gst.State.PAUSED)
        yield
        self._pipeline.set_state(Gst.State.PLAYING)

    def duration_s(self) -> float:
        """As the file states it, or 0."""
        is_known, duration = self._pipeline.query_duration(Gst.Format.TIME)
        return duration / Gst.SECOND if is_known else 0.0

    def close(self) -> None:
        self._pipeline.set_state(Gst.State.NULL)
        self._outcome = None  # its traceback leads back here, and would keep the pipeline's descriptors open

    def _drain_bus(self) -> None:
        """Also discards every other message, which would otherwise pile up for as long as the camera runs."""
        message = self._bus.pop_filtered(Gst.MessageType.ERROR | Gst.MessageType.EOS)
        if message and not self._outcome:
            is_end = message.type == Gst.MessageType.EOS
            self._outcome = EndOfStream() if is_end else DroneEdgeError(message.parse_error()[0].message)


def _link_video(decoder: Any, pad: Any, can_borrow: bool) -> None:
    pipeline = decoder.get_parent()
    sink = pipeline.get_by_name("pictures")
    if sink.get_static_pad("sink").is_linked():
        return
    is_nvmm = NVMM in (pad.get_current_caps() or pad.query_caps(None)).to_string()
    from_nvmm = _STAY_IN_NVMM if can_borrow else f"{_FROM_NVMM} ! {_TO_IMAGE}"
    convert = Gst.parse_bin_from_description(from_nvmm if is_nvmm else _TO_IMAGE, True)
    pipeline.add(convert)
    convert.link(sink)
    convert.sync_state_with_parent()
    pad.link(convert.get_static_pad("sink"))
