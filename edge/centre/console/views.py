"""The JSON that the page is sent."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from drone_edge.centre.areas import Area
from drone_edge.centre.association import MAX_VISIBLE
from drone_edge.centre.console.incident_store import Incident, IncidentStore, LogEntry
from drone_edge.centre.console.outages import Outage
from drone_edge.centre.console.quiet import Quiet
from drone_edge.centre.console.record import IncidentRecord
from drone_edge.centre.console.videos import Video
from drone_edge.centre.node_registry import NodeRecord
from drone_edge.centre.open_track import OpenTrack
from drone_edge.centre.triangulation import Fix, TrackKey

Json = dict[str, Any]

_VERDICTS_ON_A_CARD = 3
_MAX_LINES = 500
_MAX_PICTURES = 24
_MAX_PATH_POINTS = 2000
_SHOWN = (
    *("id", "site", "first_s", "seen_s", "received_s", "confidence", "is_ended", "is_late", "is_open", "is_held"),
    *("is_waiting", "place", "verdict", "judged_s"),
)
_ANGLES = "azimuth_deg", "elevation_deg", "bearing_error_deg"
_OF_A_CAMERA = "camera", "zones", *_ANGLES
_OF_A_VIDEO = "id", "node", "camera", "state", "reason", "fraction", "start_s", "size", "boxes"


def incident_json(store: IncidentStore, incident: Incident) -> Json:
    """Return what an incident's card shows."""
    cameras = store.cameras(incident.id)
    verdicts = store.log(incident.id, _VERDICTS_ON_A_CARD, only_verdicts=True)
    return {name: getattr(incident, name) for name in _SHOWN} | {
        "label": cameras[0][1].label,
        "is_test": cameras[0][1].test,
        "severity": incident.severity_name,
        "fix": incident.fix and fix_json(incident.fix),
        "cameras": [{name: getattr(alert, name) for name in _OF_A_CAMERA} | {"node": node} for node, alert in cameras],
        "picture": store.picture(incident.id),
        "verdicts": log_json(verdicts),
    }


def record_json(store: IncidentStore, record: IncidentRecord, videos: Sequence[Video]) -> Json:
    """Return what an incident's page shows. Of a very long one, it has only the latest part or an even sample."""
    fixes = record.fixes
    # The bearings at which each track began and ended show the path where there is no fix.
    ends = [alert.event.data for alert in record.alerts[:1] + record.alerts[-1:]]
    pictured = [track for track in record.tracks if track["has_snapshot"]][:_MAX_PICTURES]
    return {
        "incident": incident_json(store, record.incident),
        "ends": [moment._asdict() for moment in record.ends()],
        "timeline": [moment._asdict() for moment in record.timeline()[-_MAX_LINES:]],
        "log": log_json(record.log[-_MAX_LINES:]),
        "zones": record.zones,
        "path": [fix_json(fix) for fix in fixes[: -1 : 1 + len(fixes) // _MAX_PATH_POINTS] + fixes[-1:]],
        "bearings": [
            {name: getattr(data, name) for name in _ANGLES} | vars(data.camera_position)
            for data in ends
            if data.camera_position and data.azimuth_deg is not None
        ],
        "landmarks": {name: vars(position) for name, position in record.landmarks.items()},
        "pictures": [{name: track[name] for name in ("id", "node", "camera", "first_s")} for track in pictured],
        "videos": [{name: getattr(video, name) for name in _OF_A_VIDEO} for video in videos[-_MAX_PICTURES:]],
    }


def log_json(entries: Iterable[LogEntry]) -> list[Json]:
    return [{"time_s": entry.time_s, "text": str(entry)} for entry in entries]


def fix_json(fix: Fix) -> Json:
    return {name: value for name, value in vars(fix).items() if name != "tracks"}


def airspace_json(
    tracks: Mapping[TrackKey, OpenTrack], fixes: Sequence[Fix], close_ups_s: Mapping[tuple[str, str], float]
) -> Json | None:
    """Return a site's open tracks and its fixes, or None if it has none. `close_ups_s` is by node and track id."""
    listed = [
        {
            **key._asdict(),
            "incident": track.incident,
            "seen_s": track.last_seen_s,
            "is_streamed": track.is_streamed,
            "is_test": track.is_test,
            "close_up_s": close_ups_s.get((key.node, key.track_id)),
            "bearing": _bearing_json(track),
        }
        for key, track in islice(tracks.items(), MAX_VISIBLE)
    ]
    located = [fix_json(fix) | {"incident": tracks[fix.tracks[0]].incident} for fix in fixes if fix.tracks[0] in tracks]
    return {"tracks": listed, "fixes": located} if listed else None


def node_json(node: NodeRecord, outage: Outage | None, missing_alerts: int, now_s: float) -> Json:
    state, causes = node.state(now_s)
    cameras = node.health.cameras if node.health else {}
    return {
        "state": state,
        "availability": node.availability,
        "causes": causes,
        "heard_s": node.health_s,
        "cameras": {
            name: camera.model_dump(include={"fps", "sight", "smallest_drone_px"}) for name, camera in cameras.items()
        },
        "backlog": node.health.backlog if node.health else 0,
        "missing": missing_alerts,
        "poses": {name: vars(pose) for name, pose in node.info.pose.items()} if node.info else {},
        "outage": outage and vars(outage) | {"cameras": sorted(filter(None, outage.cameras))},
    }


def quiet_json(quiet: Quiet) -> Json:
    return quiet.model_dump(exclude={"from_s"}) | {"scope": str(quiet)}


def areas_json(areas: Collection[Area]) -> list[Json]:
    names = "name", "severity", "site", "is_fence"
    return [{name: getattr(area, name) for name in names} | {"rings": area.rings()} for area in areas]


def _bearing_json(track: OpenTrack) -> Json | None:
    if not track.bearings:
        return None
    bearing = track.bearings[-1]
    angles = {"azimuth_deg": bearing.azimuth_deg, "elevation_deg": bearing.elevation_deg}
    place = {"latitude_deg": bearing.camera.latitude_deg, "longitude_deg": bearing.camera.longitude_deg}
    return angles | place | {"bearing_error_deg": bearing.error_deg}
