"""Read every frame of a video or image file, as fast as it decodes."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from drone_edge.camera.truncation import check_ending, check_index
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.core.frame import Frame, Timestamp
from drone_edge.core.image import ImageBuffer
from drone_edge.files import user_path
from drone_edge.images import read_image

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
UNSTAMPED_FPS = 30  # for bare streams whose frames carry no times
_STALL_S = 30

Upload = Callable[[ImageBuffer], ImageBuffer]


def is_image(path: Path) -> bool:
    """Return whether a file's name is that of a still image."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def read_frames(path: str | os.PathLike[str], upload: Upload | None = None) -> Iterator[Frame]:
    """Yield a file's frames. Their monotonic time is their time in the file, and their wall-clock time runs from now.

    If `upload` is given, it makes the one copy of each frame of a video.
    """
    path = user_path(path)
    start = Timestamp(0.0, time.time())
    if is_image(path):
        yield Frame(read_image(path), 0, start)
        return
    try:
        for number, (image, time_s) in enumerate(_read_video(path, upload)):
            yield Frame(image, number, start.plus(time_s))
    except (InputError, OSError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _read_video(path: Path, upload: Upload | None) -> Iterator[tuple[ImageBuffer, float]]:
    # Imported here, so that still images need no GStreamer.
    from drone_edge.camera.capture import CapturePipeline, EndOfStream
    from drone_edge.camera.decoders import DecoderChoice
    from drone_edge.camera.importer import BufferImporter
    from drone_edge.camera.source import Source

    check_index(path)
    source = Source("file", str(path))
    importer = BufferImporter(upload) if upload else None
    time_s = -1 / UNSTAMPED_FPS
    decoder = DecoderChoice(is_file=True)
    frames = 0
    while True:
        capture = CapturePipeline(source, *source.launches(), paced=False, importer=importer, software=decoder.software)
        with closing(capture):
            try:
                for _ in range(frames):  # those that the hardware decoder gave before it failed
                    capture.pull(_STALL_S)
                image, stamp = capture.next(_STALL_S)
                if fallback := decoder.note_frame(capture.decoder):
                    log.warning("%s: %s", path, fallback)
                while True:
                    time_s = stamp if stamp is not None and stamp > time_s else time_s + 1 / UNSTAMPED_FPS
                    frames += 1
                    yield image, time_s
                    image, stamp = capture.next(_STALL_S)
            except EndOfStream:
                if not frames:
                    raise InputError("it holds no video frames") from None
                check_ending(path, time_s, capture.duration_s())
                return
            except DroneEdgeError as error:
                if not decoder.note_failure(error, frames):
                    check_ending(path, max(time_s, 0), 0)
                    raise InputError(str(error)) from None
