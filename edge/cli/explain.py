"""Follow each track through a file, and say why it did or did not alert."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from drone_edge.contract import centre_text
from drone_edge.core.detections import Box, Detection, side_px
from drone_edge.core.frame import Frame
from drone_edge.pipeline import FrameResult, Pipeline
from drone_edge.tracking.track import MAX_UNSEEN_S
from drone_edge.verification.classes import VERIFIER_CLASSES
from drone_edge.verification.classifier import Classification
from drone_edge.verification.evidence import CUES

TOO_BRIEF = "too few detections"
STILL = "a still image"


@dataclass
class _Life:
    first_frame: int
    first_s: float
    first_box: Box
    last_frame: int = 0
    last_s: float = 0.0
    last_box: Box = (0, 0, 0, 0)
    frames: int = 0
    largest_px: float = 0.0
    scores: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # summed, by the detector's label
    reasons: Counter[str] = field(default_factory=Counter)  # in how many frames each kept it from alerting
    latest: Classification | None = None
    peak_confidence: float = 0.0
    alert_frame: int | None = None

    def add(self, frame: Frame, found: Detection, classified: Classification | None) -> None:
        self.last_frame = frame.number
        self.last_s = frame.captured.monotonic_s
        self.last_box = found.box
        self.frames += 1
        self.largest_px = max(self.largest_px, side_px(found.box))
        self.scores[found.label] += found.score
        if classified:
            self.latest = classified
            self.peak_confidence = max(self.peak_confidence, classified.drone_confidence)
            if classified.withheld:
                self.reasons[classified.withheld.value] += 1


class Explainer:
    """Collects the life of each track in one file."""

    def __init__(self, pipeline: Pipeline, *, is_still: bool) -> None:
        policy = pipeline.policy
        threshold = pipeline.verifier_network.file.spec.thresholds(policy.sensitivity).alert
        self._needed = 1 / (1 + math.exp(-threshold)) if policy.defers_to_verifier else policy.min_confidence
        self._is_still = is_still
        self._lives: dict[str, _Life] = {}

    def update(self, result: FrameResult) -> list[dict[str, Any]]:
        """Take a frame's result, and return the explanation of each track that has ended."""
        frame = result.frame
        now_s = frame.captured.monotonic_s
        alerting = {alert.track_id for alert in (*result.open_alerts, *result.alerts)}
        for found in result.raw_detections:
            if found.track_id:
                life = self._lives.setdefault(found.track_id, _Life(frame.number, now_s, found.box))
                # A video's first frame is classified as a photo, which has no bearing on its alerts.
                is_relevant = frame.number > 0 or self._is_still
                life.add(frame, found, result.classifications.get(found.track_id) if is_relevant else None)
                if life.alert_frame is None and found.track_id in alerting:
                    life.alert_frame = frame.number
        return self._explain([name for name, life in self._lives.items() if now_s - life.last_s > 2 * MAX_UNSEEN_S])

    def finish(self) -> list[dict[str, Any]]:
        """Return the explanations of the remaining tracks."""
        return self._explain(list(self._lives))

    def _explain(self, track_ids: list[str]) -> list[dict[str, Any]]:
        return [{"track_id": track_id} | self._describe(self._lives.pop(track_id)) for track_id in track_ids]

    def _describe(self, life: _Life) -> dict[str, Any]:
        evidence = life.latest and life.latest.evidence
        reason = STILL if self._is_still else max(life.reasons, key=life.reasons.__getitem__, default=TOO_BRIEF)
        return {
            "first_frame": life.first_frame,
            "last_frame": life.last_frame,
            "seconds": round(life.last_s - life.first_s, 2),
            "detections": life.frames,
            "first_box": [round(value, 1) for value in life.first_box],
            "last_box": [round(value, 1) for value in life.last_box],
            "box_px": round(life.largest_px),
            "object_px": round(evidence.facts.span_px, 1) if evidence else None,
            "detector": {label: round(total / life.frames, 4) for label, total in life.scores.items()},
            "verifier": {cue: _by_class(evidence.probabilities(cue)) for cue in CUES} if evidence else {},
            "label": life.latest.label if life.latest else None,
            "peak_confidence": round(life.peak_confidence, 4),
            "needed_confidence": round(self._needed, 4),
            "alert_frame": life.alert_frame,
            "withheld": reason if life.alert_frame is None else None,
        }


def explanation_lines(track: dict[str, Any]) -> list[str]:
    """Format one explanation for people."""
    outcome = f"no alert: {track['withheld']}" if track["withheld"] else f"alerted at frame {track['alert_frame']}"
    heading = f"track {track['track_id']}  frames {track['first_frame']} to {track['last_frame']}  {outcome}"
    size = f"a box of up to {track['box_px']} px" + (
        f" round {track['object_px']:.0f} px" if track["object_px"] else ""
    )
    route = f"from {centre_text(track['first_box'])} to {centre_text(track['last_box'])}"
    rows = {
        "seen": f"in {track['detections']} of its frames over {track['seconds']:.1f} s, {route}, in {size}",
        "detector": _likeliest(track["detector"]),
        **{cue: _likeliest(row) for cue, row in track["verifier"].items()},
    }
    if track["label"]:
        confidence = f"{track['peak_confidence']:.1%}, and an alert needs at least {track['needed_confidence']:.1%}"
        rows["decision"] = f"{track['label']} at the end; its drone confidence reached {confidence}"
    return [heading, *(f"    {name:11}{text}" for name, text in rows.items())]


def _by_class(probabilities: list[float]) -> dict[str, float]:
    return {name: round(value, 4) for name, value in zip(VERIFIER_CLASSES, probabilities, strict=True)}


def _likeliest(probabilities: dict[str, float]) -> str:
    ranked = sorted(probabilities.items(), key=lambda pair: -pair[1])
    return ", ".join(f"{name} {value:.0%}" for index, (name, value) in enumerate(ranked) if not index or value >= 0.05)
