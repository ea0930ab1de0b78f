"""Judge whether a connection can read. A broker may accept a subscription, and still hide every message."""

import math
import time

PROBE_WAIT_S = 2.0
IDLE_S = 12.0  # any node would have sent a health report by then
HIDDEN_SHOWN_S = 60.0
_ALERT_MARGIN_S = 30.0  # an alert may arrive well before the health report that counts it


class ReadCheck:
    """Collects one connection's evidence. Any message proves that it can read, and so does the echo of a probe."""

    def __init__(self) -> None:
        self.has_read = False
        self.has_echo = False
        self._message_s = -math.inf
        self._alert_s = -math.inf
        self._probed_s = -math.inf
        self._doubted_s = math.inf  # when the first probe was sent that no message has followed
        self._hidden_s = -math.inf
        self._delivered: dict[str, tuple[str | None, float]] = {}  # by each node's last report: its run and count

    @property
    def is_probe_due(self) -> bool:
        """Whether to send a probe. Where none has ever come back, the silence of the nodes proves nothing."""
        now = time.monotonic()
        is_idle = self.has_echo and now - self._message_s > IDLE_S
        return (is_idle or not self.has_read) and now - self._probed_s > PROBE_WAIT_S

    @property
    def is_awaiting_echo(self) -> bool:
        return not self.has_echo and time.monotonic() - self._probed_s < PROBE_WAIT_S

    @property
    def cannot_write(self) -> bool:
        """Whether it reads the nodes' messages, and yet its probe has not come back."""
        return self.has_read and self._probed_s > -math.inf and not (self.has_echo or self.is_awaiting_echo)

    @property
    def fault(self) -> str | None:
        """What shows that messages are hidden, if anything does."""
        now = time.monotonic()
        if now - self._doubted_s > PROBE_WAIT_S:
            return "it cannot read: neither its own probe nor any node's message has come; check the broker's ACL"
        if self._hidden_s > self._alert_s and now - self._hidden_s < HIDDEN_SHOWN_S:
            return "some alerts that a node sent have not come: the broker has lost them, or its ACL hides them"
        return None

    def note_probe(self) -> None:
        self._probed_s = time.monotonic()
        self._doubted_s = min(self._doubted_s, self._probed_s)

    def note_message(self, *, is_alert: bool = False, is_echo: bool = False) -> None:
        self._message_s = time.monotonic()
        self._doubted_s = math.inf
        self.has_read = True
        self.has_echo |= is_echo
        if is_alert:
            self._alert_s = self._message_s

    def note_delivered(self, node: str, run_id: str | None, count: int, age_s: float) -> None:
        """Take a node's count of the alerts that the broker has accepted, from a live report that arrived `age_s` ago.

        The first report is not compared. A node that reconnects repeats one that may be older than this connection.
        """
        earlier_run_id, earlier_count = self._delivered.get(node, (None, math.inf))
        self._delivered[node] = run_id, (count if node in self._delivered else math.inf)
        arrived_s = time.monotonic() - age_s
        if run_id == earlier_run_id and count > earlier_count and arrived_s - self._alert_s > _ALERT_MARGIN_S:
            self._hidden_s = arrived_s
