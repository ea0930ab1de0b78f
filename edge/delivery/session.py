"""Keep a node connected to the broker, through one connection after another."""

import logging
import math
import time
import uuid
from collections.abc import Callable
from typing import NamedTuple

from drone_edge.broker import KEEPALIVE_S, Broker
from drone_edge.core.backoff import backoff_s
from drone_edge.core.errors import InputError
from drone_edge.delivery.connection import (
    Acknowledged,
    Capabilities,
    Connected,
    Connection,
    ConnectionEvent,
    Disconnected,
)

log = logging.getLogger(__name__)

WINDOW = 10  # messages that await the broker's answer; more would delay a live alert on a slow link
ANSWER_S = 10.0  # a broker that is silent for this long counts as dead
STALE_WILL_S = 2.0 * KEEPALIVE_S  # by then the broker has given up on a connection that died with an earlier run


class _Sent(NamedTuple):
    time_s: float
    size: int


class MqttSession:
    """Reconnects when needed, and publishes the node's retained messages on each new connection.

    One thread uses it, and passes whatever comes to `on_event` back to `handle`. Any thread may call `publish_once`.
    A probe connects in the same way, but its will does not say that the node is offline.
    """

    def __init__(
        self, broker: Broker, topic: str, on_event: Callable[[ConnectionEvent], None], *, is_probe: bool = False
    ) -> None:
        self.broker = broker
        self.topic = topic
        self.is_connected = False
        self.fault: str | None = None
        self.capabilities = Capabilities()
        self.oversized_id: int | None = None  # of the packet whose size ended the last connection
        # One id for the run, so that a new connection ends the old one, whose will then comes before `online`.
        self.run_id = uuid.uuid4().hex[:12]
        self._on_event = on_event
        self._will = (f"{topic}/tracks", "") if is_probe else (f"{topic}/availability", "offline")
        self._retained = {} if is_probe else {"availability": "online"}
        self._unpublished: dict[str, None] = {}  # of the retained messages
        self._connection: Connection | None = None
        self._unanswered: dict[int, _Sent] = {}  # by packet id
        self._failures = 0
        self._due_s = 0.0  # first to connect, then for the broker's answer, then to say `online` again

    @property
    def room(self) -> int:
        """How many more messages may be published now."""
        return min(WINDOW, self.capabilities.max_in_flight) - len(self._unanswered) if self.is_connected else 0

    @property
    def is_all_answered(self) -> bool:
        return not (self._unanswered or (self.is_connected and self._unpublished))

    @property
    def is_idle(self) -> bool:
        """Whether a message would now go out without holding up any other."""
        return self._connection is not None and self.room > 0 and self._connection.is_idle

    def max_payload_bytes(self, subtopic: str) -> int:
        return self._connection.max_payload_bytes(f"{self.topic}/{subtopic}") if self._connection else 0

    def publish(self, subtopic: str, payload: bytes, *, retain: bool = False, content_type: str = "") -> int | None:
        """Publish at QoS 1. Return the packet's id, or None if there is no broker or the message is too large."""
        if not (self._connection and self.is_connected):
            return None
        topic = f"{self.topic}/{subtopic}"
        if packet_id := self._connection.publish(topic, payload, retain=retain, content_type=content_type):
            self._unanswered[packet_id] = _Sent(time.monotonic(), len(payload))
        return packet_id

    def publish_once(self, subtopic: str, payload: bytes) -> None:
        """Publish at QoS 0, or drop the message if there is no broker."""
        if self.is_connected and (connection := self._connection):
            connection.publish(f"{self.topic}/{subtopic}", payload, qos=0)

    def retain(self, subtopic: str, payload: str) -> None:
        """Publish a retained message at the next `poll`, and again on every new connection."""
        self._retained[subtopic] = payload
        self.republish(subtopic)

    def republish(self, subtopic: str) -> None:
        """Publish a retained message again, if there is one."""
        if subtopic in self._retained:
            self._unpublished[subtopic] = None

    def say_online(self) -> None:
        """Publish `availability` now, and again once any other connection's will has come."""
        self.republish("availability")
        self._due_s = time.monotonic() + STALE_WILL_S

    def subscribe(self, subtopic: str) -> None:
        if self._connection:
            self._connection.subscribe(f"{self.topic}/{subtopic}")

    def poll(self) -> None:
        """Connect when it is time, give up on a connection that has gone silent, and publish the retained messages."""
        now = time.monotonic()
        has_old_packet = any(now - sent.time_s > ANSWER_S for sent in self._unanswered.values())
        if self._connection is None:
            if now >= self._due_s:
                self._connect()
        elif has_old_packet or (not self.is_connected and now > self._due_s):
            self._on_event(Disconnected(self._connection, "it does not answer"))
        elif now > self._due_s:
            self._due_s = math.inf
            self.republish("availability")
        for subtopic in list(self._unpublished)[: max(self.room, 0)]:
            del self._unpublished[subtopic]
            self.publish(subtopic, self._retained[subtopic].encode(), retain=True)

    def handle(self, event: ConnectionEvent) -> bool:
        """Act on an event. Return False, and do nothing, if it is from an earlier connection."""
        connection = event.connection
        if connection is not self._connection:
            return False
        if isinstance(event, Connected):
            self.is_connected = True
            self.fault = None
            self.capabilities = connection.capabilities
            self._unpublished = dict.fromkeys(self._retained)
            self.say_online()
        elif isinstance(event, Acknowledged):
            self._unanswered.pop(event.packet_id, None)
            self._failures = 0
        elif isinstance(event, Disconnected):
            largest_id = max(self._unanswered, key=lambda packet_id: self._unanswered[packet_id].size, default=None)
            self.oversized_id = largest_id if event.is_too_large else None
            self.close(with_will=True)
            if connection.capabilities == self.capabilities:
                self._fail(event.reason)
            else:  # it refused a will that needs more than it offers
                self.capabilities = connection.capabilities
                self._due_s = 0.0
        return True

    def close(self, *, with_will: bool, wait_s: float = 0.0) -> None:
        """End the present connection, if there is one. Wait up to `wait_s` for the broker to be told."""
        if self._connection:
            self._connection.close(with_will=with_will, wait_s=wait_s)
        self._connection = None
        self.is_connected = False
        self._unanswered.clear()

    def _connect(self) -> None:
        client_id = f"drone-edge-{self.run_id}"
        try:
            self._connection = Connection(self.broker, self._on_event, self._will, client_id, self.capabilities)
            self._due_s = time.monotonic() + ANSWER_S
        except InputError as error:  # a certificate may be in the middle of being renewed
            self._fail(str(error))

    def _fail(self, reason: str) -> None:
        self.fault = f"no connection to {self.broker}: {reason}"
        self._due_s = time.monotonic() + backoff_s(self._failures)
        self._failures += 1
