"""Hand a camera's newest frame to its reader, and spend nothing on the frames that the reader will not take."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from statistics import median

from drone_edge.core.frame import Frame

_RECENT = 8

MakeFrame = Callable[[], Frame | None]  # converts and copies a frame, or gives None if that fails


class Pace:
    """Predicts which frame a reader will take, from how long its recent frames took it."""

    def __init__(self) -> None:
        self._turns_s: deque[float] = deque(maxlen=_RECENT)
        self._arrived_s: float | None = None
        self._gaps_s: deque[float] = deque(maxlen=_RECENT)
        self._taken_s: float | None = None  # while the reader is busy

    def note_taken(self, now_s: float) -> None:
        self._taken_s = now_s

    def note_return(self, now_s: float) -> None:
        if self._taken_s is not None:
            self._turns_s.append(now_s - self._taken_s)
        self._taken_s = None

    def note_arrival(self, now_s: float) -> bool:
        """Record a new frame. Return whether the reader is busy, and due back before the frame after it."""
        if self._arrived_s is not None:
            self._gaps_s.append(now_s - self._arrived_s)
        self._arrived_s = now_s
        if self._taken_s is None or not self._gaps_s:
            return False
        # The longest turn, because a reader that comes late wastes a copy, and one that comes early only waits for it.
        due_s = self._taken_s + max(self._turns_s, default=math.inf)
        return 0 <= due_s - now_s < median(self._gaps_s)


class NewestFrame:
    """Holds one frame, as the decoder left it. One thread calls `offer`, and another `take`.

    The frame that the reader is due to take is made at once, while the reader is still busy. Any other is made by the
    reader itself, if it takes it after all.
    """

    def __init__(self) -> None:
        self.dropped = 0
        self.stopped = threading.Event()
        self._newest: Frame | MakeFrame | None = None
        self._is_reader_waiting = False
        self._pace = Pace()
        self._changed = threading.Condition()
        self._making = threading.Lock()  # apart from `_changed`, so that a hung copy cannot block `stop`

    @property
    def is_finished(self) -> bool:
        return self.stopped.is_set() and self._newest is None

    def offer(self, frame: Frame | MakeFrame) -> None:
        """Replace the frame."""
        with self._changed:
            self.dropped += self._newest is not None
            self._newest = frame
            self._is_reader_waiting = False
            is_due = self._pace.note_arrival(time.monotonic())
            self._changed.notify_all()
        if is_due:
            self.make()

    def make(self) -> None:
        """Convert and copy the waiting frame now. After this, nothing refers to the decoder's buffers."""
        with self._making:
            if callable(self._newest):
                self._newest = self._newest()

    def take(self, timeout_s: float) -> Frame | None:
        """Remove and return the frame. Return None if none comes in time, or after `stop`."""
        with self._changed:
            self._pace.note_return(time.monotonic())
            if self._newest is None:
                self._is_reader_waiting = True
                self._changed.notify_all()
            if not self._changed.wait_for(lambda: self._newest or self.stopped.is_set(), timeout_s):
                return None
        with self._making:
            with self._changed:
                newest, self._newest = self._newest, None
                if newest:
                    self._pace.note_taken(time.monotonic())
            return newest() if callable(newest) else newest

    def wait_for_reader(self, timeout_s: float) -> bool:
        """Wait until the reader asks for a frame that is not there yet, or until `stop`. Return whether it came."""
        with self._changed:
            return self._changed.wait_for(lambda: self._is_reader_waiting or self.stopped.is_set(), timeout_s)

    def wake(self) -> None:
        """Make `take` look at its time limit again."""
        with self._changed:
            self._changed.notify_all()

    def stop(self) -> None:
        self.stopped.set()
        self.wake()
