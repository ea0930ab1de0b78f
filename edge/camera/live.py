"""A camera that always offers its newest frame, and reopens its source when that fails."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from drone_edge.camera import argus
from drone_edge.camera.capture import CapturePipeline, Decoded, EndOfStream
from drone_edge.camera.decoders import DecoderChoice
from drone_edge.camera.identity import DeviceRegistry
from drone_edge.camera.importer import BufferImporter
from drone_edge.camera.network import with_udp_fallback
from drone_edge.camera.newest import MakeFrame, NewestFrame
from drone_edge.camera.source import Source
from drone_edge.camera.stopping import Stopper
from drone_edge.camera.tap import PacketSink, StreamTap
from drone_edge.camera.truncation import check_ending, check_index
from drone_edge.core.backoff import backoff_s
from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.frame import Frame, Timestamp
from drone_edge.core.heartbeat import Heartbeat
from drone_edge.core.image import ImageBuffer

log = logging.getLogger(__name__)

# How long a frame may take before the source counts as stalled.
FIRST_FRAME_S = 15
NEXT_FRAME_S = 3
DRIVER_HUNG_S = 120  # a driver that blocks the thread for this long has hung
_MAX_BACKOFF_S = 2.0
_STOP_POLL_S = 0.1
_MAX_FALLBACKS = 8


class Camera:
    """Captures from one source, and keeps only the newest frame. One thread calls `capture`, and another `take`."""

    def __init__(self, name: str, source: Source, devices: DeviceRegistry | None = None) -> None:
        self.name = name
        self.source = source
        self.is_encoded = source.is_on_network or source.kind == "file"  # a local camera shows it when it is opened
        self.reconnects = 0
        self.fault: str | None = None
        self.fallbacks: list[str] = []
        self.heartbeat = Heartbeat(DRIVER_HUNG_S)
        self.importer = BufferImporter(on_fallback=self._report_fallback)
        self.recorder: PacketSink | None = None  # gets every frame, even those that `take` misses
        self._devices = devices or DeviceRegistry()
        self._decoder = DecoderChoice(is_file=source.kind == "file")
        self._failures = 0  # in a row
        self._frames = 0  # since the source was opened
        self._frames_offered = 0  # of a file, which may be opened again for another decoder
        self._conversion_fault: str | None = None
        self._is_frozen = False
        self._uses_argus = False
        self._first_frame_s: float = FIRST_FRAME_S
        self._stopper = Stopper()
        self._newest = NewestFrame()
        self._stopped = self._newest.stopped

    @property
    def dropped(self) -> int:
        """The number of frames that a newer one replaced before they were taken."""
        return self._newest.dropped

    @property
    def is_finished(self) -> bool:
        """Whether capture has stopped and the last frame has been taken."""
        return self._newest.is_finished

    def take(self, timeout_s: float) -> Frame | None:
        """Remove and return the newest frame. Return None if none comes in time, or if the camera has stopped."""
        return self._newest.take(timeout_s)

    def reopen(self) -> None:
        """Reopen a live source after its next frame. This is for a source whose image is frozen."""
        self._is_frozen = True

    def stop(self) -> None:
        """End `capture`, and wake `take`."""
        self._newest.stop()

    def capture(self) -> None:
        """Capture frames until `stop`, or until a source that is not live ends.

        A source that fails is reopened, unless it is a file. Raise if only a new process can read the source.
        """
        while not self._stopped.is_set():
            self.heartbeat.beat(DRIVER_HUNG_S)
            self._frames = 0
            try:
                with_udp_fallback(self._play, self._locate())
                break
            except (DroneEdgeError, OSError) as error:
                fault = self.source.redact(str(error))
                tries_software = self._decoder.note_failure(error, self._frames)
            is_final = self.source.kind == "file"
            if is_final and tries_software:
                continue
            if fault != self.fault:
                log.warning("%s (%s): %s%s", self.name, self.source, fault, "" if is_final else "; retrying")
            self.fault = fault
            if is_final:
                break
            if self._uses_argus and argus.has_restarted():
                raise DroneEdgeError(f"Argus has restarted, and only a new process can read {self.name}")
            self._stopper.check(self.name)
            self._back_off()
        self.stop()

    def _back_off(self) -> None:
        """Wait before the next attempt.

        Python 3.10 times a wait on a lock by the wall clock, which may jump back. So this sleeps, and it wakes `take`.
        """
        self._newest.wake()
        deadline = time.monotonic() + min(backoff_s(self._failures), _MAX_BACKOFF_S)
        while not self._stopped.is_set() and (left_s := deadline - time.monotonic()) > 0:
            time.sleep(min(left_s, _STOP_POLL_S))
        self._failures += 1
        self.reconnects += 1

    def _play(self, source: Source) -> None:
        """Open the source once, and offer its frames until it ends or fails."""
        self._is_frozen = False
        self._conversion_fault = None
        launch = self._decoder.launch(source.launches())
        self._uses_argus = argus.ELEMENT in launch
        tap = StreamTap(self.recorder) if self.recorder else None
        software = self._decoder.software
        pipeline = CapturePipeline(source, launch, paced=True, importer=self.importer, software=software, tap=tap)
        try:
            self._offer_frames(pipeline, source, tap)
        finally:
            if tap:
                tap.close()
            self._newest.make()  # the decoder's buffers go with the pipeline
            self._stopper.stop(pipeline.close)
        self._check_conversion()

    def _offer_frames(self, pipeline: CapturePipeline, source: Source, tap: StreamTap | None) -> None:
        played_s = 0.0
        first_age_s = 0.0
        while True:
            try:
                decoded = pipeline.pull(NEXT_FRAME_S, self._stopped) if self._frames else self._pull_first(pipeline)
            except EndOfStream:
                return self._check_end(pipeline, self._frames, played_s)
            played_s = decoded.time_s or 0
            age_s = 0.0 if decoded.time_s is None else pipeline.running_time_s() - decoded.time_s
            if not self._frames:
                first_age_s = max(age_s, 0)
            # A network source queues all that the decoder is too slow for, without a limit.
            if pipeline.is_live and pipeline.is_on_network and age_s - first_age_s > NEXT_FRAME_S:
                raise DroneEdgeError(f"the video has fallen {NEXT_FRAME_S:g} s behind")
            captured = Timestamp.now().plus(-min(max(age_s, 0), NEXT_FRAME_S))
            stream_s = tap.stream_s(decoded.time_s) if tap else None
            frame_of = partial(Frame, number=self._frames, captured=captured, stream_s=stream_s)
            if self._frames:
                self._offer(partial(self._make_frame, pipeline, decoded, frame_of))
            else:
                self._start(pipeline, source, frame_of(pipeline.image(decoded)))
            if tap:
                tap.offer(decoded.sample, decoded.orientation, decoded.time_s)
            self.heartbeat.beat(DRIVER_HUNG_S)
            self._check_conversion()
            if self._is_frozen and pipeline.is_camera():
                raise DroneEdgeError("the picture is frozen")

    def _pull_first(self, pipeline: CapturePipeline) -> Decoded:
        """Wait for the first frame. A network camera that was quick last time gets less time, until that proves short.

        A server that is restarting may accept a connection, and then send nothing on it.
        """
        started_s = time.monotonic()
        try:
            decoded = pipeline.pull(self._first_frame_s, self._stopped)
        except DroneEdgeError:
            if time.monotonic() - started_s >= self._first_frame_s:
                self._first_frame_s = FIRST_FRAME_S
            raise
        if self.source.is_on_network:
            self._first_frame_s = min(NEXT_FRAME_S + math.floor(2 * (time.monotonic() - started_s)), FIRST_FRAME_S)
        return decoded

    def _offer(self, frame: Frame | MakeFrame) -> None:
        self._frames += 1
        if self.source.kind != "file" or self._frames > self._frames_offered:
            self._frames_offered = self._frames
            self._newest.offer(frame)

    def _make_frame(
        self, pipeline: CapturePipeline, decoded: Decoded, frame_of: Callable[[ImageBuffer], Frame]
    ) -> Frame | None:
        """Convert and copy a frame. This may run on the reader's thread, so a failure is left for `capture`."""
        try:
            return frame_of(pipeline.image(decoded))
        except DroneEdgeError as error:
            self._conversion_fault = str(error)
            return None

    def _check_conversion(self) -> None:
        if self._conversion_fault:
            raise DroneEdgeError(self._conversion_fault)

    def _locate(self) -> Source:
        """Return the source to open. A V4L2 camera may have moved to another device number."""
        if self.source.kind == "file":
            check_index(Path(self.source.address))
        if self.source.kind != "v4l2":
            return self.source
        if address := self._devices.find(self.source.address):
            return replace(self.source, address=address)
        raise DroneEdgeError("no such camera")

    def _start(self, pipeline: CapturePipeline, source: Source, frame: Frame) -> None:
        """Offer the first frame, which shows that the source works."""
        log.info("%s (%s): %dx%d %s", self.name, self.source, *frame.image.size, frame.image.format)
        self.is_encoded |= pipeline.decoder.is_encoded
        self.fault = None
        self._failures = 0
        if fallback := self._decoder.note_frame(pipeline.decoder):
            self._report_fallback(fallback)
        self._offer(frame)
        if source.kind == "v4l2":
            self._devices.remember(self.source.address, source.address)
        if not pipeline.is_live:
            # The first frame may take minutes, to build an engine. A recording can wait for that.
            with pipeline.paused():
                while not self._newest.wait_for_reader(1):
                    self.heartbeat.beat(DRIVER_HUNG_S)

    def _check_end(self, pipeline: CapturePipeline, frames: int, played_s: float) -> None:
        """Raise unless the end of the stream is a normal one."""
        if self._stopped.is_set():
            return
        if pipeline.is_camera() or not frames:  # a live source that dies can look like a normal end
            raise DroneEdgeError("the stream ended" if frames else "it holds no video frames")
        if self.source.kind == "file":
            check_ending(Path(self.source.address), played_s, pipeline.duration_s())

    def _report_fallback(self, fallback: str) -> None:
        fallback = self.source.redact(fallback)
        if fallback not in self.fallbacks:
            log.warning("%s (%s): %s", self.name, self.source, fallback)
            self.fallbacks = [*self.fallbacks, fallback][-_MAX_FALLBACKS:]  # a new list, as other threads read it
