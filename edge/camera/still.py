"""Take one image from any source."""

import logging
from contextlib import ExitStack, suppress
from dataclasses import replace

from drone_edge.camera.capture import CapturePipeline, EndOfStream
from drone_edge.camera.decoders import HardwareDecoderError
from drone_edge.camera.live import FIRST_FRAME_S
from drone_edge.camera.network import TransportError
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
        launches = source.launches()
    except InputError as error:
        raise InputError(f"cannot read {source}: {error}") from None
    try:
        try:
            return _settled_image(source, launches[0], software=False)
        except HardwareDecoderError as error:
            log.warning("%s: %s; trying in software", source, source.redact(str(error)))
        return _settled_image(source, launches[-1], software=True)
    except (DroneEdgeError, EndOfStream) as error:
        raise InputError(f"cannot read {source}: {source.redact(str(error)) or 'it gave no frames'}") from None


def _settled_image(source: Source, launch: str, *, software: bool) -> ImageBuffer:
    with ExitStack() as stack:
        capture = CapturePipeline(source, launch, paced=True, software=software)
        stack.callback(Stopper().stop, capture.close)
        try:
            image, _ = capture.next(FIRST_FRAME_S)
        except TransportError:
            if source.uses_udp:
                raise
            by_udp = replace(source, uses_udp=True)
            return _settled_image(by_udp, *by_udp.launches(), software=software)
        with suppress(DroneEdgeError, EndOfStream):
            for _ in range(_SETTLING_FRAMES - 1):
                image, _ = capture.next(FIRST_FRAME_S)
        return image
