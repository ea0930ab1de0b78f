"""Rescue what can still be read from an outbox file that is corrupt."""

import mmap
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from drone_edge.contract import AlertEvent
from drone_edge.delivery.outbox import NEW_OR_END, UPDATE

_EVENT = re.compile(rb'\{"specversion":[^\x00-\x1f]{1,4000}?"delay_s":null\}\}')


def salvage(corrupt: Path, new: sqlite3.Connection, *, is_loaded: bool) -> None:
    """Copy a corrupt outbox into an empty one, and add the messages that are lost to `discarded`.

    If the outbox `is_loaded`, its ids are in use, and it counts a loss itself when it misses the message.
    """
    carved = {} if is_loaded else {event.id: event for event in _carve(corrupt)}  # first, as SQLite deletes a journal
    with closing(sqlite3.connect(corrupt)) as old:
        old.text_factory = lambda text: text.decode(errors="replace")
        lost = _copy_messages(old, new)
        new.executemany("INSERT OR IGNORE INTO deliveries VALUES (?, ?, ?)", _rows(old, "SELECT * FROM deliveries"))
        new.executemany("INSERT OR IGNORE INTO open_alerts VALUES (?, ?)", _rows(old, "SELECT * FROM open_alerts"))
        new.executemany("UPDATE state SET (sequence, discarded) = (?2, ?3)", _rows(old, "SELECT * FROM state"))
        centre = "clock_s, centre, confirmed_unix_s"
        new.executemany(f"UPDATE run SET ({centre}) = (?, ?, ?)", _rows(old, f"SELECT {centre} FROM run"))
    lost -= {message_id for (message_id,) in new.execute("SELECT id FROM deliveries WHERE confirmed_s NOT NULL")}
    new.execute("DELETE FROM deliveries WHERE id NOT IN (SELECT id FROM messages)")
    if not is_loaded:
        added = _add_carved(carved, new)
        new.execute("UPDATE state SET discarded = discarded + ?", (max(len(lost) - added, 0),))


def _copy_messages(old: sqlite3.Connection, new: sqlite3.Connection) -> set[int]:
    """Copy each message that can be read, and return the ids of the others. The table and each index list the ids."""
    ways = "NOT INDEXED", "INDEXED BY by_track", "INDEXED BY by_worth"
    ids = {message_id for way in ways for (message_id,) in _rows(old, f"SELECT id FROM messages {way}")}
    for message_id in sorted(ids):
        rows = _rows(
            old, "SELECT id, worth, track_id, boot, captured_s, payload FROM messages WHERE id = ?", message_id
        )
        new.executemany("INSERT OR IGNORE INTO messages VALUES (?, ?, ?, ?, ?, ?)", rows)
    return ids.difference(message_id for (message_id,) in new.execute("SELECT id FROM messages"))


def _carve(path: Path) -> Iterator[AlertEvent]:
    """Yield the alerts in the file's bytes. This finds them even if the pages that lead to them are gone."""
    for part in (path, Path(f"{path}-wal")):
        if not (part.exists() and part.stat().st_size):
            continue
        with part.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for payload in _EVENT.findall(data):
                with suppress(ValidationError):
                    yield AlertEvent.model_validate_json(payload)


def _add_carved(carved: dict[str, AlertEvent], new: sqlite3.Connection) -> int:
    """Add the carved alerts that no row holds, and return their number."""
    for (payload,) in new.execute("SELECT CAST(payload AS BLOB) FROM messages WHERE worth"):
        with suppress(ValidationError):
            carved.pop(AlertEvent.model_validate_json(payload).id, None)
    for event in sorted(carved.values(), key=lambda event: event.data.sequence):
        priority = UPDATE if event.type.endswith("update") else NEW_OR_END
        row = priority, event.data.track_id, event.model_dump_json().encode()
        new.execute("INSERT INTO messages (worth, track_id, payload) VALUES (?, ?, ?)", row)
    return len(carved)


def _rows(db: sqlite3.Connection, query: str, *values: object) -> Iterator[Any]:
    """Yield a query's rows, up to the first that is damaged."""
    with suppress(sqlite3.DatabaseError):
        yield from db.execute(query, values)
