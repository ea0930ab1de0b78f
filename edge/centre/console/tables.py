"""Write alerts, paths and logs as CSV, in which text stays text for a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from drone_edge.centre.console.history import History, PathPoint
from drone_edge.centre.console.incident_store import Incident, LogEntry
from drone_edge.centre.console.search import Search
from drone_edge.centre.messages import Alert
from drone_edge.centre.triangulation import Fix
from drone_edge.contract import time_text, utc

_CHUNK_SIZE = 1 << 16
_FORMULA = re.compile(r"(?:^|[;\t\r\n])(?=[ \"]*[-+=@])")
_DATA = "camera", "label", "confidence", "azimuth_deg", "elevation_deg", "bearing_error_deg", "track_id", "sequence"
_FIX_DECIMALS = {"latitude_deg": 6, "longitude_deg": 6, "altitude_m": 1, "major_m": 1}
_PATH_DECIMALS = _FIX_DECIMALS | {"height_m": 1, "speed_m_s": 1, "course_deg": 0}
_ALERT_COLUMNS = (
    *("time", "received", "kind", "node", *_DATA, "zones", "late", "test", "id", "verdict", "judged_by", "judged"),
    *(f"last_fix_{name}" for name in _FIX_DECIMALS),
    *("incident", "severity"),
)


def found_alerts_csv(history: History, search: Search) -> Iterator[bytes]:
    """Yield a table of the alerts of the incidents that a search finds. If it names a node, only that one's."""
    return alerts_csv(
        (incident, alert)
        for incident in search.all(history)
        for track in history.tracks(incident.id)
        if search.node in ("", track["node"])
        for alert in history.alerts(track)
    )


def alerts_csv(alerts: Iterable[tuple[Incident, Alert]]) -> Iterator[bytes]:
    """Yield a table with a row for each alert, and its incident's verdict and last fix."""
    return _chunks(_ALERT_COLUMNS, (_alert_row(*each) for each in alerts))


def path_csv(points: Iterable[PathPoint]) -> Iterator[bytes]:
    """Yield a table with a row for each bearing, and the fix at that time if there was one."""
    rows = ([utc_text(point.time_s), *point[1:5], *_fix_cells(point.fix, _PATH_DECIMALS)] for point in points)
    return _chunks(["time", *PathPoint._fields[1:5], *_PATH_DECIMALS], rows)


def log_csv(log: Iterable[LogEntry]) -> Iterator[bytes]:
    """Yield a table of who did what."""
    rows = ([utc_text(entry.time_s), entry.operator, entry.action, entry.text] for entry in log)
    return _chunks(["time", "operator", "action", "text"], rows)


def utc_text(unix_s: float) -> str:
    return time_text(utc(unix_s))


def _chunks(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[bytes]:
    text = io.StringIO()
    text.write("\ufeff")  # the byte order mark tells Excel that it is UTF-8
    writer = csv.writer(text)
    writer.writerow(columns)
    for row in rows:
        writer.writerow(map(_escape_formula, row))
        if text.tell() > _CHUNK_SIZE:
            yield text.getvalue().encode()
            text.truncate(text.seek(0))
    yield text.getvalue().encode()


def _alert_row(incident: Incident, alert: Alert) -> list[Any]:
    data = alert.event.data
    return [
        *(utc_text(alert.captured_s), utc_text(alert.received_s), alert.kind, alert.node),
        *(getattr(data, name) for name in _DATA),
        *(", ".join(data.zones), alert.is_late, data.test, alert.event.id),
        *(incident.verdict, incident.judged_by, incident.judged_s and utc_text(incident.judged_s)),
        *_fix_cells(incident.fix, _FIX_DECIMALS),
        *(incident.id, incident.severity_name),
    ]


def _fix_cells(fix: Fix | None, decimals: dict[str, int]) -> list[float | None]:
    values = {name: getattr(fix, name, None) for name in decimals}
    return [value and round(value, decimals[name]) for name, value in values.items()]


def _escape_formula(cell: Any) -> Any:
    """Put a quote before text that a spreadsheet would run as a formula.

    Some spreadsheets split a cell at a semicolon or a tab, so the text after those is escaped too.
    """
    return _FORMULA.sub(r"\g<0>'", cell) if isinstance(cell, str) else cell
