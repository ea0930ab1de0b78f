"""A consumer's second connection, for `tracks` messages and close-ups. No alert then waits behind them."""

import math
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from drone_edge.broker import Broker, connect_failure
from drone_edge.centre.subscriber import RawMessage

MAX_WAITING = 1000  # beyond this the oldest are dropped, as each message soon has a successor
DROPS_SHOWN_S = 10.0
TOO_FAST = "tracks and close-ups arrive too fast, so some are dropped"


class TrackQueue:
    """Keeps the newest messages until they are taken. One thread adds them, and another takes them."""

    def __init__(self, on_arrival: Callable[[], None]) -> None:
        self.answered = threading.Event()  # set once the first attempt to subscribe has an outcome
        self._waiting: deque[RawMessage] = deque(maxlen=MAX_WAITING)
        self._on_arrival = on_arrival
        self._reader_fault: str | None = None
        self._dropped_s = -math.inf

    @property
    def fault(self) -> str | None:
        """Why tracks and close-ups are being missed, if they are."""
        return self._reader_fault or (TOO_FAST if time.monotonic() - self._dropped_s < DROPS_SHOWN_S else None)

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def take(self, limit: int) -> list[RawMessage]:
        """Remove and return the oldest messages."""
        return [self._waiting.popleft() for _ in range(min(limit, len(self._waiting)))]

    def _add(self, messages: Sequence[RawMessage]) -> None:
        overflows = len(self._waiting) + len(messages) > MAX_WAITING
        self._waiting += messages
        if overflows:
            self._dropped_s = time.monotonic()
        self._on_arrival()

    def _set_fault(self, fault: str | None) -> None:
        self._reader_fault = fault
        self.answered.set()

    def _fail(self, cause: str) -> None:
        self._set_fault(f"tracks and close-ups cannot be received: {cause}")


class TrackStream(TrackQueue):
    """Reads the messages on a thread. It connects in the background, and reconnects by itself."""

    def __init__(self, broker: Broker, node_topic: str, on_arrival: Callable[[], None]) -> None:
        super().__init__(on_arrival)
        self._topics = [(f"{node_topic}/tracks", 0), (f"{node_topic}/close-ups/+", 0)]
        client = self._client = broker.with_id_suffix("tracks").client(reconnect=True)
        client.reconnect_delay_set(1, 5)
        client.on_connect = self._on_connect
        client.on_subscribe = lambda _client, _data, _id, reasons, _: self._note_answer(reasons[0])
        client.on_message = lambda _client, _data, received: self._add([RawMessage.of(received)])
        client.on_disconnect = self._on_disconnect
        client.on_connect_fail = lambda *_: self._fail(connect_failure(sys.exc_info()[1]))
        client.loop_start()

    @property
    def has_unread_data(self) -> bool:
        """Whether something waits in the socket."""
        connection = self._client.socket()
        with suppress(ValueError, OSError):  # the reader may have just closed it
            return bool(connection and select.select([connection], [], [], 0)[0])
        return False

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _on_connect(self, client: Any, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._note_answer(reason)
        else:
            client.subscribe(self._topics)

    def _on_disconnect(self, *_: object) -> None:
        if not self._reader_fault:  # a refusal says more
            self._fail("disconnected")

    def _note_answer(self, reason: Any) -> None:
        if reason.is_failure:
            self._fail(str(reason))
        else:
            self._set_fault(None)
