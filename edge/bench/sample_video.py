"""Write a generated 1080p video of a drone and some birds, encoded as a network camera would."""

from pathlib import Path

from drone_edge.camera.gst import Gst, has_element, parse_launch
from drone_edge.core.errors import DroneEdgeError
from drone_edge.synthetic.sky import SkyScene

SIZE = (1920, 1080)
FPS = 30
ENCODERS = ("x264enc speed-preset=ultrafast bitrate=8000", "openh264enc bitrate=8000000", "jpegenc")  # the best first
_FROM_S = 3.0  # the drone has come into view
_SECONDS = 6
_TIMEOUT_NS = 120 * Gst.SECOND


def write_sample_video(path: Path) -> str:
    """Write the video as a Matroska file, and return the encoder that was used."""
    encoder = next((each for each in ENCODERS if has_element(each.split()[0])), ENCODERS[-1])
    caps = f"video/x-raw,format=RGB,width={SIZE[0]},height={SIZE[1]},framerate={FPS}/1"
    encode = (
        encoder if encoder == ENCODERS[-1] else f"video/x-raw,format=I420,colorimetry=bt709 ! {encoder} ! h264parse"
    )
    pipeline = parse_launch(
        f"appsrc name=in format=time caps={caps} ! videoconvert ! {encode} ! matroskamux ! filesink name=out"
    )
    pipeline.get_by_name("out").set_property("location", str(path))
    source = pipeline.get_by_name("in")
    scene = SkyScene(SIZE)
    try:
        pipeline.set_state(Gst.State.PLAYING)
        source.set_property("block", True)  # or raw frames would fill the memory
        for number in range(_SECONDS * FPS):
            buffer = Gst.Buffer.new_wrapped(scene.render(_FROM_S + number / FPS).tobytes())
            buffer.pts = number * Gst.SECOND // FPS
            if pipeline.get_bus().have_pending() and (error := pipeline.get_bus().pop_filtered(Gst.MessageType.ERROR)):
                raise DroneEdgeError(f"it cannot be written: {error.parse_error()[0].message}")
            source.push_buffer(buffer)
        source.end_of_stream()
        end = pipeline.get_bus().timed_pop_filtered(_TIMEOUT_NS, Gst.MessageType.EOS | Gst.MessageType.ERROR)
        if not end or end.type == Gst.MessageType.ERROR:
            raise DroneEdgeError(f"it cannot be written: {end.parse_error()[0].message if end else 'the encoder hung'}")
    finally:
        pipeline.set_state(Gst.State.NULL)
    return encoder
