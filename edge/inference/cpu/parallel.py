"""Run a frame's canvases two at a time. ONNX Runtime gains far less by dividing one small canvas among the cores."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from drone_edge.inference.backend import CanvasOutput, Heads, Pass
from drone_edge.inference.cpu.backend import CpuBackend, cores
from drone_edge.inference.scan import Canvas
from drone_edge.inference.stopwatch import Stopwatch
from drone_edge.model.file import Model
from drone_edge.model.spec import Size
from drone_edge.plugins.head import Limits

WORKERS = 2  # one keeps the processor busy while the other is between two runs of the network

# All cameras share it, as each run that is under way takes tens of megabytes.
_second_thread = ThreadPoolExecutor(1, "CPU worker")


def has_core_for_each_worker() -> bool:
    return cores() >= WORKERS


def threads_per_worker() -> int:
    """Return the size of a session that `WORKERS` threads run at once. Each of them joins in the network's work."""
    return cores() - WORKERS + 1


class ParallelCpuBackend(CpuBackend):
    """A `CpuBackend` that gives half of a frame's canvases to a second thread, unless they pass features on."""

    def __init__(self, model: Model, size: Size, stopwatch: Stopwatch, *, is_paired: bool) -> None:
        super().__init__(model, size, stopwatch, is_paired=is_paired)
        self._model = model
        self._size = size
        self._can_share = has_core_for_each_worker() and (is_paired or not model.spec.states)

    def infer(
        self,
        canvases: Sequence[Canvas],
        passes: Sequence[Sequence[Pass]],
        limits: Limits,
        heads: list[Heads] | None = None,
    ) -> list[CanvasOutput]:
        half = len(canvases) // 2
        if not (half and self._can_share and heads is None):
            return super().infer(canvases, passes, limits, heads)
        own, other = self._workers
        first, second, odd = slice(half), slice(half, 2 * half), slice(2 * half, None)
        later = _second_thread.submit(other.infer, canvases[second], passes[second], limits)
        outputs = own.infer(canvases[first], passes[first], limits)
        with self._stopwatch("network"):
            outputs += later.result()
        return outputs + super().infer(canvases[odd], passes[odd], limits)

    @cached_property
    def _workers(self) -> list[CpuBackend]:
        """The back ends of the two threads. Only the first is timed, so that the stages add up to the frame's time."""
        return [
            CpuBackend(self._model, self._size, stopwatch, threads_per_worker(), is_paired=self._is_paired)
            for stopwatch in (self._stopwatch, None)
        ]
