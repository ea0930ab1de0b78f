"""Receive each alert once, and report those that went missing."""

import logging
import queue
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from paho.mqtt.client import MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from pydantic import TypeAdapter, ValidationError

from drone_edge.broker import KEEPALIVE_S, Broker
from drone_edge.centre.deduplication import Deduplicator
from drone_edge.centre.messages import MAX_PAYLOAD_BYTES, Alert, Gap, Message, MessageParser
from drone_edge.contract import ROOT, Name
from drone_edge.core.errors import DroneEdgeError, InputError, describe

log = logging.getLogger(__name__)

SESSION_S = 7 * 24 * 3600  # how long the broker keeps alerts for a consumer that is away
WINDOW = 500  # messages received and not yet acknowledged
MAX_WAITING = 50_000  # beyond this, messages that need no acknowledgement are dropped
_GAP_CHECK_INTERVAL_S = 1.0
# Status is sent at QoS 0 so that it never takes an alert's place in the broker's queue.
_DEFAULT_QOS_BY_TOPIC = {"alerts": 1, "health": 0}
_ALL_QOS_BY_TOPIC = _DEFAULT_QOS_BY_TOPIC | {"snapshots/+": 1, "tracks": 0, "availability": 0, "info": 0}


class _RawMessage(NamedTuple):
    """A message that waits to be read. It is kept in place of paho's own, which takes kilobytes."""

    topic: str
    payload: bytes
    is_retained: bool
    packet_id: int
    qos: int
    received_s: float
    connection_id: int


class Consumer:
    """Subscribes to the nodes' messages, drops duplicate alerts and reports gaps.

    It connects in the background, and reconnects by itself. Only one thread may read it.
    With a `session` file the broker keeps alerts while the program is away, and duplicates are known across restarts.
    Consumers of one `group` share the alerts between them, so none of them can detect a gap.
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
    ) -> None:
        qos_by_topic = _ALL_QOS_BY_TOPIC if everything else _DEFAULT_QOS_BY_TOPIC
        self._subscriptions = _subscriptions(qos_by_topic, site=site, node=node, group=group)
        self._broker = broker
        self._is_shared = bool(group)
        self.fault: str | None = "connecting"  # why nothing can arrive
        self.deduplicator = Deduplicator(session)
        self._parser = MessageParser()
        self._outdated_topics = self.deduplicator.outdated_topics(list(self._subscriptions))
        # Python 3.10's SimpleQueue can hang on a timeout of 0.
        self._inbox: queue.Queue[_RawMessage] = queue.Queue()
        self._unacknowledged: list[_RawMessage] = []
        self._connection_id = 0
        self._gaps_checked_s = time.monotonic()
        self._answered = threading.Event()

        client = self._client = broker.client(reconnect=True, client_id=self.deduplicator.client_id)
        client.manual_ack_set(True)
        client.reconnect_delay_set(1, 5)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message
        client.on_disconnect = self._on_disconnect
        client.on_connect_fail = lambda *_: self._set_fault(str(sys.exc_info()[1]))
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval = SESSION_S if session else 0
        # No MaximumPacketSize: each message that Mosquitto 2.0.11 withholds for it narrows the window for good.
        properties.ReceiveMaximum = WINDOW
        client.connect_async(broker.host, broker.port, KEEPALIVE_S, clean_start=False, properties=properties)
        client.loop_start()

    def require_subscription(self, timeout_s: float = 10.0) -> None:
        """Wait for the broker's first answer, and raise unless it accepts the subscription."""
        if not self._answered.wait(timeout_s) or self.fault:
            reason = self.fault if self._answered.is_set() else "it does not answer"
            raise DroneEdgeError(f"cannot subscribe on {self._broker}: {reason}")

    def messages(self, stop: threading.Event | None = None) -> Iterator[Message]:
        """Yield messages until `stop` is set. Each is acknowledged when the next is asked for."""
        while not (stop and stop.is_set()):
            with self.batch(limit=1) as messages:
                yield from messages

    @contextmanager
    def batch(self, timeout_s: float = 0.2, limit: int = 2 * WINDOW) -> Iterator[list[Message]]:
        """Yield a list of the messages that have arrived, which may be empty.

        They are acknowledged if the block succeeds. If it raises, the next batch has them again.
        """
        with suppress(queue.Empty):
            while len(self._unacknowledged) < limit:
                self._unacknowledged.append(self._inbox.get(block=not self._unacknowledged, timeout=timeout_s))
        with self.deduplicator.transaction():
            yield [*filter(None, map(self._read, self._unacknowledged)), *self._new_gaps()]
        for raw in self._unacknowledged:
            # On a later connection, the packet id may mean another message.
            if raw.connection_id == self._connection_id:
                self._client.ack(raw.packet_id, raw.qos)
        self._unacknowledged.clear()

    def close(self) -> None:
        self._client.on_disconnect = None
        self._client.disconnect()
        self._client.loop_stop()
        self.deduplicator.close()

    def __enter__(self) -> "Consumer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, raw: _RawMessage) -> Message | None:
        message = self._parser.read(raw.topic, raw.payload, raw.received_s, is_retained=raw.is_retained)
        if isinstance(message, Alert):
            if not self.deduplicator.is_new(message):
                return None
            if not self._is_shared:
                self.deduplicator.record_sequence(message)
        return message

    def _new_gaps(self) -> list[Gap]:
        """Return the new gaps, but none while the missing alerts may still be waiting, here or at the broker."""
        if self.fault or time.monotonic() - self._gaps_checked_s < _GAP_CHECK_INTERVAL_S:
            return []
        self._gaps_checked_s = time.monotonic()
        read_up_to_s = self._unacknowledged[-1].received_s if self._unacknowledged else time.time()
        return self.deduplicator.new_gaps(read_up_to_s)

    def _on_connect(self, client: Any, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._set_fault(str(reason))
            return
        if self._outdated_topics:
            client.unsubscribe(self._outdated_topics)
        client.subscribe(list(self._subscriptions.items()))

    def _on_subscribe(self, _client: Any, _data: Any, _id: int, reasons: list[Any], _properties: Any) -> None:
        self._set_fault(str(reasons[0]) if reasons[0].is_failure else None)

    def _on_message(self, _client: Any, _data: Any, received: MQTTMessage) -> None:
        payload = bytes(received.payload[: MAX_PAYLOAD_BYTES + 1])  # enough to refuse it
        if received.qos or self._inbox.qsize() < MAX_WAITING:
            raw = _RawMessage(
                received.topic, payload, received.retain, received.mid, received.qos, time.time(), self._connection_id
            )
            self._inbox.put(raw)

    def _on_disconnect(self, _client: Any, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        self._connection_id += 1
        if not (self.fault and self._answered.is_set()):
            self._set_fault(f"disconnected ({reason})")

    def _set_fault(self, fault: str | None) -> None:
        if self._answered.is_set() and bool(fault) != bool(self.fault):
            log.warning("lost %s; reconnecting" if fault else "connected to %s", self._broker)
        self.fault = fault
        self._answered.set()


def _subscriptions(qos_by_topic: dict[str, int], **names: str | None) -> dict[str, int]:
    """Return the topic filters to subscribe to, each with its QoS."""
    try:
        given = TypeAdapter(dict[str, Name]).validate_python({key: name for key, name in names.items() if name})
    except ValidationError as error:
        raise InputError(f"bad setting {describe(error)}") from None
    node_topic = f"{ROOT}/{given.get('site', '+')}/{given.get('node', '+')}"
    group_prefix = f"$share/{given['group']}/" if "group" in given else ""
    return {f"{group_prefix if qos else ''}{node_topic}/{topic}": qos for topic, qos in qos_by_topic.items()}
