"""Estimate how far a node's clock is behind this computer's."""

import math

from drone_edge.contract import Health

_JITTER_S = 1.0
_LONGEST_DELAY_S = 600.0  # a greater change can only be a step of one of the clocks
_CONFIRM_S = 5.0


class ClockOffset:
    """Takes the offset from when health reports arrive.

    A delayed report makes the offset seem greater. So a rise counts only once a later report agrees.
    """

    def __init__(self) -> None:
        self.offset_s = -math.inf
        self._run_id: str | None = None
        self._made_s = -math.inf  # the last report's time, by the node's clock
        self._rise: tuple[float, float] | None = None  # an offset that is not yet believed, and when it was first seen

    def update(self, health: Health, received_s: float) -> None:
        """Take a health report that is not a retained one."""
        made_s = health.time.timestamp()
        offset_s = received_s - made_s
        may_be_delay = _JITTER_S < offset_s - self.offset_s < _LONGEST_DELAY_S
        is_same_clock = health.run_id == self._run_id and made_s >= self._made_s
        self._run_id = health.run_id
        self._made_s = made_s
        if not self._rise or abs(offset_s - self._rise[0]) > _JITTER_S:
            self._rise = offset_s, received_s
        if not (may_be_delay and is_same_clock) or received_s - self._rise[1] >= _CONFIRM_S:
            self.offset_s = offset_s
