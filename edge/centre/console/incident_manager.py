"""Turn the nodes' messages into incidents: store them, follow the airspace's groups, and assess each incident."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from drone_edge.centre.airspace import SILENT_S, Airspace, Site, key_of, site_of
from drone_edge.centre.areas import Area, areas_of
from drone_edge.centre.association import MAX_GAP_S, MAX_VISIBLE
from drone_edge.centre.console.announcer import Announcer
from drone_edge.centre.console.assessment import Observation, assess
from drone_edge.centre.console.history import History
from drone_edge.centre.console.incident_store import Incident, LogEntry
from drone_edge.centre.messages import Alert, Message
from drone_edge.centre.open_track import OpenTrack
from drone_edge.centre.triangulation import MAX_SKEW_S, Bearing, Fix, TrackKey, triangulate

SITE_INTERVAL_S = 0.5
TRACKS_PER_S = 150  # that are compared and triangulated. With more in the air, each site's turn comes less often
MAX_SITE_INTERVAL_S = 3.0
TRACKS_PER_BATCH = 8  # once sites with this many have had their turn, the others wait, so that alerts do not
_ENDED_PER_OPEN = 15  # so many tracks that have ended, as in a backlog, take as long as one that is in the air
LONGEST_INCIDENT_S = 3600.0  # after this, it ends with the tracks that it has
POINT_INTERVAL_S = 0.9  # on a track's stored path
LONG_TRACK_S = 600.0  # after this, a track's points are ten times as far apart


@dataclass
class Changes:
    """What one batch of messages has changed."""

    incidents: dict[int, Incident] = field(default_factory=dict)
    merged: dict[int, int] = field(default_factory=dict)  # the incidents that are gone, and where each went
    new_tracks: list[TrackKey] = field(default_factory=list)
    sites: set[str] = field(default_factory=set)  # whose airspace may have changed


class IncidentManager:
    """Keeps the history's incidents in step with the airspace. Call it inside the history's transaction.

    If a transaction fails, make a new manager. It starts from the incidents that are open in the history.
    """

    def __init__(self, history: History, areas: Sequence[Area], announcer: Announcer) -> None:
        self.airspace = Airspace()
        self.fixes: dict[str, list[Fix]] = {}  # by site
        self._history = history
        self._store = history.incidents
        self._areas = areas
        self._announcer = announcer
        self._assessed_s: dict[str, float] = {}  # by each site that has a track or an open incident
        self._created: set[int] = set()  # and not yet assessed
        self._changes = Changes()
        for incident in self._store.get(self._store.open_ids())[::-1]:
            self._restore(incident)

    def process(self, messages: Sequence[Message], now_s: float) -> Changes:
        """Store messages, and bring the incidents up to date. Call it often, even without messages."""
        self._changes = Changes()
        stored = self._history.store(messages, now_s)
        for message in messages:
            self.airspace.update(message, stored[key_of(message)] if isinstance(message, Alert) else None)
        by_site: dict[str, dict[TrackKey, int | None]] = defaultdict(dict)
        for key, incident in stored.items():
            by_site[site_of(key.node)][key] = incident
            self._assessed_s.setdefault(site_of(key.node), -math.inf)
        due = self._due_sites(now_s)
        for name in [*by_site, *due.difference(by_site)]:
            self._update_site(name, by_site[name], now_s, is_due=name in due)
        self._changes.new_tracks = [key for key, incident in stored.items() if incident is None]
        return self._changes

    def note_verdicts(self, incidents: Iterable[Incident]) -> None:
        """Tell the airspace which tracks no other may join on weak evidence: false alarms, and what never moves."""
        verdicts = {incident.id: incident for incident in incidents}
        for name in {incident.site for incident in verdicts.values()} & self.airspace.sites.keys():
            for track in self.airspace.sites[name].tracks.values():
                if track.incident in verdicts:
                    verdict = verdicts[track.incident].verdict
                    is_still = track.is_streamed and not track.has_moved
                    track.is_dismissed = verdict == "false_alarm" or (verdict is not None and is_still)

    def _due_sites(self, now_s: float) -> set[str]:
        """Return the sites whose turn it is, from the one that has waited longest."""
        remembered = sum(len(site.tracks) for site in self.airspace.sites.values())
        load = max(len(self.airspace.tracks), remembered / _ENDED_PER_OPEN)
        interval_s = min(max(load / TRACKS_PER_S, SITE_INTERVAL_S), MAX_SITE_INTERVAL_S)
        waited_s = {name: abs(now_s - assessed_s) for name, assessed_s in self._assessed_s.items()}
        due = set()
        batch_load = 0.0
        for name in sorted(waited_s, key=waited_s.__getitem__, reverse=True):
            if batch_load < TRACKS_PER_BATCH and waited_s[name] >= interval_s:
                due.add(name)
                tracks = self.airspace.sites[name].tracks
                batch_load += max(sum(key in self.airspace.tracks for key in tracks), len(tracks) / _ENDED_PER_OPEN)
        return due

    def _restore(self, incident: Incident) -> None:
        self._assessed_s[incident.site] = -math.inf
        for track in self._history.tracks(incident.id)[-MAX_VISIBLE:]:
            if incident.last_s - track["last_s"] < SILENT_S:
                alerts = self._history.alerts(track)
                for alert in alerts[:1] + alerts[1:][-2:]:
                    self.airspace.update(alert, incident.id)
        self.note_verdicts([incident])
        for known in self.airspace.sites[incident.site].tracks.values():
            known.is_authorised |= known.incident == incident.id and bool(incident.quiet)

    def _update_site(self, name: str, stored: dict[TrackKey, int | None], now_s: float, *, is_due: bool) -> None:
        site = self.airspace.sites[name]
        touched = {incident for incident in stored.values() if incident} | self._follow_groups(name, site, now_s)
        for key, number in stored.items():
            track = site.tracks.get(key)
            if number is None and not (track and track.incident):
                touched.add(self._move(key, track, self._create(name, now_s)))
        if is_due:
            self.fixes[name] = self.airspace.site_fixes(name, now_s)
            touched |= self._follow_groups(name, site, now_s)
            self._assessed_s[name] = now_s
        self._store.summarise(touched)

        members: dict[int | None, list[OpenTrack]] = defaultdict(list)
        for track in site.tracks.values():
            members[track.incident].append(track)
        fixes = {key: fix for fix in self.fixes.get(name, []) for key in fix.tracks[:1]}
        open_ids = self._store.open_ids(name) if is_due else []
        incidents = self._store.get(touched.union(open_ids))
        for incident in incidents:
            tracks = members[incident.id]
            fix = next((fixes[track.key] for track in tracks if track.key in fixes), None)
            is_live = any(track.key in self.airspace.tracks for track in tracks)
            self._update_incident(incident, Observation(tracks, fix, is_live, now_s), is_touched=incident.id in touched)
        self.note_verdicts(incidents)
        self._store_points(site, fixes)
        self._changes.sites.add(name)
        if is_due and not (site.tracks or incidents):
            del self._assessed_s[name], self.fixes[name]

    def _follow_groups(self, name: str, site: Site, now_s: float) -> set[int]:
        """Give each group one incident, that of its oldest track if possible. Return the incidents that changed."""
        taken: set[int] = set()
        moves: dict[int | None, int] = {}  # from one incident to another
        touched = set()
        for group in site.associator.groups():
            known = (track.incident for track in group if track.incident and track.incident not in taken)
            incident = next(known, None) or self._create(name, now_s)
            taken.add(incident)
            for track in group:
                if track.incident != incident:
                    moves[track.incident] = incident
                    touched.add(self._move(track.key, track, incident))
        for old, new in moves.items():
            if old and self._store.is_empty(old):
                self._merge(old, new, now_s)
            elif old:
                touched.add(old)
                self._store.note(new, LogEntry(now_s, None, "regrouped", f"it takes a track from incident {old}"))
        return touched

    def _create(self, site: str, now_s: float) -> int:
        incident = self._store.create(site, now_s)
        self._created.add(incident)
        return incident

    def _move(self, key: TrackKey, track: OpenTrack | None, incident: int) -> int:
        self._store.assign(key, incident)
        if track:
            track.incident = incident
        return incident

    def _merge(self, old: int, new: int, now_s: float) -> None:
        """Remove an incident that turned out to be the same drone as another, which keeps what people did about it."""
        (gone,) = self._store.get([old])
        (kept,) = self._store.get([new])
        before = replace(kept)
        kept.placed_severity = max(kept.placed_severity, gone.placed_severity)
        kept.severity = max(kept.severity, kept.placed_severity)
        if gone.verdict == "acknowledged" and not kept.verdict:
            kept.set_verdict(gone.verdict, gone.judged_by, gone.judged_s or now_s)
            kept.judged_severity = gone.judged_severity  # a verdict on a warning does not answer an alarm
        kept.is_held |= gone.is_held
        kept.notified_severity = max(kept.notified_severity, gone.notified_severity)
        kept.remind_s = kept.remind_s or gone.remind_s
        self._store.save(kept)
        self._store.merge(old, new)
        self._store.note(new, LogEntry(now_s, None, "regrouped", f"incident {old} is the same drone"))
        self._changes.merged[old] = new
        self._changes.incidents.pop(old, None)
        self._created.discard(old)
        if gone.is_open:
            self._announcer.announce_merge(gone, new, now_s)
        if kept.is_open:
            self._announcer.announce(before, kept, now_s)

    def _update_incident(self, incident: Incident, seen: Observation, *, is_touched: bool) -> None:
        before = replace(incident)
        is_new = incident.id in self._created
        self._created.discard(incident.id)
        if seen.tracks:
            areas = areas_of(incident.site, self._areas)
            for entry in assess(incident, seen, areas, self._history.quiets, is_new=is_new):
                self._store.note(incident.id, entry)
        may_return = incident.is_open and abs(seen.now_s - incident.received_s) < MAX_GAP_S
        has_risen = incident.is_waiting and (not before.is_waiting or incident.severity > before.severity)
        incident.is_open = is_new or seen.is_live or may_return or has_risen
        if seen.tracks and not seen.is_live and self._takes_no_more_tracks(incident, seen.now_s):
            self.airspace.sites[incident.site].associator.forget(seen.tracks)
        self._announcer.announce(before, incident, seen.now_s, has_news=is_touched)
        if seen.fix and incident.fix != before.fix and not _is_recent(before.fix, seen.fix):
            self._complete_path(seen.fix, seen.tracks, before.fix)
        if incident != before:
            self._store.save(incident)
        if incident != before or is_touched:
            self._changes.incidents[incident.id] = incident

    def _takes_no_more_tracks(self, incident: Incident, now_s: float) -> bool:
        """A flight after a quiet period must not join one within it, and a blinking lamp must not last for ever."""
        if incident.quiet and not self._history.quiets.is_running(incident.quiet, now_s):
            return True
        return incident.last_s - incident.first_s > LONGEST_INCIDENT_S

    def _store_points(self, site: Site, fixes: dict[TrackKey, Fix]) -> None:
        for key, track in site.tracks.items():
            if track.bearings and (bearing := track.bearings[-1]).time_s >= track.next_point_s:
                is_long = bearing.time_s - track.first_s > LONG_TRACK_S
                track.next_point_s = bearing.time_s + POINT_INTERVAL_S * (10 if is_long else 1)
                fix = fixes.get(key)
                self._history.store_point(key, bearing, fix if _is_recent(fix, bearing) else None)

    def _complete_path(self, fix: Fix, tracks: Sequence[OpenTrack], last_fix: Fix | None) -> None:
        """Triangulate the seconds in which the tracks of a new fix had yet to prove that they agree."""
        bearings = {track.key: track.bearings for track in tracks if track.key in fix.tracks}
        since_s = max([each[0].time_s for each in bearings.values()] + [last_fix.time_s if last_fix else 0])
        self._history.locate_points(fix.tracks[0], since_s, partial(triangulate, bearings))


def _is_recent(fix: Fix | None, later: Fix | Bearing) -> bool:
    return fix is not None and later.time_s - fix.time_s < MAX_SKEW_S
