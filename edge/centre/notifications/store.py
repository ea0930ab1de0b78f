"""Keep the notices in SQLite until every target has had them."""

import logging
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import get_args

from drone_edge.centre.notifications.notice import Kind, Notice
from drone_edge.database import open_database

log = logging.getLogger(__name__)

MAX_KEPT = 100  # of each kind; older ones that still wait are only counted
MAX_KEYS = 100_000
MAX_TITLE = 250
MAX_BODY = 4000
MAX_JPEG_BYTES = 1_000_000

# The notices of each kind are numbered, and a queue is a target's place in those numbers.
_MIGRATIONS = [
    """
    CREATE TABLE keys (id INTEGER PRIMARY KEY, key TEXT UNIQUE);
    CREATE TABLE kinds (kind TEXT PRIMARY KEY, last_number INTEGER);
    CREATE TABLE notices (
        kind TEXT, number INTEGER, key TEXT, site TEXT, title TEXT, body TEXT, time_s REAL, jpeg BLOB,
        PRIMARY KEY (kind, number)
    );
    CREATE TABLE queues (target TEXT, kind TEXT, sent_number INTEGER, sent_s REAL, PRIMARY KEY (target, kind));
    CREATE TABLE lost_nodes (node TEXT PRIMARY KEY);
    """
]
_DELETE_SENT = "DELETE FROM notices WHERE number <= (SELECT min(sent_number) FROM queues WHERE kind = notices.kind)"


class NoticeStore:
    """Holds a queue for each target and kind of notice. Any thread may use it."""

    def __init__(self, path: Path | None, targets: Sequence[str]) -> None:
        self._db = open_database(path, _MIGRATIONS, exclusive=True)
        self._lock = threading.Lock()
        with self._db:
            self._set_targets(targets)

    def add(self, notices: Iterable[Notice], now_s: float) -> None:
        """Store the notices whose keys are new, in one transaction."""
        with self._lock, self._db as db:
            for notice in notices:
                added = db.execute("INSERT OR IGNORE INTO keys (key) VALUES (?)", (notice.key,))
                if added.rowcount:
                    db.execute("DELETE FROM keys WHERE id <= ?", ((added.lastrowid or 0) - MAX_KEYS,))
                    self._append(notice, now_s)

    def waiting(self, target: str) -> dict[Kind, int]:
        """Return how many notices of each kind wait for a target."""
        query = "SELECT kind, last_number - sent_number FROM queues JOIN kinds USING (kind) WHERE target = ?"
        with self._lock:
            counts = dict(self._db.execute(query, (target,)).fetchall())
        return {kind: counts[kind] for kind in get_args(Kind)}

    def peek(self, target: str, kind: Kind) -> tuple[list[Notice], int]:
        """Return the waiting notices that are kept, newest first, and how many wait in all. One must be waiting."""
        query = """
            SELECT key, kind, site, title, body, jpeg, time_s, number - sent_number
            FROM notices JOIN queues USING (kind) WHERE target = ? AND kind = ? AND number > sent_number
            ORDER BY number DESC
        """
        with self._lock:
            rows = self._db.execute(query, (target, kind)).fetchall()
        return [Notice(*row[:-1]) for row in rows], rows[0][-1]

    def mark_sent(self, target: str, kind: Kind, count: int, now_s: float) -> None:
        """Take the oldest `count` notices off a queue."""
        query = "UPDATE queues SET sent_number = sent_number + ?, sent_s = ? WHERE target = ? AND kind = ?"
        with self._lock, self._db as db:
            db.execute(query, (count, now_s, target, kind))
            db.execute(_DELETE_SENT)

    def sent_s(self, target: str) -> float | None:
        """Return when a target last accepted a message."""
        with self._lock:
            return self._db.execute("SELECT max(sent_s) FROM queues WHERE target = ?", (target,)).fetchone()[0]

    def lost_nodes(self) -> set[str]:
        """Return the nodes that a notice has called lost, and none has called recovered since."""
        with self._lock:
            return {node for (node,) in self._db.execute("SELECT node FROM lost_nodes")}

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _append(self, notice: Notice, now_s: float) -> None:
        db = self._db
        db.execute("UPDATE kinds SET last_number = last_number + 1 WHERE kind = ?", (notice.kind,))
        (number,) = db.execute("SELECT last_number FROM kinds WHERE kind = ?", (notice.kind,)).fetchone()
        text = notice.site, _shortened(notice.title, MAX_TITLE), _shortened(notice.body, MAX_BODY)
        jpeg = notice.jpeg if len(notice.jpeg or b"") <= MAX_JPEG_BYTES else None
        row = notice.kind, number, notice.key, *text, notice.time_s or now_s, jpeg
        db.execute("INSERT INTO notices VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        db.execute("DELETE FROM notices WHERE kind = ? AND number <= ?", (notice.kind, number - MAX_KEPT))
        for node, is_lost in notice.lost_nodes.items():
            query = "REPLACE INTO lost_nodes VALUES (?)" if is_lost else "DELETE FROM lost_nodes WHERE node = ?"
            db.execute(query, (node,))

    def _set_targets(self, targets: Sequence[str]) -> None:
        """Make the queues of new targets, and delete those of removed ones.

        A new target gets what was waiting for the removed ones, since it may be one of them with its address corrected.
        """
        db = self._db
        db.executemany("INSERT OR IGNORE INTO kinds VALUES (?, 0)", [(kind,) for kind in get_args(Kind)])
        known = {target for (target,) in db.execute("SELECT target FROM queues")}
        removed = known - set(targets)
        added = set(targets) - known
        backlogs = [self.waiting(target) for target in removed]
        for kind in get_args(Kind):
            backlog = max((waiting[kind] for waiting in backlogs), default=0)
            if backlog and not added:
                log.warning("%d %s notices were waiting for an address that is no longer given", backlog, kind)
            query = "INSERT INTO queues SELECT ?, kind, last_number - ?, NULL FROM kinds WHERE kind = ?"
            db.executemany(query, [(target, backlog, kind) for target in added])
        db.executemany("DELETE FROM queues WHERE target = ?", [(target,) for target in removed])
        db.execute(_DELETE_SENT)


def _shortened(text: str, limit: int) -> str:
    """Cut a text to a length, and replace lone surrogates, which SQLite cannot store."""
    text = text.encode(errors="replace").decode()
    return text if len(text) <= limit else f"{text[: limit - 3]}..."
