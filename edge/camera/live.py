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
from drone_edge.camera.identity import Devices
from drone_edge.camera.importer import BufferImporter
from drone_edge.camera.source import Source
from drone_edge.camera.truncation import check_ending, check_index
from drone_edge.core.backoff import backoff_s
from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.frame import Frame, Timestamp
from drone_edge.core.heartbeat import Heartbeat

log = logging.getLogger(__name__)

FIRST_FRAME_S, NEXT_FRAME_S = 15, 3  # how long each may take before the source counts as stalled
WEDGED_S = 120  # a driver that holds the thread for this long will not let go
_NAP_S = 0.1


class Camera:
    """One thread calls `capture`, and another `take`."""

    def __init__(self, name: str, source: Source, devices: Devices | None = None) -> None:
        self.name, self.source, self._devices = name, source, devices or Devices()
        self.dropped = 0  # frames replaced by a newer one before they were taken
        self.reconnects = 0
        self.fault: str | None = None
        self.heartbeat, self.importer = Heartbeat(WEDGED_S), BufferImporter()
        self._failures = self._barren_launches = 0
        self._has_caught_up = self._must_reopen = self._uses_argus = False
        self._newest: Frame | None = None
        self._changed = threading.Condition()
        self._stopped = threading.Event()

    @property
    def is_finished(self) -> bool:
        return self._stopped.is_set() and self._newest is None

    def take(self, timeout_s: float) -> Frame | None:
        with self._changed:
            if self._newest is None:
                self._has_caught_up = True
                self._changed.notify_all()
            self._changed.wait_for(lambda: self._newest or self._stopped.is_set(), timeout_s)
            frame, self._newest = self._newest, None
            return frame

    def reopen(self) -> None:
        """For a live source whose frames are of no use."""
        self._must_reopen = True

    def stop(self) -> None:
        with self._changed:
            self._stopped.set()
            self._changed.notify_all()

    def capture(self) -> None:
        """Runs until `stop`, or until a source that is not live ends. Raises if only a new process can read it."""
        while not self._stopped.is_set():
            self.heartbeat.beat(WEDGED_S)
            try:
                self._play()
                break
            except (DroneEdgeError, OSError) as error:
                fault, is_final = self.source.redact(str(error)), self.source.kind == "file"
            if fault != self.fault:
                log.warning("%s (%s): %s%s", self.name, self.source, fault, "" if is_final else "; retrying")
            self.fault = fault
            if is_final:
                break
            if self._uses_argus and argus.is_out_of_reach():
                raise DroneEdgeError(f"Argus has restarted, and only a new process can read {self.name}")
            self._back_off()
        self.stop()

    def _back_off(self) -> None:
        """Python 3.10 times waits on locks by the wall clock, which may jump back. So this sleeps, and wakes `take`."""
        with self._changed:
            self._changed.notify_all()
        deadline = time.monotonic() + backoff_s(self._failures)
        while not self._stopped.is_set() and (left_s := deadline - time.monotonic()) > 0:
            time.sleep(min(left_s, _NAP_S))
        self._failures, self.reconnects = self._failures + 1, self.reconnects + 1

    def _play(self) -> None:
        source = self._locate()
        launches = source.launches()
        # A launch that gives no frame, such as a hardware decoder that rejects this camera, yields to the next.
        launch = launches[self._barren_launches % len(launches)]
        self._barren_launches, self._must_reopen, stamp = self._barren_launches + 1, False, None
        self._uses_argus = argus.ELEMENT in launch
        with closing(CapturePipeline(source, launch, paced=True, importer=self.importer)) as pipeline:
            for number in count():
                try:
                    image, stamp = pipeline.next(NEXT_FRAME_S if number else FIRST_FRAME_S, self._stopped)
                except EndOfStream:
                    return self._judge_end(pipeline, number, stamp or 0)
                age_s = 0.0 if stamp is None else pipeline.running_time_s() - stamp
                self._offer(Frame(image, number, Timestamp.now().plus(-min(max(age_s, 0), NEXT_FRAME_S))))
                self.heartbeat.beat(WEDGED_S)
                if not number:
                    log.info("%s (%s): %dx%d %s", self.name, self.source, *image.size, image.format)
                    self._begin(pipeline, source)
                if self._must_reopen and pipeline.is_live:
                    raise DroneEdgeError("the picture is frozen")
        return None

    def _locate(self) -> Source:
        if self.source.kind == "file":
            check_index(Path(self.source.address))
        if self.source.kind != "v4l2":
            return self.source
        if address := self._devices.find(self.source.address):
            return replace(self.source, address=address)
        raise DroneEdgeError("no such camera")

    def _begin(self, pipeline: CapturePipeline, source: Source) -> None:
        self.fault, self._failures, self._barren_launches = None, 0, self._barren_launches - 1
        if source.kind == "v4l2":
            self._devices.remember(self.source.address, source.address)
        if not pipeline.is_live:
            # The first frame may take minutes, to build an engine. A recording can wait for that.
            with pipeline.paused(), self._changed:
                while not self._changed.wait_for(lambda: self._has_caught_up or self._stopped.is_set(), 1):
                    self.heartbeat.beat(WEDGED_S)

    def _judge_end(self, pipeline: CapturePipeline, frames: int, played_s: float) -> None:
        if self._stopped.is_set():
            return
        if pipeline.is_live or not frames:  # a live source that dies can look like a normal end
            raise DroneEdgeError("the stream ended" if frames else "it holds no video frames")
        if self.source.kind == "file":
            check_ending(Path(self.source.address), played_s, pipeline.duration_s())

    def _offer(self, frame: Frame) -> None:
        with self._changed:
            self.dropped += self._newest is not None
            self._newest, self._has_caught_up = frame, False
            self._changed.notify_all()
