"""The multi-object tracker. Each camera has one, which serves both the focus scan and the alerts."""

import bisect
import heapq
import math
import uuid
from itertools import count
from typing import NamedTuple

from drone_edge.core.detections import Box, Detections
from drone_edge.tracking.association import associate, centre_of, find_duplicates
from drone_edge.tracking.kalman import KalmanFilter
from drone_edge.tracking.track import Track

MAX_TRACKS = 1000
MAX_DROPPED = 50  # in one frame, so that a track that takes another's place has time to be confirmed
MAX_JUMP_PX = 150.0  # raising it lets a lost track take another object from farther away
MAX_SPEED_PX_S = 1000.0  # widens that jump when frames are far apart
_MAX_FRAME_S = 0.2  # the most time that one frame can stand for


class TrackerUpdate(NamedTuple):
    """What one frame did to the tracks."""

    tracks_by_row: dict[int, Track]  # by the index of the detection. A duplicate box has no track
    tracks_by_faint_row: dict[int, Track]
    duplicate_rows: set[int]
    ended: list[Track]


class Tracker:
    """Links each frame's detections to tracks.

    As in ByteTrack, a faint detection keeps a track's position up to date. It never confirms a track or keeps it open.
    """

    def __init__(self) -> None:
        self.tracks: list[Track] = []
        self.is_full = False  # whether the last frame had more objects than there is room for
        self._id_prefix = uuid.uuid4().hex[:12]
        self._numbers = count(1)
        self._time_s = -math.inf

    def update(self, detections: Detections, time_s: float) -> TrackerUpdate:
        """Take one frame's detections."""
        elapsed_s = max(time_s - self._time_s, 0.0)
        self._time_s = max(time_s, self._time_s)
        ended = self._remove_expired(time_s)
        for known in self.tracks:
            known.predict(elapsed_s)

        rows = detections.rows.tolist() + detections.faint_rows.tolist()
        boxes = [(x1, y1, x2, y2) for x1, y1, x2, y2, _, _ in rows]
        duplicates = find_duplicates(boxes)
        kept = [row for row in range(len(rows)) if row not in duplicates]
        clear_count = bisect.bisect_left(kept, len(detections))
        jump_px = max(MAX_JUMP_PX, MAX_SPEED_PX_S * min(elapsed_s, 1))
        matches = associate(self.tracks, [boxes[row] for row in kept], clear_count, jump_px)
        dropped = self._make_room(clear_count - sum(index < clear_count for index in matches))
        ended += dropped

        frame_s = min(elapsed_s, _MAX_FRAME_S)
        tracks_by_row = {}
        tracks_by_faint_row = {}
        for index, row in enumerate(kept):
            matched = matches.get(index)
            is_faint = index >= clear_count
            if matched not in dropped and (track := self._follow(matched, boxes[row], is_faint)):
                score, class_id = rows[row][4:]
                track.latest_match = score, class_id
                track.matched.add_hit(time_s)
                if is_faint:
                    tracks_by_faint_row[row - len(detections)] = track
                else:
                    track.add_score(int(class_id), score, time_s, frame_s)
                    tracks_by_row[row] = track
        return TrackerUpdate(tracks_by_row, tracks_by_faint_row, duplicates, ended)

    def renumber(self, track: Track) -> None:
        """Give a track a new id, so that it counts as another object from now on."""
        track.number = next(self._numbers)

    def _follow(self, track: Track | None, box: Box, is_faint: bool) -> Track | None:
        """Move a matched track to its box, or start a track there if there is room."""
        centre = centre_of(box)
        if track:
            track.box = box
            track.kalman.update(centre, track.measurement_variance)
        elif len(self.tracks) < (MAX_TRACKS // 2 if is_faint else MAX_TRACKS):
            track = Track(self._id_prefix, next(self._numbers), box, KalmanFilter(centre, 0.0))
            track.kalman.position_variance = track.measurement_variance
            self.tracks.append(track)
        return track

    def _make_room(self, count: int) -> set[Track]:
        """Remove and return the least likely tracks, if that is needed for this many new ones."""
        excess = len(self.tracks) + count - MAX_TRACKS
        self.is_full = excess > 0
        if not self.is_full:
            return set()
        candidates = (track for track in self.tracks if not track.has_alert)
        dropped = set(heapq.nsmallest(min(excess, MAX_DROPPED), candidates, key=_likelihood))
        self.tracks = [track for track in self.tracks if track not in dropped]
        return dropped

    def _remove_expired(self, time_s: float) -> list[Track]:
        """Return the tracks that end. An object that is still faintly there is followed by a new track."""
        ended, kept = [], []
        for track in self.tracks:
            if track.matched.has_expired(time_s):
                ended.append(track)
            elif track.detected.has_expired(time_s):
                ended.append(track)
                kept.append(Track(self._id_prefix, next(self._numbers), track.box, track.kalman, matched=track.matched))
            else:
                kept.append(track)
        self.tracks = kept
        return ended


def _likelihood(track: Track) -> tuple[float, int]:
    """Return a sort key. A track that has only been faint counts for nothing, and an older one goes first."""
    return track.priority * bool(track.detected.hits) / track.detected.misses, track.number
