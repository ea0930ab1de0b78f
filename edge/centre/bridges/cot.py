"""The airspace as Cursor-on-Target events."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

import pytak

from drone_edge.centre import geodesy
from drone_edge.centre.airspace import Sighting
from drone_edge.centre.triangulation import Fix, TrackKey

UNKNOWN_UAV = "a-u-A-M-H-Q"  # a camera cannot tell intent, so never hostile
LINE, DELETE = "u-d-f", "t-x-d-d"  # a drawn line, as TAK labels its range-and-bearing line with a range
LINE_M = 1000.0
STALE_S = 15
_AMBER = "-673470"  # ARGB, signed


@dataclass(frozen=True)
class Mark:
    """One thing on the map. `details` holds tags and their attributes."""

    type: str
    latitude_deg: float = 0.0
    longitude_deg: float = 0.0
    error_m: float = float(pytak.DEFAULT_COT_VAL)
    remarks: str = ""
    details: Sequence[tuple[str, dict[str, str]]] = ()

    def xml(self, uid: str) -> bytes:
        """TAK wants heights above the ellipsoid, and a site may measure from any level. So the remarks give it."""
        now, unknown = pytak.cot_time(), pytak.DEFAULT_COT_VAL
        times = {"time": now, "start": now, "stale": pytak.cot_time(STALE_S)}
        event = Element("event", times, version="2.0", uid=uid, type=self.type, how="m-f")
        place = {"lat": f"{self.latitude_deg:.7f}", "lon": f"{self.longitude_deg:.7f}", "ce": f"{self.error_m:.1f}"}
        SubElement(event, "point", place, hae=unknown, le=unknown)
        detail = SubElement(event, "detail")
        for tag, attributes in self.details:
            SubElement(detail, tag, {name: _printable(value) for name, value in attributes.items()})
        SubElement(detail, "remarks").text = _printable(self.remarks)
        return tostring(event, "utf-8", xml_declaration=True)


def marks(sightings: Mapping[TrackKey, Sighting], fixes: Sequence[Fix]) -> dict[str, Mark]:
    """By uid: a UAV for each fix, and a line for each bearing that is in none."""
    placed = {key for fix in fixes for key in fix.tracks}
    lines = {_uid("bearing", key): _line(key, s) for key, s in sightings.items() if s.bearings and key not in placed}
    return lines | {_uid("fix", fix.tracks[0]): _uav(fix, sightings[fix.tracks[0]]) for fix in fixes}


def deletion(uid: str, mark: Mark) -> bytes:
    link = {"uid": uid, "type": mark.type, "relation": "none"}
    return Mark(DELETE, details=[("link", link), ("__forcedelete", {})]).xml(f"{uid}.delete")


def _uid(kind: str, key: TrackKey) -> str:
    return f"drone-edge.{kind}.{hashlib.sha256(repr(tuple(key)).encode()).hexdigest()[:16]}"


def _uav(fix: Fix, sighting: Sighting) -> Mark:
    cameras = " and ".join(f"{key.node}/{key.camera}" for key in fix.tracks)
    remarks = f"Seen by {cameras}. {fix.height_m:.0f} m (±{fix.vertical_m:.0f}) above the lowest of them."
    contact = "contact", {"callsign": sighting.alert.event.data.label}
    return Mark(UNKNOWN_UAV, fix.latitude_deg, fix.longitude_deg, fix.major_m, remarks, [contact])


def _line(key: TrackKey, sighting: Sighting) -> Mark:
    bearing, data = sighting.bearings[-1], sighting.alert.event.data
    ends = bearing.camera, geodesy.offset(bearing.camera, LINE_M * geodesy.direction(bearing.azimuth_deg, 0))
    title = f"{'TEST ' * data.test}{data.label} bearing from {key.node}"
    remarks = f"{title}: {bearing.azimuth_deg:.1f}° true, elevation {bearing.elevation_deg:.1f}°. Range unknown."
    details = [
        *(("link", {"point": f"{end.latitude_deg:.7f},{end.longitude_deg:.7f}"}) for end in ends),
        ("strokeColor", {"value": _AMBER}),
        ("strokeWeight", {"value": "3.0"}),
        ("contact", {"callsign": title}),
    ]
    return Mark(LINE, bearing.camera.latitude_deg, bearing.camera.longitude_deg, remarks=remarks, details=details)


def _printable(text: str) -> str:
    """XML has no way to write a control character."""
    return "".join(filter(str.isprintable, text))
