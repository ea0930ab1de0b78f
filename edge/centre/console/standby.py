"""Tell people of drones while the console's disk fails."""

import logging
import threading
from collections.abc import Iterable, Sequence

from drone_edge.broker import Broker
from drone_edge.centre.airspace import site_of
from drone_edge.centre.consumer import Consumer
from drone_edge.centre.messages import Alert, Message
from drone_edge.centre.notifications import Notice, Notifier, Target
from drone_edge.centre.wording import sighting_text
from drone_edge.core.errors import InputError

log = logging.getLogger(__name__)

_CAUSE = "The console's disk fails, so it cannot show this alert or judge its severity."


class StandbyNotifier:
    """Sends one notice for each track, and keeps everything in memory. One thread calls `poll` and `close`.

    It reads on a connection of its own, because the console's stalls when too many alerts are unacknowledged.
    """

    def __init__(self, broker: Broker, site: str | None, targets: Sequence[Target]) -> None:
        self._broker = broker.with_id_suffix("standby")
        self._site = site
        self._has_targets = bool(targets)
        self._notifier = Notifier(targets, None)
        self._consumer: Consumer | None = None

    def run(self, stop: threading.Event) -> None:
        """Send the notices until `stop` is set."""
        self._notifier.run(stop)

    def poll(self, unstored: Iterable[Message]) -> None:
        """Notify the alerts that could not be stored, and any that have come since. Call it while the disk fails."""
        if not self._has_targets:
            return
        self._notify(unstored)
        try:
            self._consumer = self._consumer or Consumer(self._broker, site=self._site)
        except InputError as error:  # its certificate may be on that disk
            log.error("cannot read further alerts to notify: %s", error)
            return
        with self._consumer.batch(timeout_s=0) as messages:
            self._notify(messages)

    def close(self) -> None:
        """Stop reading until the next `poll`. The notices that wait are still sent."""
        if self._consumer:
            self._consumer.close()
            self._consumer = None

    def _notify(self, messages: Iterable[Message]) -> None:
        self._notifier.send(_notice(message) for message in messages if isinstance(message, Alert))


def _notice(alert: Alert) -> Notice:
    data = alert.event.data
    site = site_of(alert.node)
    title = f"{'Test' if data.test else 'Alarm'}: {data.label} at {site}"
    body = f"Seen by {sighting_text(alert.node, data)}.\n{_CAUSE}"
    return Notice(f"{alert.node}/{data.track_id}", "incident", site, title, body, time_s=alert.captured_s)
