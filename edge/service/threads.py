"""Start the service's threads, and collect their failures."""

import threading
import time
from collections.abc import Callable, Iterable


class ThreadGroup:
    """Starts daemon threads, so that a hung driver or a long engine build cannot keep the process from ending."""

    def __init__(self) -> None:
        self.failures: list[BaseException] = []

    def start(self, name: str, work: Callable[[], None]) -> threading.Thread:
        """Run `work` on a new thread. Whatever it raises is added to `failures`."""
        thread = threading.Thread(target=self._run, args=[work], name=name, daemon=True)
        thread.start()
        return thread

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            self.failures.append(error)


def join_all(threads: Iterable[threading.Thread], within_s: float) -> None:
    """Wait for threads to end, for this long in all."""
    deadline = time.monotonic() + within_s
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
