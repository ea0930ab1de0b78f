"""The console's database: what the nodes have sent, and the incidents that it belongs to."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from drone_edge.centre.airspace import key_of
from drone_edge.centre.console.incident_store import IncidentStore
from drone_edge.centre.console.quiet import QuietStore
from drone_edge.centre.console.schema import MIGRATIONS
from drone_edge.centre.messages import Alert, Availability, Message, Report, Snapshot
from drone_edge.centre.triangulation import Bearing, Fix, TrackKey
from drone_edge.contract import AlertEvent, Health
from drone_edge.database import open_database

Row = dict[str, Any]

_FIX_COLUMNS = [field.name for field in fields(Fix) if field.name not in ("tracks", "time_s")]
_IS_KEY = "(node, camera, track_id) = (?, ?, ?)"
_UPSERT_TRACK = """
INSERT INTO tracks (node, track_id, words, first_s, last_s, received_s, confidence, is_ended, is_late, camera)
VALUES (?1, ?2, ?3, ?4, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT DO UPDATE SET
    words = iif(instr(words, ?3), words, substr(?3 || ' ' || words, 1, 4000)),
    first_s = min(first_s, ?4), last_s = max(last_s, ?4), received_s = ?5,
    confidence = max(confidence, ?6), is_ended = max(is_ended, ?7), is_late = min(is_late, ?8)
RETURNING id, incident
"""
_SELECT_TRACKS = """
SELECT id, node, camera, track_id, first_s, last_s, confidence, is_ended,
    EXISTS (SELECT 1 FROM snapshots WHERE (node, track_id) = (t.node, t.track_id)) AS has_snapshot
FROM tracks AS t WHERE incident = ? ORDER BY first_s, id
"""


class PathPoint(NamedTuple):
    """One camera's bearing to a drone, and the fix at that time if there was one."""

    time_s: float
    node: str
    camera: str
    azimuth_deg: float
    elevation_deg: float
    fix: Fix | None


class History:
    """Holds alerts, tracks, snapshots, paths and node names. Its `incidents` and `quiets` hold the rest.

    Only one thread may use it at a time. Each reader opens its own, and never blocks the writer.
    Changes are kept only if they are made in a `transaction` that succeeds.
    """

    def __init__(self, path: Path | None) -> None:
        self.db = open_database(path, MIGRATIONS)
        self.incidents = IncidentStore(self.db)
        self.quiets = QuietStore(self.db)
        (self.console_id,) = self.db.execute("SELECT id FROM console").fetchone()

    def transaction(self) -> AbstractContextManager[object]:
        """Return a context that commits if its block succeeds, and otherwise rolls back."""
        return self.db

    def store(self, messages: Iterable[Message], now_s: float) -> dict[TrackKey, int | None]:
        """Store messages, and return the tracks that changed, each with its incident. A repeat does no harm."""
        changed = {}
        for message in messages:
            match message:
                case Alert():
                    changed[key_of(message)] = self._add_alert(message)
                case Snapshot(node, track_id, jpeg):
                    values = node, track_id, now_s, jpeg
                    self.db.execute("INSERT OR IGNORE INTO snapshots VALUES (NULL, ?, ?, ?, ?)", values)
                    query = "SELECT camera, incident FROM tracks WHERE (node, track_id) = (?, ?)"
                    for camera, incident in self.db.execute(query, (node, track_id)):
                        changed[TrackKey(node, camera, track_id)] = incident
                case Availability(node, ""):
                    self.db.execute("DELETE FROM nodes WHERE name = ?", (node,))
                case Availability(node) | Report(node, Health()):  # some brokers keep no retained messages
                    self.db.execute("INSERT OR IGNORE INTO nodes (name) VALUES (?)", (node,))
        return changed

    def store_point(self, key: TrackKey, bearing: Bearing, fix: Fix | None) -> None:
        """Add a point to a track's path."""
        position = [getattr(fix, name, None) for name in _FIX_COLUMNS]
        values = [bearing.time_s, bearing.azimuth_deg, bearing.elevation_deg, *position]
        query = f"INSERT INTO points SELECT NULL, id{', ?' * len(values)} FROM tracks WHERE {_IS_KEY}"
        self.db.execute(query, (*values, *key))

    def locate_points(self, key: TrackKey, since_s: float, locate: Callable[[float], Fix | None]) -> None:
        """Give a fix to each of a track's recent points that has none, if `locate` finds one for its time."""
        query = f"""SELECT points.id, time_s FROM tracks JOIN points ON track = tracks.id
            WHERE {_IS_KEY} AND time_s >= ? AND latitude_deg IS NULL"""
        update = f"UPDATE points SET {', '.join(f'{name} = :{name}' for name in _FIX_COLUMNS)} WHERE id = :id"
        for number, time_s in self.db.execute(query, (*key, since_s)).fetchall():
            if fix := locate(time_s):
                self.db.execute(update, vars(fix) | {"id": number})

    def tracks(self, incident: int) -> list[Row]:
        """Return an incident's tracks, oldest first."""
        return list(map(dict, self.db.execute(_SELECT_TRACKS, (incident,))))

    def alerts(self, track: Row) -> list[Alert]:
        """Return a track's alerts, oldest first."""
        query = "SELECT payload, captured_s, received_s FROM alerts WHERE track = ? ORDER BY captured_s, rowid"
        rows = self.db.execute(query, (track["id"],))
        return [Alert(track["node"], AlertEvent.model_validate_json(row["payload"]), *row) for row in rows]

    def points(self, incident: int) -> Iterator[PathPoint]:
        """Yield an incident's path, oldest first."""
        columns = ", ".join(["time_s, node, camera, azimuth_deg, elevation_deg", *_FIX_COLUMNS])
        query = f"SELECT {columns} FROM tracks JOIN points ON track = tracks.id WHERE incident = ? ORDER BY time_s"
        for time_s, node, camera, azimuth_deg, elevation_deg, *values in self.db.execute(query, (incident,)):
            fix = None if values[0] is None else Fix((), time_s, *values)
            yield PathPoint(time_s, node, camera, azimuth_deg, elevation_deg, fix)

    def snapshot(self, track: int) -> tuple[bytes, Alert] | None:
        """Return the JPEG of the track with this id, if it has one, and the track's first alert."""
        query = "SELECT tracks.id, node, jpeg FROM tracks JOIN snapshots USING (node, track_id) WHERE tracks.id = ?"
        row = self.db.execute(query, (track,)).fetchone()
        return (row["jpeg"], self.alerts(dict(row))[0]) if row else None

    def nodes(self) -> list[str]:
        """Return the names of the known nodes."""
        return [name for (name,) in self.db.execute("SELECT name FROM nodes")]

    def close(self) -> None:
        self.db.close()

    def _add_alert(self, alert: Alert) -> int | None:
        data = alert.event.data
        times = alert.captured_s, alert.received_s
        tags = ["test"] * data.test + ["late"] * alert.is_late
        words = " ".join([f"{alert.node}/{data.camera}", data.label, data.track_id, *data.zones, *tags]).casefold()
        values = alert.node, data.track_id, words, *times, data.confidence, alert.kind == "end", alert.is_late
        ((track, incident),) = self.db.execute(_UPSERT_TRACK, (*values, data.camera))
        row = track, alert.event.id, *times, alert.payload
        self.db.execute("INSERT OR IGNORE INTO alerts VALUES (?, ?, ?, ?, ?)", row)
        return incident


def track_keys(tracks: Iterable[Row]) -> list[TrackKey]:
    return [TrackKey(track["node"], track["camera"], track["track_id"]) for track in tracks]
