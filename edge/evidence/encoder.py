"""What the encoders of snapshots and of close-ups share: a queue of images, and the loop that empties it."""

import queue
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from drone_edge.core.detections import Box
from drone_edge.core.image import ImageBuffer

ALERT_FIRST_S = 0.02  # a wait that lets the alert go out first, as both need the processor


class PictureEncoder(ABC):
    """Encodes pictures of one camera's tracks on the thread that calls `run`. A failure only sets `fault`."""

    def __init__(self, send: Callable[[str, bytes], None]) -> None:
        self.fault: str | None = None
        self._send = send
        self._jobs: queue.SimpleQueue[tuple[ImageBuffer, Mapping[str, Box]] | None] = queue.SimpleQueue()

    def stop(self) -> None:
        self._jobs.put(None)

    def run(self) -> None:
        """Encode and send pictures until `stop`."""
        while job := self._jobs.get():
            time.sleep(ALERT_FIRST_S)
            self._encode(*job)
            del job  # its image may be a camera's buffer

    @abstractmethod
    def _encode(self, image: ImageBuffer, boxes: Mapping[str, Box]) -> None:
        """Send a picture of each box, under its track's id."""
