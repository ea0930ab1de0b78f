"""Pseudo-labelling: turn a clip's detections and tracks into labels, and decide which frames can be trusted."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from drone_edge.calibration.data.clip import Label, Labels
from drone_edge.calibration.harvest.duplicates import Thumbnail, make_thumbnail
from drone_edge.core.detections import Box, Detections, overlaps
from drone_edge.core.frame import Frame
from drone_edge.pipeline import FrameResult, Pipeline
from drone_edge.tracking.track import Track

LOOKAHEAD_FRAMES = 15  # a frame is labelled this much later, so that a new track has time to be confirmed
# Both are fractions of the sum of a track's class scores.
DRONE_DOUBT_FRACTION = 0.1  # raising it lets more drones be labelled as something else
RELABEL_FRACTION = 0.25  # raising it leaves more birds unlabelled; lowering it labels more clutter


class FrameCategory(Enum):
    """What a frame can be used for."""

    USABLE = "usable"
    FALSE_ALARM = "false-alarms"
    BACKGROUND = "background"
    DOUBTFUL = "doubtful"


class DoubtReason(Enum):
    """Why an object's label cannot be trusted."""

    WEAK = "weak"
    UNTRACKED = "no track"
    DISPUTED = "disputed"
    MISSED = "missed"
    CROWDED = "crowded"


class CandidateLabel(NamedTuple):
    """An object that may become a label. A missed object has no score, and its box is its track's prediction."""

    box: Box
    name: str
    score: float
    doubt: DoubtReason | None = None
    is_false_alarm: bool = False  # detected as a drone, in drone-free footage
    is_label: bool = True  # whether it is written to the training set


@dataclass(frozen=True)
class CandidateFrame:
    """A frame that may go into the training set, with its objects but without its image."""

    number: int
    objects: tuple[CandidateLabel, ...]
    thumbnail: Thumbnail
    is_drone_free: bool

    @property
    def category(self) -> FrameCategory | None:
        """What the frame can be used for. None for site footage with no detection, since it may hide a drone."""
        # A false alarm comes before a doubt. Cluttered scenes raise most false alarms, and always hold some doubt.
        if any(candidate.is_false_alarm for candidate in self.objects):
            return FrameCategory.FALSE_ALARM
        if any(candidate.doubt for candidate in self.objects):
            return FrameCategory.DOUBTFUL
        if self.is_drone_free:
            return FrameCategory.BACKGROUND
        return FrameCategory.USABLE if self.objects else None

    @property
    def main_object(self) -> CandidateLabel:
        """The object that a person should look at first: a false alarm, else a doubtful one, with the best score."""
        return max(self.objects, key=lambda each: (each.is_false_alarm, each.doubt is not None, each.score))

    @property
    def objects_to_compare(self) -> Labels:
        """The objects by which near-duplicates are found."""
        # Weak boxes come and go around an error, and would make each frame of it seem new.
        is_error = self.category in (FrameCategory.FALSE_ALARM, FrameCategory.DOUBTFUL)
        return _to_labels([self.main_object] if is_error else self.objects)

    @property
    def labels(self) -> Labels:
        """The labels to write. A doubtful frame gets every detection, as a draft for a person to correct."""
        is_doubtful = self.category == FrameCategory.DOUBTFUL
        return _to_labels(candidate for candidate in self.objects if candidate.is_label or is_doubtful)


class _TrackedDetection(NamedTuple):
    track: Track  # the tracker goes on updating it while the frame waits
    box: Box
    score: float
    class_id: int
    overlapping_classes: frozenset[int]  # of all boxes that overlap it, with its own


class _PendingFrame(NamedTuple):
    number: int
    thumbnail: Thumbnail
    detections: list[_TrackedDetection]
    missed: list[CandidateLabel]
    is_crowded: bool


class PseudoLabeller:
    """Labels the frames of one clip. `confident_score` is the score that a label needs."""

    def __init__(self, pipeline: Pipeline, confident_score: float, is_drone_free: bool) -> None:
        self._pipeline = pipeline
        self._policy = pipeline.policy
        self._confident_score = confident_score
        self._is_drone_free = is_drone_free

    def label_frames(self, results: Iterable[FrameResult]) -> Iterator[CandidateFrame]:
        """Yield a candidate for each frame.

        `results` must come from the pipeline one by one, because its tracks are read after each.
        """
        pending = deque[_PendingFrame]()
        for result in results:
            pending.append(self._pending_frame(result))
            if len(pending) > LOOKAHEAD_FRAMES:
                yield self._label_frame(pending.popleft())
        yield from map(self._label_frame, pending)

    def _pending_frame(self, result: FrameResult) -> _PendingFrame:
        tracks = self._pipeline.tracker.tracks
        return _PendingFrame(
            number=result.frame.number,
            thumbnail=make_thumbnail(result.frame.image),
            detections=list(_tracked_detections(tracks, result.raw_detections)),
            missed=list(self._missed_objects(tracks, result.frame)),
            is_crowded=result.raw_detections.is_truncated,
        )

    def _label_frame(self, frame: _PendingFrame) -> CandidateFrame:
        label = self._label_in_drone_free_footage if self._is_drone_free else self._label_in_site_footage
        detected = [label(detection, frame.is_crowded) for detection in frame.detections]
        return CandidateFrame(frame.number, (*detected, *frame.missed), frame.thumbnail, self._is_drone_free)

    def _is_ruled_out(self, class_id: int) -> bool:
        return self._is_drone_free and class_id in self._policy.drone_classes

    def _label_in_site_footage(self, detection: _TrackedDetection, is_crowded: bool) -> CandidateLabel:
        track, box, score, class_id, overlapping_classes = detection
        drone_classes = self._policy.drone_classes
        total_score = sum(track.class_scores.values())
        drone_score = sum(track.class_scores.get(drone, 0) for drone in drone_classes)
        # A drone labelled as a bird is the worst error, so a small drone score is enough for a doubt.
        may_be_drone = class_id not in drone_classes and drone_score > DRONE_DOUBT_FRACTION * total_score
        has_other_class = overlapping_classes | {track.best_class} != {class_id}
        doubts = {
            DoubtReason.CROWDED: is_crowded,
            DoubtReason.WEAK: score < self._confident_score,
            DoubtReason.UNTRACKED: not track.is_confirmed,
            DoubtReason.DISPUTED: may_be_drone or has_other_class,
        }
        return CandidateLabel(box, self._policy.labels[class_id], score, _first_doubt(doubts))

    def _label_in_drone_free_footage(self, detection: _TrackedDetection, is_crowded: bool) -> CandidateLabel:
        """Give an object its track's best class that is not a drone.

        A bird without a label would teach the model that birds are background.
        """
        track, box, score, class_id, _ = detection
        total_score = sum(track.class_scores.values())
        other_scores = {other: total for other, total in track.class_scores.items() if not self._is_ruled_out(other)}
        is_false_alarm = self._is_ruled_out(class_id)
        doubts = {
            DoubtReason.CROWDED: is_crowded,
            DoubtReason.UNTRACKED: not track.is_confirmed,
            DoubtReason.WEAK: track.mean_score(total_score) < self._confident_score,
            DoubtReason.DISPUTED: max(other_scores.values(), default=0) <= RELABEL_FRACTION * total_score,
        }
        if doubt := _first_doubt(doubts):
            name = self._policy.labels[class_id]
            return CandidateLabel(box, name, score, None if is_false_alarm else doubt, is_false_alarm, is_label=False)
        best_class = max(other_scores, key=other_scores.__getitem__)
        return CandidateLabel(box, self._policy.labels[best_class], score, is_false_alarm=is_false_alarm)

    def _missed_objects(self, tracks: list[Track], frame: Frame) -> Iterator[CandidateLabel]:
        """Yield the objects that should be in view but are not detected. Their frame would teach the miss."""
        for track in tracks:
            position = track.kalman.position
            is_inside = 0 <= position.real < frame.image.width and 0 <= position.imag < frame.image.height
            was_searched_for = track.crop_due_s <= frame.captured.monotonic_s
            is_missed = track.is_confirmed and track.detected.misses and is_inside and was_searched_for
            # Weak tracks are mostly clutter, which comes and goes.
            was_confident = track.mean_score(sum(track.class_scores.values())) >= self._confident_score
            if is_missed and was_confident and not self._is_ruled_out(track.best_class):
                name = self._policy.labels[track.best_class]
                yield CandidateLabel(track.predicted_box(), name, 0.0, DoubtReason.MISSED, is_label=False)


def _first_doubt(doubts: Mapping[DoubtReason, bool]) -> DoubtReason | None:
    return next((reason for reason, applies in doubts.items() if applies), None)


def _to_labels(candidates: Iterable[CandidateLabel]) -> Labels:
    """Convert the detected objects to labels, and leave out the missed ones."""
    return tuple(Label(*each.box, each.name) for each in candidates if each.doubt != DoubtReason.MISSED)


def _tracked_detections(tracks: list[Track], detections: Detections) -> Iterator[_TrackedDetection]:
    """Yield one detection for each object. Of several boxes on one object, only the best has a track."""
    tracks_by_id = {track.id: track for track in tracks}
    overlap_matrix = overlaps(detections.boxes, detections.boxes) > 0
    for found, class_id, is_overlapping in zip(detections, detections.classes.tolist(), overlap_matrix, strict=True):
        if found.track_id:
            overlapping_classes = frozenset(detections.classes[is_overlapping].tolist())
            yield _TrackedDetection(tracks_by_id[found.track_id], found.box, found.score, class_id, overlapping_classes)
