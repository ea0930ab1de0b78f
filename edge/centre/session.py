"""A consumer's session: who it is to the broker, and what it has received."""

import json
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from drone_edge.centre.messages import Alert, Incident
from drone_edge.centre.sequences import Sequences
from drone_edge.database import open_database

REMEMBERED = 200_000  # alerts, and as many snapshots. It is twice what a node's outbox holds
SNAPSHOT_DELAY_S = 3.0  # before a snapshot is asked for, or asked for again

_MIGRATIONS = (
    """
    CREATE TABLE session (client_id TEXT NOT NULL, topics TEXT NOT NULL);
    INSERT INTO session VALUES ('de' || hex(randomblob(10)), '[]');
    CREATE TABLE seen (number INTEGER PRIMARY KEY, node TEXT, id TEXT, UNIQUE (node, id));
    CREATE TABLE streams (
        node TEXT, epoch TEXT, lowest INTEGER, highest INTEGER, filled_s REAL, PRIMARY KEY (node, epoch)
    ) WITHOUT ROWID;
    CREATE TABLE holes (node TEXT, epoch TEXT, first INTEGER, last INTEGER, opened_s REAL, is_reported INTEGER);
    CREATE INDEX by_stream ON holes (node, epoch, first);
    """,
    # A session that has subscribed before is older than anything that a node holds.
    """
    ALTER TABLE session ADD started_s REAL;
    UPDATE session SET started_s = iif(topics = '[]', 86400 * (julianday('now') - julianday('1970-01-01')), 0);
    ALTER TABLE holes ADD is_earlier INTEGER NOT NULL DEFAULT FALSE;
    ALTER TABLE holes ADD is_lost INTEGER NOT NULL DEFAULT FALSE;
    CREATE TABLE replying_nodes (node TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE snapshots (
        number INTEGER PRIMARY KEY, node TEXT, track_id TEXT, wanted_s REAL, UNIQUE (node, track_id)
    );
    CREATE INDEX wanted ON snapshots (node, wanted_s) WHERE wanted_s NOT NULL;
    """,
)


class Session:
    """Remembers which alerts and snapshots a consumer has received, and which it lacks. Without a path it forgets.

    Only one thread may use it. Changes are kept only if they are made in a `transaction` that succeeds.
    """

    def __init__(self, path: Path | None) -> None:
        self._db = open_database(path, _MIGRATIONS, exclusive=True)
        self.client_id, topics, self._started_s = self._db.execute("SELECT * FROM session").fetchone()
        self._topics: list[str] = json.loads(topics)
        self.sequences = Sequences(self._db)

    def age_s(self, now_s: float) -> float:
        """Return how long ago the session first started. If the clock has been set back, it may be any age."""
        return now_s - self._started_s if now_s > self._started_s - 1 else math.inf

    def transaction(self) -> AbstractContextManager[object]:
        """Return a context that commits if its block succeeds, and otherwise rolls back."""
        return self._db

    def outdated_topics(self, wanted: Sequence[str]) -> list[str]:
        """Record the wanted topics, and return the others that earlier runs subscribed to."""
        outdated = sorted(set(self._topics).difference(wanted))
        with self._db:
            self._db.execute("UPDATE session SET topics = ?", (json.dumps([*wanted, *outdated]),))
        return outdated

    def is_new(self, message: Alert | Incident) -> bool:
        """Record an event's id, and return False if it is a duplicate."""
        return self._remember("seen", message.node, message.event.id)

    def expect_snapshot(self, node: str, track_id: str, now_s: float) -> None:
        """Record that a track should have a snapshot, unless it has come already."""
        self._remember("snapshots", node, track_id, now_s)

    def settle_snapshot(self, node: str, track_id: str) -> None:
        """Record that a snapshot has come, or never will."""
        if not self._remember("snapshots", node, track_id, None):
            self._db.execute("UPDATE snapshots SET wanted_s = NULL WHERE (node, track_id) = (?, ?)", (node, track_id))

    def postpone_snapshot(self, node: str, track_id: str, now_s: float) -> None:
        """Record that a node has yet to make a snapshot."""
        query = "UPDATE snapshots SET wanted_s = ? WHERE (node, track_id) = (?, ?) AND wanted_s NOT NULL"
        self._db.execute(query, (now_s, node, track_id))

    def overdue_snapshots(self, node: str, now_s: float, limit: int) -> list[str]:
        """Return the tracks whose snapshots should have come by now, the newest first."""
        query = "SELECT track_id FROM snapshots WHERE node = ? AND wanted_s NOT NULL AND abs(? - wanted_s) > ?"
        rows = self._db.execute(f"{query} ORDER BY wanted_s DESC LIMIT ?", (node, now_s, SNAPSHOT_DELAY_S, limit))
        return [track_id for (track_id,) in rows]

    def lacks_anything(self, node: str) -> bool:
        """Return whether a node may still be asked for an alert or a snapshot."""
        query = "SELECT 1 FROM snapshots WHERE node = ? AND wanted_s NOT NULL"
        return self.sequences.has_holes(node) or bool(self._db.execute(query, (node,)).fetchone())

    def close(self) -> None:
        self._db.close()

    def _remember(self, table: str, *row: object) -> bool:
        """Add a row unless the table has it, and forget the oldest. Return whether it was added."""
        cursor = self._db.execute(f"INSERT OR IGNORE INTO {table} VALUES (NULL{', ?' * len(row)})", row)
        if is_added := bool(cursor.rowcount):
            self._db.execute(f"DELETE FROM {table} WHERE number <= ? - ?", (cursor.lastrowid, REMEMBERED))
        return is_added
