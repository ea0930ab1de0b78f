"""Load a TensorRT plan and run it."""

import logging
from typing import Any

import numpy as np
import tensorrt as trt

from drone_edge.core.errors import DroneEdgeError

log = logging.getLogger(__name__)


class _Logger(trt.ILogger):
    """Keeps the last error, since TensorRT's calls report failure only as False or None."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self.last_error = "TensorRT gave no reason"

    def log(self, severity: Any, message: str) -> None:
        if severity in (trt.ILogger.Severity.INTERNAL_ERROR, trt.ILogger.Severity.ERROR):
            self.last_error = message
        if severity != trt.ILogger.Severity.VERBOSE:
            log.debug("TensorRT: %s", message)


LOGGER = _Logger()  # TensorRT uses one for the whole process, and it must outlive everything


def register_plugins() -> None:
    """Register the plugins. They are imported only now, so that an engine without them does not need them."""
    from drone_edge.plugins.tensorrt_plugins import register

    register()


class TensorRtEngine:
    """A loaded engine and its execution context. Create, run and drop it with the GPU's context current."""

    def __init__(self, plan: bytes, *, plugins: bool) -> None:
        if plugins:
            register_plugins()
        self._runtime = trt.Runtime(LOGGER)
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        self._context: Any = None if self._engine is None else self._engine.create_execution_context()
        if self._context is None:
            raise DroneEdgeError(f"the engine does not load: {LOGGER.last_error}")
        names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        self.tensors = {
            name: (
                tuple(self._engine.get_tensor_shape(name)),
                np.dtype(trt.nptype(self._engine.get_tensor_dtype(name))),
            )
            for name in names
        }

    def bind(self, addresses: dict[str, int]) -> None:
        """Give each input and output its address in device memory."""
        for name in self.tensors:
            if not self._context.set_tensor_address(name, addresses[name]):
                raise DroneEdgeError(f"the engine refuses the address of {name}: {LOGGER.last_error}")

    def run(self, stream: int) -> None:
        """Queue one inference."""
        if not self._context.execute_async_v3(stream):
            raise DroneEdgeError(f"inference failed: {LOGGER.last_error}")
