"""Run GStreamer elements on the caller's own thread."""

from typing import Any

from drone_edge.camera.gst import Gst, mapped, parse_launch, stop_pipeline
from drone_edge.core.errors import DroneEdgeError


class Chain:
    """Passes buffers through elements, and returns their output. The caller's thread does the work, so can time it."""

    def __init__(self, caps: str, elements: str) -> None:
        sink = "appsink name=out sync=false async=false enable-last-sample=false wait-on-eos=false"
        self._pipeline = parse_launch(f"identity name=in ! {elements} ! {sink}")
        self._in = self._pipeline.get_by_name("in").get_static_pad("sink")
        self._out = self._pipeline.get_by_name("out")
        self._bus = self._pipeline.get_bus()
        self._pipeline.set_state(Gst.State.PLAYING)
        segment = Gst.Segment()
        segment.init(Gst.Format.TIME)
        self._in.send_event(Gst.Event.new_stream_start("chain"))
        self._in.send_event(Gst.Event.new_caps(Gst.Caps.from_string(caps)))
        self._in.send_event(Gst.Event.new_segment(segment))

    def push(self, buffer: Any) -> bytes:
        """Pass in a buffer, and return the bytes that have come out."""
        flow = self._in.chain(buffer)
        # This also discards all other messages, or they would pile up.
        if error := self._bus.pop_filtered(Gst.MessageType.ERROR):
            raise DroneEdgeError(error.parse_error()[0].message)
        if flow != Gst.FlowReturn.OK:
            raise DroneEdgeError(f"GStreamer refuses the video ({Gst.flow_get_name(flow)})")
        return self._output()

    def finish(self) -> bytes:
        """End the stream, and return the last bytes."""
        self._in.send_event(Gst.Event.new_eos())
        return self._output()

    def close(self) -> None:
        stop_pipeline(self._pipeline)

    def _output(self) -> bytes:
        output = bytearray()
        while sample := self._out.try_pull_sample(0):
            with mapped(sample.get_buffer()) as data:
                output += data.data
        return bytes(output)
