"""Hold the models that the cameras use, and replace them with others without a gap."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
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
from drone_edge.service.reloading import reloaded_settings
from drone_edge.verification.policy import Policy

log = logging.getLogger(__name__)

DEFAULT_SIZE = (1920, 1080)  # at which a model is checked if no camera has given a frame
_POLL_S = 0.1
_SHARED_COPY = "last-good.onnx"


class Reload(NamedTuple):
    """How the service is told to reload, and how it then reads the settings again."""

    requested: threading.Event
    read_settings: Callable[[], Settings]


class LoadedModels(NamedTuple):
    """A model that can alert for each camera, with the settings that they run under."""

    settings: Settings
    models: dict[str, Model]  # by camera

    @classmethod
    def load(cls, settings: Settings, substitutes: Mapping[str, Path] | None = None) -> "LoadedModels":
        """Load each camera's model, or its substitute. Cameras with equal models share one."""
        load = cache(load_model)
        by_digest: dict[str, Model] = {}
        models = {}
        for name, camera in settings.named_cameras.items():
            own = settings.for_camera(camera)
            model = load((substitutes or {}).get(name, own.model))
            Policy.for_model(model.spec, own).require_drone_class()
            models[name] = by_digest.setdefault(model.digest, model)
        return cls(settings, models)

    @property
    def digests(self) -> dict[str, str]:
        return {name: model.digest for name, model in self.models.items()}

    def __str__(self) -> str:
        return " and ".join(dict.fromkeys(self.digests.values()))

    def for_camera(self, name: str, **overrides: Any) -> CameraModel:
        """Make the pipeline of one camera."""
        options = self.settings.for_camera(self.settings.named_cameras[name]).pipeline_options() | overrides
        model = self.models[name]
        return CameraModel(Pipeline(model, camera=name, **options), EventBuilder(self.settings.topic, model.digest))


class ModelManager:
    """Loads the models, and swaps them for others on request.

    Under systemd it keeps copies of the last models that worked, so that a bad one cannot outlast a power cut.
    A service whose settings name any other model starts on those copies, and then tries the other as a reload would.
    """

    def __init__(self, settings: Settings, reload: Reload | None) -> None:
        self._reload = reload or Reload(threading.Event(), lambda: settings)
        self._is_stopped = False
        copies = _existing_copies(settings) if systemd.is_service() else {}
        last_good = _try_load(settings, copies) if copies else None
        self.loaded = last_good or LoadedModels.load(settings)
        self._copy_digests = {path: last_good.digests[name] for name, path in copies.items()} if last_good else {}
        self.is_untried = False  # whether the settings name another model than a copy
        if last_good:
            named = _try_load(settings)
            self.is_untried = named is None or named.digests != last_good.digests
        self.cause = PREPARING if self.is_untried else None

    def stop(self) -> None:
        self._is_stopped = True

    def run(self, workers: Sequence[CameraWorker], on_reload: Callable[[Settings], None]) -> None:
        """Serve requests to reload, until `stop`. `on_reload` gets the new settings before any model is tried."""
        requested = self._reload.requested
        settings = self.loaded.settings
        uncopied = set() if self.is_untried else set(workers)

        def proven() -> set[CameraWorker]:
            return {worker for worker in uncopied if worker.monitor.state.frames}

        def read_settings() -> Settings:
            nonlocal settings
            settings = reloaded_settings(settings, self._reload.read_settings())
            on_reload(settings)
            return settings

        if self.is_untried:
            self._try_swap(lambda: settings, workers)
            for worker in workers:
                worker.expects_model = False
        while self._wait_for(lambda: proven() or requested.is_set()):
            if found := proven():
                uncopied -= found
                self._keep_copies(worker.camera.name for worker in found)
            else:
                requested.clear()
                self._try_swap(read_settings, workers)

    def _try_swap(self, read_settings: Callable[[], Settings], workers: Sequence[CameraWorker]) -> None:
        self.cause = PREPARING
        try:
            self._swap(LoadedModels.load(read_settings()), workers)
            self.cause = None
        except Exception as error:  # whatever a new model does wrong, the old one is still good
            self.cause = f"kept the old model: {error}"
            log.error("%s", self.cause, exc_info=not isinstance(error, DroneEdgeError))

    def _swap(self, loaded: LoadedModels, workers: Sequence[CameraWorker]) -> None:
        log.info("preparing model %s", loaded)
        if not self._wait_for(lambda: all(map(_has_started, workers))):
            return
        running = [worker for worker in workers if not worker.camera.is_finished]
        swapped = {worker: worker.request_model(model) for worker, model in _prepare(loaded, running).items()}
        if self._wait_for(lambda: all(done.is_set() or worker.camera.is_finished for worker, done in swapped.items())):
            self.loaded = loaded
            log.info("model %s keeps watch", loaded)
            self._keep_copies(loaded.models)

    def _keep_copies(self, cameras: Iterable[str]) -> None:
        """Save the models of cameras on which they have run. The next start trusts these copies."""
        for name in cameras:
            model = self.loaded.models[name]
            path = _copy_path(self.loaded.settings, name)
            if systemd.is_service() and model.digest != self._copy_digests.get(path):
                try:
                    model.save(path)
                    self._copy_digests[path] = model.digest
                except OSError as error:
                    log.warning("cannot keep a copy of the model in %s: %s", path, error.strerror)

    def _wait_for(self, condition: Callable[[], object]) -> bool:
        """Return True once the condition holds, or False once the manager is stopped."""
        while not (self._is_stopped or condition()):
            time.sleep(_POLL_S)
        return not self._is_stopped


def _copy_path(settings: Settings, camera: str) -> Path:
    return settings.state_dir / (f"last-good-{camera}.onnx" if settings.named_cameras[camera].model else _SHARED_COPY)


def _existing_copies(settings: Settings) -> dict[str, Path]:
    """Return the copy of each camera that has one. A camera that has just been given a model has the node's."""
    paths = {name: _copy_path(settings, name) for name in settings.named_cameras}
    paths = {name: path if path.exists() else settings.state_dir / _SHARED_COPY for name, path in paths.items()}
    return {name: path for name, path in paths.items() if path.exists()}


def _try_load(settings: Settings, substitutes: Mapping[str, Path] | None = None) -> LoadedModels | None:
    try:
        return LoadedModels.load(settings, substitutes)
    except InputError:
        return None


def _has_started(worker: CameraWorker) -> bool:
    """Return whether a camera has given a frame, or has shown that it gives none for now."""
    has_frame = worker.monitor.state.frames or worker.has_failed_model
    return bool(has_frame or worker.camera.fault or worker.camera.is_finished)


def _prepare(loaded: LoadedModels, workers: Sequence[CameraWorker]) -> dict[CameraWorker, CameraModel]:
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
