"""The bounded queue through which other threads reach the publisher."""

import queue
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from drone_edge.alerts.engine import TrackAlert
from drone_edge.alerts.events import EventBuilder
from drone_edge.delivery.connection import ConnectionEvent

# How long the queue may be for each kind of item to join it. It only grows while the disk hangs.
MAX_FOR_NEW_OR_END = 100_000
MAX_FOR_UPDATE = 50_000
MAX_FOR_OTHER = 1000


class AlertToStore(NamedTuple):
    alert: TrackAlert
    builder: EventBuilder


class SnapshotToStore(NamedTuple):
    track_id: str
    jpeg: bytes


class RetainedChanged(NamedTuple):
    subtopic: str


InboxItem = AlertToStore | SnapshotToStore | RetainedChanged | ConnectionEvent


class Inbox:
    """A queue that never blocks a sender. As it fills, it refuses the least important items first, and counts them."""

    def __init__(self) -> None:
        self.refused: Counter[type] = Counter()
        self._queue: queue.SimpleQueue[InboxItem] = queue.SimpleQueue()
        self._counting = threading.Lock()

    def put(self, item: InboxItem) -> None:
        """Add an item, unless the queue is too long for its kind."""
        if self._has_room_for(item):
            self._queue.put(item)
        else:
            with self._counting:
                self.refused[type(item)] += 1

    def take(self, max_items: int, timeout_s: float) -> Iterator[InboxItem]:
        """Wait for one item, and yield it and those that are already behind it."""
        with suppress(queue.Empty):
            for index in range(max_items):
                yield self._queue.get(block=not index, timeout=timeout_s)

    def _has_room_for(self, item: InboxItem) -> bool:
        if isinstance(item, AlertToStore):
            return self._queue.qsize() < (MAX_FOR_UPDATE if item.alert.kind == "update" else MAX_FOR_NEW_OR_END)
        # A connection's events only answer what the publisher itself has sent, so they are bounded already.
        return isinstance(item, ConnectionEvent) or self._queue.qsize() < MAX_FOR_OTHER
