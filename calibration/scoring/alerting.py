"""What operators feel: which clips alert, how soon, and how often falsely."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from drone_edge.calibration.scoring.matching import Truth, holds, share
from drone_edge.core.detections import centres
from drone_edge.pipeline import FrameResult


class ClipAlerts:
    """Judges the alerts of one clip. An alert is true if it is centred in a drone's label."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.on_drone = self.false = self.most_drones = 0
        self.delay_s: float | None = None
        self._drone_from_s: float | None = None
        self._first_s: float | None = None
        self.duration_s = 0.0
        self._unjudged: set[str] = set()

    @property
    def has_drone(self) -> bool:
        return self._drone_from_s is not None

    def add(self, result: FrameResult, drones: Truth | None) -> None:
        """Take one frame's result. An alert on an unlabelled frame is judged at the next labelled one that shows it."""
        now_s = result.frame.captured.monotonic_s
        self._first_s = now_s if self._first_s is None else self._first_s
        self.duration_s = now_s - self._first_s
        self._unjudged.update(alert.track_id for alert in result.alerts if alert.kind == "new")
        if drones is None:
            return
        self.most_drones = max(self.most_drones, len(drones.boxes))
        if len(drones.boxes) and self._drone_from_s is None:
            self._drone_from_s = now_s
        for track in result.tracks:
            if track.track_id in self._unjudged:
                self._unjudged.remove(track.track_id)
                self._judge(centres(np.array([track.box])), drones, now_s)

    def _judge(self, middle: np.ndarray, drones: Truth, now_s: float) -> None:
        if holds(drones.boxes, middle).any() and self._drone_from_s is not None:
            self.on_drone += 1
            self.delay_s = now_s - self._drone_from_s if self.delay_s is None else self.delay_s
        elif not holds(drones.ignored, middle).any():
            self.false += 1


def summarise(clips: Sequence[ClipAlerts]) -> dict[str, Any]:
    drones, others = [c for c in clips if c.has_drone], [c for c in clips if not c.has_drone]
    delays_s = [clip.delay_s for clip in drones if clip.delay_s is not None]
    false = sum(clip.false for clip in clips)
    return {
        "drone_clips": len(drones),
        "drone_clips_alerted": len(delays_s),
        "drone_clips_alerted_once": sum(0 < clip.on_drone <= clip.most_drones for clip in drones),
        "other_clips": len(others),
        "other_clips_alerted": sum(clip.false > 0 for clip in others),
        "median_seconds_to_alert": round(statistics.median(delays_s), 2) if delays_s else None,
        "false_alerts": false,
        "false_alerts_per_hour": share(3600 * false, sum(clip.duration_s for clip in clips)),
        "missed": [clip.name for clip in drones if not clip.on_drone],
        "falsely_alerted": [clip.name for clip in clips if clip.false],
    }
