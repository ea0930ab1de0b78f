"""Decide what each frame of one clip is good for, from its detections and their tracks."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from drone_edge.calibration.data.clip import Label, Labels
from drone_edge.calibration.harvest.duplicates import Scene, scene_of
from drone_edge.core.detections import Box, Detections, overlaps
from drone_edge.core.frame import Frame
from drone_edge.pipeline import FrameResult, Pipeline
from drone_edge.tracking.track import Track

HINDSIGHT_FRAMES = 15  # a verdict waits this long, so that a track can vouch for its own first frames
SUSPECT_SHARE = 0.1  # of a track's evidence; raising it lets more drones be labelled as something else
RENAME_SHARE = 0.25  # of a track's evidence; raising it leaves more birds unlabelled, lowering it labels more clutter


class Kind(Enum):
    USABLE = "usable"
    FALSE_ALARM = "false-alarms"
    BACKGROUND = "background"
    DOUBTFUL = "doubtful"


class Doubt(Enum):
    WEAK = "weak"
    UNTRACKED = "no track"
    DISPUTED = "disputed"
    MISSED = "missed"
    CROWDED = "crowded"


class Mark(NamedTuple):
    """An object in a frame. A missed one has no score, and its box is where the track expects it."""

    box: Box
    name: str
    score: float
    doubt: Doubt | None = None
    is_false: bool = False  # called a drone, in drone-free footage
    is_label: bool = True


@dataclass(frozen=True)
class Verdict:
    number: int
    marks: tuple[Mark, ...]
    scene: Scene
    is_drone_free: bool

    @property
    def kind(self) -> Kind | None:
        """None for site footage in which nothing was found: it may still hide a drone."""
        # Even beside a doubtful bird: cluttered scenes always hold one, and they raise most false alarms.
        if any(mark.is_false for mark in self.marks):
            return Kind.FALSE_ALARM
        if any(mark.doubt for mark in self.marks):
            return Kind.DOUBTFUL
        if self.is_drone_free:
            return Kind.BACKGROUND
        return Kind.USABLE if self.marks else None

    @property
    def lead(self) -> Mark:
        """The object that most needs a look."""
        return max(self.marks, key=lambda mark: (mark.is_false, mark.doubt is not None, mark.score))

    @property
    def subjects(self) -> Labels:
        """What the frame is kept for. Weak boxes flicker around a fault, and would make each frame of it seem new."""
        return _detected([self.lead] if self.kind in (Kind.FALSE_ALARM, Kind.DOUBTFUL) else self.marks)

    @property
    def labels(self) -> Labels:
        """For a doubtful frame, every detection, as a draft to correct."""
        return _detected(mark for mark in self.marks if mark.is_label or self.kind == Kind.DOUBTFUL)


def _detected(marks: Iterable[Mark]) -> Labels:
    return tuple(Label(*mark.box, mark.name) for mark in marks if mark.doubt != Doubt.MISSED)


class _Sighting(NamedTuple):
    track: Track  # goes on learning while the verdict waits
    box: Box
    score: float
    number: int  # of the class
    rivals: frozenset[int]  # the classes of all boxes on it


class _Waiting(NamedTuple):
    number: int
    scene: Scene
    sightings: list[_Sighting]
    missed: list[Mark]
    is_crowded: bool


@dataclass(frozen=True)
class Judge:
    pipeline: Pipeline
    confident: float
    is_drone_free: bool

    def verdicts(self, results: Iterable[FrameResult]) -> Iterator[Verdict]:
        """`results` must come from the pipeline one by one, as its tracks are read after each."""
        waiting = deque[_Waiting]()
        for result in results:
            frame = result.frame
            detections = result.raw_detections
            sightings = list(_sightings(self.pipeline.tracker.tracks, detections))
            missed = list(self._missed(self.pipeline.tracker.tracks, frame))
            waiting.append(_Waiting(frame.number, scene_of(frame.image), sightings, missed, detections.is_truncated))
            if len(waiting) > HINDSIGHT_FRAMES:
                yield self._verdict(waiting.popleft())
        yield from map(self._verdict, waiting)

    def _verdict(self, frame: _Waiting) -> Verdict:
        mark = self._drone_free_mark if self.is_drone_free else self._site_mark
        marks = [mark(sighting, frame.is_crowded) for sighting in frame.sightings]
        return Verdict(frame.number, (*marks, *frame.missed), frame.scene, self.is_drone_free)

    def _is_ruled_out(self, number: int) -> bool:
        return self.is_drone_free and number in self.pipeline.policy.drone_classes

    def _site_mark(self, sighting: _Sighting, is_crowded: bool) -> Mark:
        track, box, score, number, rivals = sighting
        drones = self.pipeline.policy.drone_classes
        # A drone labelled as a bird is the costliest mistake, so a little evidence of one is enough to object.
        as_drone = sum(track.class_scores.get(drone, 0) for drone in drones)
        may_be_drone = number not in drones and as_drone > SUSPECT_SHARE * sum(track.class_scores.values())
        doubts = {
            Doubt.CROWDED: is_crowded,
            Doubt.WEAK: score < self.confident,
            Doubt.UNTRACKED: not track.is_confirmed,
            Doubt.DISPUTED: may_be_drone or rivals | {track.best_class} != {number},
        }
        return Mark(box, self.pipeline.policy.labels[number], score, next(filter(doubts.get, doubts), None))

    def _drone_free_mark(self, sighting: _Sighting, is_crowded: bool) -> Mark:
        """Left bare, a bird would teach that birds are background. So it takes its track's best name but a drone's."""
        track, box, score, number, _ = sighting
        others = {n: amount for n, amount in track.class_scores.items() if not self._is_ruled_out(n)}
        total, is_false = sum(track.class_scores.values()), self._is_ruled_out(number)
        doubts = {
            Doubt.CROWDED: is_crowded,
            Doubt.UNTRACKED: not track.is_confirmed,
            Doubt.WEAK: track.mean_score(total) < self.confident,
            Doubt.DISPUTED: max(others.values(), default=0) <= RENAME_SHARE * total,
        }
        if doubt := next(filter(doubts.get, doubts), None):
            return Mark(
                box, self.pipeline.policy.labels[number], score, None if is_false else doubt, is_false, is_label=False
            )
        return Mark(box, self.pipeline.policy.labels[max(others, key=others.__getitem__)], score, is_false=is_false)

    def _missed(self, tracks: list[Track], frame: Frame) -> Iterator[Mark]:
        """Objects that should still be in view. Training on their frame would teach the miss."""
        for track in tracks:
            position = track.kalman.position
            is_inside = 0 <= position.real < frame.image.width and 0 <= position.imag < frame.image.height
            was_sought = track.crop_due_s <= frame.captured.monotonic_s
            is_lost = track.is_confirmed and track.detected.misses and is_inside and was_sought
            was_real = track.mean_score(sum(track.class_scores.values())) >= self.confident  # clutter comes and goes
            if is_lost and was_real and not self._is_ruled_out(track.best_class):
                label = self.pipeline.policy.labels[track.best_class]
                yield Mark(track.predicted_box(), label, 0.0, Doubt.MISSED, is_label=False)


def _sightings(tracks: list[Track], detections: Detections) -> Iterator[_Sighting]:
    """One for each object: of several boxes on it, the tracker keeps the best."""
    by_id = {track.id: track for track in tracks}
    touching = overlaps(detections.boxes, detections.boxes) > 0
    for found, class_id, touches in zip(detections, detections.classes.tolist(), touching, strict=True):
        if found.track_id:
            rivals = frozenset(detections.classes[touches].tolist())
            yield _Sighting(by_id[found.track_id], found.box, found.score, class_id, rivals)
