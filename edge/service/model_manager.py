"""Hold the model that the cameras use, and replace it with another without a gap."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from drone_edge.alerts.events import EventBuilder
from drone_edge.config.settings import Settings
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.core.options import Device
from drone_edge.inference.selector import PREPARING
from drone_edge.inference.tensorrt import system
from drone_edge.model.file import Model, load_model
from drone_edge.pipeline import Pipeline
from drone_edge.service import systemd
from drone_edge.service.camera_worker import CameraModel, CameraWorker
from drone_edge.verification.policy import Policy

log = logging.getLogger(__name__)

RELOADED = {"model", "scan", "sweep", "min_score", "alert_on", "sensitivity", "verifier", "device"}
DEFAULT_SIZE = (1920, 1080)  # at which a model is checked if no camera has given a frame
_POLL_S = 0.1


class Reload(NamedTuple):
    """How the service is told to reload, and how it then reads the settings again."""

    requested: threading.Event
    read_settings: Callable[[], Settings]


class LoadedModel(NamedTuple):
    """A model that can alert, with the settings that it runs under."""

    settings: Settings
    model: Model

    @classmethod
    def load(cls, settings: Settings) -> "LoadedModel":
        model = load_model(settings.model)
        Policy.for_model(model.spec, settings).require_drone_class()
        return cls(settings, model)

    def for_camera(self, name: str, **overrides: Any) -> CameraModel:
        """Make the pipeline of one camera."""
        options = self.settings.pipeline_options(self.settings.named_cameras[name]) | overrides
        events = EventBuilder(self.settings.topic, self.model.digest, self.settings.poses)
        return CameraModel(Pipeline(self.model, camera=name, **options), events)


class ModelManager:
    """Loads the model, and swaps it for another on request.

    Under systemd it keeps a copy of the last model that worked, so that a bad one cannot outlast a power cut.
    A service whose settings name any other model starts on that copy, and then tries the other as a reload would.
    """

    def __init__(self, settings: Settings, reload: Reload | None) -> None:
        self._reload = reload or Reload(threading.Event(), lambda: settings)
        self._copy_path = settings.state_dir / "last-good.onnx"
        self._is_stopped = False
        has_copy = systemd.is_service() and self._copy_path.exists()
        last_good = _try_load(settings.model_copy(update={"model": self._copy_path})) if has_copy else None
        self.loaded = LoadedModel(settings, last_good) if last_good else LoadedModel.load(settings)
        self._copy_digest = last_good.digest if last_good else None
        self._is_untried = False  # whether the settings name another model than the copy
        if last_good:
            named = _try_load(settings)
            self._is_untried = named is None or named.digest != last_good.digest
        self.cause = PREPARING if self._is_untried else None

    def stop(self) -> None:
        self._is_stopped = True

    def run(self, workers: Sequence[CameraWorker]) -> None:
        """Serve requests to reload, until `stop`."""
        requested = self._reload.requested

        def has_run() -> bool:
            return any(worker.monitor.state.frames for worker in workers)

        if self._is_untried:
            self._try_swap(lambda: self.loaded.settings, workers)
        elif self._wait_for(lambda: has_run() or requested.is_set()) and has_run():
            self._keep_copy()
        while self._wait_for(requested.is_set):
            requested.clear()
            self._try_swap(self._reload.read_settings, workers)

    def _try_swap(self, read_settings: Callable[[], Settings], workers: Sequence[CameraWorker]) -> None:
        self.cause = PREPARING
        try:
            self._swap(LoadedModel.load(self._reloadable(read_settings())), workers)
            self.cause = None
        except Exception as error:  # whatever a new model does wrong, the old one is still good
            self.cause = f"kept the old model: {error}"
            log.error("%s", self.cause, exc_info=not isinstance(error, DroneEdgeError))

    def _reloadable(self, new: Settings) -> Settings:
        """Return the present settings, with those changes that need no restart."""
        old = self.loaded.settings
        if others := [name for name, value in new if name not in RELOADED and value != getattr(old, name)]:
            log.warning("the change to %s needs a restart", ", ".join(others))
        return old.model_copy(update={name: getattr(new, name) for name in RELOADED})

    def _swap(self, loaded: LoadedModel, workers: Sequence[CameraWorker]) -> None:
        log.info("preparing model %s", loaded.model.digest)
        if not self._wait_for(lambda: all(map(_has_started, workers))):
            return
        running = [worker for worker in workers if not worker.camera.is_finished]
        swapped = {worker: worker.request_model(model) for worker, model in _prepare(loaded, running).items()}
        if self._wait_for(lambda: all(done.is_set() or worker.camera.is_finished for worker, done in swapped.items())):
            self.loaded = loaded
            log.info("model %s keeps watch", loaded.model.digest)
            self._keep_copy()

    def _keep_copy(self) -> None:
        if systemd.is_service() and (model := self.loaded.model).digest != self._copy_digest:
            try:
                model.save(self._copy_path)
                self._copy_digest = model.digest
            except OSError as error:
                log.warning("cannot keep a copy of the model in %s: %s", self._copy_path, error.strerror)

    def _wait_for(self, condition: Callable[[], object]) -> bool:
        """Return True once the condition holds, or False once the manager is stopped."""
        while not (self._is_stopped or condition()):
            time.sleep(_POLL_S)
        return not self._is_stopped


def _try_load(settings: Settings) -> Model | None:
    try:
        return LoadedModel.load(settings).model
    except InputError:
        return None


def _has_started(worker: CameraWorker) -> bool:
    """Return whether a camera has given a frame, or has shown that it gives none for now."""
    return bool(worker.monitor.state.frames or worker.camera.fault or worker.camera.is_finished)


def _prepare(loaded: LoadedModel, workers: Sequence[CameraWorker]) -> dict[CameraWorker, CameraModel]:
    """Set a model up for each camera, and run it once at that camera's frame size."""
    sizes = [size for worker in workers if (size := worker.monitor.state.frame_size)] or [DEFAULT_SIZE]
    # The CPU is a last resort, and must not replace an engine that works.
    overrides = {"device": Device.GPU} if loaded.settings.device == Device.AUTO and _uses_gpu(workers) else {}
    models = {
        worker: loaded.for_camera(worker.camera.name, builds_in_background=True, **overrides) for worker in workers
    }
    with ExitStack() as on_failure:
        for worker, model in models.items():
            width, height = worker.monitor.state.frame_size or sizes[0]
            on_failure.enter_context(model.pipeline).detector(np.full((height, width), 128, np.uint8))
        on_failure.pop_all()
    return models


def _uses_gpu(workers: Sequence[CameraWorker]) -> bool:
    """Return whether the present model runs on a GPU, or is expected to soon."""
    states = [worker.monitor.state for worker in workers if worker.monitor.state.frames]
    if not states:
        return system.expects_gpu()
    return any(state.runtime.startswith("TensorRT") or PREPARING in "".join(state.fallbacks) for state in states)
