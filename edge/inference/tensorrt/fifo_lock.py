"""A lock that is granted in the order asked for."""

import threading


class FifoLock:
    """A fair lock: threads get it in the order in which they asked.

    An ordinary lock would let a camera with many canvases take it again and again while the others wait.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._next_ticket = 0
        self._serving = 0

    def __enter__(self) -> None:
        with self._changed:
            ticket = self._next_ticket
            self._next_ticket += 1
            self._changed.wait_for(lambda: self._serving == ticket)

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._serving += 1
            self._changed.notify_all()
