"""Probe a broker over a separate connection, which leaves a running service's outbox and sequence alone."""

import math
import queue
import time
from collections.abc import Callable
from contextlib import suppress

from drone_edge.config.settings import Settings
from drone_edge.contract import Receipt
from drone_edge.core.errors import DroneEdgeError
from drone_edge.delivery.connection import Acknowledged, ConnectionEvent
from drone_edge.delivery.session import MqttSession
from drone_edge.delivery.state_folder import is_in_use
from drone_edge.delivery.subscription import RequestSubscription

ECHO_S = 1.5
_TICK_S = 0.02
_CLOSE_S = 1.0


class Probe:
    """A connection that is made as `run` makes it. Its methods raise `DroneEdgeError` if the connection fails."""

    def __init__(self, settings: Settings) -> None:
        broker = settings.secured_broker()
        if broker.client_id and is_in_use(settings.state_dir):  # the same id would end the service's connection
            broker = broker.with_id_suffix("probe")
        self.receipts: list[tuple[Receipt, float]] = []  # each with the monotonic time of its arrival
        self._events: queue.SimpleQueue[ConnectionEvent] = queue.SimpleQueue()
        self._answers: dict[int, Acknowledged] = {}
        self.session = MqttSession(broker, settings.topic, self._events.put, is_probe=True)
        self.subscription = RequestSubscription(self.session, is_probe=True)

    def connect(self) -> None:
        """Connect, and find out whether the node may read its requests."""
        self._await_connection()
        try:
            self.wait_until(lambda: self.subscription.has_echo, ECHO_S)
        except DroneEdgeError:  # it has hung up on the subscription, and `run` would then go on without one
            self.subscription.disable()
            self._await_connection()

    def publish(self, subtopic: str, payload: bytes, content_type: str = "") -> Acknowledged | None:
        """Publish at QoS 1, and return the broker's answer, or None if the message is over its size limit."""
        self.wait_until(lambda: self.session.room > 0)
        if not (packet_id := self.session.publish(subtopic, payload, content_type=content_type)):
            return None
        try:
            self.wait_until(lambda: packet_id in self._answers)
        except DroneEdgeError:
            if packet_id != self.session.oversized_id:
                raise
            self.connect()
            return None
        return self._answers[packet_id]

    def wait_until(self, condition: Callable[[], object], timeout_s: float = math.inf) -> None:
        """Handle the connection's events until a condition holds, or the time is over."""
        deadline = time.monotonic() + timeout_s
        while not condition() and time.monotonic() < deadline:
            self.subscription.poll()
            self.session.poll()
            with suppress(queue.Empty):
                self._handle(self._events.get(timeout=_TICK_S))
            if self.session.fault:
                raise DroneEdgeError(self.session.fault)

    def close(self) -> None:
        """Disconnect, and wait for that: if the process ended first, the broker would publish the will."""
        self.session.close(with_will=False, wait_s=_CLOSE_S)

    def _await_connection(self) -> None:
        self.session.fault = None
        self._answers.clear()  # each connection uses the same packet ids
        self.wait_until(lambda: self.session.is_connected)

    def _handle(self, event: ConnectionEvent) -> None:
        if not self.session.handle(event):
            return
        if isinstance(receipt := self.subscription.handle(event), Receipt):
            self.receipts.append((receipt, time.monotonic()))
        if isinstance(event, Acknowledged):
            self._answers[event.packet_id] = event
