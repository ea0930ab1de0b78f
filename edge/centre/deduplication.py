"""Deduplication of alerts, and detection of gaps in their sequence numbers.

A hole is a range of sequence numbers that have not arrived. One that lasts is reported as a `Gap`.
"""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from drone_edge.centre.messages import Alert, Gap
from drone_edge.database import open_database

FORMAT_VERSION = 1
REMEMBERED_ALERTS = 200_000  # twice what a node's outbox holds
GAP_DELAY_S = 10.0  # a node sends live alerts ahead of its backlog, so a new hole may still be filled
REMEMBERED_GAPS_S = 24 * 3600

_SCHEMA = """
CREATE TABLE session (client_id TEXT NOT NULL, topics TEXT NOT NULL);
INSERT INTO session VALUES ('de' || hex(randomblob(10)), '[]');
CREATE TABLE seen (number INTEGER PRIMARY KEY, node TEXT, id TEXT, UNIQUE (node, id));
CREATE TABLE streams (
    node TEXT, epoch TEXT, lowest INTEGER, highest INTEGER, filled_s REAL, PRIMARY KEY (node, epoch)
) WITHOUT ROWID;
CREATE TABLE holes (node TEXT, epoch TEXT, first INTEGER, last INTEGER, opened_s REAL, is_reported INTEGER);
CREATE INDEX by_stream ON holes (node, epoch, first);
"""


class Deduplicator:
    """Remembers which alerts a consumer has received, and which are missing.

    Its database is the consumer's session file, which also holds the MQTT client id and the subscribed topics.
    Only one thread may use it. Changes are kept only if they are made in a `transaction` that succeeds.
    """

    def __init__(self, path: Path | None) -> None:
        self._db = open_database(path, _SCHEMA, FORMAT_VERSION, exclusive=True)
        self.client_id, topics = self._db.execute("SELECT * FROM session").fetchone()
        self._topics: list[str] = json.loads(topics)

    def transaction(self) -> AbstractContextManager[object]:
        """Return a context that commits if its block succeeds, and otherwise rolls back."""
        return self._db

    def outdated_topics(self, wanted: Sequence[str]) -> list[str]:
        """Record the wanted topics, and return the others that earlier runs subscribed to."""
        outdated = sorted(set(self._topics).difference(wanted))
        with self._db:
            self._db.execute("UPDATE session SET topics = ?", (json.dumps([*wanted, *outdated]),))
        return outdated

    def is_new(self, alert: Alert) -> bool:
        """Record an alert's id, and return False if it is a duplicate."""
        cursor = self._db.execute("INSERT OR IGNORE INTO seen VALUES (NULL, ?, ?)", (alert.node, alert.event.id))
        if is_new := bool(cursor.rowcount):
            self._db.execute("DELETE FROM seen WHERE number <= ? - ?", (cursor.lastrowid, REMEMBERED_ALERTS))
        return is_new

    def record_sequence(self, alert: Alert) -> None:
        """Update the holes for an alert's sequence number. Numbers below the lowest received are not missing."""
        stream = alert.node, alert.event.data.epoch
        sequence = alert.event.data.sequence
        now_s = alert.received_s
        known = self._db.execute("SELECT * FROM streams WHERE (node, epoch) = (?, ?)", stream).fetchone()
        lowest, highest, filled_s = known[2:] if known else (sequence, sequence, 0.0)
        holes = [(highest + 1, sequence - 1, now_s, False), (sequence + 1, lowest - 1, now_s, False)]
        if sequence < highest:
            filled_s = now_s
            # Split the hole that holds this number in two.
            nearest = "SELECT rowid FROM holes WHERE (node, epoch) = (?, ?) AND first <= ?3 ORDER BY first DESC LIMIT 1"
            delete = f"DELETE FROM holes WHERE rowid = ({nearest}) AND last >= ?3 RETURNING *"
            for *_, first, last, opened_s, is_reported in self._db.execute(delete, (*stream, sequence)).fetchall():
                holes += [(first, sequence - 1, opened_s, is_reported), (sequence + 1, last, opened_s, is_reported)]
        non_empty = [(*stream, first, last, *rest) for first, last, *rest in holes if first <= last]
        self._db.executemany("INSERT INTO holes VALUES (?, ?, ?, ?, ?, ?)", non_empty)
        self._db.execute(
            "REPLACE INTO streams VALUES (?, ?, ?, ?, ?)",
            (*stream, min(lowest, sequence), max(highest, sequence), filled_s),
        )

    def new_gaps(self, now_s: float) -> list[Gap]:
        """Return the holes that have lasted `GAP_DELAY_S` with no backlog arriving. Each is returned once."""
        self._db.execute("DELETE FROM holes WHERE is_reported AND opened_s < ?", (now_s - REMEMBERED_GAPS_S,))
        rows = self._db.execute(
            """UPDATE holes SET is_reported = TRUE WHERE NOT is_reported AND ? > max(opened_s,
                (SELECT filled_s FROM streams WHERE (node, epoch) = (holes.node, holes.epoch)))
            RETURNING node, epoch, first, last""",
            (now_s - GAP_DELAY_S,),
        )
        return [Gap(*row) for row in rows]

    def missing_counts(self) -> dict[str, int]:
        """Return, for each node, how many alerts of the last day's gaps have still not come."""
        rows = self._db.execute("SELECT node, total(last - first + 1) FROM holes WHERE is_reported GROUP BY node")
        return {node: round(count) for node, count in rows}

    def close(self) -> None:
        self._db.close()
