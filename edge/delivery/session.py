"""Keep a node connected to the broker, through one connection after another."""

import logging
import math
import time
import uuid
from collections.abc import Callable

from drone_edge.broker import KEEPALIVE_S, Broker
from drone_edge.core.backoff import backoff_s
from drone_edge.core.errors import InputError
from drone_edge.delivery.connection import Acknowledged, Connected, Connection, ConnectionEvent, Disconnected

log = logging.getLogger(__name__)

ANSWER_S = 10.0  # a broker that is silent for this long counts as dead
STALE_WILL_S = 2.0 * KEEPALIVE_S  # by then the broker has given up on a connection that died with an earlier run


class MqttSession:
    """Reconnects when needed, and publishes the node's retained messages on each new connection.

    One thread uses it, and passes whatever comes to `on_event` back to `handle`. Any thread may call `publish_once`.
    """

    def __init__(self, broker: Broker, topic: str, on_event: Callable[[ConnectionEvent], None]) -> None:
        self.is_connected = False
        self.fault: str | None = None
        self.retained = {"availability": "online"}
        self._broker = broker
        self._topic = topic
        self._on_event = on_event
        # One id for the run, so that a new connection ends the old one, whose will then comes before `online`.
        self._client_id = f"drone-edge-{uuid.uuid4().hex[:12]}"
        self._connection: Connection | None = None
        self._unanswered: dict[int, float] = {}  # when each packet was sent
        self._failures = 0
        self._due_s = 0.0  # first to connect, then for the broker's answer, then to say `online` again

    @property
    def is_all_answered(self) -> bool:
        return not self._unanswered

    def publish(self, subtopic: str, payload: bytes, *, retain: bool = False) -> int | None:
        """Publish at QoS 1. Return the packet's id, or None if there is no broker or the message is too large."""
        if not (self._connection and self.is_connected):
            return None
        if packet_id := self._connection.publish(f"{self._topic}/{subtopic}", payload, retain=retain):
            self._unanswered[packet_id] = time.monotonic()
        return packet_id

    def publish_retained(self, subtopic: str) -> None:
        """Publish the present value of one of `retained`."""
        self.publish(subtopic, self.retained[subtopic].encode(), retain=True)

    def publish_once(self, subtopic: str, payload: str, *, retain: bool = False) -> None:
        """Publish at QoS 0, or drop the message if there is no broker."""
        if self.is_connected and (connection := self._connection):
            connection.publish(f"{self._topic}/{subtopic}", payload.encode(), qos=0, retain=retain)

    def poll(self) -> None:
        """Connect when it is time, and give up on a connection that has gone silent."""
        now = time.monotonic()
        has_old_packet = now - min(self._unanswered.values(), default=now) > ANSWER_S
        if self._connection is None:
            if now >= self._due_s:
                self._connect()
        elif has_old_packet or (not self.is_connected and now > self._due_s):
            self._on_event(Disconnected(self._connection, "it does not answer"))
        elif now > self._due_s:
            self._due_s = math.inf
            self.publish_retained("availability")

    def handle(self, event: ConnectionEvent) -> bool:
        """Act on an event. Return False, and do nothing, if it is from an earlier connection."""
        if event.connection is not self._connection:
            return False
        if isinstance(event, Connected):
            log.info("connected to %s", self._broker)
            self.is_connected = True
            self.fault = None
            self._due_s = time.monotonic() + STALE_WILL_S
            for subtopic in list(self.retained):
                self.publish_retained(subtopic)
        elif isinstance(event, Acknowledged):
            self._unanswered.pop(event.packet_id, None)
            self._failures = 0
        else:
            self.close(with_will=True)
            self._fail(event.reason)
        return True

    def close(self, *, with_will: bool) -> None:
        """End the present connection, if there is one."""
        if self._connection:
            self._connection.close(with_will=with_will)
        self._connection = None
        self.is_connected = False
        self._unanswered.clear()

    def _connect(self) -> None:
        will = (f"{self._topic}/availability", "offline")
        try:
            self._connection = Connection(self._broker, self._on_event, will, self._client_id)
            self._due_s = time.monotonic() + ANSWER_S
        except InputError as error:  # a certificate may be in the middle of being renewed
            self._fail(str(error))

    def _fail(self, reason: str) -> None:
        fault = f"no connection to {self._broker}: {reason}"
        if fault != self.fault:
            log.warning("%s; queueing alerts", fault)
        self.fault = fault
        self._due_s = time.monotonic() + backoff_s(self._failures)
        self._failures += 1
