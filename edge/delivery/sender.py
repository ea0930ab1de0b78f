"""Offer the outbox's messages to the broker, until it accepts each."""

import logging
import time
from collections.abc import Callable
from itertools import islice

from drone_edge.alerts.events import outgoing_payload
from drone_edge.contract import ALERT_CONTENT_TYPE
from drone_edge.core.backoff import backoff_s
from drone_edge.delivery.connection import Acknowledged, Connected, ConnectionEvent, Disconnected
from drone_edge.delivery.outbox import Entry
from drone_edge.delivery.session import MqttSession
from drone_edge.delivery.storage import Storage

log = logging.getLogger(__name__)

POSTPONE_S = 30.0  # for an alert that is too large for the broker
MAX_POSTPONED = 100
SNAPSHOT_TRIES = 3  # some brokers hang up on a large message and give no reason
_READ_AHEAD = 100


class Sender:
    """Publishes alerts on `alerts`, live ones first, and then snapshots.

    `needs_subscriber` says whether an alert is offered again if the broker says that nobody subscribes.
    `on_delivered` gets the monotonic times of an alert's frame and of the broker's answer.
    """

    def __init__(
        self,
        session: MqttSession,
        storage: Storage,
        needs_subscriber: Callable[[], bool],
        on_delivered: Callable[[float, float], None],
    ) -> None:
        self.delivered = 0
        self.refused_snapshots = 0
        self._session = session
        self._storage = storage
        self._outbox = storage.outbox
        self._needs_subscriber = needs_subscriber
        self._on_delivered = on_delivered
        self._in_flight: dict[int, Entry] = {}  # by packet id
        self._postponed: dict[Entry, float] = {}  # each with the time of its next try
        self._snapshot_tries: dict[Entry, int] = {}  # of the last snapshot that was in flight when a connection ended
        self._refusal: str | None = None
        self._refusals = 0
        self._next_try_s = 0.0

    def causes(self) -> list[str]:
        """Return why the broker is not accepting alerts. Any thread may call it."""
        causes = [refusal] if (refusal := self._refusal) and self._session.is_connected else []
        if self._postponed:
            causes.append(f"an alert is over the size limit of {self._session.broker}")
        return causes

    def try_at_once(self) -> None:
        """End the wait that followed a refusal."""
        self._next_try_s = 0.0

    def poll(self) -> None:
        """Publish as many messages as there is room for."""
        now = time.monotonic()
        self._postponed = {entry: due_s for entry, due_s in self._postponed.items() if due_s > now}
        is_paused = now < self._next_try_s or len(self._postponed) >= MAX_POSTPONED
        if is_paused or self._session.room <= 0 or not self._outbox.backlog:
            return
        skipped = {*self._in_flight.values(), *self._postponed}
        can_read = self._storage.can_read

        def is_offered(entry: Entry) -> bool:
            return entry not in skipped and (can_read or entry.payload is not None)

        entries = list(islice(filter(is_offered, self._outbox.unsent_alerts()), _READ_AHEAD))
        if not (entries or self._in_flight):  # an alert in flight may yet be refused
            entries = list(islice(filter(is_offered, self._outbox.unsent_snapshots()), 1))
        self._storage.fetch(entries)
        waiting_tracks = set()
        for entry in entries:
            if self._session.room <= 0:
                break
            if entry.payload is None or entry.track_id in waiting_tracks:
                waiting_tracks.add(entry.track_id)
            else:
                self._send(entry, entry.payload, now)

    def handle(self, event: ConnectionEvent) -> None:
        """Act on an event of the present connection."""
        if isinstance(event, Connected):
            self.try_at_once()
        elif isinstance(event, Acknowledged) and (entry := self._in_flight.pop(event.packet_id, None)):
            self._handle_answer(entry, event)
        elif isinstance(event, Disconnected):
            for packet_id, entry in self._in_flight.items():
                if entry.is_snapshot:  # only one is in flight at a time
                    self._snapshot_tries = {entry: self._snapshot_tries.get(entry, 0) + 1}
                if packet_id == self._session.oversized_id or self._snapshot_tries.get(entry) == SNAPSHOT_TRIES:
                    self._skip(entry)
            self._in_flight.clear()

    def _send(self, entry: Entry, payload: bytes, now_s: float) -> None:
        if entry.is_snapshot:
            packet_id = self._session.publish(f"snapshots/{entry.track_id}", payload)
        else:
            payload = outgoing_payload(payload, self._session.topic, entry.captured_s, now_s)
            packet_id = self._session.publish("alerts", payload, content_type=ALERT_CONTENT_TYPE)
        if packet_id:
            self._in_flight[packet_id] = entry
        else:
            self._skip(entry)

    def _skip(self, entry: Entry) -> None:
        """Let the others go ahead of a message that the broker does not take."""
        if entry.is_snapshot:
            log.warning("the broker does not take the snapshot of track %s", entry.track_id)
            self._outbox.mark_sent(entry, time.monotonic())  # a centre can still ask for it
            self.refused_snapshots += 1
        else:
            self._postponed[entry] = time.monotonic() + POSTPONE_S

    def _handle_answer(self, entry: Entry, answer: Acknowledged) -> None:
        if answer.is_too_large or (entry.is_snapshot and answer.reason.is_failure):
            self._skip(entry)
        elif entry.is_snapshot:
            self._outbox.mark_sent(entry, answer.time_s)
        elif answer.reason.is_failure:
            self._back_off(f"alerts are refused ({answer.reason}) on {self._session.broker}")
        elif answer.has_no_subscribers and self._needs_subscriber():
            self._back_off(f"nobody subscribes to alerts on {self._session.broker}")
        else:
            self._note_delivered(entry, answer.time_s)

    def _back_off(self, refusal: str) -> None:
        if refusal != self._refusal:
            log.warning("%s; queueing alerts", refusal)
        self._refusal = refusal
        self._next_try_s = time.monotonic() + backoff_s(self._refusals)
        self._refusals += not self._in_flight  # a window of refusals counts once

    def _note_delivered(self, entry: Entry, answered_s: float) -> None:
        if self._refusal:
            log.info("delivering alerts again")
        self._refusal = None
        self._refusals = 0
        self.try_at_once()
        self._outbox.mark_sent(entry, answered_s)
        self.delivered += 1
        if entry.captured_s is not None:
            self._on_delivered(entry.captured_s, answered_s)
