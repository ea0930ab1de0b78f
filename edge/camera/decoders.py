"""Choose between NVIDIA's decoders and software, and tell when a failure is the hardware decoder's."""

from typing import Any

from drone_edge.camera.gst import Gst, factory_name, is_video_decoder
from drone_edge.core.errors import DroneEdgeError

_ONE_CORE_PIXELS = 1920 * 1088  # one core decodes this much at a camera's rate
_TRY = 0  # GST_AUTOPLUG_SELECT_TRY
_SKIP = 2  # GST_AUTOPLUG_SELECT_SKIP
_LIVE_FAILURES = 2  # in a row, because a camera that dies as it connects can look like one
_HEALTHY_FRAMES = 1000  # a failure after this many frames starts a new row


class HardwareDecoderError(DroneEdgeError):
    """A hardware decoder was given a stream, and did not decode it."""


class DecoderWatch:
    """Sets up the decoders of one pipeline, and notes whether one of NVIDIA's was given any data.

    It holds no element, because the pipeline holds it, and Python cannot collect such a cycle.
    """

    def __init__(self, pipeline: Any, *, paced: bool, software: bool) -> None:
        self.hardware: str | None = None  # the name of its factory
        self.is_fed = False
        self.is_encoded = False  # whether the pipeline has a video decoder of any kind
        self.has_new_data = False  # since `await_data`
        self._paced = paced
        if software:
            pipeline.get_by_name("decoder").connect("autoplug-select", _skip_hardware)
        self.await_data(pipeline)
        pipeline.connect("deep-element-added", lambda _pipeline, _bin, element: self._add(element))

    def await_data(self, pipeline: Any) -> None:
        """Start to watch for more data, which tells a decoder that has stalled from a camera that has."""
        self.has_new_data = False
        pipeline.iterate_recurse().foreach(self._watch)

    def blame(self, problem: str) -> HardwareDecoderError:
        return HardwareDecoderError(f"{self.hardware} cannot decode it ({problem.rstrip('.')})")

    def _add(self, element: Any) -> None:
        if self._paced and factory_name(element).startswith("avdec_") and element.find_property("thread-type"):
            element.get_static_pad("sink").add_probe(Gst.PadProbeType.EVENT_DOWNSTREAM, _limit_threads)
        if factory_name(element) == "multipartdemux":  # or decodebin waits 10 s for a second stream
            element.set_property("single-stream", True)
        self._watch(element)

    def _watch(self, element: Any) -> None:
        self.is_encoded |= is_video_decoder(element)
        if _is_hardware(element.get_factory()):
            self.hardware = factory_name(element)
            element.get_static_pad("sink").add_probe(Gst.PadProbeType.BUFFER, self._note_data)

    def _note_data(self, *_: object) -> Any:
        self.is_fed = self.has_new_data = True
        return Gst.PadProbeReturn.REMOVE


class DecoderChoice:
    """Decides whether the next attempt to read a source uses software. Software stays once it has given a frame."""

    def __init__(self, *, is_file: bool) -> None:
        self.software = False
        self._allowed_failures = 1 if is_file else _LIVE_FAILURES
        self._failures = 0
        self._reason = ""
        self._is_settled = False

    def launch(self, launches: list[str]) -> str:
        """Pick one of a source's launch strings."""
        return launches[-1 if self.software else 0]

    def note_failure(self, error: Exception, frames: int) -> bool:
        """Record an attempt that failed after some frames. Return whether software is now to be tried."""
        if self._is_settled:
            return False
        if self.software or not isinstance(error, HardwareDecoderError):
            self.software = False
            self._failures = 0
            return False
        self._failures = 1 if frames >= _HEALTHY_FRAMES else self._failures + 1
        self._reason = str(error)
        self.software = self._failures >= self._allowed_failures
        return self.software

    def note_frame(self, watch: DecoderWatch) -> str | None:
        """Record an attempt's first frame. Return the fallback to report, if there is one."""
        if watch.hardware:  # under `software`, only if a `gst:` pipeline names it
            return None if watch.is_fed else f"decoding in software, because {watch.hardware} did not start"
        self._is_settled = self.software
        return f"decoding in software, because {self._reason}" if self.software else None


def is_in_hardware_decoder(element: Any) -> bool:
    """Return whether the source of a message is one of NVIDIA's decoders, or a part of one."""
    while element is not None:
        if isinstance(element, Gst.Element) and _is_hardware(element.get_factory()):
            return True
        element = element.get_parent()
    return False


def _is_hardware(factory: Any) -> bool:
    # NVIDIA's decoders for the Jetson lack the class "Hardware", by which decodebin could leave them out itself.
    return bool(factory) and factory.get_name().startswith("nv") and "Decoder" in factory.get_metadata("klass")


def _limit_threads(pad: Any, probe: Any) -> Any:
    """Make libav decode one frame at a time, as it does for a live source. Each further frame costs it 20 MB."""
    event = probe.get_event()
    if event.type != Gst.EventType.CAPS:
        return Gst.PadProbeReturn.OK
    caps = event.parse_caps()
    width, height = (caps.get_structure(0).get_int(side)[1] for side in ("width", "height"))
    if 0 < width * height <= _ONE_CORE_PIXELS:
        Gst.util_set_object_arg(pad.get_parent(), "thread-type", "slice")
    return Gst.PadProbeReturn.REMOVE


def _skip_hardware(_decoder: Any, _pad: Any, _caps: Any, factory: Any) -> int:
    return _SKIP if _is_hardware(factory) else _TRY
