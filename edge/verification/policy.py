"""Decide what a track is, from the detector's scores and the verifier's logits."""

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from drone_edge.core.detections import side_px
from drone_edge.core.errors import InputError
from drone_edge.core.options import Sensitivity
from drone_edge.model.spec import ModelSpec
from drone_edge.tracking.track import Track
from drone_edge.verification.logits import VERIFIER_CLASSES, ClassLogits

DRONE_WORDS = {"drone", "uav", "uas", "suas", "quadcopter", "quadrotor", "multirotor", "multicopter", "hexacopter"}

# When the detector decides. Its scores are summed over seconds.
MIN_MARGIN_S = 0.2  # of the drone classes over the others; raising it delays alerts
OTHER_CLASS_WEIGHT = 1.5  # how much the other classes count against a drone; raising it loses faint drones
KEEP_FRACTION = 0.15  # an alert ends when the drone classes have less than this much of the sum
VETO_SCORES = (0.25, 0.85)  # above the second mean score, the verifier has no veto
VETO_LOGITS = (0.0, -4.0)  # the drone logit that a track needs at those two scores
LARGE_PX = 96
LARGE_BONUS = 0.2  # added to the score of an object so large that a detector sees it well

# When the verifier decides.
SHAPE_SPANS_PX = (6, 14)  # over this range of sizes, the weight of the detector's classes rises from 0
DETECTOR_CLASS_WEIGHT = 0.6
FAINT_CLUTTER_LOGIT = 8.0  # added for clutter, as the detector's mean score falls from 1 to 0
ALERT_LOGIT = 2.5
LABEL_LOGIT = 0.3
KEEP_LOGIT = -2.0
EARLY_MARGIN = 3.0  # the extra logit that an alert needs after one sample. It is divided by the number of samples
SENSITIVITY_LOGITS = {Sensitivity.LOW: -1.5, Sensitivity.MEDIUM: 0.0, Sensitivity.HIGH: 1.0}


class Classification(NamedTuple):
    """What a track is, and whether it may alert."""

    class_id: int | None  # None for clutter, or for something that the model has no class for
    confidence: float  # in that class
    drone_confidence: float
    may_alert: bool
    may_stay_open: bool  # whether an open alert still holds
    overrules_detector: bool  # whether it replaces the class and score of the track's detections


@dataclass(frozen=True)
class Policy:
    """Says which of a model's classes are drones, and what a track needs in order to alert."""

    labels: tuple[str, ...]
    drone_classes: frozenset[int]
    min_confidence: float
    defers_to_verifier: bool = False
    sensitivity: Sensitivity = Sensitivity.MEDIUM

    @classmethod
    def for_model(
        cls, spec: ModelSpec, alert_on: Sequence[str] = (), sensitivity: Sensitivity = Sensitivity.MEDIUM
    ) -> "Policy":
        """Alert on the classes that the user names, or else on those whose name means a drone. Case is ignored."""
        labels = [label.casefold() for label in spec.labels]
        named = {name.casefold() for name in alert_on}
        if unknown := named.difference(labels):
            raise InputError(f"the model has no class {', '.join(sorted(unknown))}; it has {', '.join(spec.labels)}")
        is_drone = named.__contains__ if named else means_drone
        drone_classes = frozenset(class_id for class_id, label in enumerate(labels) if is_drone(label))
        return cls(spec.labels, drone_classes, spec.alert_confidence, spec.defers_to_verifier, sensitivity)

    @property
    def problem(self) -> str | None:
        """Why the model can never alert, if that is so."""
        if self.drone_classes:
            return None
        return f"the model can never alert: no class is a drone ({', '.join(self.labels)}); name one with --alert-on"

    def require_drone_class(self) -> None:
        """Raise `InputError` if the model can never alert."""
        if self.problem:
            raise InputError(self.problem)

    @cached_property
    def is_verifiable(self) -> bool:
        """Whether the verifier applies: the model has a drone class, and the verifier knows each class that alerts."""
        alerting = {self._verifier_labels[class_id] for class_id in self.drone_classes}
        return "drone" in self._verifier_labels and alerting <= set(VERIFIER_CLASSES[:-1])

    def needs_verifying(self, score: float, class_id: int) -> bool:
        """Return whether a drone detection in a video is too weak to report before its track is classified."""
        is_weak = class_id in self.drone_classes and score < self.min_confidence
        return is_weak and self.defers_to_verifier and self.is_verifiable

    def alert_class(self, track: Track) -> int:
        """Return the drone class that the detector has given this track most."""
        if len(self.drone_classes) == 1:
            return min(self.drone_classes)
        return max(sorted(self.drone_classes), key=lambda class_id: track.class_scores.get(class_id, 0))

    def classify(self, track: Track, logits: ClassLogits | None) -> Classification:
        """Classify a track. `logits` is None until the verifier has seen it."""
        if logits and self.defers_to_verifier:
            return self._by_verifier(track, logits)
        by_detector = self._by_detector(track)
        return self._apply_veto(by_detector, track, logits) if logits and by_detector.drone_confidence else by_detector

    def _by_detector(self, track: Track) -> Classification:
        total = sum(track.class_scores.values())
        drone = sum(score for class_id, score in track.class_scores.items() if class_id in self.drone_classes)
        margin_s = drone - OTHER_CLASS_WEIGHT * (total - drone)
        mean_score = track.mean_score(drone)
        return Classification(
            track.best_class,
            track.confidence,
            drone_confidence=mean_score,
            may_alert=margin_s >= MIN_MARGIN_S and mean_score >= self.min_confidence,
            may_stay_open=drone >= KEEP_FRACTION * total,
            overrules_detector=False,
        )

    def _apply_veto(self, by_detector: Classification, track: Track, logits: ClassLogits) -> Classification:
        """Let the verifier overrule the detector. The surer the detector is, the surer the verifier must be."""
        score = by_detector.drone_confidence + LARGE_BONUS * (side_px(track.box) >= LARGE_PX)
        if score >= VETO_SCORES[1]:
            return by_detector
        combined = (logits.appearance + logits.flight).tolist()
        needed = _interpolate(score, VETO_SCORES, VETO_LOGITS)
        margin = self._drone_logit(combined) - needed
        best_margin = max(margin, self._drone_logit(logits.appearance.tolist()) - needed)
        checked = by_detector._replace(
            may_alert=by_detector.may_alert and margin >= EARLY_MARGIN / logits.history.count,
            may_stay_open=by_detector.may_stay_open and best_margin > KEEP_LOGIT,
        )
        if margin >= 0 or by_detector.class_id not in self.drone_classes:
            return checked
        class_id, confidence = self._best_other(combined)
        return checked._replace(class_id=class_id, confidence=confidence, overrules_detector=True)

    def _by_verifier(self, track: Track, logits: ClassLogits) -> Classification:
        # In lists, since this runs for each track of each frame, and NumPy is slow on five values.
        appearance = _add(logits.appearance.tolist(), self._detector_logits(track, logits.history.span_px))
        combined = _add(appearance, logits.flight.tolist())
        logit = self._drone_logit(combined)
        # Flight alone never ends or weakens an alert, or a drone would become clutter by hovering.
        best_logit = max(logit, self._drone_logit(appearance))
        probability = 1 / (1 + math.exp(-best_logit))
        labelled = (self.alert_class(track), probability) if logit > LABEL_LOGIT else self._best_other(combined)
        return Classification(
            *labelled,
            drone_confidence=probability,
            may_alert=logit >= ALERT_LOGIT + EARLY_MARGIN / logits.history.count,
            may_stay_open=best_logit > KEEP_LOGIT,
            overrules_detector=True,
        )

    def _detector_logits(self, track: Track, span_px: float) -> list[float]:
        """Express the detector's scores as the verifier's logits. Its classes count only if the object has a shape."""
        total = sum(track.class_scores.values())
        scores = [0 if class_id is None else track.class_scores.get(class_id, 0) for class_id in self._ids[:-1]]
        fractions = [score / (total or 1) + 0.05 for score in scores]
        weight = _interpolate(span_px, SHAPE_SPANS_PX, (0, DETECTOR_CLASS_WEIGHT))
        clutter = FAINT_CLUTTER_LOGIT * (0.5 - track.mean_score(total))
        return [*[weight * math.log(fraction / fractions[0]) for fraction in fractions], clutter]

    def _drone_logit(self, logits: list[float]) -> float:
        """Return the log-odds of the classes that alert against all others."""
        highest = max(logits)
        likelihoods = [0.0, 0.0]  # of the others, and of those that alert
        for logit, is_alerting in zip(logits, self._is_alerting, strict=True):
            likelihoods[is_alerting] += math.exp(logit - highest) + 1e-12
        return math.log(likelihoods[1] / likelihoods[0]) + SENSITIVITY_LOGITS[self.sensitivity]

    def _best_other(self, logits: list[float]) -> tuple[int | None, float]:
        """Return the likeliest class that does not alert, and its probability."""
        highest = max(logits)
        likelihoods = [math.exp(logit - highest) for logit in logits]
        others = [index for index, is_alerting in enumerate(self._is_alerting) if not is_alerting]
        best = max(others, key=likelihoods.__getitem__)
        return self._ids[best], likelihoods[best] / sum(likelihoods)

    @cached_property
    def _verifier_labels(self) -> list[str]:
        """What the verifier calls each of the model's classes."""
        return ["drone" if means_drone(label) else label.casefold() for label in self.labels]

    @cached_property
    def _ids(self) -> list[int | None]:
        """The model's class id for each of the verifier's classes."""
        labels = self._verifier_labels
        return [labels.index(label) if label in labels else None for label in VERIFIER_CLASSES]

    @cached_property
    def _is_alerting(self) -> list[bool]:
        """Whether each of the verifier's classes alerts."""
        alerting = {self._verifier_labels[class_id] for class_id in self.drone_classes}
        return [label in alerting for label in VERIFIER_CLASSES]


def _add(first: list[float], second: list[float]) -> list[float]:
    return list(map(operator.add, first, second))


def _interpolate(value: float, inputs: tuple[float, float], outputs: tuple[float, float]) -> float:
    """Map a value linearly from one range to another, and hold it at the ends."""
    fraction = min(max((value - inputs[0]) / (inputs[1] - inputs[0]), 0), 1)
    return outputs[0] + fraction * (outputs[1] - outputs[0])


def means_drone(label: str) -> bool:
    """Return whether a class name means a drone, as `UAV` and `fixed-wing_drones` do and `non-drone` does not."""
    words = set(re.findall("[a-z]+", label.casefold()))
    return any({word, f"{word}s"} & words for word in DRONE_WORDS) and not words & {"no", "non", "not"}
