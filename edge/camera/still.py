"""Take one image from any source."""

from contextlib import closing

from drone_edge.camera.capture import CapturePipeline, EndOfStream
from drone_edge.camera.live import FIRST_FRAME_S
from drone_edge.camera.recording import read_frames
from drone_edge.camera.source import Source
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.core.image import ImageBuffer

_SETTLING_FRAMES = 10  # a camera's first frames are often dark


def capture_still(source: Source) -> ImageBuffer:
    """Return a file's first frame, or a frame from a camera once its exposure has settled."""
    if source.kind == "file":
        return next(read_frames(source.address)).image
    try:
        launches = source.launches()
    except InputError as error:
        raise InputError(f"cannot read {source}: {error}") from None
    image = None
    fault = ""
    for launch in launches:
        try:
            with closing(CapturePipeline(source, launch, paced=True)) as capture:
                for _ in range(_SETTLING_FRAMES):
                    image, _ = capture.next(FIRST_FRAME_S)
        except (DroneEdgeError, EndOfStream) as error:
            fault = source.redact(str(error)) or "it gave no frames"
        if image:
            return image
    raise InputError(f"cannot read {source}: {fault}")
