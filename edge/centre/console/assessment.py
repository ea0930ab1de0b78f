"""Decide where an incident's drone is, how severe that is, and whether a quiet period covers it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from drone_edge.centre.airspace import MAX_FIX_AGE_S
from drone_edge.centre.areas import SEVERITIES, Area, severity_of
from drone_edge.centre.console.incident_store import Incident, LogEntry
from drone_edge.centre.console.quiet import LOCATING_S, Quiet, QuietStore
from drone_edge.centre.open_track import OpenTrack
from drone_edge.centre.triangulation import MAX_SKEW_S, Fix
from drone_edge.centre.wording import landmarks_of, place_text

_FIX_INTERVAL_S = 0.9
_WARNING = SEVERITIES.index("warning")
_ALARM = SEVERITIES.index("alarm")


@dataclass(frozen=True)
class Observation:
    """What the airspace holds of one incident. It has at least one track."""

    tracks: Sequence[OpenTrack]
    fix: Fix | None
    is_live: bool  # one of the tracks is open
    now_s: float

    @property
    def seen_s(self) -> float:
        return max(track.last_seen_s for track in self.tracks)

    @property
    def latest_tracks(self) -> list[OpenTrack]:
        """The tracks that show the drone now, or that were the last to."""
        since_s = self.seen_s - MAX_SKEW_S
        return [track for track in self.tracks if not track.is_lost or track.last_seen_s >= since_s]

    @property
    def time_s(self) -> float:
        """The last time at which the drone is taken to have been in the air."""
        return self.now_s if self.is_live and not all(track.is_lost for track in self.tracks) else self.seen_s


def assess(
    incident: Incident, seen: Observation, areas: Sequence[Area], quiets: QuietStore, *, is_new: bool
) -> list[LogEntry]:
    """Bring an incident up to date with what is seen of it, and return what its log should say about that."""
    if seen.fix and (not incident.fix or seen.fix.time_s - incident.fix.time_s >= _FIX_INTERVAL_S):
        cameras = [(track.key.node, track.bearings[-1].camera) for track in seen.tracks if track.bearings]
        incident.fix = seen.fix
        incident.place = place_text(seen.fix, landmarks_of(cameras), areas)
    if seen.tracks[0].is_test:
        return []
    entries = list(_assess_severity(incident, seen, areas))
    if is_new or incident.quiet:
        entries += _assess_quiet(incident, seen, areas, quiets)
    return entries


def _assess_severity(incident: Incident, seen: Observation, areas: Sequence[Area]) -> Iterator[LogEntry]:
    """The severity is the highest that the drone's places have had. While its place is unknown, it is an alarm."""
    fix = incident.fix if incident.fix and seen.seen_s - incident.fix.time_s < MAX_FIX_AGE_S else None
    placed = severity_of(areas, fix, [track.alert.event.data.zones for track in seen.latest_tracks])
    # Alerts that arrive together may have passed through other zones on the way.
    passed = {severity_of(areas, None, [zones]) for track in seen.tracks for zones in track.zone_sets} if areas else ()
    known = [SEVERITIES.index(severity) for severity in (placed, *passed) if severity]
    incident.placed_severity = max([incident.placed_severity, *known])
    incident.severity = incident.placed_severity if placed else _ALARM
    # What was done about an alarm whose place was unknown does not answer a later, real one.
    incident.judged_severity = min(incident.judged_severity or 0, incident.severity)
    incident.notified_severity = min(incident.notified_severity, max(incident.severity, _WARNING))
    if incident.verdict == "acknowledged" and incident.placed_severity > incident.judged_severity:
        incident.set_verdict(None, None, seen.now_s)
        yield LogEntry(seen.now_s, None, "raised", f"its severity has risen to {incident.severity_name}")


def _assess_quiet(
    incident: Incident, seen: Observation, areas: Sequence[Area], store: QuietStore
) -> Iterator[LogEntry]:
    """An incident is authorised only while quiet periods have covered all of it, from its start."""
    time_s = seen.time_s
    quiets = [quiet for quiet in store.at(time_s) if quiet.site == incident.site]
    if not incident.quiet:
        quiets = [quiet for quiet in quiets if quiet.from_s <= incident.first_s + MAX_SKEW_S]
    fix = incident.fix if incident.fix and time_s - incident.fix.time_s <= 2 * MAX_SKEW_S else None
    unlocated_s = time_s - (incident.fix.time_s if incident.fix else incident.first_s)
    is_locating = unlocated_s <= LOCATING_S and (seen.is_live or incident.fix is not None)

    def covering(track: OpenTrack) -> Quiet | None:
        return next((quiet for quiet in quiets if quiet.covers(track, fix, is_locating, areas)), None)

    tracks = [*seen.latest_tracks, *(track for track in seen.tracks if not track.is_authorised)]
    found = list(map(covering, tracks))
    for track, each in zip(tracks, found, strict=True):
        track.is_authorised = each is not None
    quiet = found[0] if all(found) else None
    if quiet and not incident.quiet:
        incident.set_verdict("authorised", quiet.operator, seen.now_s)
        incident.quiet = quiet.id
        yield LogEntry(seen.now_s, quiet.operator, "authorised", f"{quiet}: {quiet.reason}")
    elif incident.quiet and not quiet:
        incident.set_verdict(None, None, seen.now_s)
        yield LogEntry(seen.now_s, None, "raised", "no quiet period covers it any longer")
