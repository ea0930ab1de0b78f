"""Take one image from any source."""

import logging
from contextlib import ExitStack, suppress
from functools import partial

from drone_edge.camera.capture import CapturePipeline, EndOfStream
from drone_edge.camera.decoders import HardwareDecoderError
from drone_edge.camera.live import FIRST_FRAME_S
from drone_edge.camera.network import with_udp_fallback
from drone_edge.camera.recording import read_frames
from drone_edge.camera.source import Source
from drone_edge.camera.stopping import Stopper
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.core.image import ImageBuffer

log = logging.getLogger(__name__)

_SETTLING_FRAMES = 10  # a camera's first frames are often dark


def capture_still(source: Source) -> ImageBuffer:
    """Return a file's first frame, or a frame from a camera once its exposure has settled."""
    if source.kind == "file":
        return next(read_frames(source.address)).image
    try:
        try:
            return with_udp_fallback(partial(_settled_image, software=False), source)
        except HardwareDecoderError as error:
            log.warning("%s: %s; trying in software", source, source.redact(str(error)))
        return with_udp_fallback(partial(_settled_image, software=True), source)
    except (DroneEdgeError, EndOfStream) as error:
        raise InputError(f"cannot read {source}: {source.redact(str(error)) or 'it gave no frames'}") from None


def _settled_image(source: Source, *, software: bool) -> ImageBuffer:
    launch = source.launches()[-1 if software else 0]
    with ExitStack() as stack:
        capture = CapturePipeline(source, launch, paced=True, software=software)
        stack.callback(Stopper().stop, capture.close)
        image, _ = capture.next(FIRST_FRAME_S)
        with suppress(DroneEdgeError, EndOfStream):
            for _ in range(_SETTLING_FRAMES - 1):
                image, _ = capture.next(FIRST_FRAME_S)
        return image
