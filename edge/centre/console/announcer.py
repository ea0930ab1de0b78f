"""Decide what the world outside the page is told about incidents: events for MQTT, and notices for people."""

import uuid

from drone_edge.centre.console import pictures
from drone_edge.centre.console.event_publisher import store_event
from drone_edge.centre.console.history import History
from drone_edge.centre.console.incident_store import Incident, LogEntry
from drone_edge.centre.incidents import INCIDENT_TYPE, IncidentEvent, IncidentKind
from drone_edge.centre.notifications import Notice, Notifier
from drone_edge.centre.notifications.notice import Kind, local_time
from drone_edge.centre.wording import sighting_text
from drone_edge.contract import CENTRE_LEVEL, ROOT, utc

NOTICE_WAIT_S = 5.0  # for a picture and a fix, and for two incidents to turn out to be one
_MAX_REMINDERS = 100  # at a time


class Announcer:
    """Stores events in the history's transaction, and hands notices to the notifier before that commits.

    A crash in between repeats a notice's key, which the notifier then ignores.
    """

    def __init__(self, history: History, notifier: Notifier | None = None, remind_after_s: float | None = None) -> None:
        self._history = history
        self._store = history.incidents
        self._notifier = notifier
        self._remind_after_s = remind_after_s
        self._notices: list[Notice] = []

    def announce(self, before: Incident, incident: Incident, now_s: float, *, has_news: bool = False) -> None:
        """Announce how an incident has changed. It records in the incident whether people have been told."""
        has_moved = (incident.fix, incident.severity) != (before.fix, before.severity)
        if incident.is_open and not before.is_open:
            self._add_event("opened", incident, now_s)
        elif (incident.verdict, incident.judged_s) != (before.verdict, before.judged_s):
            self._add_event("judged", incident, now_s)
        elif incident.is_open and (has_moved or (has_news and not incident.fix)):
            self._add_event("moved", incident, now_s)
        if before.is_open and not incident.is_open:
            self._add_event("closed", incident, now_s)
        if (incident.is_open or before.is_open) and self._is_notice_due(incident, now_s):
            incident.notified_severity = incident.severity
            incident.remind_s = self._remind_after_s and now_s + self._remind_after_s
            self._add_notice("incident", incident, now_s)

    def announce_merge(self, incident: Incident, into: int, now_s: float) -> None:
        """Announce that an incident is closed, as it is the same drone as another."""
        self._add_event("closed", incident, now_s, merged_into=into)

    def flush(self, now_s: float) -> None:
        """Add the reminders that are due, and store all notices."""
        for incident in self._store.get(self._store.ids_to_remind(now_s, _MAX_REMINDERS)):
            incident.remind_s = None
            self._store.save(incident)
            if incident.is_waiting and self._remind_after_s:
                self._add_notice("unanswered", incident, now_s)
        notices, self._notices = self._notices, []
        if notices and self._notifier:
            self._notifier.send(notices)

    def _is_notice_due(self, incident: Incident, now_s: float) -> bool:
        # After the first notice, merely losing the drone's place is no news.
        severity = incident.placed_severity if incident.notified_severity else incident.severity
        is_wanted = incident.verdict in (None, "acknowledged") and severity > incident.notified_severity
        if not (self._notifier and is_wanted):
            return False
        # An incident that closes gets no later turn. It closes at once if its alerts have waited for the disk.
        has_waited = abs(now_s - incident.opened_s) >= NOTICE_WAIT_S or not incident.is_open
        return has_waited or bool(incident.fix and self._store.picture(incident.id))

    def _add_event(self, kind: IncidentKind, incident: Incident, now_s: float, merged_into: int | None = None) -> None:
        cameras = self._store.cameras(incident.id)
        data = vars(incident) | {
            "incident": incident.id,
            "console": self._history.console_id,
            "label": cameras[0][1].label if cameras else "",
            "first_seen": utc(incident.first_s),
            "last_seen": utc(incident.seen_s),
            "severity": incident.severity_name,
            "is_waiting": incident.is_waiting and not merged_into,
            "fix": incident.fix and vars(incident.fix) | {"time": utc(incident.fix.time_s)},
            "cameras": [vars(alert) | {"node": node} for node, alert in cameras],
            "merged_into": merged_into,
            "test": any(alert.test for _, alert in cameras),
            "late": incident.is_late,
        }
        envelope = {"id": uuid.uuid4().hex, "source": f"{ROOT}/{incident.site}/{CENTRE_LEVEL}", "time": utc(now_s)}
        event = IncidentEvent.model_validate(envelope | {"type": INCIDENT_TYPE + kind, "data": data})
        store_event(self._history.db, event)

    def _add_notice(self, kind: Kind, incident: Incident, now_s: float) -> None:
        cameras = self._store.cameras(incident.id)
        alert = cameras[0][1]
        urgency = "Test" if alert.test else incident.severity_name.capitalize()
        title = f"{'Not acknowledged' if kind == 'unanswered' else urgency}: {alert.label} at {incident.site}"
        lines = ["This is a test alert."] if alert.test else []
        if fix := incident.fix:
            position = f"{fix.latitude_deg:.5f}, {fix.longitude_deg:.5f} within {fix.major_m:.0f} m"
            lines += [f"{incident.place}.", f"Position {position}, height {fix.height_m:.0f} m."]
        lines += [f"Seen by {sighting_text(*camera)}." for camera in cameras]
        if incident.verdict:
            lines.append(f"Acknowledged by {incident.judged_by or 'an operator'}.")
        lines.append(f"Incident {incident.id}, first seen at {local_time(incident.first_s)}.")
        snapshot = (track := self._store.picture(incident.id)) and self._history.snapshot(track)
        jpeg = pictures.side_by_side(*snapshot) if snapshot else None
        key = f"{self._history.console_id}/{kind}/{incident.id}/{incident.severity}/{incident.placed_severity}"
        time_s = now_s if kind == "unanswered" else min(incident.seen_s, now_s)
        self._notices.append(Notice(key, kind, incident.site, title, "\n".join(lines), jpeg, time_s))
        self._store.note(incident.id, LogEntry(now_s, None, "notice", title))
