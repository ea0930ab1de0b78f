"""What is in the air now: the open tracks, which of them show one drone, and the fixes triangulated from them."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace

from drone_edge.centre import geodesy
from drone_edge.centre.association import Associator
from drone_edge.centre.messages import MAX_NODES, Alert, Message, Report
from drone_edge.centre.open_track import OpenTrack
from drone_edge.centre.triangulation import Fix, TrackKey, triangulate
from drone_edge.contract import Tracks

SILENT_S = 45.0  # a node updates an open alert at least every 30 s
MAX_FIX_AGE_S = 10.0
MAX_TRACKS = 100_000
_SETTLED_S = 30.0  # after its end, a track no longer changes its group
_MEMORY_S = 60.0
_MAX_ENDED = 300  # tracks that are remembered for each site, while a backlog arrives
_MAX_ZONE_SETS = 200
_UNSEEN_BEFORE_END_S = 3.0  # the longest that a node waits for a lost track
_VELOCITY_S = 2.0  # the time over which it is measured


@dataclass
class Site:
    """One site's tracks and fixes."""

    associator: Associator = field(default_factory=Associator)
    tracks: dict[TrackKey, OpenTrack] = field(default_factory=dict)  # those that have ended lately too
    fixes: list[Fix] = field(default_factory=list)
    recent_fixes: dict[tuple[TrackKey, ...], list[Fix]] = field(default_factory=dict)  # by their tracks
    is_changed: bool = False


class Airspace:
    """Keeps the open tracks of all nodes, groups each site's by drone, and triangulates each group into a fix.

    An old alert opens no track, but is still grouped. A test alert opens one, and always stays alone.
    """

    def __init__(self) -> None:
        self.tracks: dict[TrackKey, OpenTrack] = {}
        self.sites: dict[str, Site] = defaultdict(Site)
        self._by_camera: dict[tuple[str, str], dict[str, OpenTrack]] = {}  # the open tracks, by their ids
        self._streaming: set[tuple[str, str]] = set()  # the cameras that have sent `tracks`

    def update(self, message: Message, incident: int | None = None) -> None:
        """Update the tracks from an alert or a `tracks` report. Other messages are ignored.

        `incident` is what an alert's track has been stored with. A track that was forgotten goes back to that.
        """
        if isinstance(message, Alert):
            self._add_alert(message, incident)
        elif isinstance(message, Report) and isinstance(message.body, Tracks):
            self._add_tracks(message.node, message.body, message.made_s)

    def fixes(self, now_s: float) -> list[Fix]:
        """Return the current fixes, and forget the tracks that have gone silent."""
        return [fix for name in list(self.sites) for fix in self.site_fixes(name, now_s)]

    def site_fixes(self, name: str, now_s: float) -> list[Fix]:
        """Do the same as `fixes` for one site."""
        site = self.sites[name]
        self._expire(site, now_s)
        if site.is_changed:
            site.is_changed = False
            site.associator.compare_paths()
            self._triangulate(site)
        if not site.tracks:
            del self.sites[name]
        return [fix for fix in site.fixes if now_s - fix.time_s < MAX_FIX_AGE_S]

    def _add_alert(self, alert: Alert, incident: int | None) -> None:
        data = alert.event.data
        key = key_of(alert)
        site = self.sites[site_of(key.node)]
        is_new = key not in site.tracks
        if is_new and len(self.tracks) >= MAX_TRACKS:
            return
        site.is_changed = True
        if is_new:
            site.tracks[key] = OpenTrack(key, alert, alert.captured_s, alert.received_s, incident=incident)
        track = site.tracks[key]
        track.heard_s = alert.received_s
        track.is_streamed = key[:2] in self._streaming
        if alert.captured_s >= track.alert.captured_s:
            track.alert = alert
        if len(track.zone_sets) < _MAX_ZONE_SETS:
            track.zone_sets.add(frozenset(data.zones))
        is_end = alert.kind == "end"
        track.observe(data, data, alert.captured_s - _UNSEEN_BEFORE_END_S * (is_end and not is_new))
        if is_end:
            track.is_ended = True
            self._close(site, track)
            site.associator.compare_in_camera(track)
        elif not track.is_ended and alert.received_s - alert.captured_s < SILENT_S:
            track.is_lost &= key in self.tracks
            self.tracks[key] = track
            self._by_camera.setdefault(key[:2], {})[key.track_id] = track
        if is_new and not data.test:
            site.associator.add(track)

    def _add_tracks(self, node: str, report: Tracks, time_s: float) -> None:
        camera = node, report.camera
        if len(self._streaming) < 16 * MAX_NODES:
            self._streaming.add(camera)
        listed = {each.track_id: each for each in report.tracks}
        for track_id, track in self._by_camera.get(camera, {}).items():
            site = self.sites[site_of(node)]
            site.is_changed = True
            track.is_streamed = True
            if seen := listed.get(track_id):
                track.observe(seen, report, time_s)
                track.heard_s = max(track.heard_s, time_s)
            if time_s >= track.last_seen_s and track.is_lost != (not seen):
                track.is_lost = not seen
                site.associator.compare_in_camera(track)

    def _close(self, site: Site, track: OpenTrack) -> None:
        """Take a track out of the air, as it has ended or gone silent."""
        track.is_lost = True
        if self.tracks.pop(track.key, None):
            site.is_changed = True
            camera = track.key[:2]
            del self._by_camera[camera][track.key.track_id]
            if not self._by_camera[camera]:
                del self._by_camera[camera]

    def _expire(self, site: Site, now_s: float) -> None:
        for track in site.tracks.values():
            if track.key in self.tracks and abs(now_s - track.last_seen_s) > SILENT_S:
                self._close(site, track)
            elif track.is_ended and not track.is_settled and now_s - track.heard_s > _SETTLED_S:
                track.is_settled = True
                site.associator.settle(track)
        closed = [track for key, track in site.tracks.items() if key not in self.tracks]
        old = {*closed[:-_MAX_ENDED], *(track for track in closed if abs(now_s - track.heard_s) > _MEMORY_S)}
        site.associator.forget(old)
        for track in old:
            del site.tracks[track.key]

    def _triangulate(self, site: Site) -> None:
        earlier = site.recent_fixes
        site.recent_fixes = {}
        site.fixes = []
        for group in site.associator.groups():
            tracks = [track for track in site.associator.confirmed(group) if track.key in self.tracks]
            if len(tracks) < 2 or not (fix := triangulate({track.key: track.bearings for track in tracks})):
                continue
            recent = [each for each in earlier.get(fix.tracks, []) if 0 < fix.time_s - each.time_s <= _VELOCITY_S]
            fix = _with_velocity(fix, recent[0] if recent else None, tracks[0].fix)
            site.recent_fixes[fix.tracks] = [*recent, fix]
            site.fixes.append(fix)
            for track in tracks:
                if fix.course_deg is not None and not track.has_had_course:
                    track.has_had_course = True
                    site.associator.compare_fix(track, fix)
                track.fix = fix


def _with_velocity(fix: Fix, before: Fix | None, last: Fix | None) -> Fix:
    """Add the speed and course since an earlier fix of the same tracks, or else keep those of the drone's last fix.

    Fixes of different cameras are not compared, as their errors would look like motion.
    """
    if before and fix.time_s - before.time_s >= _VELOCITY_S / 2:
        flown_m = geodesy.geodetic_to_enu(before.position, fix.position)
        speed_m_s = math.hypot(*flown_m[:2]) / (fix.time_s - before.time_s)
        return replace(fix, speed_m_s=speed_m_s, course_deg=geodesy.enu_azimuth_deg(flown_m))
    if last and fix.time_s - last.time_s <= _VELOCITY_S:
        return replace(fix, speed_m_s=last.speed_m_s, course_deg=last.course_deg)
    return fix


def key_of(alert: Alert) -> TrackKey:
    return TrackKey(alert.node, alert.event.data.camera, alert.event.data.track_id)


def site_of(node: str) -> str:
    """Return the site of a node that is named `site/node`."""
    return node.partition("/")[0]
