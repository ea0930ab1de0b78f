"""Run a model over a site's clip, and note its alerts and what each of its tracks was."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from drone_edge.calibration.data.clip import Labels
from drone_edge.calibration.scoring.alerting import ClipAlerts
from drone_edge.calibration.scoring.matching import ClassMap
from drone_edge.core.detections import Box
from drone_edge.core.frame import Frame
from drone_edge.pipeline import FrameResult, Pipeline
from drone_edge.starter.classes import BIRD, CLUTTER, FIXED_WING, MULTIROTOR
from drone_edge.starter.verifier.tracks import MIN_FLIGHT_PX
from drone_edge.verification.evidence import Evidence


@dataclass
class SurveyedTrack:
    """One track of a clip, which the verifier has seen."""

    boxes: dict[int, Box] = field(default_factory=dict)  # by frame number
    probabilities: Counter[int] = field(default_factory=Counter)  # of each class id, summed over its frames
    peak_confidence: float = 0.0  # that it is a drone
    reach_px: float = 0.0
    has_alerted: bool = False

    def add(self, frame_number: int, box: Box, evidence: Evidence, *, is_alerting: bool) -> None:
        probabilities = evidence.probabilities("track")
        self.boxes[frame_number] = box
        self.probabilities.update(dict(enumerate(probabilities)))
        self.peak_confidence = max(self.peak_confidence, probabilities[MULTIROTOR] + probabilities[FIXED_WING])
        self.reach_px = evidence.facts.reach_px
        self.has_alerted |= is_alerting

    @property
    def has_flown(self) -> bool:
        """Whether it alerted, or it moved and was mostly not taken for clutter."""
        is_clutter = self.probabilities[CLUTTER] > len(self.boxes) / 2
        return self.has_alerted or (self.reach_px > MIN_FLIGHT_PX and not is_clutter)

    def likeliest_class(self, *, is_drone: bool) -> int:
        candidates = (MULTIROTOR, FIXED_WING) if is_drone else range(BIRD, CLUTTER + 1)
        return max(candidates, key=self.probabilities.__getitem__)


class Survey(NamedTuple):
    """What a model made of one clip."""

    tracks: list[SurveyedTrack]
    frame_count: int
    drone_alerts: int  # if the clip has no labels, every alert counts as one of these
    false_alerts: int


def survey(pipeline: Pipeline, frames: Iterable[tuple[Frame, Labels | None]]) -> Survey:
    """Run the pipeline over a clip's frames, as `Clip.frames` gives them."""
    pipeline.reset()
    class_map = ClassMap(pipeline.policy)
    scored = ClipAlerts("")
    tracks: dict[str, SurveyedTrack] = defaultdict(SurveyedTrack)
    frame_count = 0
    alerts = 0
    is_labelled = False
    for frame, labels in frames:
        result = pipeline.process_frame(frame)
        scored.add(result, None if labels is None else class_map.ground_truth(labels).of_class(class_map.drone_id))
        _note_tracks(result, tracks)
        frame_count += 1
        alerts += sum(alert.kind == "new" for alert in result.alerts)
        is_labelled |= labels is not None
    return Survey(
        list(tracks.values()), frame_count, scored.true_alerts if is_labelled else alerts, scored.false_alerts
    )


def _note_tracks(result: FrameResult, tracks: dict[str, SurveyedTrack]) -> None:
    boxes = {found.track_id: found.box for found in result.raw_detections}
    alerting = {alert.track_id for alert in result.open_alerts}
    for track_id, classified in result.classifications.items():
        if classified.evidence and track_id in boxes:
            is_alerting = track_id in alerting
            tracks[track_id].add(result.frame.number, boxes[track_id], classified.evidence, is_alerting=is_alerting)
