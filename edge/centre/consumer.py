"""Receive each alert once, confirm it, and recover or report those that went missing."""

import logging
import queue
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from drone_edge.broker import Broker
from drone_edge.centre.incidents import incident_topic
from drone_edge.centre.messages import (
    Alert,
    Gap,
    Incident,
    Message,
    MessageParser,
    Report,
    Snapshot,
    node_of,
    read_reply,
)
from drone_edge.centre.receipts import ReceiptSender
from drone_edge.centre.session import Session
from drone_edge.centre.subscriber import WINDOW, RawMessage, Subscriber, Topics
from drone_edge.centre.track_process import TrackProcess
from drone_edge.centre.track_stream import TrackStream
from drone_edge.contract import CENTRE_LEVEL, ROOT, Health, Info, Name, Receipt, Reply
from drone_edge.core.errors import InputError, describe

log = logging.getLogger(__name__)

_GAP_CHECK_INTERVAL_S = 1.0
_SEND_INTERVAL_S = 0.01  # of receipts, while messages are read one at a time
_REPLAYED_PER_BATCH = 50  # a live alert waits for the batch that is being stored
# Status is sent at QoS 0 so that it never takes an alert's place in the broker's queue.
_DEFAULT_QOS_BY_TOPIC = {"alerts": 1, "health": 0}
_ALL_QOS_BY_TOPIC = _DEFAULT_QOS_BY_TOPIC | {"snapshots/+": 1, "availability": 0, "info": 0}


class _Item(NamedTuple):
    """A message to read. A reply gives one for each alert and snapshot in it, and then one for itself."""

    raw: RawMessage
    is_replayed: bool = False
    reply: Reply | None = None


class Consumer:
    """Subscribes to the nodes' messages, drops duplicate alerts and reports gaps.

    It connects in the background, and reconnects by itself. Only one thread may read it.
    With a `session` file it confirms the alerts to their nodes under its `name`, and asks for those that it lacks.
    With `incidents`, it also receives what the console says of each incident.
    Consumers of one `group` share the alerts between them, so none of them can confirm alerts or detect a gap.
    With `tracks_in_subprocess`, a child process reads the `tracks` messages, so that they delay alerts less.
    """

    def __init__(
        self,
        broker: Broker,
        *,
        session: Path | None = None,
        site: str | None = None,
        node: str | None = None,
        group: str | None = None,
        everything: bool = False,
        incidents: bool = False,
        name: str | None = None,
        tracks_in_subprocess: bool = False,
    ) -> None:
        names = _checked_names(site=site, node=node, group=group)
        self._session = Session(session)
        self._is_shared = bool(group)
        self._confirms = bool(session) and not group
        self._wants_snapshots = self._confirms and everything
        self._parser = MessageParser()
        self._replayed: deque[_Item] = deque()  # what replies have brought. It waits behind live messages
        self._unacknowledged: list[_Item] = []
        self._connection_id = 0
        self._gaps_checked_s = time.monotonic()
        self._sent_s = 0.0
        topics = self._topics(_ALL_QOS_BY_TOPIC if everything else _DEFAULT_QOS_BY_TOPIC, names, incidents)
        self._subscriber = Subscriber(broker, topics, self._session.client_id, is_persistent=bool(session))
        stream_type = TrackProcess if tracks_in_subprocess else TrackStream
        self._stream = stream_type(broker, _node_topic(names), self._subscriber.wake_reader) if everything else None
        self._logged_tracks_fault: str | None = None
        full_name = f"{name or Path(sys.argv[0]).name} on {socket.gethostname()}"
        self._receipts = ReceiptSender(self._session, full_name, self._publish_receipt, wants_info=everything)

    @property
    def fault(self) -> str | None:
        """Why no message can arrive, or None while there is evidence that they can."""
        return self._subscriber.fault

    @property
    def tracks_fault(self) -> str | None:
        """Why `tracks` messages and close-ups are being missed while alerts are not, if that is so."""
        return self._stream.fault if self._stream and not self.fault else None

    @property
    def has_backlog(self) -> bool:
        """Whether alerts that a node has sent again are waiting for a later batch."""
        return bool(self._replayed)

    def require_subscription(self, timeout_s: float = 10.0) -> None:
        """Wait for the broker's first answer, and raise unless it accepts the subscription.

        It also waits a moment for the proof that the consumer can read. Without that, `fault` stays set.
        """
        self._subscriber.require_subscription(timeout_s)
        if self._stream:
            self._stream.answered.wait(timeout_s)

    def missing_counts(self) -> dict[str, int]:
        """Return, for each node, how many alerts of the last day are overdue or lost."""
        return self._session.sequences.missing_counts(time.time())

    def messages(self, stop: threading.Event | None = None) -> Iterator[Message]:
        """Yield messages until `stop` is set. Each is acknowledged when the next is asked for."""
        while not (stop and stop.is_set()):
            with self.batch(limit=1) as messages:
                yield from messages

    @contextmanager
    def batch(
        self, timeout_s: float = 0.2, limit: int = 2 * WINDOW, *, with_tracks: bool = True
    ) -> Iterator[list[Message]]:
        """Yield a list of the messages that have arrived, which may be empty.

        They are acknowledged and confirmed if the block succeeds. If it raises, the next batch has them again.
        Tracks and close-ups fill the room that the others leave. Without `with_tracks`, they wait for `take_tracks`.
        """
        self._take_arrivals(timeout_s if not self._stream or self._stream.is_empty else 0, limit)
        items = self._unacknowledged
        if self._stream and with_tracks:
            items += map(_Item, self._stream.take(limit - len(items)))
        read_up_to_s = items[-1].raw.received_s if items else time.time()
        if self._replayed:
            read_up_to_s = min(read_up_to_s, self._replayed[0].raw.received_s)
        with self._session.transaction():
            yield [*(message for item in items for message in self._read(item)), *self._new_gaps(read_up_to_s)]
        self._confirm(read_up_to_s)
        self._log_tracks_fault()

    def unacknowledged(self) -> Iterator[Message]:
        """Yield the messages of a batch that has failed, duplicates included. This does not use the disk."""
        parser = MessageParser()
        for raw, _, reply in self._unacknowledged:
            if not reply and (message := parser.read(raw.topic, raw.payload, raw.received_s)):
                yield message

    def take_tracks(self, limit: int) -> list[Message]:
        """Return some of the `tracks` messages and close-ups that have arrived. This never waits."""
        taken = self._stream.take(limit) if self._stream else []
        return [message for raw in taken for message in self._read(_Item(raw))]

    def close(self) -> None:
        if self._confirms:
            self._receipts.flush()
        if self._stream:
            self._stream.close()
        self._subscriber.close()
        self._session.close()

    def __enter__(self) -> "Consumer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _topics(self, qos_by_topic: dict[str, int], names: dict[str, str], incidents: bool) -> Topics:
        node_topic = _node_topic(names)
        group_prefix = f"$share/{names['group']}/" if "group" in names else ""
        nodes = {f"{group_prefix if qos else ''}{node_topic}/{topic}": qos for topic, qos in qos_by_topic.items()}
        if incidents:
            nodes[group_prefix + incident_topic(names.get("site", "+"))] = 1
        probe = f"{ROOT}/{names.get('site', CENTRE_LEVEL)}/{CENTRE_LEVEL}/requests"
        replies = f"{node_topic}/replies/{self._session.client_id}" if self._confirms else None
        return Topics(nodes, probe, replies, self._session.outdated_topics([*nodes, probe, *filter(None, [replies])]))

    def _take_arrivals(self, timeout_s: float, limit: int) -> None:
        items = self._unacknowledged
        with suppress(queue.Empty):
            while len(items) < limit and len(self._replayed) < WINDOW:
                raw = self._subscriber.inbox.get(not (items or self._replayed), timeout_s)
                if raw and (reply := read_reply(raw.topic, raw.payload)):
                    self._replayed += _unpack(raw, reply)
                elif raw:
                    items.append(_Item(raw))
                timeout_s = 0
        room = min(limit - len(items), len(self._replayed), _REPLAYED_PER_BATCH)
        items += [self._replayed.popleft() for _ in range(room)]

    def _confirm(self, read_up_to_s: float) -> None:
        """Acknowledge the batch to the broker, and send the nodes the receipts that are due."""
        for item in self._unacknowledged:
            self._subscriber.acknowledge(item.raw)
        self._unacknowledged.clear()
        self._subscriber.poll()
        is_idle = not self._replayed and self._subscriber.inbox.empty()
        if self._confirms and (is_idle or time.monotonic() - self._sent_s > _SEND_INTERVAL_S):
            self._receipts.send_due(read_up_to_s)
            self._sent_s = time.monotonic()

    def _log_tracks_fault(self) -> None:
        fault = self.tracks_fault
        if fault and fault != self._logged_tracks_fault:
            log.warning("%s", fault)
        self._logged_tracks_fault = fault

    def _read(self, item: _Item) -> list[Message]:
        raw = item.raw
        if raw.connection_id > self._connection_id:
            self._connection_id = raw.connection_id
            self._receipts.reset()
        if item.reply:
            return list(self._note_reply(node_of(raw.topic), item.reply, raw.received_s))
        message = self._parser.read(raw.topic, raw.payload, raw.received_s, is_retained=raw.is_retained)
        match message:
            case Alert() | Incident() if not self._session.is_new(message):
                return []
            case Alert() if not self._is_shared:
                self._note_alert(message, is_replayed=item.is_replayed)
            case Snapshot(node, track_id) if self._wants_snapshots:
                self._session.settle_snapshot(node, track_id)
            case Report(node, Health() as health) if not self._is_shared:
                self._note_health(node, health, raw)
            case Report(node, Info()) if self._confirms:
                self._receipts.note_info(node)
        return [message] if message else []

    def _note_alert(self, alert: Alert, *, is_replayed: bool) -> None:
        data = alert.event.data
        self._session.sequences.record_alert(alert, is_replayed=is_replayed)
        if self._confirms:
            self._receipts.note_alert(alert)
        if self._wants_snapshots and alert.kind == "new" and not data.test:
            self._session.expect_snapshot(alert.node, data.track_id, alert.received_s)

    def _note_health(self, node: str, health: Health, raw: RawMessage) -> None:
        if self._confirms:
            self._receipts.note_health(node, health)
        if raw.is_retained:  # it may be out of date
            return
        for held in health.log:
            self._session.sequences.record_held(node, held, raw.received_s)
        if raw.connection_id == self._subscriber.connection_id:
            age_s = max(time.time() - raw.received_s, 0)
            self._subscriber.check.note_delivered(node, health.run_id, health.delivered, age_s)

    def _note_reply(self, node: str, reply: Reply, received_s: float) -> Iterator[Gap]:
        sequences = self._session.sequences
        sequences.record_reply(node)
        self._receipts.note_reply(node, reply)
        for held in reply.log:
            sequences.record_held(node, held, received_s)
        for numbers in reply.skipped:
            sequences.record_skipped(node, numbers)
        for numbers in reply.lost:
            yield from sequences.record_lost(node, numbers, received_s)
        for track_id in reply.snapshots:
            self._session.settle_snapshot(node, track_id)
        for track_id in reply.later_snapshots:
            self._session.postpone_snapshot(node, track_id, received_s)

    def _new_gaps(self, read_up_to_s: float) -> list[Gap]:
        """Return the new gaps, but none while the missing alerts may still be waiting, here or at the broker."""
        if self._subscriber.connection_fault or time.monotonic() - self._gaps_checked_s < _GAP_CHECK_INTERVAL_S:
            return []
        self._gaps_checked_s = time.monotonic()
        return self._session.sequences.new_gaps(read_up_to_s)

    def _publish_receipt(self, node: str, receipt: Receipt) -> None:
        self._subscriber.publish(f"{ROOT}/{node}/requests", receipt.model_dump_json().encode())


def _unpack(raw: RawMessage, reply: Reply) -> list[_Item]:
    """Return the messages that a reply holds, and then the reply itself."""
    parts = [("alerts", text.encode()) for text in reply.alerts]
    parts += [(f"snapshots/{track_id}", jpeg) for track_id, jpeg in reply.snapshots.items() if jpeg]
    topic = f"{ROOT}/{node_of(raw.topic)}"
    messages = [RawMessage(f"{topic}/{name}", payload, raw.received_s, raw.connection_id) for name, payload in parts]
    return [*(_Item(message, is_replayed=True) for message in messages), _Item(raw, reply=reply)]


def _node_topic(names: dict[str, str]) -> str:
    return f"{ROOT}/{names.get('site', '+')}/{names.get('node', '+')}"


def _checked_names(**names: str | None) -> dict[str, str]:
    try:
        return TypeAdapter(dict[str, Name]).validate_python({key: name for key, name in names.items() if name})
    except ValidationError as error:
        raise InputError(f"bad setting {describe(error)}") from None
