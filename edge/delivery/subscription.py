"""A node's subscription to its topic `requests`, and what an echo there shows of the broker."""

import math
import time

from pydantic import ValidationError

from drone_edge.contract import Hello, Receipt
from drone_edge.delivery.connection import (
    Acknowledged,
    Connected,
    ConnectionEvent,
    Disconnected,
    Flooded,
    Received,
    Subscribed,
)
from drone_edge.delivery.session import MqttSession
from drone_edge.setup_contract import REQUEST, RemoteRequest

# The waits after each failure in a row. Some brokers hang up on a client that their rules do not let subscribe.
RETRY_DELAYS_S = (0, 0, 1, 5, 60, 600)
FLOOD_PAUSE_S = 10.0
HELLO_S = 5.0  # between two hellos, while another box has the node's name


class RequestSubscription:
    """Receives the centres' receipts and requests.

    On each connection it publishes a `Hello` to itself. Its echo proves that the node may read its requests.
    A hello from another run shows that another box has the same name.
    """

    def __init__(self, session: MqttSession, *, is_probe: bool = False) -> None:
        self.has_echo = False  # on this connection
        self._session = session
        self._hello = Hello(run_id=session.run_id, is_probe=is_probe)
        self._changed_topic: str | None = None
        self._has_receipt = False
        self._is_hello_unheard = False  # by the broker's account
        self._hello_id: int | None = None
        self._hello_s = -math.inf
        self._is_hello_due = False
        self._is_trying = False  # from subscribing until the hello is answered
        self._failures = 0
        self._due_s = math.inf
        self._failed_s = 0.0
        self._clash_s = -math.inf
        self._flood_s = -math.inf

    @property
    def has_clash(self) -> bool:
        """Whether another box is using the node's name."""
        return time.monotonic() - self._clash_s < 3 * HELLO_S

    @property
    def is_no_subscribers_wrong(self) -> bool:
        """Whether this connection has evidence against the broker's answer that nobody subscribes."""
        return self._has_receipt or (self.has_echo and self._is_hello_unheard)

    @property
    def topic_fault(self) -> str | None:
        """How the broker changes the node's topic, if it does."""
        return self._changed_topic and (
            f"{self._session.broker} turns {self._session.topic} into {self._changed_topic}, so no centre gets its"
            " alerts; give the site and the node names without a dot"
        )

    def causes(self) -> list[str]:
        causes = [fault] if (fault := self.topic_fault) else []
        if self.has_clash:
            causes.append(f"another box is also named {self._session.topic}; give each its own `node`")
        if time.monotonic() - self._flood_s < 2 * FLOOD_PAUSE_S:
            causes.append("the topic `requests` is flooded, so receipts are missed")
        return causes

    def poll(self) -> None:
        """Subscribe, or say hello, if that is due."""
        now = time.monotonic()
        if now >= self._due_s:
            self._due_s = math.inf
            self._is_trying = True
            self._session.subscribe("requests")
        if self.has_clash and self._session.is_connected and now - self._hello_s > HELLO_S:
            self._is_hello_due = True
            self._session.say_online()  # the other box's will or `stopped` replaces it
        if self._is_hello_due and self._session.room > 0:
            self._is_hello_due = False
            self._hello_s = now
            self._hello_id = self._session.publish("requests", self._hello.model_dump_json().encode())

    def disable(self) -> None:
        """Do not subscribe again."""
        self._failed_s = math.inf

    def handle(self, event: ConnectionEvent) -> Receipt | RemoteRequest | None:
        """Act on an event of the present connection, and return the centre's message that it brings, if any."""
        match event:
            case Connected():
                self._schedule()
            case Subscribed(is_granted=True):
                self._is_hello_due = True
            case Subscribed():
                self._note_failure()
                self._schedule()
            case Acknowledged(packet_id=self._hello_id):
                self._hello_id = None
                self._is_hello_unheard = event.has_no_subscribers
                self._is_trying = False
                self._failures = 0
            case Flooded():
                self._flood_s = time.monotonic()
                self._due_s = self._flood_s + FLOOD_PAUSE_S
            case Disconnected():
                self._reset()
            case Received():
                return self._read(event)
        return None

    def _schedule(self) -> None:
        self._due_s = self._failed_s + RETRY_DELAYS_S[min(self._failures, len(RETRY_DELAYS_S) - 1)]

    def _note_failure(self) -> None:
        self._is_trying = False
        self._failures += 1
        self._failed_s = time.monotonic()

    def _reset(self) -> None:
        if self._is_trying:
            self._note_failure()
        self.has_echo = False
        self._has_receipt = False
        self._is_hello_unheard = False
        self._is_hello_due = False
        self._hello_id = None
        self._due_s = math.inf

    def _read(self, received: Received) -> Receipt | RemoteRequest | None:
        try:
            message = REQUEST.validate_json(received.payload)
        except ValidationError:
            return None
        self._has_receipt |= isinstance(message, Receipt)
        if not isinstance(message, Hello):
            return message
        if message == self._hello:
            self.has_echo = True
            topic = received.topic.removesuffix("/requests")
            self._changed_topic = topic if topic != self._session.topic else None
        elif not (message.is_probe or self._hello.is_probe):
            self._clash_s = time.monotonic()
        return None
