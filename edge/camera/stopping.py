"""Stop a GStreamer pipeline without waiting for one that hangs."""

import threading
from collections.abc import Callable

from drone_edge.core.errors import DroneEdgeError

STOP_S = 1.5
MAX_ABANDONED = 16  # of one camera. Each keeps a few threads and its decoder's memory


class Stopper:
    """Stops one camera's pipelines, each on a thread of its own, and abandons any that takes too long."""

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []

    @property
    def abandoned(self) -> int:
        """How many pipelines have yet to stop."""
        return sum(thread.is_alive() for thread in self._threads)

    def stop(self, close: Callable[[], None]) -> None:
        """Call a pipeline's `close`, and wait a short while for it."""
        thread = threading.Thread(target=close, name="stopping a pipeline", daemon=True)
        thread.start()
        thread.join(STOP_S)
        self._threads = [each for each in (*self._threads, thread) if each.is_alive()]

    def check(self, camera: str) -> None:
        """Raise if so many pipelines hang that only a new process can free them."""
        if self.abandoned >= MAX_ABANDONED:
            raise DroneEdgeError(f"{MAX_ABANDONED} pipelines of {camera} have hung, and only a new process frees them")
