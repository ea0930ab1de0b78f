"""Choose a detector's back end: the best engine that is ready, and otherwise the CPU."""

import logging
import threading

from drone_edge.config.detection import DetectorOptions
from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.options import Device
from drone_edge.inference.backend import Backend
from drone_edge.inference.cpu.backend import CpuBackend
from drone_edge.inference.cpu.parallel import ParallelCpuBackend
from drone_edge.inference.stopwatch import Stopwatch
from drone_edge.inference.tensorrt import system
from drone_edge.inference.tensorrt.backend import CudaBackend
from drone_edge.inference.tensorrt.detector_network import DetectorNetwork
from drone_edge.inference.tensorrt.manager import EngineManager
from drone_edge.inference.tensorrt.worker import EngineWorker
from drone_edge.model.file import Model
from drone_edge.model.spec import Size

log = logging.getLogger(__name__)

PREPARING = "preparing the model"  # the installer waits while the service's status has these words
ON_CPU = "ONNX Runtime, CPU"


class BackendSelector:
    """Holds one detector's back end, and replaces it when a better one is ready.

    With `builds_in_background`, the CPU runs the model until an engine is ready, and faster engines are built later.
    Without it, or if the device must be a GPU, `select` waits for the first engine that works.
    """

    def __init__(
        self,
        model: Model,
        options: DetectorOptions,
        stopwatch: Stopwatch,
        threads: int | None,
        builds_in_background: bool,
    ) -> None:
        self.backend: Backend | None = None
        self.runtime = "not started"
        self._builds_in_background = builds_in_background
        self.awaiting_engine = threading.Event()  # set while `select` waits for a build, here or in another process
        self._model = model
        self._options = options
        self._stopwatch = stopwatch
        self._threads = threads
        self._shape: tuple[Size, bool] | None = None
        self._manager: EngineManager | None = None
        self._engine: EngineWorker | None = None
        self._fault: str | None = None  # why the engine that is ready cannot be used
        self._last_fallbacks: list[str] = []

    @property
    def building(self) -> str | None:
        """The variant that is being built."""
        return str(variant) if self._manager and (variant := self._manager.building) else None

    @property
    def fallbacks(self) -> list[str]:
        """Each way in which the runtime falls short of the one intended."""
        manager = self._manager
        if manager is None:
            return self._last_fallbacks
        if self._fault:
            return [f"running on the CPU: {self._fault}"]
        if self._engine:
            return [*manager.fallbacks, *self._engine.fallbacks]
        if failure := manager.failure:
            return [f"running on the CPU: {failure}"]
        return [f"{PREPARING}: the CPU detects until an engine is ready"]

    def select(self, size: Size, is_paired: bool) -> Backend:
        """Return the best back end for an input of this size. It is the same as last time unless something changed."""
        if self._shape != (size, is_paired):
            self.close()
            self._open_manager(DetectorNetwork(self._model, size, is_paired))
            self._shape = size, is_paired
        engine = self._manager.engine if self._manager else None
        if self.backend is None or engine is not self._engine:
            new = self._open_gpu(engine) if engine else None
            new = new or self._open_cpu(size, is_paired)
            self._close_backend()
            self.backend = new
            self._engine = engine
            self.runtime = f"TensorRT, {engine.variant}" if engine and not self._fault else ON_CPU
        assert self.backend
        return self.backend

    def close(self) -> None:
        """Free the back end, and stop any build that no other detector needs."""
        self._last_fallbacks = self.fallbacks
        self._close_backend()
        if self._manager:
            self._manager.release()
        self._manager = None
        self._shape = None

    def _open_manager(self, network: DetectorNetwork) -> None:
        device = self._options.device
        if device == Device.CPU or (device == Device.AUTO and not system.expects_gpu()):
            return
        state_dir = self._options.state_dir
        manager = self._manager = EngineManager.acquire(network, state_dir, keeps_building=self._builds_in_background)
        if self._builds_in_background and device == Device.AUTO:
            return
        self.awaiting_engine.set()
        manager.wait()
        self.awaiting_engine.clear()
        if device == Device.GPU and not manager.engine:
            failure = manager.failure
            self.close()
            raise DroneEdgeError(failure)

    def _open_cpu(self, size: Size, is_paired: bool) -> Backend:
        if self._threads:  # the caller shares out the cores itself
            return CpuBackend(self._model, size, self._stopwatch, self._threads, is_paired=is_paired)
        return ParallelCpuBackend(self._model, size, self._stopwatch, is_paired=is_paired)

    def _open_gpu(self, engine: EngineWorker) -> Backend | None:
        self._fault = None
        try:
            return CudaBackend(self._model.spec, engine, self._stopwatch)
        except Exception as error:  # whatever went wrong, slow detection is better than none
            if self._options.device == Device.GPU:
                raise DroneEdgeError(str(error)) from error
            self._fault = str(error) or repr(error)
            log.warning("running on the CPU: %s", self._fault)
            return None

    def _close_backend(self) -> None:
        if self.backend:
            self.backend.close()
        self.backend = None
        self._engine = None
