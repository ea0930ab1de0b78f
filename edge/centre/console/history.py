"""Every alert, its track and what an operator made of it, in SQLite."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from drone_edge.centre.messages import Alert, Availability, Message, Snapshot
from drone_edge.centre.triangulation import Fix
from drone_edge.contract import AlertEvent
from drone_edge.database import open_database

FORMAT_VERSION = 1
MAX_SNAPSHOTS = 100_000  # 10 GB at most
MAX_COUNTED = 10_000
BOARD, PAGE = 200, 50  # tracks
_PRUNED_AT_ONCE = 1000

Verdict = Literal["acknowledged", "false_alarm"]
Track = dict[str, Any]

_SCHEMA = """
CREATE TABLE tracks (
    id INTEGER PRIMARY KEY AUTOINCREMENT, node TEXT NOT NULL, track_id TEXT NOT NULL, words TEXT NOT NULL,
    first_s REAL NOT NULL, last_s REAL NOT NULL, received_s REAL NOT NULL, confidence REAL NOT NULL,
    is_ended INTEGER NOT NULL, is_late INTEGER NOT NULL,
    fix TEXT, verdict TEXT, judged_by TEXT, judged_s REAL, UNIQUE (node, track_id)
);
CREATE INDEX searched ON tracks (first_s, id, verdict, words);
CREATE INDEX waiting ON tracks (id) WHERE verdict IS NULL;
CREATE INDEX by_age ON tracks (received_s);
CREATE TABLE alerts (
    track INTEGER NOT NULL, id TEXT NOT NULL, captured_s REAL NOT NULL, received_s REAL NOT NULL,
    payload BLOB NOT NULL, UNIQUE (track, id)
);
CREATE TRIGGER pruned AFTER DELETE ON tracks BEGIN DELETE FROM alerts WHERE track = old.id; END;
CREATE TABLE snapshots (
    id INTEGER PRIMARY KEY, node TEXT NOT NULL, track_id TEXT NOT NULL, received_s REAL NOT NULL,
    jpeg BLOB NOT NULL, UNIQUE (node, track_id)
);
CREATE INDEX snapshots_by_age ON snapshots (received_s);
CREATE TABLE nodes (name TEXT PRIMARY KEY);
"""
_ADD_TO_TRACK = """
INSERT INTO tracks (node, track_id, words, first_s, last_s, received_s, confidence, is_ended, is_late)
VALUES (?1, ?2, ?3, ?4, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE SET
    words = iif(instr(words, ?3), words, substr(?3 || ' ' || words, 1, 4000)),
    first_s = min(first_s, ?4), last_s = max(last_s, ?4), received_s = ?5,
    confidence = max(confidence, ?6), is_ended = max(is_ended, ?7), is_late = min(is_late, ?8)
RETURNING id
"""
_TRACKS = """
SELECT *, (SELECT payload FROM alerts WHERE track = t.id ORDER BY captured_s DESC, rowid DESC LIMIT 1) AS latest,
    EXISTS (SELECT 1 FROM snapshots WHERE (node, track_id) = (t.node, t.track_id)) AS has_snapshot
FROM tracks AS t WHERE id IN (SELECT value FROM json_each(?)) ORDER BY first_s DESC, id DESC
"""


class Search(BaseModel):
    """Tracks that have all these words and began in this span, newest first. `before_id` breaks ties at `until_s`."""

    model_config = ConfigDict(allow_inf_nan=False)

    text: str = Field(default="", max_length=200)
    verdict: Verdict | Literal["waiting", ""] = ""
    since_s: float = 0
    until_s: float = 1e12
    before_id: int = Field(default=0, ge=0, lt=2**63)


class History:
    """For one thread at a time. Readers open their own, and never hold up the writer."""

    def __init__(self, path: Path | None) -> None:
        self._db = open_database(path, _SCHEMA, FORMAT_VERSION)

    def store(self, messages: Iterable[Message], now_s: float) -> set[int]:
        """Returns the ids of the tracks that changed. Storing a message again does no harm."""
        changed = set()
        with self._db:
            for message in messages:
                match message:
                    case Alert():
                        changed.add(self._add_alert(message))
                    case Snapshot(node, track_id, jpeg):
                        row = node, track_id, now_s, jpeg
                        self._db.execute("INSERT OR IGNORE INTO snapshots VALUES (NULL, ?, ?, ?, ?)", row)
                        changed.update(self._column("SELECT id FROM tracks WHERE (node, track_id) = (?, ?)", *row[:2]))
                    case Availability(node, ""):
                        self._db.execute("DELETE FROM nodes WHERE name = ?", (node,))
                    case Availability(node):
                        self._db.execute("INSERT OR IGNORE INTO nodes VALUES (?)", (node,))
        return changed

    def place(self, fixes: Iterable[Fix]) -> None:
        """Keep each track's last fix."""
        rows = [(json.dumps(asdict(fix)), key.node, key.track_id) for fix in fixes for key in fix.tracks]
        with self._db:
            self._db.executemany("UPDATE tracks SET fix = ? WHERE (node, track_id) = (?, ?)", rows)

    def judge(self, ids: Collection[int], verdict: Verdict | None, operator: str, now_s: float) -> None:
        """No verdict sets the tracks waiting again."""
        signed = (verdict, operator, now_s) if verdict else (None, None, None)
        with self._db:
            self._db.executemany(
                "UPDATE tracks SET (verdict, judged_by, judged_s) = (?, ?, ?) WHERE id = ?", [(*signed, i) for i in ids]
            )

    def prune(self, before_s: float) -> None:
        """Delete a little of what is too old, so that no call takes long."""
        with self._db:
            for table in ("tracks", "snapshots"):
                old = f"SELECT id FROM {table} WHERE received_s < ? LIMIT {_PRUNED_AT_ONCE}"
                self._db.execute(f"DELETE FROM {table} WHERE id IN ({old})", (before_s,))
            self._db.execute("DELETE FROM snapshots WHERE id <= (SELECT max(id) FROM snapshots) - ?", (MAX_SNAPSHOTS,))

    def tracks(self, ids: Collection[int]) -> list[Track]:
        """Each with the `data` of its latest alert."""
        tracks = list(map(dict, self._db.execute(_TRACKS, (json.dumps(list(ids)),))))
        for track in tracks:
            del track["words"]
            track["data"] = AlertEvent.model_validate_json(track.pop("latest")).data.model_dump()
            track["fix"] = json.loads(track["fix"] or "null")
        return tracks

    def waiting(self, limit: int, up_to: int = 2**63 - 1) -> list[int]:
        """The ids of tracks without a verdict, newest first."""
        return self._column(
            "SELECT id FROM tracks WHERE verdict IS NULL AND id <= ? ORDER BY id DESC LIMIT ?", up_to, limit
        )

    def count_waiting(self) -> int:
        return self._column("SELECT count(*) FROM (SELECT 1 FROM tracks WHERE verdict IS NULL LIMIT ?)", MAX_COUNTED)[0]

    def open_since(self, since_s: float, limit: int) -> list[int]:
        query = "SELECT id FROM tracks WHERE received_s > ?1 AND last_s > ?1 AND NOT is_ended ORDER BY received_s DESC"
        return self._column(f"{query} LIMIT ?2", since_s, limit)

    def search(self, search: Search, limit: int = PAGE) -> list[Track]:
        words = search.text.casefold().split()
        conditions, values = ["instr(words, ?)"] * len(words), list[str | None](words)
        if search.verdict:
            conditions.append("verdict IS ?")
            values.append(None if search.verdict == "waiting" else search.verdict)
        where = " AND ".join(["first_s >= ?", "(first_s, id) < (?, ?)", *conditions])
        query = f"SELECT id FROM tracks INDEXED BY searched WHERE {where} ORDER BY first_s DESC, id DESC LIMIT ?"
        return self.tracks(self._column(query, search.since_s, search.until_s, search.before_id, *values, limit))

    def search_all(self, search: Search) -> Iterator[Track]:
        while tracks := self.search(search, 500):
            yield from tracks
            search = search.model_copy(update={"until_s": tracks[-1]["first_s"], "before_id": tracks[-1]["id"]})

    def alerts(self, track: Track) -> list[Alert]:
        query = "SELECT payload, captured_s, received_s FROM alerts WHERE track = ? ORDER BY captured_s, rowid"
        rows = self._db.execute(query, (track["id"],))
        return [Alert(track["node"], AlertEvent.model_validate_json(row["payload"]), *row) for row in rows]

    def snapshot(self, track: int) -> bytes | None:
        query = "SELECT jpeg FROM tracks JOIN snapshots USING (node, track_id) WHERE tracks.id = ?"
        return next(iter(self._column(query, track)), None)

    def nodes(self) -> list[str]:
        return self._column("SELECT name FROM nodes")

    def close(self) -> None:
        self._db.close()

    def _add_alert(self, alert: Alert) -> int:
        data, times = alert.event.data, (alert.captured_s, alert.received_s)
        marks = ["test"] * data.test + ["late"] * alert.is_late
        words = " ".join([f"{alert.node}/{data.camera}", data.label, data.track_id, *data.zones, *marks]).casefold()
        flags = alert.kind == "end", alert.is_late
        (track,) = self._column(_ADD_TO_TRACK, alert.node, data.track_id, words, *times, data.confidence, *flags)
        row = track, alert.event.id, *times, alert.payload
        self._db.execute("INSERT OR IGNORE INTO alerts VALUES (?, ?, ?, ?, ?)", row)
        return track

    def _column(self, query: str, *values: Any) -> list[Any]:
        return [row[0] for row in self._db.execute(query, values)]
