"""Run one engine for all cameras, on a thread of its own."""

import logging
import math
import queue
import threading
import time
import weakref
from typing import Any, NamedTuple, Protocol

import numpy as np

from drone_edge.inference.tensorrt.gpu import Gpu, setup_lock
from drone_edge.inference.tensorrt.network import Network
from drone_edge.inference.tensorrt.variant import Variant

log = logging.getLogger(__name__)


class Tensor(NamedTuple):
    """One of an engine's inputs or outputs, in device memory."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class BoundEngine:
    """A loaded engine with its own stream and buffers.

    The buffers' addresses never change, so one execution context and one CUDA graph serve every request.
    """

    def __init__(self, plan: bytes, variant: Variant) -> None:
        from drone_edge.inference.tensorrt.runtime import TensorRtEngine

        self.gpu = Gpu()
        self.fallbacks: list[str] = []
        try:
            with self.gpu:
                self._engine = TensorRtEngine(plan, plugins=variant.plugins)
                self.tensors = self._allocate(self._engine.tensors)
                self._engine.bind({name: tensor.address for name, tensor in self.tensors.items()})
                self._record()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self.gpu:  # the graph and the engine are destroyed here, and need the context
            for name in ("launch", "_engine"):
                vars(self).pop(name, None)
            self.gpu.close()

    def _allocate(self, wanted: dict[str, tuple[tuple[int, ...], np.dtype]]) -> dict[str, Tensor]:
        tensors = {name: Tensor(0, *layout) for name, layout in wanted.items()}
        return {name: tensor._replace(address=self.gpu.allocate(tensor.size_bytes)) for name, tensor in tensors.items()}

    def _queue_inference(self) -> None:
        self._engine.run(self.gpu.stream)

    def _record(self) -> None:
        """Set `launch`, which queues one inference."""
        self._queue_inference()  # TensorRT and the plugins set themselves up in the first run
        self.gpu.wait()
        try:
            self.launch = self.gpu.record(self._queue_inference)
        except Exception as error:  # a real fault shows again when the work is queued directly
            self.launch = self._queue_inference
            self.fallbacks.append(f"running without CUDA graphs: {error}")
            log.warning("%s", *self.fallbacks)


class Request(Protocol):
    """Work for an engine. Its results are in its own memory once the stream has finished."""

    def queue(self, engine: Any) -> None:
        """Put the work on the engine's stream, without waiting."""


_Reply = queue.SimpleQueue[Exception | None]  # a `Future` would cost more than the rest of a request
_Inbox = queue.SimpleQueue[tuple[Request, _Reply] | None]


class EngineWorker:
    """Batches the requests of all cameras: it queues all that are waiting, and then waits for the GPU once.

    Each caller waits for its own request, so the inbox holds at most one for each camera, and none can starve another.
    The thread ends, and frees the engine, once nothing refers to the worker.
    """

    def __init__(self, network: Network, plan: bytes, variant: Variant) -> None:
        self.variant = variant
        self._inbox: _Inbox = queue.SimpleQueue()
        with setup_lock:
            engine = network.bind(plan, variant)
        self.tensors = engine.tensors
        self.fallbacks = engine.fallbacks
        threading.Thread(target=_serve, args=(engine, self._inbox), name="GPU worker", daemon=True).start()
        weakref.finalize(self, self._inbox.put, None).atexit = False

    def run(self, request: Request) -> None:
        """Run a request, and return when its results are ready."""
        reply: _Reply = queue.SimpleQueue()
        self._inbox.put((request, reply))
        if error := reply.get():
            raise error

    def time_s(self, runs: int) -> float:
        """Return the mean time of one inference on whatever is in the buffers."""
        started_s = time.perf_counter()
        self.run(_Repeat(runs))
        return (time.perf_counter() - started_s) / runs


class _Repeat(NamedTuple):
    runs: int

    def queue(self, engine: BoundEngine) -> None:
        for _ in range(self.runs):
            engine.launch()


def _serve(engine: BoundEngine, inbox: _Inbox) -> None:
    while _run_batch(engine, inbox):
        pass
    with setup_lock:
        engine.close()


def _run_batch(engine: BoundEngine, inbox: _Inbox) -> bool:
    """Wait for a request, and run it with all others that are waiting. Return False if the worker has been dropped."""
    batch = [inbox.get()]
    batch += [inbox.get() for _ in range(inbox.qsize())]
    requests = list(filter(None, batch))
    try:
        with engine.gpu:
            try:
                for request, _ in requests:
                    request.queue(engine)
            finally:
                engine.gpu.wait()  # also after a failure, since the callers then free their buffers
    except Exception as error:  # the stream's state is unknown, so the whole batch has failed
        for _, reply in requests:
            reply.put(error)
    else:
        for _, reply in requests:
            reply.put(None)
    return len(requests) == len(batch)
