"""What is in the air now: the open tracks, their bearings, and the fixes triangulated from them."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from drone_edge.centre.messages import Alert, Message, Report
from drone_edge.centre.triangulation import Bearing, Fix, TrackKey, triangulate
from drone_edge.contract import AlertData, TrackedObject, Tracks
from drone_edge.core.pose import Position

SILENT_S = 45.0  # a node updates an open alert at least every 30 s
TIME_ERROR_S = {True: 0.05, False: 0.2}  # of a capture time, by whether the node's clock is synchronised
MAX_FIX_AGE_S = 10.0
MAX_TRACKS = 100_000
_KEPT_BEARINGS = 12
_MAX_ALTITUDE_M = 100_000


@dataclass
class OpenTrack:
    """A track that has raised an alert and has not ended, with its recent bearings."""

    alert: Alert  # its latest
    last_seen_s: float = 0.0
    bearings: deque[Bearing] = field(default_factory=lambda: deque(maxlen=_KEPT_BEARINGS))

    def update(self, data: AlertData | TrackedObject, camera: Position | None, time_s: float, is_synced: bool) -> None:
        """Record that the track was seen, and keep its bearing if that is plausible and in time order."""
        self.last_seen_s = max(self.last_seen_s, time_s)
        if camera is None or data.azimuth_deg is None or data.elevation_deg is None or not data.bearing_error_deg:
            return
        is_plausible = abs(camera.altitude_m) < _MAX_ALTITUDE_M and 0 < data.bearing_error_deg < 90
        if is_plausible and (not self.bearings or time_s >= self.bearings[-1].time_s):
            angles = data.azimuth_deg, data.elevation_deg, data.bearing_error_deg
            self.bearings.append(Bearing(camera, *angles, time_s, TIME_ERROR_S[is_synced]))


class Airspace:
    """Keeps the open tracks of all nodes, and triangulates each site's bearings into fixes.

    An old alert opens no track. A test alert opens one, but is left out of triangulation.
    """

    def __init__(self) -> None:
        self.tracks: dict[TrackKey, OpenTrack] = {}
        self._ended: dict[TrackKey, float] = {}  # so that an update that comes after the end opens nothing
        self._fixes: dict[str, list[Fix]] = {}
        self._changed_sites: set[str] = set()

    def update(self, message: Message) -> None:
        """Update the open tracks from an alert or a `tracks` report. Other messages are ignored."""
        if isinstance(message, Alert):
            self._add_alert(message)
        elif isinstance(message, Report) and isinstance(body := message.body, Tracks):
            for tracked in body.tracks:
                key = TrackKey(message.node, body.camera, tracked.track_id)
                if track := self.tracks.get(key):
                    track.update(tracked, body.camera_position, message.made_s, body.clock_synced)
                    self._changed_sites.add(site_of(key.node))

    def fixes(self, now_s: float) -> list[Fix]:
        """Return the current fixes, and forget the tracks that have gone silent."""
        self._ended = {key: ended_s for key, ended_s in self._ended.items() if now_s - ended_s < SILENT_S}
        sites: dict[str, dict[TrackKey, deque[Bearing]]] = defaultdict(dict)
        for key, track in list(self.tracks.items()):
            if abs(now_s - track.last_seen_s) > SILENT_S:
                del self.tracks[key]
                self._changed_sites.add(site_of(key.node))
            elif track.bearings and not track.alert.event.data.test:
                sites[site_of(key.node)][key] = track.bearings
        self._fixes = {
            site: triangulate(bearings) if site in self._changed_sites else self._fixes[site]
            for site, bearings in sites.items()
        }
        self._changed_sites.clear()
        return [fix for fixes in self._fixes.values() for fix in fixes if now_s - fix.time_s < MAX_FIX_AGE_S]

    def _add_alert(self, alert: Alert) -> None:
        data = alert.event.data
        key = TrackKey(alert.node, data.camera, data.track_id)
        self._changed_sites.add(site_of(key.node))
        is_recent = alert.received_s - alert.captured_s < SILENT_S
        if alert.kind == "end":
            self.tracks.pop(key, None)
            self._ended[key] = alert.received_s
        elif is_recent and key not in self._ended and len(self.tracks) < MAX_TRACKS:
            track = self.tracks.setdefault(key, OpenTrack(alert))
            if alert.captured_s >= track.alert.captured_s:
                track.alert = alert
            track.update(data, data.camera_position, alert.captured_s, data.clock_synced)


def site_of(node: str) -> str:
    """Return the site of a node that is named `site/node`."""
    return node.partition("/")[0]
