"""Pass one camera's results on to the publisher, and to the parts that make pictures and video."""

import math
import threading
from collections.abc import Sequence
from dataclasses import replace

from drone_edge.alerts.engine import TrackAlert
from drone_edge.alerts.events import EventBuilder
from drone_edge.core.frame import Timestamp
from drone_edge.delivery.publisher import Publisher
from drone_edge.evidence.clips import ClipRecorder
from drone_edge.evidence.close_ups import CloseUpEncoder
from drone_edge.evidence.snapshots import SnapshotEncoder
from drone_edge.pipeline import FrameResult

TRACKS_EVERY_S = 0.25
MAX_TRACKS_PER_S = 200


class CameraReporter:
    """Reports one camera's alerts, tracks and evidence. Any thread may call it, and no call waits for I/O.

    It keeps its own copy of the open alerts, so it can end them even while the pipeline hangs.
    """

    def __init__(self, camera: str, publisher: Publisher, builder: EventBuilder, clips: ClipRecorder | None) -> None:
        self.snapshots = SnapshotEncoder(publisher.send_snapshot)
        self.close_ups = CloseUpEncoder(publisher.send_close_up)
        self.clips = clips
        self.is_closed = False
        self._camera = camera
        self._publisher = publisher
        self._builder = builder
        self._is_aimed = True
        self._lock = threading.RLock()
        self._open_alerts: Sequence[TrackAlert] = ()
        self._next_tracks_s = -math.inf

    @property
    def evidence(self) -> list[SnapshotEncoder | CloseUpEncoder | ClipRecorder]:
        """The parts that each need a thread."""
        return [self.snapshots, self.close_ups, *([self.clips] if self.clips else [])]

    def causes(self) -> list[str]:
        """Return why snapshots, close-ups or clips are failing."""
        return [fault for part in self.evidence if (fault := part.fault)]

    def report(self, result: FrameResult, *, is_aimed: bool = True) -> None:
        """Report one frame's result, unless the reporter is closed. Bearings and zones need `is_aimed`."""
        with self._lock:
            if self.is_closed:
                return
            self._is_aimed = is_aimed
            self._send_alerts(result.alerts)
            self._open_alerts = result.open_alerts
            self._send_tracks(result)
            if self.snapshots.wants_image:
                boxes = {track.track_id: track.box for track in result.tracks if track.track_id}
                self.snapshots.offer(result.frame.image, boxes)
            self.close_ups.offer(result.frame, result.open_alerts)
            if self.clips:
                self.clips.add_result(result)

    def change_builder(self, builder: EventBuilder) -> None:
        """Use another model's name or another pose from now on."""
        with self._lock:
            self._builder = builder

    def end_open_alerts(self) -> None:
        """Send an `end` for each open alert, with the box at which its drone was last seen."""
        with self._lock:
            now = Timestamp.now()
            self._send_alerts([alert.ended(now) for alert in self._open_alerts])
            self._open_alerts = ()
            if self.clips:
                self.clips.end_tracks()

    def close(self) -> None:
        """End the open alerts, and report nothing further."""
        with self._lock:
            self.end_open_alerts()
            self.is_closed = True

    @property
    def present_builder(self) -> EventBuilder:
        """The builder, which has no pose while the camera is not aimed."""
        return self._builder if self._is_aimed else replace(self._builder, poses={})

    def _send_alerts(self, alerts: Sequence[TrackAlert]) -> None:
        for alert in alerts:
            self._publisher.send_alert(alert if self._is_aimed else replace(alert, zones=()), self.present_builder)
        self.snapshots.note(alerts)

    def _send_tracks(self, result: FrameResult) -> None:
        time_s = result.frame.captured.monotonic_s
        if result.tracks and time_s >= self._next_tracks_s:
            self._next_tracks_s = time_s + max(TRACKS_EVERY_S, len(result.tracks) / MAX_TRACKS_PER_S)
            message = self.present_builder.tracks_message(
                self._camera, result.frame, result.tracks, result.classifications
            )
            self._publisher.send_once("tracks", message.model_dump_json())
