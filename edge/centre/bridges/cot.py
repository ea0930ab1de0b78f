"""Convert open tracks and fixes to Cursor-on-Target (CoT) events."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

import pytak

from drone_edge.centre import geodesy
from drone_edge.centre.airspace import OpenTrack
from drone_edge.centre.triangulation import Fix, TrackKey

UNKNOWN_UAV_TYPE = "a-u-A-M-H-Q"  # a camera cannot tell intent, so never hostile
LINE_TYPE = "u-d-f"  # a drawn line, as TAK labels its range-and-bearing line with a range
DELETE_TYPE = "t-x-d-d"
LINE_LENGTH_M = 1000.0
STALE_S = 15
_AMBER = "-673470"  # ARGB, signed


@dataclass(frozen=True)
class CotEvent:
    """One item on a TAK map. `details` holds XML tags and their attributes."""

    type: str
    latitude_deg: float = 0.0
    longitude_deg: float = 0.0
    error_m: float = float(pytak.DEFAULT_COT_VAL)
    remarks: str = ""
    details: Sequence[tuple[str, dict[str, str]]] = ()

    def to_xml(self, uid: str) -> bytes:
        """Return the event as XML, stamped with the present time.

        Its height is sent as unknown: TAK wants it above the ellipsoid, and a site may measure from any level.
        """
        now = pytak.cot_time()
        unknown = pytak.DEFAULT_COT_VAL
        times = {"time": now, "start": now, "stale": pytak.cot_time(STALE_S)}
        event = Element("event", times, version="2.0", uid=uid, type=self.type, how="m-f")
        point = {"lat": f"{self.latitude_deg:.7f}", "lon": f"{self.longitude_deg:.7f}", "ce": f"{self.error_m:.1f}"}
        SubElement(event, "point", point, hae=unknown, le=unknown)
        detail = SubElement(event, "detail")
        for tag, attributes in self.details:
            SubElement(detail, tag, {name: _printable(value) for name, value in attributes.items()})
        SubElement(detail, "remarks").text = _printable(self.remarks)
        return tostring(event, "utf-8", xml_declaration=True)


def events(tracks: Mapping[TrackKey, OpenTrack], fixes: Sequence[Fix]) -> dict[str, CotEvent]:
    """Return the events by uid: a UAV for each fix, and a line for each bearing that is part of no fix."""
    triangulated = {key for fix in fixes for key in fix.tracks}
    lines = {
        _uid("bearing", key): _line_event(key, track)
        for key, track in tracks.items()
        if track.bearings and key not in triangulated
    }
    uavs = {_uid("fix", fix.tracks[0]): _uav_event(fix, tracks[fix.tracks[0]]) for fix in fixes}
    return lines | uavs


def deletion_xml(uid: str, event: CotEvent) -> bytes:
    """Return the XML that removes an event from the map."""
    link = {"uid": uid, "type": event.type, "relation": "none"}
    return CotEvent(DELETE_TYPE, details=[("link", link), ("__forcedelete", {})]).to_xml(f"{uid}.delete")


def _uid(kind: str, key: TrackKey) -> str:
    return f"drone-edge.{kind}.{hashlib.sha256(repr(tuple(key)).encode()).hexdigest()[:16]}"


def _uav_event(fix: Fix, track: OpenTrack) -> CotEvent:
    cameras = " and ".join(f"{key.node}/{key.camera}" for key in fix.tracks)
    remarks = f"Seen by {cameras}. {fix.height_m:.0f} m (±{fix.vertical_m:.0f}) above the lowest of them."
    contact = "contact", {"callsign": track.alert.event.data.label}
    return CotEvent(UNKNOWN_UAV_TYPE, fix.latitude_deg, fix.longitude_deg, fix.major_m, remarks, [contact])


def _line_event(key: TrackKey, track: OpenTrack) -> CotEvent:
    bearing = track.bearings[-1]
    data = track.alert.event.data
    far_end = geodesy.enu_to_geodetic(bearing.camera, LINE_LENGTH_M * geodesy.enu_direction(bearing.azimuth_deg, 0))
    title = f"{'TEST ' * data.test}{data.label} bearing from {key.node}"
    remarks = f"{title}: {bearing.azimuth_deg:.1f}° true, elevation {bearing.elevation_deg:.1f}°. Range unknown."
    details = [
        *(("link", {"point": f"{end.latitude_deg:.7f},{end.longitude_deg:.7f}"}) for end in (bearing.camera, far_end)),
        ("strokeColor", {"value": _AMBER}),
        ("strokeWeight", {"value": "3.0"}),
        ("contact", {"callsign": title}),
    ]
    return CotEvent(
        LINE_TYPE, bearing.camera.latitude_deg, bearing.camera.longitude_deg, remarks=remarks, details=details
    )


def _printable(text: str) -> str:
    """Remove control characters, which XML has no way to write."""
    return "".join(filter(str.isprintable, text))
