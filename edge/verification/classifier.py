"""Turn the detector's scores and the verifier's logits into a track's label, and say whether it may alert."""

import math
import operator
from enum import Enum
from typing import NamedTuple

from drone_edge.core.detections import side_px
from drone_edge.core.options import UNIDENTIFIED, Sensitivity
from drone_edge.tracking.track import Track
from drone_edge.verification.classes import CLUTTER_LABEL, VERIFIER_CLASSES
from drone_edge.verification.logits import Evidence, interpolate, probabilities
from drone_edge.verification.policy import Policy

# When the detector decides. Its scores are summed over seconds.
MIN_MARGIN_S = 0.2  # of the drone classes over the others; raising it delays alerts
OTHER_CLASS_WEIGHT = 1.5  # how much the other classes count against a drone; raising it loses faint drones
KEEP_FRACTION = 0.15  # an alert ends when the drone classes have less than this much of the sum
VETO_SCORES = (0.25, 0.85)  # above the second mean score, the verifier has no veto
VETO_LOGITS = (-2.0, -4.0)  # at those two scores, a track is vetoed if its looks give a lower drone logit
DOUBTFUL_SCORE = 0.5  # under this mean score, a static bird or aircraft is vetoed if it looks like clutter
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
# A wrong name for a drone does more harm than no name. So a bird or an aircraft is named only by its looks.
MIN_NAMED_PROBABILITY = 0.85
MIN_NAMED_SPAN_PX = 4.0  # anything smaller is a dot
MIN_UNIDENTIFIED_SAMPLES = 15  # most birds and aircraft have been named by then


class Withheld(str, Enum):
    """Why a track may not alert."""

    CLUTTER = "clutter"
    OTHER_CLASS = "another class"
    UNCERTAIN = "too little evidence"
    LOW_SCORE = "low score"
    VETOED = "vetoed"


class Classification(NamedTuple):
    """What a track is, and whether it may alert."""

    label: str
    class_id: int | None  # None for clutter, or for something that the model has no class for
    confidence: float  # in that label
    alert_class: int  # the class that an alert would have
    drone_confidence: float
    withheld: Withheld | None
    may_stay_open: bool  # whether an open alert still holds
    evidence: Evidence | None = None  # of the verifier, once it has seen the track


class Classifier:
    """Classifies tracks under one policy."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def classify(self, track: Track, evidence: Evidence | None) -> Classification:
        """Classify a track. `evidence` is None until the verifier has seen it."""
        if evidence is None:
            return self._by_detector(track)
        return (self._by_verifier if self._policy.defers_to_verifier else self._with_veto)(track, evidence)

    def _by_detector(self, track: Track) -> Classification:
        """Classify a track by the detector's scores alone."""
        policy = self._policy
        total = sum(track.class_scores.values())
        drone = sum(score for class_id, score in track.class_scores.items() if class_id in policy.drone_classes)
        mean_score = track.mean_score(drone)
        class_id = track.best_class
        withheld = None
        if drone - OTHER_CLASS_WEIGHT * (total - drone) < MIN_MARGIN_S:
            withheld = Withheld.UNCERTAIN if class_id in policy.drone_classes else Withheld.OTHER_CLASS
        elif mean_score < policy.min_confidence:
            withheld = Withheld.LOW_SCORE
        return Classification(
            policy.labels[class_id],
            class_id,
            track.confidence,
            alert_class=policy.alert_class(track),
            drone_confidence=mean_score,
            withheld=withheld,
            may_stay_open=drone >= KEEP_FRACTION * total,
        )

    def _with_veto(self, track: Track, evidence: Evidence) -> Classification:
        """Classify a track by the detector, unless it clearly looks like something else.

        The surer the detector is, the surer the verifier must be. How the object flies does not count.
        """
        policy = self._policy
        detected = self._by_detector(track)._replace(evidence=evidence)
        if detected.withheld == Withheld.OTHER_CLASS:
            return self._unless_clutter(detected, evidence)
        score = detected.drone_confidence + LARGE_BONUS * (side_px(track.box) >= LARGE_PX)
        if score >= VETO_SCORES[1] or detected.class_id not in policy.drone_classes:
            return detected
        looks = probabilities(evidence.appearance)
        margin = self._alert_logit(looks) - interpolate(score, VETO_SCORES, VETO_LOGITS)
        if margin >= 0:
            return detected
        return self._vetoed(detected, looks)._replace(may_stay_open=detected.may_stay_open and margin > KEEP_LOGIT)

    def _unless_clutter(self, detected: Classification, evidence: Evidence) -> Classification:
        """Veto a doubtful bird or aircraft that stays in one place, and looks most like clutter.

        One that moves may be a drone in front of clutter. The verifier knows no other classes.
        """
        is_doubtful = detected.confidence < DOUBTFUL_SCORE and detected.label.casefold() in VERIFIER_CLASSES
        if is_doubtful and evidence.is_static and evidence.appearance[-1] == max(evidence.appearance):
            return self._vetoed(detected, probabilities(evidence.appearance))
        return detected

    def _vetoed(self, detected: Classification, looks: dict[str, float]) -> Classification:
        """Label a track as the verifier sees it."""
        label = self._best_other(looks)
        class_id = self._policy.class_ids.get(label)
        return detected._replace(
            label=label if class_id is None else self._policy.labels[class_id],
            class_id=class_id,
            confidence=looks[label],
            withheld=Withheld.VETOED,
        )

    def _by_verifier(self, track: Track, evidence: Evidence) -> Classification:
        policy = self._policy
        appearance = _add(evidence.appearance, self._detector_logits(track, evidence.span_px))
        looks = probabilities(appearance)
        combined = probabilities(_add(appearance, evidence.flight))
        logit = self._alert_logit(combined)
        # Flight alone never ends or weakens an alert, or a drone would become clutter by hovering.
        best_logit = max(logit, self._alert_logit(looks))
        drone_confidence = 1 / (1 + math.exp(-best_logit))
        flying = 1 - combined[CLUTTER_LABEL]
        alert_class = policy.alert_class(track)
        class_id: int | None
        if logit > LABEL_LOGIT:
            label = policy.labels[alert_class]
            class_id = alert_class
            confidence = drone_confidence
        else:
            label = self._name(combined, looks, evidence.span_px)
            class_id = policy.class_ids.get(label)
            confidence = combined.get(label, flying)
        is_candidate = logit > LABEL_LOGIT or label == UNIDENTIFIED
        may_alert = logit >= ALERT_LOGIT + EARLY_MARGIN / evidence.samples
        may_stay_open = best_logit > KEEP_LOGIT
        if policy.alerts_on_unidentified and is_candidate:
            may_alert |= evidence.samples >= MIN_UNIDENTIFIED_SAMPLES and _logit(flying) >= ALERT_LOGIT
            may_stay_open = True
            alert_class = policy.class_ids[UNIDENTIFIED] if label == UNIDENTIFIED else alert_class
        other = Withheld.CLUTTER if label == CLUTTER_LABEL else Withheld.OTHER_CLASS
        return Classification(
            label if class_id is None else policy.labels[class_id],
            class_id,
            confidence,
            alert_class=alert_class,
            drone_confidence=drone_confidence,
            withheld=None if may_alert else Withheld.UNCERTAIN if is_candidate else other,
            may_stay_open=may_stay_open,
            evidence=evidence,
        )

    def _name(self, combined: dict[str, float], looks: dict[str, float], span_px: float) -> str:
        """Return the label of a track that is not taken for a drone."""
        label = self._best_other(combined)
        is_clear = span_px >= MIN_NAMED_SPAN_PX and looks[label] >= MIN_NAMED_PROBABILITY
        return label if is_clear or label == CLUTTER_LABEL else UNIDENTIFIED

    def _detector_logits(self, track: Track, span_px: float) -> list[float]:
        """Express the detector's scores as the verifier's logits. Its classes count only if the object has a shape."""
        total = sum(track.class_scores.values())
        scores = [track.class_scores.get(self._policy.class_ids.get(label, -1), 0) for label in VERIFIER_CLASSES[:-1]]
        fractions = [score / (total or 1) + 0.05 for score in scores]
        weight = interpolate(span_px, SHAPE_SPANS_PX, (0, DETECTOR_CLASS_WEIGHT))
        clutter = FAINT_CLUTTER_LOGIT * (0.5 - track.mean_score(total))
        return [*[weight * math.log(fraction / fractions[0]) for fraction in fractions], clutter]

    def _alert_logit(self, by_label: dict[str, float]) -> float:
        """Return the log-odds of the classes that alert against all others."""
        alerting = sum(by_label[label] for label in self._policy.alerting_labels)
        return _logit(alerting) + SENSITIVITY_LOGITS[self._policy.sensitivity]

    def _best_other(self, by_label: dict[str, float]) -> str:
        """Return the likeliest class that does not alert."""
        return max((label for label in by_label if label not in self._policy.alerting_labels), key=by_label.__getitem__)


def _add(first: list[float], second: list[float]) -> list[float]:
    return list(map(operator.add, first, second))


def _logit(probability: float) -> float:
    return math.log((probability + 1e-12) / (1 - probability + 1e-12))
