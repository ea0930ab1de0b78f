"""A thread for jobs that may wait for the disk."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")


class Worker:
    """Runs one job at a time, and hands its outcome back to the thread that calls `poll`.

    `wake` is called when a job ends. Unlike an executor's, this thread cannot keep the process from ending.
    """

    def __init__(self, name: str, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._running: tuple[Future[Any], Callable[[Future[Any]], None]] | None = None
        self._started_s = 0.0
        threading.Thread(target=self._run, name=name, daemon=True).start()

    @property
    def is_busy(self) -> bool:
        return self._running is not None

    @property
    def busy_s(self) -> float:
        """How long the present job has taken, or 0 if there is none."""
        return time.monotonic() - self._started_s if self._running else 0.0

    def start(self, job: Callable[[], Result], on_done: Callable[[Future[Result]], None]) -> None:
        """Start a job. The worker must not be busy."""
        future: Future[Result] = Future()
        self._started_s = time.monotonic()
        self._running = future, on_done
        self._jobs.put((job, future))

    def poll(self, *, wait: bool = False) -> None:
        """Call the job's `on_done` if it has ended, or with `wait`, when it ends."""
        if self._running and (wait or self._running[0].done()):
            future, on_done = self._running
            future.exception()
            on_done(future)
            self._running = None

    def close(self) -> None:
        self._jobs.put(None)

    def _run(self) -> None:
        for job, future in iter(self._jobs.get, None):
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)
            self._wake()
