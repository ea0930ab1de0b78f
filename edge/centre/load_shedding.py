"""Pause the `tracks` messages and close-ups while a connection is overloaded, so that alerts do not wait for them."""

import logging
import math
import select
import time
from collections.abc import Iterable
from contextlib import suppress

from paho.mqtt.client import Client

log = logging.getLogger(__name__)

# A connection is overloaded if it has had unread data at each check, for this long and this many checks.
OVERLOAD_S = 0.5
OVERLOAD_CHECKS = 5
MAX_BACKLOG = 1000  # it is overloaded too if more messages than this have arrived and wait to be read
PAUSE_S = 10.0


class LoadShedder:
    """Unsubscribes from these topics for a while. Dropping them on arrival would cost most of what reading does."""

    def __init__(self, client: Client, topics: Iterable[str]) -> None:
        self._client = client
        self._topics = [topic for topic in topics if topic.endswith(("/tracks", "/close-ups/+"))]
        self._drained_s = time.monotonic()
        self._busy_checks = 0
        self._paused_s = -math.inf
        self._is_paused = False

    def check(self, backlog: int) -> None:
        """Pause or resume the topics. Call it often, at times when the client's thread has been free to read."""
        if not self._topics:
            return
        now_s = time.monotonic()
        if self._has_unread_data():
            self._busy_checks += 1
        else:
            self._busy_checks = 0
            self._drained_s = now_s
        if now_s - self._paused_s < PAUSE_S:
            return
        is_busy = self._busy_checks >= OVERLOAD_CHECKS and now_s - self._drained_s >= OVERLOAD_S
        if is_busy or backlog > MAX_BACKLOG:
            log.warning("messages arrive too fast, so tracks and close-ups are paused for %g s", PAUSE_S)
            self._paused_s = now_s
            self._is_paused = True
            self._client.unsubscribe(self._topics)
        elif self._is_paused and not self._busy_checks:
            self._is_paused = False
            self._client.subscribe([(topic, 0) for topic in self._topics])

    def _has_unread_data(self) -> bool:
        if socket := self._client.socket():
            with suppress(ValueError, OSError):  # the client's thread has closed it
                readable, _, _ = select.select([socket], [], [], 0)
                return bool(readable)
        return False
