"""Score the alerts: which clips raise one, how soon, and how many are false."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from drone_edge.calibration.scoring.matching import GroundTruth, boxes_contain, ratio
from drone_edge.core.detections import centres
from drone_edge.pipeline import FrameResult


class ClipAlerts:
    """Scores the alerts of one clip. An alert is true if it is centred in a drone's label."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.true_alerts = 0
        self.false_alerts = 0
        self.max_drones = 0  # in any one frame
        self.delay_s: float | None = None  # from the first labelled drone to the first true alert
        self._first_drone_s: float | None = None
        self._first_frame_s: float | None = None
        self.duration_s = 0.0
        self._pending_track_ids: set[str] = set()

    @property
    def has_drone(self) -> bool:
        return self._first_drone_s is not None

    def add(self, result: FrameResult, drones: GroundTruth | None) -> None:
        """Take one frame's result. An alert on an unlabelled frame is scored at the next labelled one that shows it."""
        now_s = result.frame.captured.monotonic_s
        if self._first_frame_s is None:
            self._first_frame_s = now_s
        self.duration_s = now_s - self._first_frame_s
        self._pending_track_ids.update(alert.track_id for alert in result.alerts if alert.kind == "new")
        if drones is None:
            return
        self.max_drones = max(self.max_drones, len(drones.boxes))
        if len(drones.boxes) and self._first_drone_s is None:
            self._first_drone_s = now_s
        for track in result.tracks:
            if track.track_id in self._pending_track_ids:
                self._pending_track_ids.remove(track.track_id)
                self._score_alert(centres(np.array([track.box])), drones, now_s)

    def _score_alert(self, centre: np.ndarray, drones: GroundTruth, now_s: float) -> None:
        if boxes_contain(drones.boxes, centre).any() and self._first_drone_s is not None:
            self.true_alerts += 1
            if self.delay_s is None:
                self.delay_s = now_s - self._first_drone_s
        elif not boxes_contain(drones.ignored, centre).any():
            self.false_alerts += 1


def summarise_alerts(clips: Sequence[ClipAlerts]) -> dict[str, Any]:
    """Return the alert figures of a group of clips."""
    drone_clips = [clip for clip in clips if clip.has_drone]
    other_clips = [clip for clip in clips if not clip.has_drone]
    delays_s = [clip.delay_s for clip in drone_clips if clip.delay_s is not None]
    false_alerts = sum(clip.false_alerts for clip in clips)
    return {
        "drone_clips": len(drone_clips),
        "drone_clips_alerted": len(delays_s),
        "drone_clips_alerted_once": sum(0 < clip.true_alerts <= clip.max_drones for clip in drone_clips),
        "other_clips": len(other_clips),
        "other_clips_alerted": sum(clip.false_alerts > 0 for clip in other_clips),
        "median_seconds_to_alert": round(statistics.median(delays_s), 2) if delays_s else None,
        "false_alerts": false_alerts,
        "false_alerts_per_hour": ratio(3600 * false_alerts, sum(clip.duration_s for clip in clips)),
        "missed": [clip.name for clip in drone_clips if not clip.true_alerts],
        "falsely_alerted": [clip.name for clip in clips if clip.false_alerts],
    }
