"""The MQTT publisher. Every alert goes into the outbox, and leaves it only when the broker has accepted it."""

import logging
import math
import sys
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from pydantic import ValidationError

from drone_edge.alerts.engine import TrackAlert
from drone_edge.alerts.events import EventBuilder, outgoing_event
from drone_edge.broker import Broker
from drone_edge.contract import AlertEvent
from drone_edge.core.backoff import backoff_s
from drone_edge.delivery.connection import Acknowledged, Connected, ConnectionEvent
from drone_edge.delivery.inbox import AlertToStore, Inbox, InboxItem, RetainedChanged, SnapshotToStore
from drone_edge.delivery.outbox import Outbox, StoredMessage
from drone_edge.delivery.session import MqttSession
from drone_edge.delivery.storage import Storage

log = logging.getLogger(__name__)

WINDOW = 10  # messages awaiting acknowledgement; few brokers allow less
LIVE_S = 30.0  # alerts younger than this go ahead of a backlog
POSTPONE_S = 30.0  # for an alert that is too large for the broker
MAX_POSTPONED = 100
STUCK_S = 3.0
_TICK_S = 0.1
_DISCONNECT_S = 0.5
_BATCH = 256  # items of the inbox between two waits for the disk


@dataclass
class _Progress:
    """How far the messages of one outbox have got. Their ids mean nothing in any other outbox."""

    outbox: Outbox
    in_flight: dict[int, StoredMessage] = field(default_factory=dict)  # by packet id
    finished: list[int] = field(default_factory=list)  # to be removed from the outbox
    live: deque[tuple[int, float]] = field(default_factory=deque)  # recent alerts, each with the time it was stored
    postponed: dict[int, float] = field(default_factory=dict)  # each with the time of its next try


class Publisher:
    """Stores and publishes a node's messages on the thread that calls `run`. No other public method blocks.

    `on_stored` gets each alert once the disk has it.
    `on_delivered` gets the monotonic times of an alert's frame and of the broker's answer.
    """

    def __init__(
        self,
        topic: str,
        broker: Broker,
        storage: Storage,
        on_stored: Callable[[AlertEvent], None],
        on_delivered: Callable[[float, float], None] = lambda *_: None,
        *,
        require_subscriber: bool = True,
    ) -> None:
        self.raised = Counter(new=0, update=0, end=0)
        self.delivered = 0
        self._topic = topic
        self._broker = broker
        self._storage = storage
        self._on_stored = on_stored
        self._on_delivered = on_delivered
        self._require_subscriber = require_subscriber
        self._inbox = Inbox()
        self._session = MqttSession(broker, topic, self._inbox.put)
        self._last_progress = _Progress(storage.outbox)
        self._refused_snapshots = 0
        self._suspect: StoredMessage | None = None  # the largest message in flight when the last connection ended
        self._unsynced: list[AlertEvent] = []
        self._refusal: str | None = None
        self._refusals = 0
        self._next_try_s = 0.0
        self._inbox_read_s = time.monotonic()
        self._stop_by_s = math.inf

    @property
    def is_connected(self) -> bool:
        return self._session.is_connected

    @property
    def dropped_alerts(self) -> int:
        """How many alerts found no room in memory while the disk hung."""
        return self._inbox.refused[AlertToStore]

    @property
    def dropped_snapshots(self) -> int:
        """How many snapshots found no room in memory, or were refused by the broker."""
        return self._inbox.refused[SnapshotToStore] + self._refused_snapshots

    def causes(self) -> list[str]:
        """Return the reasons why alerts are not getting through."""
        causes = [fault] if (fault := self._session.fault or self._refusal) else []
        if self._last_progress.postponed:
            causes.append(f"an alert is over the size limit of {self._broker}")
        if self._is_stuck:
            causes.append("a slow disk is holding up alerts")
        return causes

    def send_alert(self, alert: TrackAlert, builder: EventBuilder) -> None:
        """Number an alert, store it, and publish it on `alerts`."""
        self._inbox.put(AlertToStore(alert, builder))

    def send_snapshot(self, track_id: str, jpeg: bytes) -> None:
        """Store a snapshot, and publish it once no alert is waiting."""
        self._inbox.put(SnapshotToStore(track_id, jpeg))

    def send_once(self, subtopic: str, payload: str) -> None:
        """Publish at QoS 0, on the caller's thread and without the outbox. It is dropped while there is no broker."""
        self._session.publish_once(subtopic, payload)

    def retain(self, subtopic: str, payload: str) -> None:
        """Publish a retained message now, and again on every new connection."""
        self._session.retained[subtopic] = payload
        if self._is_stuck:
            self._session.publish_once(subtopic, payload, retain=True)
        self._inbox.put(RetainedChanged(subtopic))

    def stop(self, within_s: float) -> None:
        """End `run` once all that was sent before is delivered, or after this long."""
        self._stop_by_s = time.monotonic() + within_s

    def run(self) -> None:
        """Publish until `stop`."""
        while True:
            is_stopping = self._stop_by_s < math.inf  # read first, so that all that came before it is in the inbox
            self._session.poll()
            has_more = self._read_inbox(0 if is_stopping and not self._storage.outbox.backlog else _TICK_S)
            self._send_waiting()
            self._sync()
            self._remove_finished()
            self._storage.recover()
            is_done = not self._storage.outbox.backlog or time.monotonic() >= self._stop_by_s
            if is_stopping and is_done and not has_more:
                break
        self._disconnect()

    @property
    def _is_stuck(self) -> bool:
        return time.monotonic() - self._inbox_read_s > STUCK_S

    @property
    def _progress(self) -> _Progress:
        """The progress of the present outbox, which `Storage` replaces when the disk fails or recovers."""
        if self._last_progress.outbox is not self._storage.outbox:
            self._last_progress = _Progress(self._storage.outbox)
        return self._last_progress

    def _read_inbox(self, timeout_s: float) -> bool:
        """Handle a batch of the inbox, and return whether more may be waiting."""
        count = 0
        for item in self._inbox.take(_BATCH, timeout_s):
            self._handle(item)
            count += 1
        self._inbox_read_s = time.monotonic()
        return count == _BATCH

    def _handle(self, item: InboxItem) -> None:
        match item:
            case AlertToStore(alert, builder):
                self._store_alert(alert, builder)
            case SnapshotToStore(track_id, jpeg):
                self._storage.use(lambda outbox: outbox.add_snapshot(track_id, jpeg))
            case RetainedChanged(subtopic):
                self._session.publish_retained(subtopic)
            case _:
                self._handle_event(item)

    def _store_alert(self, alert: TrackAlert, builder: EventBuilder) -> None:
        make_event = partial(builder.alert_event, alert)
        message_id, event = self._storage.use(lambda outbox: outbox.add_alert(make_event, alert.time_s))
        self._progress.live.append((message_id, time.monotonic()))
        self._unsynced.append(event)
        self.raised[alert.kind] += 1
        self._next_try_s = 0.0

    def _sync(self) -> None:
        if self._unsynced:
            self._storage.use(Outbox.sync)
        for event in self._unsynced:
            self._on_stored(event)
        self._unsynced.clear()

    def _remove_finished(self) -> None:
        if finished := self._progress.finished:
            self._storage.use(lambda outbox: outbox.remove(self._progress.finished))
            finished.clear()

    def _send_waiting(self) -> None:
        now = time.monotonic()
        progress = self._progress
        while progress.live and now - progress.live[0][1] > LIVE_S:
            progress.live.popleft()
        progress.postponed = {message_id: due_s for message_id, due_s in progress.postponed.items() if due_s > now}
        is_paused = now < self._next_try_s or len(progress.postponed) >= MAX_POSTPONED
        if is_paused or not (self._session.is_connected and progress.outbox.backlog):
            return
        skipped = [*(message.id for message in progress.in_flight.values()), *progress.finished, *progress.postponed]
        live_from = progress.live[0][0] if progress.live else sys.maxsize
        room = WINDOW - len(progress.in_flight)
        for message in self._storage.use(lambda outbox: outbox.waiting(room, live_from, skipped)):
            if not message.is_snapshot:
                self._send(message, "alerts", self._alert_payload(message, now))
            elif not progress.in_flight:  # an alert in flight may yet be refused
                self._send(message, f"snapshots/{message.track_id}", message.payload)

    def _alert_payload(self, message: StoredMessage, now_s: float) -> bytes:
        try:
            stored = AlertEvent.model_validate_json(message.payload)
        except ValidationError:  # a damaged row goes as it is, so that the centre can report it
            return message.payload
        delay_s = None if message.captured_s is None else now_s - message.captured_s
        return outgoing_event(stored, self._topic, delay_s).model_dump_json().encode()

    def _send(self, message: StoredMessage, subtopic: str, payload: bytes) -> None:
        if packet_id := self._session.publish(subtopic, payload):
            self._progress.in_flight[packet_id] = message
        else:
            self._skip_too_large(message)

    def _skip_too_large(self, message: StoredMessage) -> None:
        """Let the messages behind one that is too large for the broker go on."""
        if message.is_snapshot:
            log.warning("dropped a snapshot that the broker does not take")
            self._progress.finished.append(message.id)
            self._refused_snapshots += 1
        else:
            self._progress.postponed[message.id] = time.monotonic() + POSTPONE_S

    def _handle_event(self, event: ConnectionEvent) -> None:
        if not self._session.handle(event):
            return
        in_flight = self._progress.in_flight
        if isinstance(event, Connected):
            self._next_try_s = 0.0
        elif isinstance(event, Acknowledged):
            if message := in_flight.pop(event.packet_id, None):
                self._handle_answer(message, event)
        elif in_flight:
            # Some brokers hang up on a large message without stating a limit, so the largest gets two tries.
            largest = max(in_flight.values(), key=lambda message: len(message.payload))
            if largest == self._suspect:
                self._skip_too_large(largest)
            self._suspect = largest
            in_flight.clear()

    def _handle_answer(self, message: StoredMessage, answer: Acknowledged) -> None:
        if answer.is_too_large:
            self._skip_too_large(message)
        elif message.is_snapshot:  # if a refused one were kept, it would only fill the outbox
            self._progress.finished.append(message.id)
            self._refused_snapshots += answer.reason.is_failure
        elif refusal := answer.refusal(self._require_subscriber):
            self._back_off(f"{refusal} on {self._broker}")
        else:
            self._note_delivered(message, answer.time_s)

    def _back_off(self, refusal: str) -> None:
        if refusal != self._refusal:
            log.warning("%s; queueing alerts", refusal)
        self._refusal = refusal
        self._next_try_s = time.monotonic() + backoff_s(self._refusals)
        self._refusals += not self._progress.in_flight  # a window of refusals counts once

    def _note_delivered(self, message: StoredMessage, answered_s: float) -> None:
        if self._refusal:
            log.info("delivering alerts again")
        self._refusal = None
        self._refusals = 0
        self._next_try_s = 0.0
        self._progress.finished.append(message.id)
        self.delivered += 1
        if message.captured_s is not None:
            self._on_delivered(message.captured_s, answered_s)

    def _disconnect(self) -> None:
        self._storage.recover(now=True)
        self._session.retained["availability"] = "stopped"
        self._session.publish_retained("availability")
        deadline = time.monotonic() + _DISCONNECT_S
        while not self._session.is_all_answered and time.monotonic() < deadline:
            self._read_inbox(_TICK_S)
        self._session.close(with_will=False)
        self._sync()
        self._remove_finished()
        if (backlog := self._storage.outbox.backlog) and self._storage.fault:
            log.warning("%d undelivered messages are lost, as the outbox could not be stored", backlog)
        elif backlog:
            log.warning("%d undelivered messages stay queued for the next run", backlog)
