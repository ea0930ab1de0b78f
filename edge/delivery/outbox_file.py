"""The SQLite file in which the outbox survives a restart."""

import logging
import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from drone_edge import database
from drone_edge.clock import BOOT_ID
from drone_edge.delivery.outbox import Centre, Entry
from drone_edge.delivery.salvage import salvage
from drone_edge.files import OUTBOX_NAME

log = logging.getLogger(__name__)

# The times of format 2 are on a clock that counts only while the service runs, so no step of the date can expire them.
_MIGRATIONS = (
    """
    CREATE TABLE messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        worth INTEGER NOT NULL, track_id TEXT NOT NULL, boot TEXT, captured_s REAL, payload BLOB NOT NULL
    );
    CREATE INDEX by_worth ON messages (worth, id);
    CREATE INDEX by_track ON messages (track_id);
    CREATE TABLE open_alerts (track_id TEXT PRIMARY KEY, payload BLOB NOT NULL);
    CREATE TABLE state (epoch TEXT NOT NULL, sequence INTEGER NOT NULL, discarded INTEGER NOT NULL);
    INSERT INTO state VALUES (lower(hex(randomblob(8))), 0, 0);
    """,
    """
    CREATE TABLE deliveries (id INTEGER PRIMARY KEY, sent_s REAL, confirmed_s REAL);
    CREATE TABLE run (is_migrated INTEGER NOT NULL, clock_s REAL NOT NULL, centre TEXT, confirmed_unix_s REAL);
    INSERT INTO run VALUES (TRUE, 0, NULL, NULL);
    """,
)
# The columns are the fields of `Entry`. A damaged alert has no epoch.
_SELECT_ENTRIES = """
WITH numbered AS (
    SELECT *, CASE WHEN worth AND json_valid(CAST(payload AS TEXT)) THEN CAST(payload AS TEXT) END AS event
    FROM messages
)
SELECT id - :id_offset, max(min(worth + 0, 2), 0), CAST(track_id AS TEXT), length(payload), NULL,
    iif(json_type(event, '$.data.sequence') = 'integer', CAST(json_extract(event, '$.data.epoch') AS TEXT), NULL),
    CAST(coalesce(json_extract(event, '$.data.sequence'), 0) AS INTEGER), iif(boot = :boot, captured_s + 0, NULL),
    sent_s - :clock_offset_s, confirmed_s - :clock_offset_s
FROM numbered LEFT JOIN deliveries USING (id) ORDER BY id
"""


class State(NamedTuple):
    """What the file holds beside its messages."""

    epoch: str
    sequence: int
    discarded: int
    centre: Centre | None


class Contents(NamedTuple):
    """What earlier runs left. The entries have no payloads."""

    state: State
    entries: list[Entry]
    open_alerts: list[bytes]
    is_migrated: bool  # from format 1, or from nothing, and no run has used it since


class Changes(NamedTuple):
    """What one transaction writes."""

    state: State
    added: list[Entry]
    updated: list[Entry]
    removed: list[Entry]
    open_alerts: dict[str, bytes | None]  # None for a track that has ended


class OutboxFile:
    """Loads and saves an outbox. A file that is corrupt is replaced by what can be salvaged from it.

    One thread may call `load` and `write`. Others may call `read_payloads` and `sync` meanwhile.
    Each raises `sqlite3.DatabaseError` or `OSError` if it fails.
    """

    def __init__(self, folder: Path) -> None:
        self.repaired_s: float | None = None
        self._path = folder / OUTBOX_NAME
        self._db: sqlite3.Connection | None = None
        self._failure: Exception | None = None
        # What is added to an id and a time in memory, to give those in the file.
        self._id_offset = 0
        self._clock_offset_s = 0.0

    def load(self) -> Contents:
        """Return what the file holds, and record that a run is using it."""
        try:
            return self._load()
        except sqlite3.DatabaseError as error:
            if not _is_corruption(error):
                raise
            self._repair(error, is_loaded=False)
        return self._load()

    def write(self, changes: Changes) -> None:
        """Commit changes. They survive the death of the process at once, and a power cut after `sync`."""
        db = self._working_connection()
        state = changes.state
        with db:
            db.executemany("REPLACE INTO messages VALUES (?, ?, ?, ?, ?, ?)", map(self._message_row, changes.added))
            for table in ("messages", "deliveries") if changes.removed else ():
                ids = [(entry.id + self._id_offset,) for entry in changes.removed]
                db.executemany(f"DELETE FROM {table} WHERE id = ?", ids)
            for track_id, payload in changes.open_alerts.items():
                if payload:
                    db.execute("REPLACE INTO open_alerts VALUES (?, ?)", (track_id, payload))
                else:
                    db.execute("DELETE FROM open_alerts WHERE track_id = ?", (track_id,))
            db.execute("UPDATE state SET (epoch, sequence, discarded) = (?, ?, ?)", state[:3])
            db.executemany("REPLACE INTO deliveries VALUES (?, ?, ?)", map(self._delivery_row, changes.updated))
            run = time.monotonic() + self._clock_offset_s, *(state.centre or (None, None))
            db.execute("UPDATE run SET (is_migrated, clock_s, centre, confirmed_unix_s) = (FALSE, ?, ?, ?)", run)

    def sync(self) -> None:
        """Wait until the disk has what was written. This is apart from the commit, so that writing can go on."""
        with Path(f"{self._path}-wal").open("rb") as journal:
            os.fdatasync(journal)

    def read_payloads(self, entries: Sequence[Entry]) -> dict[Entry, bytes | None]:
        """Return the payload of each entry, or None for one that the file has lost."""
        query = "SELECT max(CAST(payload AS BLOB)) FROM messages WHERE id = ?"
        with closing(_read_only(self._path)) as db:
            return {entry: db.execute(query, (entry.id + self._id_offset,)).fetchone()[0] for entry in entries}

    def note_failure(self, error: Exception) -> None:
        """Have the next write open the file again, and repair it if this error shows that it is corrupt."""
        if not _is_corruption(self._failure):
            self._failure = error

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def _load(self) -> Contents:
        self.close()
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            db = self._db = self._connect()
            row = db.execute("SELECT epoch, sequence + 0, discarded + 0, is_migrated, clock_s + 0 FROM state, run")
            if not (found := row.fetchone()):
                raise sqlite3.DatabaseError("a row is missing")
            epoch, sequence, discarded, is_migrated, clock_s = found
            (self._id_offset,) = db.execute("SELECT coalesce(max(id), 0) FROM messages").fetchone()
            self._clock_offset_s = clock_s - time.monotonic()
            offsets = {"id_offset": self._id_offset, "clock_offset_s": self._clock_offset_s, "boot": BOOT_ID}
            contents = Contents(
                State(epoch, sequence, discarded, _centre(db)),
                [Entry(*row) for row in db.execute(_SELECT_ENTRIES, offsets)],
                [payload for (payload,) in db.execute("SELECT CAST(payload AS BLOB) FROM open_alerts")],
                bool(is_migrated),
            )
            with db:
                db.execute("UPDATE run SET is_migrated = FALSE")
            self.sync()
            on_failure.pop_all()
        self._failure = None
        return contents

    def _working_connection(self) -> sqlite3.Connection:
        if self._db and not self._failure:
            return self._db
        self.close()
        try:
            if self._failure and _is_corruption(self._failure):
                raise self._failure
            self._db = self._connect()
        except sqlite3.DatabaseError as error:
            if not _is_corruption(error):
                raise
            self._repair(error, is_loaded=True)
            self._db = self._connect()
        self._failure = None
        return self._db

    def _connect(self, path: Path | None = None) -> sqlite3.Connection:
        db = database.connect(path or self._path, _MIGRATIONS, synchronous="NORMAL")
        db.text_factory = lambda text: text.decode(errors="replace")
        return db

    def _repair(self, error: Exception, *, is_loaded: bool) -> None:
        """Put what can be read into a new file, and keep the corrupt one under another name."""
        repaired = self._path.with_name(f"repaired-{OUTBOX_NAME}")
        for left_over in self._path.parent.glob(f"{repaired.name}*"):
            left_over.unlink()
        with closing(self._connect(repaired)) as db, db:
            salvage(self._path, db, is_loaded=is_loaded)
        prefix = f"corrupt-{time.time_ns()}-"
        for file in list(self._path.parent.glob(f"{OUTBOX_NAME}*")):
            file.rename(file.with_name(prefix + file.name))
        repaired.rename(self._path)
        self.repaired_s = time.monotonic()
        log.error("the outbox was corrupt (%s), and has been repaired; the old file is %s", error, prefix + OUTBOX_NAME)

    def _message_row(self, entry: Entry) -> tuple[object, ...]:
        return entry.id + self._id_offset, entry.priority, entry.track_id, BOOT_ID, entry.captured_s, entry.payload

    def _delivery_row(self, entry: Entry) -> tuple[object, ...]:
        times_s = (time_s and time_s + self._clock_offset_s for time_s in (entry.sent_s, entry.confirmed_s))
        return entry.id + self._id_offset, *times_s


def stored_centre(folder: Path) -> Centre | None:
    """Return the centre that a node's outbox names, if it can be read. A running service is not disturbed."""
    with suppress(sqlite3.DatabaseError), closing(_read_only(folder / OUTBOX_NAME)) as db:
        return _centre(db)
    return None


def _centre(db: sqlite3.Connection) -> Centre | None:
    row = db.execute("SELECT centre, confirmed_unix_s + 0 FROM run WHERE centre NOT NULL").fetchone()
    return Centre(*row) if row else None


def _read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


def _is_corruption(error: Exception | None) -> bool:
    # A missing table is an operational error too, but `database.connect` names it as corruption at the next try.
    return isinstance(error, sqlite3.DatabaseError) and not isinstance(error, sqlite3.OperationalError)
