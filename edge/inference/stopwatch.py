"""Time the stages of a frame."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """Adds up the time of each stage. Use it as `with stopwatch("stage"):`."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = defaultdict(float)

    def lap(self) -> dict[str, float]:
        """Return each stage's seconds since the last call, and start again from zero."""
        seconds = self._seconds
        self._seconds = defaultdict(float)
        return seconds

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds[stage] += time.perf_counter() - started
