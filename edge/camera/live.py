"""A camera that always offers its newest frame, and reopens its source when that fails."""

import logging
import threading
import time
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path

from drone_edge.camera import argus
from drone_edge.camera.capture import CapturePipeline, EndOfStream
from drone_edge.camera.identity import DeviceRegistry
from drone_edge.camera.importer import BufferImporter
from drone_edge.camera.source import Source
from drone_edge.camera.truncation import check_ending, check_index
from drone_edge.core.backoff import backoff_s
from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.frame import Frame, Timestamp
from drone_edge.core.heartbeat import Heartbeat

log = logging.getLogger(__name__)

# How long a frame may take before the source counts as stalled.
FIRST_FRAME_S = 15
NEXT_FRAME_S = 3
DRIVER_HUNG_S = 120  # a driver that blocks the thread for this long has hung
_STOP_POLL_S = 0.1


class Camera:
    """Captures from one source, and keeps only the newest frame. One thread calls `capture`, and another `take`."""

    def __init__(self, name: str, source: Source, devices: DeviceRegistry | None = None) -> None:
        self.name = name
        self.source = source
        self.dropped = 0  # frames replaced by a newer one before they were taken
        self.reconnects = 0
        self.fault: str | None = None
        self.heartbeat = Heartbeat(DRIVER_HUNG_S)
        self.importer = BufferImporter()
        self._devices = devices or DeviceRegistry()
        self._failures = 0  # in a row
        self._failed_launches = 0  # those that gave no frame
        self._is_reader_waiting = False
        self._must_reopen = False
        self._uses_argus = False
        self._newest: Frame | None = None
        self._changed = threading.Condition()
        self._stopped = threading.Event()

    @property
    def is_finished(self) -> bool:
        """Whether capture has stopped and the last frame has been taken."""
        return self._stopped.is_set() and self._newest is None

    def take(self, timeout_s: float) -> Frame | None:
        """Remove and return the newest frame. Return None if none comes in time, or if the camera has stopped."""
        with self._changed:
            if self._newest is None:
                self._is_reader_waiting = True
                self._changed.notify_all()
            self._changed.wait_for(lambda: self._newest or self._stopped.is_set(), timeout_s)
            frame = self._newest
            self._newest = None
            return frame

    def reopen(self) -> None:
        """Reopen a live source after its next frame. This is for a source whose image is frozen."""
        self._must_reopen = True

    def stop(self) -> None:
        """End `capture`, and wake `take`."""
        with self._changed:
            self._stopped.set()
            self._changed.notify_all()

    def capture(self) -> None:
        """Capture frames until `stop`, or until a source that is not live ends.

        A source that fails is reopened, unless it is a file. Raise if only a new process can read the source.
        """
        while not self._stopped.is_set():
            self.heartbeat.beat(DRIVER_HUNG_S)
            try:
                self._play()
                break
            except (DroneEdgeError, OSError) as error:
                fault = self.source.redact(str(error))
            is_final = self.source.kind == "file"
            if fault != self.fault:
                log.warning("%s (%s): %s%s", self.name, self.source, fault, "" if is_final else "; retrying")
            self.fault = fault
            if is_final:
                break
            if self._uses_argus and argus.has_restarted():
                raise DroneEdgeError(f"Argus has restarted, and only a new process can read {self.name}")
            self._back_off()
        self.stop()

    def _back_off(self) -> None:
        """Wait before the next attempt.

        Python 3.10 times a wait on a lock by the wall clock, which may jump back. So this sleeps, and it wakes `take`.
        """
        with self._changed:
            self._changed.notify_all()
        deadline = time.monotonic() + backoff_s(self._failures)
        while not self._stopped.is_set() and (left_s := deadline - time.monotonic()) > 0:
            time.sleep(min(left_s, _STOP_POLL_S))
        self._failures += 1
        self.reconnects += 1

    def _play(self) -> None:
        """Open the source once, and offer its frames until it ends or fails."""
        source = self._locate()
        launches = source.launches()
        # If a launch gives no frame, as when a hardware decoder rejects this camera, the next one is tried.
        launch = launches[self._failed_launches % len(launches)]
        self._failed_launches += 1  # undone by the first frame
        self._must_reopen = False
        self._uses_argus = argus.ELEMENT in launch
        time_s = None
        with closing(CapturePipeline(source, launch, paced=True, importer=self.importer)) as pipeline:
            for number in count():
                try:
                    image, time_s = pipeline.next(NEXT_FRAME_S if number else FIRST_FRAME_S, self._stopped)
                except EndOfStream:
                    return self._check_end(pipeline, number, time_s or 0)
                age_s = 0.0 if time_s is None else pipeline.running_time_s() - time_s
                age_s = min(max(age_s, 0), NEXT_FRAME_S)
                self._offer(Frame(image, number, Timestamp.now().plus(-age_s)))
                self.heartbeat.beat(DRIVER_HUNG_S)
                if not number:
                    log.info("%s (%s): %dx%d %s", self.name, self.source, *image.size, image.format)
                    self._on_first_frame(pipeline, source)
                if self._must_reopen and pipeline.is_live:
                    raise DroneEdgeError("the picture is frozen")
        return None

    def _locate(self) -> Source:
        """Return the source to open. A V4L2 camera may have moved to another device number."""
        if self.source.kind == "file":
            check_index(Path(self.source.address))
        if self.source.kind != "v4l2":
            return self.source
        if address := self._devices.find(self.source.address):
            return replace(self.source, address=address)
        raise DroneEdgeError("no such camera")

    def _on_first_frame(self, pipeline: CapturePipeline, source: Source) -> None:
        self.fault = None
        self._failures = 0
        self._failed_launches -= 1
        if source.kind == "v4l2":
            self._devices.remember(self.source.address, source.address)
        if not pipeline.is_live:
            # The first frame may take minutes, to build an engine. A recording can wait for that.
            with pipeline.paused(), self._changed:
                while not self._changed.wait_for(lambda: self._is_reader_waiting or self._stopped.is_set(), 1):
                    self.heartbeat.beat(DRIVER_HUNG_S)

    def _check_end(self, pipeline: CapturePipeline, frames: int, played_s: float) -> None:
        """Raise unless the end of the stream is a normal one."""
        if self._stopped.is_set():
            return
        if pipeline.is_live or not frames:  # a live source that dies can look like a normal end
            raise DroneEdgeError("the stream ended" if frames else "it holds no video frames")
        if self.source.kind == "file":
            check_ending(Path(self.source.address), played_s, pipeline.duration_s())

    def _offer(self, frame: Frame) -> None:
        with self._changed:
            self.dropped += self._newest is not None
            self._newest = frame
            self._is_reader_waiting = False
            self._changed.notify_all()
