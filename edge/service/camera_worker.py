"""One camera's frame loop: take the newest frame, run the pipeline, and report the result."""

import logging
import math
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from drone_edge.alerts.events import EventBuilder
from drone_edge.camera.live import NEXT_FRAME_S, Camera
from drone_edge.camera.sight.check import SightCheck
from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.frame import Frame
from drone_edge.core.heartbeat import Heartbeat
from drone_edge.evidence.stills import Observation
from drone_edge.pipeline import FrameResult, Pipeline
from drone_edge.service.camera_health import CameraMonitor
from drone_edge.service.metrics import Timing
from drone_edge.service.reporter import CameraReporter
from drone_edge.setup_contract import SetupValues

log = logging.getLogger(__name__)

HUNG_S = 20.0  # or five times as long as the last frame took, on a slow processor
SET_UP_S = 300.0  # for the first frame of a size, besides the building of an engine
REOPEN_FROZEN_S = 60.0
_IDLE_S = 0.5


class CameraModel(NamedTuple):
    """A model, set up for one camera. The worker adds the masks, the zones and the pose."""

    pipeline: Pipeline
    events: EventBuilder


class CameraWorker:
    """Runs one camera's pipeline on the thread that calls `run`. No other thread touches the pipeline."""

    def __init__(
        self,
        camera: Camera,
        model: CameraModel,
        setup: SetupValues,
        sight: SightCheck,
        reporter: CameraReporter,
        on_timing: Callable[[Timing], None],
    ) -> None:
        self.camera = camera
        self.reporter = reporter
        self.sight = sight
        self.monitor = CameraMonitor(camera)
        self.expects_model = False  # whether another model is being tried, which may run where the first cannot
        self.has_failed_model = False  # whether the first could not run
        self._pipeline = model.pipeline
        self._events = model.events
        self._next_setup = setup
        self._setup: SetupValues | None = None  # the one that the pipeline has
        self._observer: queue.SimpleQueue[Observation] | None = None
        self._on_timing = on_timing
        self._heartbeat = Heartbeat(HUNG_S)
        self._awaiting_engine = model.pipeline.detector.awaiting_engine
        self._next_models: queue.Queue[tuple[CameraModel, threading.Event]] = queue.Queue(1)
        self._set_up_size: tuple[int, int] | None = None
        self._inference_s = 0.0
        self._reopened_s = -math.inf
        camera.importer.upload = model.pipeline.detector.upload

    def run(self) -> None:
        """Process frames until the camera is finished or the reporter is closed."""
        while not (self.camera.is_finished or self.reporter.is_closed):
            self._heartbeat.beat(HUNG_S)
            if not self._next_models.empty():
                self._swap_model(*self._next_models.get())
            frame = self.camera.take(_IDLE_S)
            if (setup := self._next_setup) is not self._setup:
                self._apply_setup(setup)
            if frame:
                self._process_or_await_model(frame)
            elif self.monitor.sight == "no frames":  # a shorter wait may be the camera's own pace
                self._pipeline.reset()
                self.reporter.end_open_alerts()
        self.reporter.close()
        self._pipeline.close()

    def request_model(self, model: CameraModel) -> threading.Event:
        """Ask the worker to change its model between two frames. The returned event is set once it has."""
        swapped = threading.Event()
        self._next_models.put((model, swapped))
        return swapped

    def request_setup(self, setup: SetupValues) -> None:
        """Have each frame that begins after this call use other masks, zones and pose."""
        self._next_setup = setup

    def observe(self) -> Observation | None:
        """Wait for the next frame's result, unless the camera gives no frames. One thread at a time may call it."""
        if self.monitor.sight in ("starting", "no frames"):
            return None
        observer = self._observer = queue.SimpleQueue()
        try:
            return observer.get(timeout=NEXT_FRAME_S)
        except queue.Empty:
            return None
        finally:
            self._observer = None

    def is_hung(self, waited_s: float) -> bool:
        """Return whether the loop has stopped. Waiting for an engine does not count: the builder has its own limit."""
        return self._heartbeat.is_overdue(0 if self._awaiting_engine.is_set() else waited_s)

    def _swap_model(self, model: CameraModel, swapped: threading.Event) -> None:
        detector = model.pipeline.detector
        self.camera.importer.upload = detector.upload
        self._awaiting_engine = detector.awaiting_engine
        self._set_up_size = None
        if self._pipeline.adopt_model(model.pipeline):
            self.reporter.end_open_alerts()
        self._events = model.events
        self._apply_setup(self._next_setup)
        swapped.set()

    def _apply_setup(self, setup: SetupValues) -> None:
        self._setup = setup
        self._pipeline.change_zoning(setup)
        self.sight.masked_fraction = setup.masked_fraction
        self.reporter.change_builder(replace(self._events, poses={self.camera.name: setup.pose} if setup.pose else {}))

    def _process_or_await_model(self, frame: Frame) -> None:
        """Process a frame. If the first model cannot run and another is expected, drop frames until that is settled."""
        expects_model = self.expects_model and not self.monitor.state.frames
        if expects_model and self.has_failed_model:
            return
        try:
            self._process(frame)
        except DroneEdgeError as error:
            if not expects_model:
                raise
            log.error("%s: the last good model fails: %s", self.camera.name, error)
            self.has_failed_model = True

    def _process(self, frame: Frame) -> None:
        is_setting_up = frame.image.size != self._set_up_size
        self._heartbeat.beat(SET_UP_S if is_setting_up else min(max(HUNG_S, 5 * self._inference_s), SET_UP_S))
        self.monitor.note_start(frame, is_setting_up)
        started_s = time.monotonic()
        result = self._pipeline.process_frame(frame)
        busy_s = time.monotonic() - started_s
        if not self.sight.freeze.is_frozen:
            self.reporter.report(result, is_aimed=self.sight.judgement.is_aimed)
        self._set_up_size = frame.image.size

        stages = self._pipeline.detector.stopwatch.lap()
        self._inference_s = busy_s - stages["verifier"] - stages["tracking and rules"]
        captured_s = frame.captured.monotonic_s
        latency_s = time.monotonic() - captured_s
        for stage, seconds in (stages | {"inference": self._inference_s, "frame": latency_s}).items():
            self._on_timing(Timing(stage, self.camera.name, captured_s, seconds))
        self._check_sight(result)
        self.monitor.note_result(result, self._pipeline, self.sight, self._inference_s, latency_s)
        if observer := self._observer:
            observer.put(
                Observation(result, self.reporter.present_builder, self.sight.view, self.sight.masked_fraction)
            )

    def _check_sight(self, result: FrameResult) -> None:
        """Check the frame. A frozen picture shows nothing of the present, so it has no alerts."""
        freeze = self.sight.freeze
        was_frozen = freeze.is_frozen
        self.sight.update(
            result.frame, result.tracks, is_encoded=self.camera.is_encoded, has_alert=bool(result.open_alerts)
        )
        if freeze.is_frozen and not was_frozen:
            self.reporter.end_open_alerts()
        elif was_frozen and not freeze.is_frozen:
            self._pipeline.reset()
        time_s = result.frame.captured.monotonic_s
        if freeze.is_frozen and min(freeze.unchanged_s, time_s - self._reopened_s) > REOPEN_FROZEN_S:
            self._reopened_s = time_s
            self.camera.reopen()
