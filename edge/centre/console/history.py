"""Store every alert, its track and the operator's verdict in SQLite."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from drone_edge.centre.messages import Alert, Availability, Message, Report, Snapshot
from drone_edge.centre.triangulation import Fix
from drone_edge.contract import AlertEvent, Health
from drone_edge.database import open_database

MAX_SNAPSHOTS = 100_000  # 10 GB at most
MAX_COUNTED = 10_000  # waiting tracks are counted only up to this
MAX_LIVE_TRACKS = 200  # of the waiting and of the open tracks, that a page is sent at once
PAGE_SIZE = 50  # tracks in one page of search results
_PRUNE_BATCH = 1000

Verdict = Literal["acknowledged", "false_alarm"]
TrackRow = dict[str, Any]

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
# A track that awaits a verdict is kept at any age, since the clock may have been wrong when it came.
_MAY_PRUNE = {
    "tracks": "received_s < :before_s AND judged_s < :before_s",
    "snapshots": """received_s < :before_s
        AND NOT EXISTS (SELECT 1 FROM tracks WHERE (node, track_id) = (snapshots.node, snapshots.track_id))""",
}
_UPSERT_TRACK = """
INSERT INTO tracks (node, track_id, words, first_s, last_s, received_s, confidence, is_ended, is_late)
VALUES (?1, ?2, ?3, ?4, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE SET
    words = iif(instr(words, ?3), words, substr(?3 || ' ' || words, 1, 4000)),
    first_s = min(first_s, ?4), last_s = max(last_s, ?4), received_s = ?5,
    confidence = max(confidence, ?6), is_ended = max(is_ended, ?7), is_late = min(is_late, ?8)
RETURNING id
"""
_SELECT_TRACKS = """
SELECT *, (SELECT payload FROM alerts WHERE track = t.id ORDER BY captured_s DESC, rowid DESC LIMIT 1) AS latest,
    EXISTS (SELECT 1 FROM snapshots WHERE (node, track_id) = (t.node, t.track_id)) AS has_snapshot
FROM tracks AS t WHERE id IN (SELECT value FROM json_each(?)) ORDER BY first_s DESC, id DESC
"""


class Search(BaseModel):
    """A search for the tracks that have all the words of `text`, and began between `since_s` and `until_s`.

    For paging, tracks that began exactly at `until_s` are included if their id is below `before_id`.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    text: str = Field(default="", max_length=200)
    verdict: Verdict | Literal["waiting", ""] = ""
    since_s: float = 0
    until_s: float = 1e12
    before_id: int = Field(default=0, ge=0, lt=2**63)


class History:
    """The console's database of tracks, alerts, snapshots and node names.

    Only one thread may use it at a time. Each reader opens its own, and never blocks the writer.
    """

    def __init__(self, path: Path | None) -> None:
        self._db = open_database(path, [_SCHEMA])
        self._pruned_up_to = dict.fromkeys(_MAY_PRUNE, 0)  # the last id that was looked at in each table

    def store(self, messages: Iterable[Message], now_s: float) -> set[int]:
        """Store messages, and return the ids of the tracks that changed. Storing a message again does no harm."""
        changed = set()
        with self._db:
            for message in messages:
                match message:
                    case Alert():
                        changed.add(self._add_alert(message))
                    case Snapshot(node, track_id, jpeg):
                        row = node, track_id, now_s, jpeg
                        self._db.execute("INSERT OR IGNORE INTO snapshots VALUES (NULL, ?, ?, ?, ?)", row)
                        query = "SELECT id FROM tracks WHERE (node, track_id) = (?, ?)"
                        changed.update(self._first_column(query, node, track_id))
                    case Availability(node, ""):
                        self._db.execute("DELETE FROM nodes WHERE name = ?", (node,))
                    case Availability(node) | Report(node, Health()):  # some brokers keep no retained messages
                        self._db.execute("INSERT OR IGNORE INTO nodes VALUES (?)", (node,))
        return changed

    def store_fixes(self, fixes: Iterable[Fix]) -> None:
        """Store each fix as the last fix of its tracks."""
        rows = [(json.dumps(asdict(fix)), key.node, key.track_id) for fix in fixes for key in fix.tracks]
        with self._db:
            self._db.executemany("UPDATE tracks SET fix = ? WHERE (node, track_id) = (?, ?)", rows)

    def set_verdict(self, ids: Collection[int], verdict: Verdict | None, operator: str, now_s: float) -> None:
        """Store an operator's verdict on tracks. None takes a verdict back, so the tracks are waiting again."""
        values = (verdict, operator, now_s) if verdict else (None, None, None)
        with self._db:
            self._db.executemany(
                "UPDATE tracks SET (verdict, judged_by, judged_s) = (?, ?, ?) WHERE id = ?", [(*values, i) for i in ids]
            )

    def prune(self, before_s: float) -> None:
        """Delete old tracks and snapshots. Each call looks at the next few rows, so that none takes long."""
        with self._db:
            for table, condition in _MAY_PRUNE.items():
                after = self._pruned_up_to[table]
                ids = self._first_column(
                    f"SELECT id FROM {table} WHERE id > ? ORDER BY id LIMIT ?", after, _PRUNE_BATCH
                )
                values = {"after": after, "last": max(ids, default=0), "before_s": before_s}
                self._db.execute(f"DELETE FROM {table} WHERE id > :after AND id <= :last AND {condition}", values)
                self._pruned_up_to[table] = ids[-1] if len(ids) == _PRUNE_BATCH else 0
            self._db.execute("DELETE FROM snapshots WHERE id <= (SELECT max(id) FROM snapshots) - ?", (MAX_SNAPSHOTS,))

    def tracks(self, ids: Collection[int]) -> list[TrackRow]:
        """Return the tracks with these ids, newest first, each with the `data` of its latest alert."""
        tracks = list(map(dict, self._db.execute(_SELECT_TRACKS, (json.dumps(list(ids)),))))
        for track in tracks:
            del track["words"]
            track["data"] = AlertEvent.model_validate_json(track.pop("latest")).data.model_dump()
            track["fix"] = json.loads(track["fix"] or "null")
        return tracks

    def waiting_ids(self, limit: int, up_to: int = 2**63 - 1) -> list[int]:
        """Return the ids of tracks without a verdict, newest first."""
        return self._first_column(
            "SELECT id FROM tracks WHERE verdict IS NULL AND id <= ? ORDER BY id DESC LIMIT ?", up_to, limit
        )

    def count_waiting(self) -> int:
        """Return how many tracks have no verdict, up to `MAX_COUNTED`."""
        query = "SELECT count(*) FROM (SELECT 1 FROM tracks WHERE verdict IS NULL LIMIT ?)"
        return self._first_column(query, MAX_COUNTED)[0]

    def open_ids(self, since_s: float, limit: int) -> list[int]:
        """Return the ids of tracks that have not ended and have had an alert after `since_s`, newest first."""
        query = "SELECT id FROM tracks WHERE received_s > ?1 AND last_s > ?1 AND NOT is_ended ORDER BY received_s DESC"
        return self._first_column(f"{query} LIMIT ?2", since_s, limit)

    def search(self, search: Search, limit: int = PAGE_SIZE) -> list[TrackRow]:
        """Return one page of the tracks that a search finds, newest first."""
        words = search.text.casefold().split()
        conditions = ["instr(words, ?)"] * len(words)
        values: list[str | None] = list(words)
        if search.verdict:
            conditions.append("verdict IS ?")
            values.append(None if search.verdict == "waiting" else search.verdict)
        where = " AND ".join(["first_s >= ?", "(first_s, id) < (?, ?)", *conditions])
        query = f"SELECT id FROM tracks INDEXED BY searched WHERE {where} ORDER BY first_s DESC, id DESC LIMIT ?"
        ids = self._first_column(query, search.since_s, search.until_s, search.before_id, *values, limit)
        return self.tracks(ids)

    def search_all(self, search: Search) -> Iterator[TrackRow]:
        """Yield every track that a search finds, newest first."""
        while tracks := self.search(search, 500):
            yield from tracks
            search = search.model_copy(update={"until_s": tracks[-1]["first_s"], "before_id": tracks[-1]["id"]})

    def alerts(self, track: TrackRow) -> list[Alert]:
        """Return a track's alerts, oldest first."""
        query = "SELECT payload, captured_s, received_s FROM alerts WHERE track = ? ORDER BY captured_s, rowid"
        rows = self._db.execute(query, (track["id"],))
        return [Alert(track["node"], AlertEvent.model_validate_json(row["payload"]), *row) for row in rows]

    def snapshot(self, track: int) -> bytes | None:
        """Return the JPEG of the track with this id, if it has one."""
        query = "SELECT jpeg FROM tracks JOIN snapshots USING (node, track_id) WHERE tracks.id = ?"
        return next(iter(self._first_column(query, track)), None)

    def nodes(self) -> list[str]:
        """Return the names of the known nodes."""
        return self._first_column("SELECT name FROM nodes")

    def close(self) -> None:
        self._db.close()

    def _add_alert(self, alert: Alert) -> int:
        data = alert.event.data
        times = alert.captured_s, alert.received_s
        tags = ["test"] * data.test + ["late"] * alert.is_late
        words = " ".join([f"{alert.node}/{data.camera}", data.label, data.track_id, *data.zones, *tags]).casefold()
        flags = alert.kind == "end", alert.is_late
        (track,) = self._first_column(_UPSERT_TRACK, alert.node, data.track_id, words, *times, data.confidence, *flags)
        row = track, alert.event.id, *times, alert.payload
        self._db.execute("INSERT OR IGNORE INTO alerts VALUES (?, ?, ?, ?, ?)", row)
        return track

    def _first_column(self, query: str, *values: Any) -> list[Any]:
        return [row[0] for row in self._db.execute(query, values)]
