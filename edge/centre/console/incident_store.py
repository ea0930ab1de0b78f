"""The incidents of the console's history, and the log of who did what."""

import json
import sqlite3
from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any

from drone_edge.centre.areas import SEVERITIES
from drone_edge.centre.incidents import Severity, Verdict
from drone_edge.centre.triangulation import Fix, TrackKey
from drone_edge.contract import AlertData, AlertEvent

MAX_COUNTED = 10_000  # waiting incidents are counted only up to this
MAX_CAMERAS = 6  # that are listed for one incident
WAITING = "verdict IS NULL AND severity > 0"

_VERDICT_WORDS = {
    "acknowledged": "Acknowledged",
    "false_alarm": "Called a false alarm",
    "authorised": "Authorised",
    "undone": "Verdict taken back",
    "raised": "Raised again",
}
_ACTION_WORDS = _VERDICT_WORDS | {
    "held": "Held back from deletion",
    "released": "Released for deletion",
    "exported": "Exported",
    "regrouped": "Tracks regrouped",
    "notice": "Notification queued",
    "quiet": "Quiet period started",
    "maintenance": "Maintenance started",
    "quiet ended": "Quiet period ended",
    "outage acknowledged": "Loss of sight acknowledged",
    "picture placed": "Site picture placed",
    "picture removed": "Site picture removed",
    "camera changed": "Camera changed",
    "camera change unconfirmed": "Unconfirmed camera change sent",
}

# The tracks' ids are listed apart, so that the other words of a long incident do not repeat.
_SUMMARISE = """
UPDATE incidents SET (words, first_s, last_s, received_s, confidence, is_ended, is_late) = (
    SELECT group_concat(DISTINCT replace(words, ' ' || track_id, ''))
            || ' ' || substr(lower(group_concat(track_id, ' ')), 1, 2000),
        min(first_s), max(last_s), max(received_s), max(confidence), min(is_ended), min(is_late)
    FROM tracks WHERE incident = incidents.id
) WHERE id = ?
"""
_SELECT_CAMERAS = """
SELECT node, (SELECT payload FROM alerts WHERE track = t.id ORDER BY captured_s DESC, rowid DESC LIMIT 1)
FROM (SELECT id, node, max(last_s) AS last_s FROM tracks WHERE incident = ? GROUP BY node, camera) AS t
ORDER BY last_s DESC, id DESC LIMIT ?
"""
_SELECT_PICTURE = """
SELECT tracks.id FROM tracks JOIN snapshots USING (node, track_id) WHERE incident = ? ORDER BY tracks.id LIMIT 1
"""


@dataclass
class Incident:
    """One drone, however many cameras saw it and however often it was lost. A severity is an index of `SEVERITIES`."""

    id: int
    site: str
    first_s: float
    last_s: float  # of its latest alert
    received_s: float
    opened_s: float
    confidence: float
    is_ended: bool  # every track has ended
    is_late: bool
    is_open: bool  # a track may still join it
    is_held: bool
    fix: Fix | None
    place: str | None
    severity: int
    placed_severity: int  # the highest that its known places have had
    verdict: Verdict | None
    judged_by: str | None
    judged_s: float | None
    judged_severity: int | None
    quiet: int | None  # the quiet period that authorises it
    notified_severity: int
    remind_s: float | None

    @property
    def is_waiting(self) -> bool:
        return self.verdict is None and self.severity > 0

    @property
    def seen_s(self) -> float:
        """The time of its latest alert or fix."""
        return max(self.last_s, self.fix.time_s) if self.fix else self.last_s

    @property
    def severity_name(self) -> Severity:
        return SEVERITIES[self.severity]

    def set_verdict(self, verdict: Verdict | None, operator: str | None, now_s: float) -> None:
        """Give it a verdict, in place of any other. None takes a verdict back."""
        self.verdict = verdict
        self.judged_by = operator if verdict else None
        self.judged_s = now_s if verdict else None
        self.judged_severity = self.severity
        self.quiet = None


@dataclass(frozen=True)
class LogEntry:
    """Something that was done. The operator is None for the console itself, and empty if it has no logins."""

    time_s: float
    operator: str | None
    action: str
    text: str | None = None

    def __str__(self) -> str:
        done = _ACTION_WORDS.get(self.action, self.action) + (f" by {self.operator}" if self.operator else "")
        return f"{done}: {self.text}" if self.text else done


_COLUMNS = [field.name for field in fields(Incident)]
_MOVED_BY_TRACKS = "id", "site", "first_s", "last_s", "received_s", "confidence", "is_ended", "is_late"
_SAVED = [name for name in _COLUMNS if name not in _MOVED_BY_TRACKS]


class IncidentStore:
    """Reads and writes incidents, inside the history's transactions."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def create(self, site: str, now_s: float) -> int:
        """Add an incident that has no track yet, and return its id."""
        return self._first_column("INSERT INTO incidents (site, opened_s) VALUES (?, ?) RETURNING id", site, now_s)[0]

    def assign(self, key: TrackKey, incident: int) -> None:
        """Put a track into an incident."""
        query = "UPDATE tracks SET incident = ? WHERE (node, camera, track_id) = (?, ?, ?)"
        self._db.execute(query, (incident, *key))

    def is_empty(self, incident: int) -> bool:
        return not self._first_column("SELECT 1 FROM tracks WHERE incident = ? LIMIT 1", incident)

    def merge(self, incident: int, into: int) -> None:
        """Remove an incident whose tracks have all gone to others. Its log and its number lead to `into`."""
        self._db.execute("UPDATE log SET incident = ? WHERE incident = ?", (into, incident))
        self._db.execute("UPDATE merges SET into_incident = ? WHERE into_incident = ?", (into, incident))
        self._db.execute("INSERT INTO merges VALUES (?, ?)", (incident, into))
        self._db.execute("DELETE FROM incidents WHERE id = ?", (incident,))

    def summarise(self, incidents: Iterable[int]) -> None:
        """Bring the times and the searched words of incidents up to date with their tracks."""
        self._db.executemany(_SUMMARISE, [(incident,) for incident in incidents])

    def save(self, incident: Incident) -> None:
        """Write the fields that do not come from the incident's tracks."""
        values = vars(incident) | {"fix": incident.fix and json.dumps(vars(incident.fix))}
        self._db.execute(f"UPDATE incidents SET {', '.join(f'{n} = :{n}' for n in _SAVED)} WHERE id = :id", values)

    def get(self, ids: Collection[int]) -> list[Incident]:
        """Return the incidents that have these ids, newest first."""
        where = "id IN (SELECT value FROM json_each(?)) ORDER BY first_s DESC, id DESC"
        rows = self._db.execute(f"SELECT {', '.join(_COLUMNS)} FROM incidents WHERE {where}", [json.dumps(list(ids))])
        return list(map(_read_incident, rows))

    def find(self, number: int) -> Incident | None:
        """Return the incident with this number, or the one that it was merged into."""
        merged_into = self._first_column("SELECT into_incident FROM merges WHERE incident = ?", number)
        return next(iter(self.get(merged_into or [number])), None)

    def cameras(self, incident: int) -> list[tuple[str, AlertData]]:
        """Return the node and the latest alert of each camera that saw an incident, the most recent first."""
        rows = self._db.execute(_SELECT_CAMERAS, (incident, MAX_CAMERAS))
        return [(node, _read_alert(payload)) for node, payload in rows]

    def picture(self, incident: int) -> int | None:
        """Return the id of the first of an incident's tracks that has a snapshot."""
        return next(iter(self._first_column(_SELECT_PICTURE, incident)), None)

    def waiting_ids(self, limit: int, up_to: int = 2**63 - 1) -> list[int]:
        """Return the ids of the incidents that await a verdict, newest first."""
        query = f"SELECT id FROM incidents WHERE {WAITING} AND id <= ? ORDER BY id DESC LIMIT ?"
        return self._first_column(query, up_to, limit)

    def count_waiting(self) -> int:
        """Return how many incidents await a verdict, up to `MAX_COUNTED`."""
        return self._first_column(
            f"SELECT count(*) FROM (SELECT 1 FROM incidents WHERE {WAITING} LIMIT ?)", MAX_COUNTED
        )[0]

    def open_ids(self, site: str | None = None) -> list[int]:
        """Return the ids of the open incidents, of one site or of all."""
        if site is None:
            return self._first_column("SELECT id FROM incidents WHERE is_open")
        return self._first_column("SELECT id FROM incidents WHERE is_open AND site = ?", site)

    def latest_open_ids(self, limit: int) -> list[int]:
        """Return the ids of the open incidents whose drones were seen last. Those that wait go first."""
        query = f"SELECT id FROM incidents INDEXED BY open WHERE is_open ORDER BY {WAITING} DESC, last_s DESC LIMIT ?"
        return self._first_column(query, limit)

    def judged_ids(self, since_s: float, until_s: float, limit: int) -> list[int]:
        """Return the ids of the incidents that got their verdict in this time, the latest first."""
        query = "SELECT id FROM incidents WHERE judged_s BETWEEN ? AND ? ORDER BY judged_s DESC LIMIT ?"
        return self._first_column(query, since_s, until_s, limit)

    def ids_to_remind(self, now_s: float, limit: int) -> list[int]:
        return self._first_column("SELECT id FROM incidents WHERE remind_s <= ? LIMIT ?", now_s, limit)

    def note(self, incident: int | None, entry: LogEntry) -> None:
        """Append to an incident's log, or to the console's own."""
        self._db.execute("INSERT INTO log VALUES (NULL, ?, ?, ?, ?, ?)", (incident, *vars(entry).values()))

    def log(self, incident: int | None, limit: int = -1, *, only_verdicts: bool = False) -> list[LogEntry]:
        """Return the end of an incident's log, or of the console's own, oldest first."""
        where = f"incident IS ? AND action IN {tuple(_VERDICT_WORDS)}" if only_verdicts else "incident IS ?"
        query = f"SELECT time_s, operator, action, text FROM log WHERE {where} ORDER BY id DESC LIMIT ?"
        return [LogEntry(*row) for row in self._db.execute(query, (incident, limit))][::-1]

    def _first_column(self, query: str, *values: Any) -> list[Any]:
        return [row[0] for row in self._db.execute(query, values)]


@lru_cache(maxsize=1024)  # an incident's event and its card list the same alerts, again with each change
def _read_alert(payload: bytes) -> AlertData:
    return AlertEvent.model_validate_json(payload).data


def _read_incident(row: sqlite3.Row) -> Incident:
    incident = Incident(*row)
    if row["fix"]:
        fix = json.loads(row["fix"])
        incident.fix = Fix(**fix | {"tracks": tuple(TrackKey(*key) for key in fix["tracks"])})
    return incident
