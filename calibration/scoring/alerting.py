"""Score the alerts: which clips raise one, how soon, and how many are false."""

import statistics
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from drone_edge.alerts.engine import TrackAlert
from drone_edge.calibration.scoring.matching import GroundTruth, boxes_contain, ratio
from drone_edge.core.detections import Box, centres
from drone_edge.pipeline import FrameResult

MAX_LABEL_GAP_S = 5.0  # a frame that is farther than this from every labelled frame cannot be judged
_PATH_ERROR = 0.25  # how far a drone may stray from a straight path between two labels, as a fraction of that path

Verdict = Literal["true", "false", "ignored"]


class _LabelledFrame(NamedTuple):
    time_s: float
    drones: GroundTruth
    boxes_by_track: dict[str | None, Box]


class ClipAlerts:
    """Scores the alerts of one clip. An alert is true if it is centred in a drone's label.

    An alert on an unlabelled frame is judged by the labelled frames before and after it.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.max_drones = 0  # in any one frame
        self._first_drone_s: float | None = None
        self._frame_times_s: list[float] = []
        self._label_times_s: list[float] = []
        self._latest: _LabelledFrame | None = None
        self._pending: list[TrackAlert] = []  # raised since the latest labelled frame
        self._judged: list[tuple[float, Verdict | None]] = []

    def add(self, result: FrameResult, drones: GroundTruth | None) -> None:
        """Take one frame's result, with its labelled drones or with None if it is unlabelled."""
        now_s = result.frame.captured.monotonic_s
        self._frame_times_s.append(now_s)
        self._pending += [alert for alert in result.alerts if alert.kind == "new"]
        if drones is None:
            return
        self._label_times_s.append(now_s)
        self.max_drones = max(self.max_drones, len(drones.boxes))
        if len(drones.boxes) and self._first_drone_s is None:
            self._first_drone_s = now_s
        boxes = {found.track_id: found.box for found in (*result.raw_detections, *result.tracks)}
        frame = _LabelledFrame(now_s, drones, boxes)
        self._judged += [(alert.time_s, _judge(alert, self._latest, frame)) for alert in self._pending]
        self._pending = []
        self._latest = frame

    @property
    def has_drone(self) -> bool:
        return self._first_drone_s is not None

    @property
    def true_alerts(self) -> int:
        return len(self._alert_times_s("true"))

    @property
    def false_alerts(self) -> int:
        return len(self._alert_times_s("false"))

    @property
    def unjudged_alerts(self) -> int:
        return len(self._alert_times_s(None))

    @property
    def delay_s(self) -> float | None:
        """The time from the first labelled drone to the first true alert."""
        times_s = self._alert_times_s("true")
        return max(times_s[0] - self._first_drone_s, 0) if times_s and self._first_drone_s is not None else None

    @property
    def duration_s(self) -> float:
        """The length of the parts of the clip in which an alert can be judged."""
        times_s = np.array(self._frame_times_s)
        label_times_s = np.array([-np.inf, *self._label_times_s, np.inf])
        after = np.searchsorted(label_times_s, times_s)
        gaps_s = np.minimum(label_times_s[after] - times_s, times_s - label_times_s[after - 1])
        return float(np.diff(times_s)[gaps_s[1:] <= MAX_LABEL_GAP_S].sum())

    def _alert_times_s(self, wanted: Verdict | None) -> list[float]:
        since_last_label = [(alert.time_s, _judge(alert, self._latest, None)) for alert in self._pending]
        return [time_s for time_s, verdict in self._judged + since_last_label if verdict == wanted]


def _judge(alert: TrackAlert, before: _LabelledFrame | None, after: _LabelledFrame | None) -> Verdict | None:
    """Judge an alert by the nearest labelled frame that shows its track, or else by where the drones then were."""
    frames = [frame for frame in (before, after) if frame and abs(frame.time_s - alert.time_s) <= MAX_LABEL_GAP_S]
    frames.sort(key=lambda frame: abs(frame.time_s - alert.time_s))
    if not frames:
        return None
    if frames[0].time_s == alert.time_s:
        return _verdict(alert.box, frames[0].drones.boxes, frames[0].drones.ignored)
    for frame in frames:
        if alert.track_id in frame.boxes_by_track:
            return _verdict(frame.boxes_by_track[alert.track_id], frame.drones.boxes, frame.drones.ignored)
    ignored = np.concatenate([frame.drones.ignored for frame in frames])
    return _verdict(alert.box, _estimate_drones(frames, alert.time_s), ignored)


def _verdict(box: Box, drones: np.ndarray, ignored: np.ndarray) -> Verdict:
    centre = centres(np.array([box]))
    if boxes_contain(drones, centre).any():
        return "true"
    return "ignored" if boxes_contain(ignored, centre).any() else "false"


def _estimate_drones(frames: Sequence[_LabelledFrame], time_s: float) -> np.ndarray:
    """Return the boxes in which the drones of one or two labelled frames would be at another time."""
    estimates = []
    for frame, other in zip(frames, reversed(frames), strict=True):
        boxes = frame.drones.boxes
        margins = boxes[:, 2:] - boxes[:, :2]  # for a drone whose motion is unknown
        if other is not frame and len(other.drones.boxes):
            distances = np.linalg.norm(centres(boxes)[:, None] - centres(other.drones.boxes), axis=2)
            fraction = (time_s - frame.time_s) / (other.time_s - frame.time_s)
            boxes = boxes + fraction * (other.drones.boxes[distances.argmin(axis=1)] - boxes)
            margins = _PATH_ERROR * distances.min(axis=1, keepdims=True)
        estimates.append(np.hstack([boxes[:, :2] - margins, boxes[:, 2:] + margins]))
    return np.concatenate(estimates)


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
        "unjudged_alerts": sum(clip.unjudged_alerts for clip in clips),
        "missed": [clip.name for clip in drone_clips if not clip.true_alerts],
        "falsely_alerted": [clip.name for clip in clips if clip.false_alerts],
    }
