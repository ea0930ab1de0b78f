"""Build the messages of SAPIENT, BSI Flex 335 v2.0. Their contents are in the JSON form of protobuf."""

import base64
import hashlib
import uuid
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from google.protobuf.json_format import ParseDict
from sapient_msg.bsi_flex_335_v2_0.sapient_message_pb2 import SapientMessage
from ulid import ULID

from drone_edge.centre.airspace import OpenTrack
from drone_edge.centre.node_registry import NodeRecord
from drone_edge.centre.triangulation import TrackKey
from drone_edge.contract import time_text, utc
from drone_edge.core.pose import Position
from drone_edge.verification.classes import means_drone

STATUS_INTERVAL_S = 5.0
MAX_BEARING_AGE_S = 10.0

Content = dict[str, Any]

_MODE = "Default"
_DEGREES = {"coordinate_system": "RANGE_BEARING_COORDINATE_SYSTEM_DEGREES_M", "datum": "RANGE_BEARING_DATUM_TRUE"}
_WGS84 = {"coordinate_system": "LOCATION_COORDINATE_SYSTEM_LAT_LNG_DEG_M", "datum": "LOCATION_DATUM_WGS84_E"}
_BEARING_TYPE = {"range_bearing_units": _DEGREES["coordinate_system"], "range_bearing_datum": _DEGREES["datum"]}
_LOCATION_TYPE = {"location_units": _WGS84["coordinate_system"], "location_datum": _WGS84["datum"]}
_OBJECT_INFO_UNITS = {"label": "text", "zones": "text", "age": "seconds"}
_STATUS_TYPES = {"WARNING": "OTHER", "ERROR": "NOT_DETECTING"}
# The standard's class and subclass of each label. It has no subclass for a drone of any kind.
_CLASSES = {
    "drone": ("Air vehicle", "UAV rotary wing"),
    "airplane": ("Air vehicle", "Manned fixed wing"),
    "helicopter": ("Air vehicle", "Manned rotary wing"),
    "bird": ("Animal", "Bird"),
}


def sensor_id(node: str, camera: str) -> str:
    """Return a camera's lasting id. It is a hash in the form of a version 4 UUID, as Apex accepts no other."""
    return str(uuid.UUID(bytes=_digest(node, camera), version=4))


def encode(content: Content, sender_id: str, now_s: float) -> bytes:
    """Return a message as it is sent: its length in four bytes, little-endian, and then its protobuf."""
    message = ParseDict(content, SapientMessage(node_id=sender_id))
    message.timestamp.FromDatetime(utc(now_s))
    payload = message.SerializeToString()
    return len(payload).to_bytes(4, "little") + payload


def registration(name: str) -> Content:
    """Describe a fixed camera that reports bearings and takes no tasks."""
    classes = [
        {"type": top, "sub_class": [{"type": sub, "level": 1} for parent, sub in _CLASSES.values() if parent == top]}
        for top in ("Air vehicle", "Animal", "Unknown")
    ]
    detections = {
        "location_type": _BEARING_TYPE,
        "detection_report": [
            {"category": "DETECTION_REPORT_CATEGORY_OBJECT", "type": field, "units": units}
            for field, units in _OBJECT_INFO_UNITS.items()
        ],
        "detection_class_definition": [
            {"confidence_definition": "CONFIDENCE_DEFINITION_SINGLE_CLASS", "class_definition": classes}
        ],
    }
    regions = {"region_type": ["REGION_TYPE_AREA_OF_INTEREST"], "region_area": [_BEARING_TYPE]}
    mode = {
        "mode_name": _MODE,
        "mode_type": "MODE_TYPE_DEFAULT",
        "settle_time": _duration(1),  # Dstl's test harness refuses 0
        "maximum_latency": _duration(MAX_BEARING_AGE_S),
        "scan_type": "SCAN_TYPE_FIXED",
        "tracking_type": "TRACKING_TYPE_TRACKLET",
        "detection_definition": [detections],
        "task": {"concurrent_tasks": 0, "region_definition": regions},  # mandatory, even without tasks
    }
    statuses = {
        "status_interval": _duration(STATUS_INTERVAL_S),
        "location_definition": _LOCATION_TYPE,
        "field_of_view_definition": _BEARING_TYPE,
        "status_report": [
            {"category": "STATUS_REPORT_CATEGORY_STATUS", "type": kind, "on_change": True}
            for kind in ("NotDetecting", "Other")
        ],
    }
    product = {"manufacturer": "drone-edge", "model": "drone-edge", "software_version": version("drone-edge")}
    return {
        "registration": {
            "node_definition": [{"node_type": "NODE_TYPE_CAMERA"}],
            "icd_version": "BSI Flex 335 v2.0",
            "name": name,
            "short_name": name.partition("/")[2],
            "capabilities": [{"category": "Camera", "type": "Drone detection", "value": "Bearing only"}],
            "status_definition": statuses,
            "mode_definition": [mode],
            "config_data": [product],
        }
    }


def camera_status(
    record: NodeRecord, camera: str, tracks: Iterable[OpenTrack], broker_fault: str | None, now_s: float
) -> Content:
    """Return the fields of a status report that describe a camera. Only one that can see has a field of view."""
    pose = record.info and record.info.pose.get(camera)
    position = pose or next((track.bearings[-1].camera for track in tracks if track.bearings), None)
    can_see, causes = _camera_health(record, camera, now_s)
    if broker_fault:
        can_see = False
        causes = [f"the bridge cannot read the broker: {broker_fault}"]
    elif not position:
        causes.append("it has no pose, so it gives no bearings")
    level = "ERROR" if not can_see else "WARNING" if causes else "OK"
    status: Content = {
        "system": f"SYSTEM_{level}",
        "status": [
            {
                "status_level": f"STATUS_LEVEL_{level}_STATUS",
                "status_type": f"STATUS_TYPE_{_STATUS_TYPES[level]}",
                "status_value": cause,
            }
            for cause in causes
        ],
    }
    if position:
        status["node_location"] = _location(position)
    if pose and can_see:
        cone = {"azimuth": pose.heading_deg % 360, "elevation": pose.tilt_deg}
        status["field_of_view"] = {"range_bearing": cone | {"horizontal_extent": pose.field_of_view_deg} | _DEGREES}
    return status


def status_report(status: Content, *, is_new: bool) -> Content:
    """Report the result of `camera_status`."""
    info = "INFO_NEW" if is_new else "INFO_UNCHANGED"
    return {"status_report": status | {"report_id": str(ULID()), "info": info, "mode": _MODE}}


def goodbye() -> Content:
    """Report that the sensor is about to disconnect."""
    return status_report({"system": "SYSTEM_GOODBYE"}, is_new=True)


def is_detection(track: OpenTrack, now_s: float) -> bool:
    """Return whether a track is real and has a present bearing. Any other is reported as an alert."""
    is_recent = bool(track.bearings) and now_s - track.bearings[-1].time_s < MAX_BEARING_AGE_S
    return is_recent and not track.alert.event.data.test


def detection(key: TrackKey, track: OpenTrack, now_s: float, *, has_ended: bool) -> Content:
    """Report a track's latest bearing and its class."""
    data = track.alert.event.data
    bearing = track.bearings[-1]
    label = "drone" if means_drone(data.label) else data.label.casefold()
    classification: Content = {"type": "Unknown"}
    if label in _CLASSES:
        top, sub = _CLASSES[label]
        classification = {"type": top, "sub_class": [{"type": sub, "level": 1}]}
    info = {"label": data.label, "zones": ", ".join(data.zones), "age": f"{max(now_s - bearing.time_s, 0):.2f}"}
    angles = {
        "azimuth": bearing.azimuth_deg % 360,
        "elevation": bearing.elevation_deg,
        "azimuth_error": bearing.error_deg,
        "elevation_error": bearing.error_deg,
    }
    report: Content = {
        "report_id": str(ULID()),
        "object_id": _track_id(key),
        "range_bearing": angles | _DEGREES,
        "classification": [classification],
        "object_info": [{"type": field, "value": value} for field, value in info.items() if value],
    }
    if label == "drone":  # an alert's confidence is that of a drone, and says nothing of another class
        report["detection_confidence"] = classification["confidence"] = data.confidence
    if has_ended:
        report["state"] = "lost"
    return {"detection_report": report}


def alert(key: TrackKey, track: OpenTrack, *, has_ended: bool) -> Content:
    """Report a test, or a track that has no present bearing, without a location."""
    data = track.alert.event.data
    where = f"{key.node}/{key.camera}"
    if data.test:
        kind = "INFORMATION"
        description = f"TEST from {where}. No drone was seen."
    else:
        kind = "WARNING"
        description = f"{data.label} seen by {where} at {time_text(utc(track.last_seen_s))}. Its bearing is not known."
    return {
        "alert": {
            "alert_id": _track_id(key),
            "alert_type": f"ALERT_TYPE_{kind}",
            "status": "ALERT_STATUS_CLEAR" if has_ended else "ALERT_STATUS_ACTIVE",
            "description": description,
        }
    }


def task_refusal(message: SapientMessage) -> Content:
    """Refuse a task. One without a valid id cannot be acknowledged, and is answered with an error."""
    reason = "This is a fixed camera that only detects and reports. It takes no tasks."
    try:
        task_id = str(ULID.from_str(message.task.task_id))
    except ValueError:
        packet = base64.b64encode(message.SerializeToString()).decode()
        return {"error": {"packet": packet, "error_message": ["The task's id is not a ULID.", reason]}}
    answer: Content = {"task_ack": {"task_id": task_id, "task_status": "TASK_STATUS_REJECTED", "reason": [reason]}}
    return answer | ({"destination_id": message.node_id} if message.node_id else {})


def _camera_health(record: NodeRecord, camera: str, now_s: float) -> tuple[bool, list[str]]:
    """Return whether a camera can see, and its own and its node's faults."""
    state, causes = record.state(now_s)
    if state in ("offline", "stopped") or not record.health:
        return False, [f"its node is {state}: {cause}" for cause in causes]
    cameras = record.health.cameras
    if camera not in cameras:
        return False, ["its node does not report it"]
    others = tuple(f"{name}: " for name in cameras if name != camera)
    can_see = state != "blind" and cameras[camera].sight == "ok"
    return can_see, [cause for cause in causes if not cause.startswith(others)]


def _location(position: Position) -> Content:
    """Return a position without its height, since a site may measure heights from any level."""
    return {"x": position.longitude_deg, "y": position.latitude_deg} | _WGS84


def _duration(seconds: float) -> Content:
    return {"units": "TIME_UNITS_SECONDS", "value": seconds}


def _track_id(key: TrackKey) -> str:
    """Return a ULID that stays the same when the bridge restarts. A first byte of zero keeps its time a valid date."""
    return str(ULID.from_bytes(b"\0" + _digest(*key)[1:]))


def _digest(*names: str) -> bytes:
    return hashlib.sha256("/".join(names).encode()).digest()[:16]
