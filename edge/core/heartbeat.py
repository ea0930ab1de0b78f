"""Notice that a thread's loop has hung."""


class Heartbeat:
    """A loop's sign of life: one thread beats, and a supervisor checks that the beats go on.

    The supervisor adds up its own waits, so time in which the whole process was frozen does not count.
    """

    def __init__(self, within_s: float) -> None:
        self._beat = [within_s]  # a list, so that each beat is a new object
        self._checked_beat = self._beat
        self._silent_s = 0.0

    def beat(self, within_s: float) -> None:
        """Promise the next beat within this many seconds."""
        self._beat = [within_s]

    def is_overdue(self, waited_s: float) -> bool:
        """Return whether the promised beat is late. `waited_s` is the supervisor's wait since its last call."""
        beat = self._beat
        self._silent_s = self._silent_s + waited_s if beat is self._checked_beat else 0.0
        self._checked_beat = beat
        return self._silent_s > beat[0]
