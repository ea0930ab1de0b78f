"""Write videos that need only free codecs. A file appears only when it is complete."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from drone_edge.camera.gst import Gst, stop_pipeline
from drone_edge.core.errors import DroneEdgeError
from drone_edge.files import replacing

_WEBM = "videoconvert ! vp8enc deadline=1 cpu-used=-8 max-quantizer=12 target-bitrate=20000000 ! webmmux"
_QUEUED_FRAMES = 3
_ERROR_OR_END = Gst.MessageType.ERROR | Gst.MessageType.EOS


@contextmanager
def writing_video(path: Path) -> Iterator[Callable[[Image.Image, float], None]]:
    """Write a WebM video, which plays in any browser. Yield a function that takes an image and its time in seconds."""
    with _writing(path, _WEBM) as push:

        def write(image: Image.Image, time_s: float) -> None:
            caps = f"video/x-raw,format=RGBx,width={image.width},height={image.height},framerate=30/1"
            push(image.tobytes("raw", "RGBX"), caps, time_s)

        yield write


@contextmanager
def _writing(path: Path, elements: str) -> Iterator[Callable[[bytes, str, float], None]]:
    pipeline = Gst.parse_launch(f"appsrc name=frames format=time ! {elements} ! filesink name=file")
    source = pipeline.get_by_name("frames")
    bus = pipeline.get_bus()

    def wait(timeout_ns: int) -> None:
        message = bus.timed_pop_filtered(timeout_ns, _ERROR_OR_END)
        if message and message.type == Gst.MessageType.ERROR:
            raise DroneEdgeError(f"cannot write {path}: {message.parse_error()[0].message}")

    def push(data: bytes, caps: str, time_s: float) -> None:
        buffer = Gst.Buffer.new_wrapped(data)
        buffer.pts = round(time_s * Gst.SECOND)
        # Waiting here, not in appsrc, lets a full disk end the wait.
        while source.get_current_level_bytes() > _QUEUED_FRAMES * buffer.get_size():
            wait(2 * Gst.MSECOND)
        source.set_caps(Gst.Caps.from_string(caps))
        source.push_buffer(buffer)

    with replacing(path) as partial:
        pipeline.get_by_name("file").set_property("location", str(partial))
        pipeline.set_state(Gst.State.PLAYING)
        try:
            yield push
            source.end_of_stream()
            wait(Gst.CLOCK_TIME_NONE)
        finally:
            stop_pipeline(pipeline)
