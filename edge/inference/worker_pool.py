"""Detect in two frames of a recording at once, where that gives the same result sooner."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle
from typing import Any

from drone_edge.core.detections import Detections
from drone_edge.core.errors import InputError
from drone_edge.core.frame import Frame
from drone_edge.core.options import Device
from drone_edge.inference.cpu.parallel import WORKERS, has_core_for_each_worker, threads_per_worker
from drone_edge.inference.detector import Detector


def can_share_frames(detector: Detector) -> bool:
    """Return whether workers could take turns at frames like the detector's latest."""
    return detector.is_stateless_on_cpu and has_core_for_each_worker()


def detect_in_parallel(frames: Iterator[Frame], detector: Detector) -> Iterator[tuple[Frame, Detections]]:
    """Yield each frame with its detections, in order. If reading fails, the frames before the fault still come."""
    pending: deque[tuple[Frame, Future[Detections]]] = deque()

    def finished(leaving: int) -> Iterator[tuple[Frame, Detections]]:
        while len(pending) > leaving:
            frame, future = pending.popleft()
            yield frame, future.result()

    options: dict[str, Any] = detector.options.model_dump() | {"device": Device.CPU}
    threads = threads_per_worker()
    with ExitStack() as stack:
        copies = [stack.enter_context(Detector(detector.model, threads=threads, **options)) for _ in range(WORKERS)]
        workers = [(copy, stack.enter_context(ThreadPoolExecutor(1))) for copy in copies]
        try:
            for frame, (copy, thread) in zip(frames, cycle(workers)):
                pending.append((frame, thread.submit(copy.detect, frame)))
                yield from finished(leaving=WORKERS)
        except InputError:
            yield from finished(leaving=0)
            raise
        yield from finished(leaving=0)
