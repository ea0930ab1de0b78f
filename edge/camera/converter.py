"""Convert chosen frames through GStreamer elements."""

from typing import Any

from drone_edge.camera.gst import Gst, parse_launch, stop_pipeline
from drone_edge.core.errors import DroneEdgeError

_POLL_NS = 50 * Gst.MSECOND
_POLLS = 200


class Converter:
    """A pipeline that converts one sample at a time. It is apart from the decoder's, so stale frames never enter it."""

    def __init__(self, elements: str) -> None:
        sink = "appsink name=out sync=false async=false enable-last-sample=false"
        self._pipeline = parse_launch(f"appsrc name=in format=time ! {elements} ! {sink}")
        self._in = self._pipeline.get_by_name("in")
        self._out = self._pipeline.get_by_name("out")
        self._bus = self._pipeline.get_bus()
        self._pipeline.set_state(Gst.State.PLAYING)

    def convert(self, sample: Any) -> Any:
        """Return the converted sample."""
        self._in.push_sample(sample)
        for _ in range(_POLLS):
            converted = self._out.try_pull_sample(_POLL_NS)
            # This also discards all other messages, or they would pile up.
            if error := self._bus.pop_filtered(Gst.MessageType.ERROR):
                raise DroneEdgeError(f"a frame cannot be converted: {error.parse_error()[0].message}")
            if converted:
                return converted
        raise DroneEdgeError("a frame cannot be converted: the converter gave nothing")

    def close(self) -> None:
        stop_pipeline(self._pipeline)
