"""Time the stages of a frame."""

import time
from collections import defaultdict
from dataclasses import dataclass


@dataclass(slots=True)
class _Stage:
    """Times a `with` block. A generator with `contextmanager` takes several times as long."""

    name: str
    seconds: dict[str, float]
    started_s: float = 0.0

    def __enter__(self) -> None:
        self.started_s = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds[self.name] += time.perf_counter() - self.started_s


class Stopwatch:
    """Adds up the time of each stage. Use it as `with stopwatch("stage"):`."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = defaultdict(float)

    def lap(self) -> dict[str, float]:
        """Return each stage's seconds since the last call, and start again from zero."""
        seconds = self._seconds
        self._seconds = defaultdict(float)
        return seconds

    def __call__(self, stage: str) -> _Stage:
        return _Stage(stage, self._seconds)
