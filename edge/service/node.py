"""Start a node's threads, supervise them, and stop them in order."""

import logging
import platform
import threading
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from drone_edge.camera.gst import Gst
from drone_edge.camera.identity import DeviceRegistry
from drone_edge.camera.live import Camera
from drone_edge.camera.sight.check import SightCheck
from drone_edge.camera.sight.store import ViewFile
from drone_edge.clock import BOOT_ID
from drone_edge.config.node_name import keep_node_name
from drone_edge.config.settings import Settings
from drone_edge.contract import AlertEvent, Answer, ClipRequest, Info
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.core.options import Remote
from drone_edge.core.pose import Pose
from drone_edge.core.zones import Polygon
from drone_edge.delivery.publisher import Publisher
from drone_edge.evidence.clip_folder import ClipFolder
from drone_edge.evidence.clip_server import ClipServer
from drone_edge.evidence.clips import ClipRecorder
from drone_edge.service import systemd
from drone_edge.service.camera_server import CameraServer
from drone_edge.service.camera_worker import CameraWorker
from drone_edge.service.health import HealthReporter
from drone_edge.service.metrics import Metrics, Timing
from drone_edge.service.model_manager import LoadedModels, ModelManager, Reload
from drone_edge.service.reporter import CameraReporter
from drone_edge.service.setup_manager import SetupManager
from drone_edge.service.sources import camera_sources
from drone_edge.service.threads import ThreadGroup, join_all
from drone_edge.service.view_keeper import ViewKeeper
from drone_edge.service.zero_copy import checked_nvmm_mapper
from drone_edge.setup_contract import RemoteRequest, SetupValues

log = logging.getLogger(__name__)

TICK_S = 0.1
TICKS_PER_WATCHDOG = 10
LAST_DELIVERY_S = 3.0  # after every source has ended
# After a signal or a fault, these four waits add up to well under 3 s.
HURRIED_DELIVERY_S = 0.6
_WORKERS_END_S = 0.4
_EVIDENCE_END_S = 0.4
_DISCONNECT_S = 0.8

Threads = dict[CameraWorker, threading.Thread]
PosesAndMasks = dict[str, tuple[Pose | None, list[Polygon]]]


def run_node(
    settings: Settings,
    on_alert: Callable[[AlertEvent], None],
    stop: threading.Event,
    *,
    reload: Reload | None = None,
    on_timing: Callable[[Timing], None] = lambda _: None,
    builds_in_background: bool = True,
) -> None:
    """Run the service until `stop` is set or every source has ended. Raises whatever ended or hung a thread.

    The callbacks run on the node's threads, and must be quick.
    Without `builds_in_background`, detection waits for the first engine, and no other is built.
    """
    _Node(settings, on_alert, reload, on_timing, builds_in_background).run(stop)


class _Node:
    def __init__(
        self,
        settings: Settings,
        on_alert: Callable[[AlertEvent], None],
        reload: Reload | None,
        on_timing: Callable[[Timing], None],
        builds_in_background: bool,
    ) -> None:
        self._builds_in_background = builds_in_background
        self._settings = settings
        self._on_timing = on_timing
        broker = settings.secured_broker()  # first, to report a bad address before the model is loaded
        self._models = ModelManager(settings, reload)
        sources = camera_sources(settings)
        addresses = [source.address for source in sources.values()]
        devices = DeviceRegistry(settings.state_dir / "devices.json", BOOT_ID, addresses)
        keep_node_name(settings.node, settings.state_dir)
        self._clip_folder = ClipFolder(settings.state_dir / "clips", settings.clips_mb * 1_000_000)
        if settings.remote != Remote.OFF and not settings.clips_mb:
            log.warning("there is no video for the console to view, because clips_mb is 0")
        self._clip_server = ClipServer(settings.remote, self._clip_folder)
        self._publisher = Publisher(settings, broker, on_alert, self._time_alert, self._answer)
        # After the publisher, which locks the state folder.
        self._setups = {name: SetupManager(name, settings, partial(self._apply_setup, name)) for name in sources}
        self._workers = [self._make_worker(Camera(name, source, devices)) for name, source in sources.items()]
        self._views = ViewKeeper(
            {w.camera.name: (w.sight, self._view_file(w.camera)) for w in self._workers if w.sight.is_fixed}
        )
        cameras = {worker.camera.name: (worker, self._setups[worker.camera.name]) for worker in self._workers}
        self._camera_server = CameraServer(settings.remote, cameras)
        self._health = HealthReporter(self._workers, self._publisher, self._other_causes)
        self._metrics = Metrics(settings.metrics, self._health.assess) if settings.metrics else None
        self._announced: tuple[LoadedModels, PosesAndMasks] | None = None  # what the latest `info` was made from
        self._zero_copy_fault: str | None = None
        self._threads = ThreadGroup()
        self._zero_copy_check = self._threads.start("zero copy", self._enable_zero_copy)

    def run(self, stop: threading.Event) -> None:
        start = self._threads.start
        self._report()
        delivery = start("delivery", self._publisher.run)
        detection = {worker: start(f"{worker.camera.name} detection", worker.run) for worker in self._workers}
        capture = {
            worker: start(f"{worker.camera.name} capture", partial(self._capture, worker.camera))
            for worker in self._workers
        }
        evidence = [start("evidence", part.run) for worker in self._workers for part in worker.reporter.evidence]
        views = start("views", self._views.run)
        models = start("models", partial(self._models.run, self._workers, self._reload_setups))
        systemd.notify("READY=1")
        try:
            self._supervise(stop, detection, capture)
        finally:
            systemd.notify("STOPPING=1")
            self._stop_workers([*detection.values(), *capture.values(), models, views])
            is_hurried = bool(self._threads.failures) or stop.is_set()
            self._stop_evidence(evidence, _EVIDENCE_END_S if is_hurried else LAST_DELIVERY_S)
            self._stop_delivery(delivery, HURRIED_DELIVERY_S if is_hurried else LAST_DELIVERY_S)
        self._raise_failure()

    def _make_worker(self, camera: Camera) -> CameraWorker:
        model = self._models.loaded.for_camera(camera.name, builds_in_background=self._builds_in_background)
        clips = ClipRecorder(camera.name, self._clip_folder) if self._settings.clips_mb else None
        camera.recorder = clips
        reporter = CameraReporter(camera.name, self._publisher, model.events, clips)
        table = self._settings.camera_named(camera.name)
        sight = SightCheck(is_fixed=table.fixed)
        worker = CameraWorker(camera, model, self._setups[camera.name].values, sight, reporter, self._time)
        worker.expects_model = self._models.is_untried
        return worker

    def _view_file(self, camera: Camera) -> ViewFile:
        pose = self._setups[camera.name].values.pose
        return ViewFile(self._settings.state_dir, camera.name, camera.source.address, pose)

    def _answer(self, request: RemoteRequest, max_bytes: int) -> Answer:
        if isinstance(request, ClipRequest):
            return self._clip_server.answer(request, max_bytes)
        return self._camera_server.answer(request, max_bytes)

    def _reload_setups(self, settings: Settings) -> None:
        for setup in self._setups.values():
            setup.reload(settings)

    def _apply_setup(self, name: str, old: SetupValues, new: SetupValues, is_pose_new: bool) -> None:
        (worker,) = (worker for worker in self._workers if worker.camera.name == name)
        worker.request_setup(new)
        if new.pose != old.pose and worker.sight.is_fixed:
            self._views.change_pose(name, self._view_file(worker.camera), is_new=is_pose_new)

    def _supervise(self, stop: threading.Event, detection: Threads, capture: Threads) -> None:
        failures = self._threads.failures
        ticks = 0
        while not (failures or stop.is_set()) and any(thread.is_alive() for thread in detection.values()):
            if not ticks % TICKS_PER_WATCHDOG:
                systemd.notify("WATCHDOG=1")
            time.sleep(TICK_S)  # not a wait on `stop`, which Python 3.10 times by a wall clock that may jump
            ticks += 1
            for worker in self._workers:
                if worker.is_hung(TICK_S) and detection[worker].is_alive():
                    failures.append(DroneEdgeError(f"inference on {worker.camera.name} has hung"))
                if worker.camera.heartbeat.is_overdue(TICK_S) and capture[worker].is_alive():
                    failures.append(DroneEdgeError(f"the driver of {worker.camera.name} has hung"))
            self._report()

    def _stop_workers(self, threads: list[threading.Thread]) -> None:
        self._models.stop()
        self._views.stop()
        for worker in self._workers:
            worker.reporter.close()
            worker.camera.stop()
        if self._metrics:
            self._threads.start("closing metrics", self._metrics.close)
        join_all(threads, _WORKERS_END_S)

    def _stop_evidence(self, threads: list[threading.Thread], within_s: float) -> None:
        for worker in self._workers:
            for part in worker.reporter.evidence:
                part.stop()
        join_all(threads, within_s)

    def _stop_delivery(self, thread: threading.Thread, within_s: float) -> None:
        self._publisher.retain("health", self._health.assess().model_dump_json())
        self._publisher.stop(within_s)
        thread.join(within_s + _DISCONNECT_S)

    def _raise_failure(self) -> None:
        if self._threads.failures:
            raise self._threads.failures[0]
        files = [worker.camera for worker in self._workers if worker.camera.source.kind == "file"]
        if unread := [f"{file.source}: {file.fault}" for file in files if file.fault]:
            raise InputError(f"cannot read {'; '.join(unread)}")

    def _enable_zero_copy(self) -> None:
        if not self._settings.zero_copy:
            return
        try:
            map_nvmm = checked_nvmm_mapper()
        except DroneEdgeError as error:
            self._zero_copy_fault = f"frames are copied: {error}"
            log.warning("%s", self._zero_copy_fault)
        else:
            for worker in self._workers:
                worker.camera.importer.map_nvmm = map_nvmm

    def _capture(self, camera: Camera) -> None:
        self._zero_copy_check.join()
        camera.capture()

    def _report(self) -> None:
        if self._metrics:
            self._metrics.serve()
        loaded = self._models.loaded
        setups = {name: setup.values for name, setup in self._setups.items()}
        poses_and_masks = {name: (setup.pose, setup.masks) for name, setup in setups.items()}
        if not self._announced or self._announced[0] is not loaded or self._announced[1] != poses_and_masks:
            self._announced = loaded, poses_and_masks
            self._publisher.retain("info", self._info(loaded, setups).model_dump_json())
        self._health.report(str(loaded))

    def _time(self, timing: Timing) -> None:
        self._on_timing(timing)
        if self._metrics:
            self._metrics.observe(timing)

    def _time_alert(self, captured_s: float, answered_s: float) -> None:
        self._time(Timing("alert", "", captured_s, answered_s - captured_s))

    def _other_causes(self) -> list[str | None]:
        failures = self._threads.failures
        return [
            f"stopping after a failure: {failures[0]}" if failures else None,
            self._models.cause,
            self._zero_copy_fault,
            self._views.fault,
            *(f"{name}: {fault}" for name, setup in self._setups.items() if (fault := setup.fault)),
            self._metrics.fault if self._metrics else None,
        ]

    def _info(self, loaded: LoadedModels, setups: dict[str, SetupValues]) -> Info:
        versions = {name: version(name) for name in ("drone-edge", "onnxruntime")}
        return Info(
            versions=versions | {"python": platform.python_version(), "gstreamer": "{}.{}.{}".format(*Gst.version())},
            model=next(iter(loaded.digests.values())),
            models=loaded.digests,
            labels=list(dict.fromkeys(label for model in loaded.models.values() for label in model.spec.labels)),
            cameras={worker.camera.name: str(worker.camera.source) for worker in self._workers},
            pose={name: setup.pose for name, setup in setups.items() if setup.pose},
            masked={name: setup.packed_mask() for name, setup in setups.items() if setup.masks},
            remote=self._settings.remote.value,
        )
