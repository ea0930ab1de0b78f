"""Keep the incidents' events in the history until the broker has accepted them."""

import logging
import queue
import sqlite3
import time
from typing import Any

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from drone_edge.broker import Broker
from drone_edge.centre.incidents import IncidentEvent, incident_topic
from drone_edge.contract import ALERT_CONTENT_TYPE

log = logging.getLogger(__name__)

MAX_WAITING = 100_000  # beyond this, the oldest are dropped
WINDOW = 200  # events that await the broker's answer
RETRY_S = 30.0  # after the broker has refused one
_SLOW_S = 10.0


def store_event(db: sqlite3.Connection, event: IncidentEvent) -> None:
    """Queue an event. A `moved` replaces its incident's earlier one, if that is still waiting."""
    moved = event.data.incident if event.type.endswith(".moved") else None
    cursor = db.execute("REPLACE INTO events VALUES (NULL, ?, ?, ?)", (event.data.site, event.model_dump_json(), moved))
    db.execute("DELETE FROM events WHERE id <= ? - ?", (cursor.lastrowid, MAX_WAITING))


class EventPublisher:
    """Publishes the stored events in order. It has its own connection, as a broker may hang up on what it forbids."""

    def __init__(self, broker: Broker, db: sqlite3.Connection) -> None:
        self._db = db
        self._answers: queue.SimpleQueue[tuple[int, bool]] = queue.SimpleQueue()
        self._unanswered: dict[int, int] = {}  # each event's id, by its packet's
        self._sent_up_to = 0
        self._is_refused = False
        self._retry_s = 0.0
        self._answered_s = time.monotonic()
        self._qos = 1
        self._properties = Properties(PacketTypes.PUBLISH)
        self._properties.ContentType = ALERT_CONTENT_TYPE
        client = self._client = broker.with_id_suffix("incidents").client(reconnect=True)
        client.reconnect_delay_set(1, 5)
        client.on_connect = self._on_connect
        client.on_publish = lambda _client, _data, packet, reason, _: self._answers.put((packet, reason.is_failure))
        client.loop_start()

    @property
    def fault(self) -> str | None:
        if self._is_refused or (self._unanswered and time.monotonic() - self._answered_s > _SLOW_S):
            return f"the broker does not accept incidents; let the console write {incident_topic('+')}"
        return None

    def poll(self) -> None:
        """Delete the events that were accepted, and send the next. Call it first in the history's transaction."""
        while not self._answers.empty():
            self._take_answer(*self._answers.get())
        if not self._unanswered:
            self._answered_s = time.monotonic()
        if time.monotonic() < self._retry_s:
            return
        query = "SELECT id, site, payload FROM events WHERE id > ? ORDER BY id LIMIT ?"
        room = (WINDOW if self._client.is_connected() else 1) - len(self._unanswered)
        for number, site, payload in self._db.execute(query, (self._sent_up_to, max(room, 0))):
            sent = self._client.publish(incident_topic(site), payload, self._qos, properties=self._properties)
            if sent.rc and not self._qos:  # at QoS 1, paho sends it once it is connected
                return
            self._unanswered[sent.mid] = self._sent_up_to = number

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _take_answer(self, packet_id: int, is_refused: bool) -> None:
        number = self._unanswered.pop(packet_id, None)
        self._answered_s = time.monotonic()
        was_refused = self._is_refused
        self._is_refused = is_refused
        if is_refused:
            self._sent_up_to = 0
            self._retry_s = time.monotonic() + RETRY_S
            if not was_refused:
                log.warning("%s", self.fault)
        else:
            self._db.execute("DELETE FROM events WHERE id = ?", (number,))

    def _on_connect(self, _client: Any, _data: Any, _flags: Any, _reason: Any, properties: Any) -> None:
        self._qos = min(getattr(properties, "MaximumQoS", 1), 1)
