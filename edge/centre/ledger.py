"""A consumer's memory: its name at the broker, the alerts that it has had, and the holes between them."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from drone_edge.centre.messages import Alert, Gap
from drone_edge.database import open_database

FORMAT_VERSION = 1
REMEMBERED_ALERTS = 200_000  # twice what a node's outbox holds
PATIENCE_S = 10.0  # a node sends live alerts ahead of its backlog, so a fresh hole is no loss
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


class Ledger:
    """For one thread. Changes last only if made in a `transaction` that succeeds."""

    def __init__(self, path: Path | None) -> None:
        self._db = open_database(path, _SCHEMA, FORMAT_VERSION, exclusive=True)
        self.client_id, topics = self._db.execute("SELECT * FROM session").fetchone()
        self._topics: list[str] = json.loads(topics)

    def transaction(self) -> AbstractContextManager[object]:
        return self._db

    def outdated_topics(self, wanted: Sequence[str]) -> list[str]:
        """Those that earlier runs subscribed to, and that the broker may still hold."""
        outdated = sorted(set(self._topics).difference(wanted))
        with self._db:
            self._db.execute("UPDATE session SET topics = ?", (json.dumps([*wanted, *outdated]),))
        return outdated

    def is_new(self, alert: Alert) -> bool:
        cursor = self._db.execute("INSERT OR IGNORE INTO seen VALUES (NULL, ?, ?)", (alert.node, alert.event.id))
        if is_new := bool(cursor.rowcount):
            self._db.execute("DELETE FROM seen WHERE number <= ? - ?", (cursor.lastrowid, REMEMBERED_ALERTS))
        return is_new

    def count(self, alert: Alert) -> None:
        """Note its sequence number. What came before the lowest one heard is not taken for lost."""
        stream, number, now_s = (alert.node, alert.event.data.epoch), alert.event.data.sequence, alert.received_s
        known = self._db.execute("SELECT * FROM streams WHERE (node, epoch) = (?, ?)", stream).fetchone()
        lowest, highest, filled_s = known[2:] if known else (number, number, 0.0)
        holes = [(highest + 1, number - 1, now_s, False), (number + 1, lowest - 1, now_s, False)]
        if number < highest:
            filled_s = now_s
            nearest = "SELECT rowid FROM holes WHERE (node, epoch) = (?, ?) AND first <= ?3 ORDER BY first DESC LIMIT 1"
            filling = f"DELETE FROM holes WHERE rowid = ({nearest}) AND last >= ?3 RETURNING *"
            for *_, first, last, opened_s, is_reported in self._db.execute(filling, (*stream, number)).fetchall():
                holes += [(first, number - 1, opened_s, is_reported), (number + 1, last, opened_s, is_reported)]
        self._db.executemany(
            "INSERT INTO holes VALUES (?, ?, ?, ?, ?, ?)", [(*stream, *hole) for hole in holes if hole[0] <= hole[1]]
        )
        self._db.execute(
            "REPLACE INTO streams VALUES (?, ?, ?, ?, ?)",
            (*stream, min(lowest, number), max(highest, number), filled_s),
        )

    def new_gaps(self, now_s: float) -> list[Gap]:
        """The holes that have stood for a while with no backlog arriving. Each is returned once."""
        self._db.execute("DELETE FROM holes WHERE is_reported AND opened_s < ?", (now_s - REMEMBERED_GAPS_S,))
        rows = self._db.execute(
            """UPDATE holes SET is_reported = TRUE WHERE NOT is_reported AND ? > max(opened_s,
                (SELECT filled_s FROM streams WHERE (node, epoch) = (holes.node, holes.epoch)))
            RETURNING node, epoch, first, last""",
            (now_s - PATIENCE_S,),
        )
        return [Gap(*row) for row in rows]

    def missing(self) -> dict[str, int]:
        """For each node, how many alerts of the last day's gaps have still not come."""
        rows = self._db.execute("SELECT node, total(last - first + 1) FROM holes WHERE is_reported GROUP BY node")
        return {node: round(count) for node, count in rows}

    def close(self) -> None:
        self._db.close()
