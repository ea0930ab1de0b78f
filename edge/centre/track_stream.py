"""A consumer's second connection, for `tracks` messages and close-ups. No alert then waits behind them."""

import math
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from paho.mqtt.client import MQTTMessage

from drone_edge.broker import Broker, connect_failure
from drone_edge.centre.subscriber import RawMessage

MAX_WAITING = 1000  # beyond this the oldest are dropped, as each message soon has a successor
DROPS_SHOWN_S = 10.0
MAX_PAUSE_S = 0.5


class TrackStream:
    """Connects in the background, reconnects by itself, and keeps the newest messages until they are taken."""

    def __init__(self, broker: Broker, node_topic: str, on_arrival: Callable[[], None]) -> None:
        self.answered = threading.Event()  # set once the first attempt to subscribe has an outcome
        self._waiting: deque[RawMessage] = deque(maxlen=MAX_WAITING)
        self._on_arrival = on_arrival
        self._topics = [(f"{node_topic}/tracks", 0), (f"{node_topic}/close-ups/+", 0)]
        self._connection_fault: str | None = None
        self._dropped_s = -math.inf
        self._may_read = threading.Event()
        self._may_read.set()
        client = self._client = broker.with_id_suffix("tracks").client(reconnect=True)
        client.reconnect_delay_set(1, 5)
        client.on_connect = self._on_connect
        client.on_subscribe = lambda _client, _data, _id, reasons, _: self._note_answer(reasons[0])
        client.on_message = self._on_message
        client.on_disconnect = lambda *_: self._set_fault(self._connection_fault or "disconnected")
        client.on_connect_fail = lambda *_: self._set_fault(connect_failure(sys.exc_info()[1]))
        client.loop_start()

    @property
    def fault(self) -> str | None:
        """Why tracks and close-ups are being missed, if they are."""
        if self._connection_fault:
            return f"tracks and close-ups cannot be received: {self._connection_fault}"
        if time.monotonic() - self._dropped_s < DROPS_SHOWN_S:
            return "tracks and close-ups arrive too fast, so some are dropped"
        return None

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def take(self, limit: int) -> list[RawMessage]:
        """Remove and return the oldest messages."""
        return [self._waiting.popleft() for _ in range(min(limit, len(self._waiting)))]

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave new messages in the socket during the block, as reading them would compete for Python's lock.

        The reader pauses only once it has caught up, and not for long, so no backlog can grow unseen.
        """
        self._may_read.clear()
        try:
            yield
        finally:
            self._may_read.set()

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _on_connect(self, client: Any, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._note_answer(reason)
        else:
            client.subscribe(self._topics)

    def _on_message(self, client: Any, _data: Any, received: MQTTMessage) -> None:
        was_full = len(self._waiting) == MAX_WAITING
        self._waiting.append(RawMessage.of(received))
        if was_full:
            self._dropped_s = time.monotonic()
        self._on_arrival()
        if not self._may_read.is_set() and not select.select([client.socket()], [], [], 0)[0]:
            self._may_read.wait(MAX_PAUSE_S)

    def _note_answer(self, reason: Any) -> None:
        self._set_fault(str(reason) if reason.is_failure else None)

    def _set_fault(self, fault: str | None) -> None:
        self._connection_fault = fault
        self.answered.set()
