"""Delete what the history no longer has to keep. Nothing of a held incident is deleted."""

import json

from drone_edge.centre.console.history import History, track_keys
from drone_edge.centre.console.incident_store import WAITING
from drone_edge.centre.triangulation import TrackKey

MAX_SNAPSHOTS = 100_000  # 10 GB at most
MAX_POINTS = 5_000_000  # about 600 MB
_BATCH = 1000

# An incident that awaits a verdict is kept at any age, since the clock may have been wrong when it came.
_IS_OLD = {
    "incidents": f"max(received_s, coalesce(judged_s, 0)) < :before_s AND NOT (is_held OR is_open OR {WAITING})",
    "snapshots": """received_s < :before_s
        AND NOT EXISTS (SELECT 1 FROM tracks WHERE (node, track_id) = (snapshots.node, snapshots.track_id))""",
}
_HELD = "SELECT 1 FROM tracks AS t JOIN incidents ON incidents.id = incident WHERE is_held"


class Retention:
    """Looks at the next few rows on each call, so that no call takes long."""

    def __init__(self, history: History, keep_days: float) -> None:
        self._history = history
        self._keep_s = keep_days * 24 * 3600
        self._checked_up_to = dict.fromkeys(_IS_OLD, 0)  # the last id that was looked at in each table
        self._capped_up_to = {"snapshots": 0, "points": 0}

    def prune(self, now_s: float) -> list[TrackKey]:
        """Delete old incidents, and the oldest snapshots and points beyond their caps. Return the deleted tracks."""
        before_s = now_s - self._keep_s
        db = self._history.db
        old = {table: self._next_old(table, before_s) for table in _IS_OLD}
        deleted = [key for incident in old["incidents"] for key in track_keys(self._history.tracks(incident))]
        for table, ids in old.items():
            db.execute(f"DELETE FROM {table} WHERE id IN (SELECT value FROM json_each(?))", [json.dumps(ids)])
        db.execute("DELETE FROM log WHERE incident IS NULL AND time_s < ?", [before_s])
        db.execute("DELETE FROM quiets WHERE until_s < ?", [before_s])
        self._cap("snapshots", MAX_SNAPSHOTS, "(t.node, t.track_id) = (snapshots.node, snapshots.track_id)")
        self._cap("points", MAX_POINTS, "t.id = points.track")
        return deleted

    def _next_old(self, table: str, before_s: float) -> list[int]:
        query = f"SELECT id, {_IS_OLD[table]} FROM {table} WHERE id > :after ORDER BY id LIMIT {_BATCH}"
        rows = self._history.db.execute(query, {"after": self._checked_up_to[table], "before_s": before_s}).fetchall()
        self._checked_up_to[table] = rows[-1][0] if len(rows) == _BATCH else 0
        return [number for number, is_old in rows if is_old]

    def _cap(self, table: str, limit: int, is_of_track: str) -> None:
        db = self._history.db
        (newest,) = db.execute(f"SELECT coalesce(max(id), 0) FROM {table}").fetchone()
        query = f"DELETE FROM {table} WHERE id > ? AND id <= ? AND NOT EXISTS ({_HELD} AND {is_of_track})"
        db.execute(query, (self._capped_up_to[table], newest - limit))
        self._capped_up_to[table] = newest - limit
