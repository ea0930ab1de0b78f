"""The outbox: a SQLite file of the messages that await the broker, and of the alerts that have not yet ended."""

import os
import sqlite3
import uuid
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from drone_edge import database
from drone_edge.alerts.events import end_event
from drone_edge.clock import BOOT_ID
from drone_edge.contract import AlertEvent

FORMAT_VERSION = 1
MAX_BYTES = 64 << 20  # about 100,000 alerts

# The priorities in the column `worth`. A full outbox drops the lowest first.
_SNAPSHOT, _UPDATE, _NEW_OR_END = range(3)
_SCHEMA = """
CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    worth INTEGER NOT NULL, track_id TEXT NOT NULL, boot TEXT, captured_s REAL, payload BLOB NOT NULL
);
CREATE INDEX by_worth ON messages (worth, id);
CREATE INDEX by_track ON messages (track_id);
CREATE TABLE open_alerts (track_id TEXT PRIMARY KEY, payload BLOB NOT NULL);
CREATE TABLE state (epoch TEXT NOT NULL, sequence INTEGER NOT NULL, discarded INTEGER NOT NULL);
"""
_COLUMNS = "worth, track_id, boot, captured_s, payload"

MakeEvent = Callable[[str, int], AlertEvent]  # from an epoch and a sequence number


class StoredMessage(NamedTuple):
    """An alert or a snapshot in the outbox."""

    id: int
    is_snapshot: bool
    track_id: str
    captured_s: float | None  # on the monotonic clock; None if that has started again since
    payload: bytes


class Outbox:
    """Numbers alerts, and keeps messages until they are removed. Without a path it lives in memory.

    What is added survives the death of the process at once, and a power cut after `sync`.
    One thread at a time may use it.
    """

    def __init__(self, path: Path | None, max_bytes: int = MAX_BYTES) -> None:
        self.path = path
        self.open_alerts: dict[str, bytes] = {}  # the last alert of each track that this run has yet to end
        self._max_bytes = max_bytes
        first_state = f"INSERT INTO state VALUES ('{uuid.uuid4().hex[:16]}', 0, 0);"
        self._db = database.connect(path, _SCHEMA + first_state, FORMAT_VERSION, synchronous="NORMAL")
        with ExitStack() as on_failure:
            on_failure.callback(self._db.close)
            self.backlog = self._value("SELECT count(*) FROM messages")
            self.discarded = self._value("SELECT discarded FROM state")
            self._bytes = self._value("SELECT coalesce(sum(length(payload)), 0) FROM messages")
            on_failure.pop_all()

    def add_alert(self, make_event: MakeEvent, captured_s: float | None) -> tuple[int, AlertEvent]:
        """Number and store an alert in one transaction. Return its message id and its event."""
        with self._db:
            self._db.execute("UPDATE state SET sequence = sequence + 1")
            event = make_event(*self._db.execute("SELECT epoch, sequence FROM state").fetchone())
            track_id = event.data.track_id
            payload = event.model_dump_json().encode()
            if event.type.endswith("end"):
                self.open_alerts.pop(track_id, None)
                self._db.execute("DELETE FROM open_alerts WHERE track_id = ?", (track_id,))
            else:
                self.open_alerts[track_id] = payload
                self._db.execute("REPLACE INTO open_alerts VALUES (?, ?)", (track_id, payload))
            priority = _UPDATE if event.type.endswith("update") else _NEW_OR_END
            return self._insert(priority, track_id, BOOT_ID, captured_s, payload), event

    def add_snapshot(self, track_id: str, jpeg: bytes) -> None:
        with self._db:
            self._insert(_SNAPSHOT, track_id, None, None, jpeg)

    def end_abandoned(self) -> int:
        """End each alert that an earlier run left open, and return their number."""
        abandoned = self._db.execute("SELECT payload FROM open_alerts").fetchall()
        for (payload,) in abandoned:
            with suppress(ValidationError):  # a damaged row must not keep the service from starting
                self.add_alert(partial(end_event, AlertEvent.model_validate_json(payload)), None)
        return len(abandoned)

    def sync(self) -> None:
        """Wait until the disk has what was added. This is apart from the commit, so an alert can be sent meanwhile."""
        if self.path:
            with Path(f"{self.path}-wal").open("rb") as journal:
                os.fdatasync(journal)

    def waiting(self, limit: int, live_from: int, skipped: Collection[int] = ()) -> list[StoredMessage]:
        """Return the next messages to send.

        Tracks that have an alert from id `live_from` on come first, each in its own order, and then the other alerts.
        Snapshots come one at a time, and only once no alert is left.
        """

        def select(condition: str, count: int) -> list[StoredMessage]:
            rows = self._db.execute(
                "SELECT id, NOT worth, track_id, iif(boot = :boot, captured_s, NULL), CAST(payload AS BLOB)"
                f" FROM messages WHERE {condition} AND id NOT IN ({','.join(map(str, skipped))})"
                " ORDER BY id LIMIT :count",
                {"boot": BOOT_ID, "count": count, "live_from": live_from},
            )
            return list(map(StoredMessage._make, rows))

        is_live = "worth AND track_id IN (SELECT track_id FROM messages WHERE id >= :live_from AND worth)"
        alerts = list(dict.fromkeys(select(is_live, limit) + select("worth", limit)))
        return (alerts or select("worth = 0", 1))[:limit]

    def absorb(self, other: "Outbox") -> None:
        """Take over the contents of an outbox that stood in for this one.

        It writes even if the other is empty, so it fails on a disk that still takes no writes.
        """
        with self._db:
            self._db.execute("UPDATE state SET discarded = discarded + ?", (other.discarded,))
            self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            self._db.execute("DELETE FROM open_alerts")
            self._db.executemany("INSERT INTO open_alerts VALUES (?, ?)", other.open_alerts.items())
            self.open_alerts = other.open_alerts
            self.discarded += other.discarded
            for row in other._db.execute(f"SELECT {_COLUMNS} FROM messages ORDER BY id"):
                self._insert(*row)
        self.sync()

    def remove(self, ids: Collection[int]) -> None:
        """Delete messages that need no further sending."""
        with self._db:
            for message_id in ids:
                self._delete(message_id)

    def close(self) -> None:
        self._db.close()

    def _insert(self, *row: Any) -> int:
        cursor = self._db.execute(f"INSERT INTO messages ({_COLUMNS}) VALUES (?, ?, ?, ?, ?)", row)
        self.backlog += 1
        self._bytes += len(row[-1])
        while self._bytes > self._max_bytes:
            self._delete(self._value("SELECT id FROM messages ORDER BY worth, id LIMIT 1"))
            self._db.execute("UPDATE state SET discarded = discarded + 1")
            self.discarded += 1
        return cursor.lastrowid or 0

    def _delete(self, message_id: int) -> None:
        for (size,) in self._db.execute("DELETE FROM messages WHERE id = ? RETURNING length(payload)", (message_id,)):
            self.backlog -= 1
            self._bytes -= size

    def _value(self, query: str) -> int:
        if row := self._db.execute(query).fetchone():
            return row[0]
        raise sqlite3.DatabaseError("a row is missing")
