"""Decide when a track raises an alert. One object gives one `new`, a few `update`s and one `end`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from drone_edge.core.detections import Box, centres, side_px
from drone_edge.core.frame import Frame, Timestamp
from drone_edge.core.zones import Zoning
from drone_edge.tracking.track import Track
from drone_edge.tracking.tracker import MAX_JUMP_PX, Tracker
from drone_edge.verification.classifier import Classification

FIRST_UPDATE_S = 2.0  # the wait doubles after each update
LONGEST_UPDATE_S = 30.0
CHANGE_FRACTION = 1 / 6  # of that wait, after a change of zone or label. It is not 0: a drone may hover on an edge
UPDATES_PER_S = 4.0  # of one camera, in a swarm
MAX_LOST = 4  # with more drones out of sight, there is no telling which one has come back

AlertKind = Literal["new", "update", "end"]


@dataclass(frozen=True)
class TrackAlert:
    """Says that a drone has appeared (`new`), is still there (`update`) or has gone (`end`)."""

    kind: AlertKind
    track_id: str
    camera: str
    label: str
    confidence: float
    box: Box
    frame_size: tuple[int, int]
    captured: Timestamp
    zones: tuple[str, ...] = ()

    @property
    def time_s(self) -> float:
        """The time of its frame, on the clock that the frames were given with."""
        return self.captured.monotonic_s

    def ended(self, when: Timestamp) -> "TrackAlert":
        """Return the `end` of this alert, with the same box and confidence."""
        return replace(self, kind="end", captured=when)


@dataclass
class _OpenAlert:
    sent: TrackAlert  # the last one that was raised
    latest: TrackAlert  # the track as it was last seen
    wait_s: float = FIRST_UPDATE_S

    @property
    def due_s(self) -> float:
        has_changed = (self.latest.zones, self.latest.label) != (self.sent.zones, self.sent.label)
        return self.sent.time_s + self.wait_s * (CHANGE_FRACTION if has_changed else 1)


class AlertEngine:
    """Turns one camera's classified tracks into alerts."""

    def __init__(self, camera: str, labels: Sequence[str], zoning: Zoning, tracker: Tracker) -> None:
        self._camera = camera
        self._labels = labels
        self.zoning = zoning
        self._tracker = tracker
        self._open: dict[Track, _OpenAlert] = {}
        self._next_update_s = -math.inf

    @property
    def open_alerts(self) -> list[TrackAlert]:
        """Each alert that has not ended, as an `update` from the frame in which its drone was last seen."""
        return [alert.latest for alert in self._open.values()]

    def is_open(self, track: Track) -> bool:
        return track in self._open

    def update(self, visible: Mapping[Track, Classification], ended: Iterable[Track], frame: Frame) -> list[TrackAlert]:
        """Return the alerts that one frame raises."""
        alerts = [self._end(track, frame) for track in ended if track in self._open]
        lost = [track for track in self._open if track not in visible]
        drones = [track for track, classified in visible.items() if not classified.withheld or track in self._open]
        for track, zones in zip(drones, self._zones(drones, frame), strict=True):
            if track not in self._open:
                self._take_over(track, lost)
            latest = self._describe(track, visible[track], zones, frame)
            if track not in self._open:
                alerts.append(replace(latest, kind="new"))
                self._open[track] = _OpenAlert(latest, latest)
                continue
            self._open[track].latest = latest
            if not visible[track].may_stay_open:
                alerts.append(self._end(track, frame))
                self._tracker.renumber(track)
        return alerts + self._updates([self._open[track] for track in drones if track in self._open], frame)

    def _zones(self, tracks: list[Track], frame: Frame) -> list[tuple[str, ...]]:
        if not (tracks and self.zoning.zones):
            return [()] * len(tracks)
        return self.zoning.zones_at(centres(np.array([track.box for track in tracks])), frame.image.size)

    def _describe(self, track: Track, classified: Classification, zones: tuple[str, ...], frame: Frame) -> TrackAlert:
        return TrackAlert(
            kind="update",
            track_id=track.id,
            camera=self._camera,
            label=self._labels[classified.alert_class],
            confidence=classified.drone_confidence,
            box=track.box,
            frame_size=frame.image.size,
            captured=frame.captured,
            zones=zones,
        )

    def _take_over(self, track: Track, lost: list[Track]) -> None:
        """Give a track the alert of a drone that was lost nearby just before, as happens in a sharp turn."""
        for earlier in lost if len(lost) <= MAX_LOST else ():
            # In the frame of the turn, the earlier track may still have had a predicted box.
            began_later = track.detected.first_hit_s >= earlier.detected.last_hit_s
            is_near = math.dist(track.box[:2], earlier.box[:2]) < MAX_JUMP_PX + side_px(earlier.box)
            if earlier in self._open and began_later and is_near:
                self._open[track] = self._open.pop(earlier)
                track.number = earlier.number
                self._tracker.renumber(earlier)
                return

    def _updates(self, visible: list[_OpenAlert], frame: Frame) -> list[TrackAlert]:
        """Raise the updates that are due, the longest overdue first, within the camera's rate limit."""
        now_s = frame.captured.monotonic_s
        updates = []
        for alert in sorted((alert for alert in visible if alert.due_s <= now_s), key=lambda alert: alert.due_s):
            # The limit never holds an update back for so long that the drone would seem forgotten.
            if now_s >= min(self._next_update_s, alert.sent.time_s + LONGEST_UPDATE_S):
                self._next_update_s = now_s + 1 / UPDATES_PER_S
                alert.sent = alert.latest
                alert.wait_s = min(2 * alert.wait_s, LONGEST_UPDATE_S)
                updates.append(alert.latest)
        return updates

    def _end(self, track: Track, frame: Frame) -> TrackAlert:
        return self._open.pop(track).latest.ended(frame.captured)
