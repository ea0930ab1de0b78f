"""Receive each alert once, and hear of those that went missing."""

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
from drone_edge.centre.ledger import Ledger
from drone_edge.centre.messages import MAX_PAYLOAD_BYTES, Alert, Gap, Message, Reader
from drone_edge.contract import ROOT, Name
from drone_edge.core.errors import DroneEdgeError, InputError, describe

log = logging.getLogger(__name__)

SESSION_S = 7 * 24 * 3600  # how long the broker keeps alerts for a consumer that is away
WINDOW = 500  # messages received and not yet acknowledged
MAX_WAITING = 50_000  # beyond this, messages that need no acknowledgement are dropped
_GAPS_EVERY_S = 1.0
# Status is sent at QoS 0 so that it never takes an alert's place in the broker's queue.
_ALERTS = {"alerts": 1, "health": 0}
_EVERYTHING = _ALERTS | {"snapshots/+": 1, "tracks": 0, "availability": 0, "info": 0}


class _Arrival(NamedTuple):
    """Not paho's message itself, which takes kilobytes."""

    topic: str
    payload: bytes
    is_retained: bool
    packet_id: int
    qos: int
    received_s: float
    connection: int


class Consumer:
    """Connects in the background, and reconnects by itself. One thread reads it.

    With a `session` file the broker keeps alerts while the program is away, and resends are known across restarts.
    Consumers of one `group` share the alerts between them, so none of them can tell a gap.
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
        self._topics = _topics(_EVERYTHING if everything else _ALERTS, site=site, node=node, group=group)
        self._broker, self._is_shared = broker, bool(group)
        self.fault: str | None = "connecting"  # why nothing can arrive
        self.ledger, self._reader = Ledger(session), Reader()
        self._outdated = self.ledger.outdated_topics(list(self._topics))
        self._inbox: queue.Queue[_Arrival] = queue.Queue()  # Python 3.10's SimpleQueue can hang on a timeout of 0
        self._held: list[_Arrival] = []
        self._connection, self._gaps_s = 0, time.monotonic()
        self._answered = threading.Event()

        client = self._client = broker.client(reconnect=True, client_id=self.ledger.client_id)
        client.manual_ack_set(True)
        client.reconnect_delay_set(1, 5)
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message, client.on_disconnect = self._on_message, self._on_disconnect
        client.on_connect_fail = lambda *_: self._set_fault(str(sys.exc_info()[1]))
        terms = Properties(PacketTypes.CONNECT)
        terms.SessionExpiryInterval = SESSION_S if session else 0
        # No MaximumPacketSize: each message that Mosquitto 2.0.11 withholds for it narrows the window for good.
        terms.ReceiveMaximum = WINDOW
        client.connect_async(broker.host, broker.port, KEEPALIVE_S, clean_start=False, properties=terms)
        client.loop_start()

    def require_subscription(self, timeout_s: float = 10.0) -> None:
        """Wait for the broker's first answer, and raise unless it is yes."""
        if not self._answered.wait(timeout_s) or self.fault:
            reason = self.fault if self._answered.is_set() else "it does not answer"
            raise DroneEdgeError(f"cannot subscribe on {self._broker}: {reason}")

    def messages(self, stop: threading.Event | None = None) -> Iterator[Message]:
        """Each is acknowledged when the next is asked for."""
        while not (stop and stop.is_set()):
            with self.batch(limit=1) as messages:
                yield from messages

    @contextmanager
    def batch(self, timeout_s: float = 0.2, limit: int = 2 * WINDOW) -> Iterator[list[Message]]:
        """What has arrived, maybe nothing. It is acknowledged if the block succeeds, and else offered again."""
        with suppress(queue.Empty):
            while len(self._held) < limit:
                self._held.append(self._inbox.get(block=not self._held, timeout=timeout_s))
        with self.ledger.transaction():
            yield [*filter(None, map(self._read, self._held)), *self._gaps()]
        for arrival in self._held:
            if arrival.connection == self._connection:  # on a later one, its number may mean another message
                self._client.ack(arrival.packet_id, arrival.qos)
        self._held.clear()

    def close(self) -> None:
        self._client.on_disconnect = None
        self._client.disconnect()
        self._client.loop_stop()
        self.ledger.close()

    def __enter__(self) -> "Consumer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, arrival: _Arrival) -> Message | None:
        message = self._reader.read(arrival.topic, arrival.payload, arrival.received_s, is_retained=arrival.is_retained)
        if isinstance(message, Alert):
            if not self.ledger.is_new(message):
                return None
            if not self._is_shared:
                self.ledger.count(message)
        return message

    def _gaps(self) -> list[Gap]:
        """None while the missing alerts may yet be waiting, here or at the broker."""
        if self.fault or time.monotonic() - self._gaps_s < _GAPS_EVERY_S:
            return []
        self._gaps_s = time.monotonic()
        return self.ledger.new_gaps(self._held[-1].received_s if self._held else time.time())

    def _on_connect(self, client: Any, _data: Any, _flags: Any, reason: Any, _more: Any) -> None:
        if reason.is_failure:
            self._set_fault(str(reason))
            return
        if self._outdated:
            client.unsubscribe(self._outdated)
        client.subscribe(list(self._topics.items()))

    def _on_subscribe(self, _client: Any, _data: Any, _id: int, reasons: list[Any], _more: Any) -> None:
        self._set_fault(str(reasons[0]) if reasons[0].is_failure else None)

    def _on_message(self, _client: Any, _data: Any, raw: MQTTMessage) -> None:
        payload = bytes(raw.payload[: MAX_PAYLOAD_BYTES + 1])  # enough to refuse it
        if raw.qos or self._inbox.qsize() < MAX_WAITING:
            self._inbox.put(_Arrival(raw.topic, payload, raw.retain, raw.mid, raw.qos, time.time(), self._connection))

    def _on_disconnect(self, _client: Any, _data: Any, _flags: Any, reason: Any, _more: Any) -> None:
        self._connection += 1
        if not (self.fault and self._answered.is_set()):
            self._set_fault(f"disconnected ({reason})")

    def _set_fault(self, fault: str | None) -> None:
        if self._answered.is_set() and bool(fault) != bool(self.fault):
            log.warning("lost %s; reconnecting" if fault else "connected to %s", self._broker)
        self.fault = fault
        self._answered.set()


def _topics(kinds: dict[str, int], **names: str | None) -> dict[str, int]:
    try:
        given = TypeAdapter(dict[str, Name]).validate_python({key: name for key, name in names.items() if name})
    except ValidationError as error:
        raise InputError(f"bad setting {describe(error)}") from None
    start = f"{ROOT}/{given.get('site', '+')}/{given.get('node', '+')}"
    share = f"$share/{given['group']}/" if "group" in given else ""
    return {f"{share if qos else ''}{start}/{kind}": qos for kind, qos in kinds.items()}
