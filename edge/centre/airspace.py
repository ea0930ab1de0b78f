"""What is in the air now: the open tracks, their bearings, and the fixes where those cross."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from drone_edge.centre.messages import Alert, Message, Report
from drone_edge.centre.triangulation import Bearing, Fix, TrackKey, find_fixes
from drone_edge.contract import AlertData, TrackedObject, Tracks
from drone_edge.core.pose import Position

SILENT_S = 45.0  # a node updates an open alert at least every 30 s
TIME_ERROR_S = {True: 0.05, False: 0.2}  # of a capture time, by whether the node's clock is synchronised
FIX_LIFE_S = 10.0
MAX_TRACKS = 100_000
_KEPT_BEARINGS = 12
_MAX_ALTITUDE_M = 100_000


@dataclass
class Sighting:
    """A track that has raised an alert."""

    alert: Alert  # its latest
    heard_s: float = 0.0
    bearings: deque[Bearing] = field(default_factory=lambda: deque(maxlen=_KEPT_BEARINGS))

    def add(self, seen: AlertData | TrackedObject, camera: Position | None, time_s: float, is_synced: bool) -> None:
        self.heard_s = max(self.heard_s, time_s)
        if camera is None or seen.azimuth_deg is None or seen.elevation_deg is None or not seen.bearing_error_deg:
            return
        is_plausible = abs(camera.altitude_m) < _MAX_ALTITUDE_M and 0 < seen.bearing_error_deg < 90
        if is_plausible and (not self.bearings or time_s >= self.bearings[-1].time_s):
            angles = seen.azimuth_deg, seen.elevation_deg, seen.bearing_error_deg
            self.bearings.append(Bearing(camera, *angles, time_s, TIME_ERROR_S[is_synced]))


class Airspace:
    """Old alerts are history, and never show here. Test alerts show, but cross with nothing."""

    def __init__(self) -> None:
        self.sightings: dict[TrackKey, Sighting] = {}
        self._ended: dict[TrackKey, float] = {}  # so that an update that comes after the end opens nothing
        self._fixes: dict[str, list[Fix]] = {}
        self._changed_sites: set[str] = set()

    def hear(self, message: Message) -> None:
        if isinstance(message, Alert):
            self._hear_alert(message)
        elif isinstance(message, Report) and isinstance(tracks := message.body, Tracks):
            for seen in tracks.tracks:
                if sighting := self.sightings.get(key := TrackKey(message.node, tracks.camera, seen.track_id)):
                    sighting.add(seen, tracks.camera_position, message.made_s, tracks.clock_synced)
                    self._changed_sites.add(site_of(key.node))

    def fixes(self, now_s: float) -> list[Fix]:
        """Also forgets the tracks that have gone silent."""
        self._ended = {key: ended_s for key, ended_s in self._ended.items() if now_s - ended_s < SILENT_S}
        sites: dict[str, dict[TrackKey, deque[Bearing]]] = defaultdict(dict)
        for key, sighting in list(self.sightings.items()):
            if abs(now_s - sighting.heard_s) > SILENT_S:
                del self.sightings[key]
                self._changed_sites.add(site_of(key.node))
            elif sighting.bearings and not sighting.alert.event.data.test:
                sites[site_of(key.node)][key] = sighting.bearings
        self._fixes = {
            site: find_fixes(tracks) if site in self._changed_sites else self._fixes[site]
            for site, tracks in sites.items()
        }
        self._changed_sites.clear()
        return [fix for fixes in self._fixes.values() for fix in fixes if now_s - fix.time_s < FIX_LIFE_S]

    def _hear_alert(self, alert: Alert) -> None:
        data = alert.event.data
        key = TrackKey(alert.node, data.camera, data.track_id)
        self._changed_sites.add(site_of(key.node))
        if alert.kind == "end":
            self.sightings.pop(key, None)
            self._ended[key] = alert.received_s
        elif (
            alert.received_s - alert.captured_s < SILENT_S
            and key not in self._ended
            and len(self.sightings) < MAX_TRACKS
        ):
            sighting = self.sightings.setdefault(key, Sighting(alert))
            if alert.captured_s >= sighting.alert.captured_s:
                sighting.alert = alert
            sighting.add(data, data.camera_position, alert.captured_s, data.clock_synced)


def site_of(node: str) -> str:
    return node.partition("/")[0]
