"""Gather all that is known of one incident, for its page and for its export."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from drone_edge.centre.areas import Area, areas_of
from drone_edge.centre.console.history import History, PathPoint, Row
from drone_edge.centre.console.incident_store import Incident, LogEntry
from drone_edge.centre.messages import Alert
from drone_edge.centre.triangulation import Fix
from drone_edge.centre.wording import landmarks_of, place_text, sighting_text
from drone_edge.core.pose import Position


class Moment(NamedTuple):
    """One line of a timeline."""

    time_s: float
    text: str


@dataclass(frozen=True)
class IncidentRecord:
    """An incident with its tracks, alerts, path and log. Each list is oldest first."""

    incident: Incident
    tracks: list[Row]
    alerts: list[Alert]
    points: list[PathPoint]
    log: list[LogEntry]
    areas: list[Area]

    @classmethod
    def read(cls, history: History, number: int, areas: Sequence[Area]) -> "IncidentRecord | None":
        """Return the record of the incident with this number, or of the one that it was merged into."""
        with history.transaction():
            history.db.execute("BEGIN")  # so that all its parts are from one moment
            if not (incident := history.incidents.find(number)):
                return None
            tracks = history.tracks(incident.id)
            alerts = sorted((alert for track in tracks for alert in history.alerts(track)), key=lambda a: a.captured_s)
            points = list(history.points(incident.id))
            log = history.incidents.log(incident.id)
        return cls(incident, tracks, alerts, points, log, areas_of(incident.site, areas))

    @property
    def fixes(self) -> list[Fix]:
        """The path over the ground. It ends with the incident's last fix, even if no point was kept."""
        fixes = [point.fix for point in self.points if point.fix]
        last = self.incident.fix
        return [*fixes, last] if last and (not fixes or last.time_s > fixes[-1].time_s) else fixes

    @property
    def landmarks(self) -> dict[str, Position]:
        return landmarks_of((alert.node, alert.event.data.camera_position) for alert in self.alerts)

    @property
    def zones(self) -> list[str]:
        """The cameras' zones that the drone passed through, in that order."""
        return list(dict.fromkeys(zone for alert in self.alerts for zone in alert.event.data.zones))

    def ends(self) -> list[Moment]:
        """Return where the drone first appeared and where it left: as the cameras saw it, and on the ground."""
        first = self.alerts[0]
        last = self.alerts[-1]
        moments = [Moment(first.captured_s, f"First seen by {sighting_text(first.node, first.event.data)}")]
        if (fixes := self.fixes) and (landmarks := self.landmarks):
            for name, fix in [("First", fixes[0]), ("Last", fixes[-1])][len(fixes) == 1 :]:
                moments.append(Moment(fix.time_s, f"{name} located {place_text(fix, landmarks, self.areas)}"))
        if self.incident.is_ended:
            moments.append(Moment(last.captured_s, f"Last seen by {sighting_text(last.node, last.event.data)}"))
        return moments

    def timeline(self) -> list[Moment]:
        """Return when each camera found and lost the drone, and when it entered and left each zone."""
        return list(self._moments())

    def _moments(self) -> Iterator[Moment]:
        zones: dict[tuple[str, str], list[str]] = {}
        for alert in self.alerts:
            data = alert.event.data
            track = alert.node, data.track_id
            if track not in zones:
                yield Moment(alert.captured_s, f"Seen by {sighting_text(alert.node, data)}")
            else:
                for verb, now, earlier in ("Left", zones[track], data.zones), ("Entered", data.zones, zones[track]):
                    for zone in (zone for zone in now if zone not in earlier):
                        yield Moment(alert.captured_s, f"{verb} the zone {zone} of {alert.node} {data.camera}")
            zones[track] = data.zones
            if alert.kind == "end":
                yield Moment(alert.captured_s, f"Lost by {sighting_text(alert.node, data)}")
