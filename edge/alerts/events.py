"""Build the contract's messages from alerts and tracks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import ValidationError

from drone_edge.alerts.engine import TrackAlert
from drone_edge.clock import is_clock_synced
from drone_edge.contract import ALERT_TYPE, AlertEvent, Tracks, utc
from drone_edge.core.detections import Box, Detection
from drone_edge.core.frame import Frame
from drone_edge.core.pose import Pose
from drone_edge.verification.classifier import Classification

LATE_S = 5.0


@dataclass(frozen=True)
class EventBuilder:
    """Builds one node's messages, from its topic, its model's digest, and the pose of each camera that has one."""

    topic: str
    model: str
    poses: Mapping[str, Pose] = field(default_factory=dict)

    def alert_event(self, alert: TrackAlert, epoch: str, sequence: int) -> AlertEvent:
        """Build the CloudEvent of an alert."""
        data = {
            **vars(alert),
            **self._angles(alert.camera, alert.box, alert.frame_size),
            "camera_position": self.poses.get(alert.camera),
            "epoch": epoch,
            "sequence": sequence,
            "model": self.model,
            "clock_synced": is_clock_synced(alert.captured.unix_s),
        }
        return AlertEvent.model_validate(
            {
                "id": _event_id(epoch, sequence, alert.track_id),
                "source": self.topic,
                "type": ALERT_TYPE + alert.kind,
                "time": utc(alert.captured.unix_s),
                "data": data,
            }
        )

    def tracks_message(
        self, camera: str, frame: Frame, tracks: Sequence[Detection], classifications: Mapping[str, Classification]
    ) -> Tracks:
        """Build the message that lists the tracks in one frame."""
        size = frame.image.size
        listed = [
            track._asdict()
            | self._angles(camera, track.box, size)
            | {"withheld": classifications[track.track_id or ""].withheld}
            for track in tracks
        ]
        return Tracks.model_validate(
            {
                "camera": camera,
                "time": utc(frame.captured.unix_s),
                "frame_size": size,
                "tracks": listed,
                "camera_position": self.poses.get(camera),
                "clock_synced": is_clock_synced(frame.captured.unix_s),
            }
        )

    def _angles(self, camera: str, box: Box, frame_size: tuple[int, int]) -> dict[str, float]:
        return self.poses[camera].bearing(box, frame_size)._asdict() if camera in self.poses else {}


def end_event(last: AlertEvent, epoch: str, sequence: int) -> AlertEvent:
    """Build the `end` of a track from its last event."""
    data = last.data.model_copy(update={"epoch": epoch, "sequence": sequence})
    event_id = _event_id(epoch, sequence, data.track_id)
    return last.model_copy(update={"id": event_id, "type": f"{ALERT_TYPE}end", "data": data})


def outgoing_payload(stored: bytes, topic: str, captured_s: float | None, now_s: float) -> bytes:
    """Put a stored event under the node's present name, and mark it if it is late. An unknown delay counts as late."""
    is_late = captured_s is None or now_s - captured_s > LATE_S
    if not is_late and f'"source":"{topic}"'.encode() in stored:
        return stored
    try:
        event = AlertEvent.model_validate_json(stored)
    except ValidationError:  # a damaged one goes as it is, so that the centre can report it
        return stored
    event.source = topic
    if is_late:
        event.data.late = True
        event.data.delay_s = None if captured_s is None else round(now_s - captured_s, 1)
    return event.model_dump_json().encode()


def _event_id(epoch: str, sequence: int, track_id: str) -> str:
    return f"{epoch}-{sequence}-{track_id}"
