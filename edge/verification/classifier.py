"""Turn the detector's scores and the verifier's probabilities into a track's label, and say whether it may alert."""

import math
from collections.abc import Container
from enum import Enum
from typing import NamedTuple

from drone_edge.core.options import UNIDENTIFIED
from drone_edge.tracking.track import Track
from drone_edge.verification.classes import CLUTTER_LABEL, DRONE_LABEL, VERIFIER_LABELS
from drone_edge.verification.evidence import MEMORY_SAMPLES, Evidence
from drone_edge.verification.file import Thresholds
from drone_edge.verification.policy import Policy

# When the detector decides. Its scores are summed over seconds.
MIN_MARGIN_S = 0.2  # of the drone classes over the others; raising it delays alerts
OTHER_CLASS_WEIGHT = 1.5  # how much the other classes count against a drone; raising it loses faint drones
KEEP_FRACTION = 0.15  # an alert ends when a drone has less than this much of the scores, or of the probability
DOUBTFUL_SCORE = 0.5  # under this mean score, a static bird or aircraft is vetoed if it looks like clutter
MIN_CLUTTER_SPAN_PX = 8.0  # a smaller drone may look like a lamp or a far car, so that is no reason for a veto
WINGED_DRONE_FRACTION = 0.05  # of what looks like an airplane; raising it lets more aircraft past the veto

# When the verifier decides. A wrong name for a drone does more harm than no name, so the other classes need more.
MIN_PROBABILITIES = {DRONE_LABEL: 0.7, CLUTTER_LABEL: 0.5}
MIN_OTHER_PROBABILITY = 0.85
MIN_NAMED_SPAN_PX = 4.0  # anything smaller is a dot
MIN_UNIDENTIFIED_SAMPLES = 15  # most birds and aircraft have been named by then
SETTLED_SAMPLES = 40
# The threshold comes from tracks of some seconds. A lamp stays for months, and would pass it by chance.
SETTLED_MARGIN = 3.0
# A busy scene has many short tracks, and each might pass the threshold by chance.
EARLY_MARGIN = 3.0  # it falls as the standard error of a mean does


class Withheld(str, Enum):
    """Why a track may not alert."""

    UNVERIFIED = "not yet verified"
    CLUTTER = "clutter"
    OTHER_CLASS = "another class"
    UNCERTAIN = "too little evidence"
    STATIC = "has not moved"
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

    def __init__(self, policy: Policy, thresholds: Thresholds) -> None:
        self._policy = policy
        self._thresholds = thresholds

    def by_detector(self, track: Track) -> Classification:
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

    def with_veto(self, track: Track, evidence: Evidence) -> Classification:
        """Classify a track by the detector, unless it clearly looks like something else.

        The surer the detector is, the surer the verifier must be. How the object flies does not count.
        """
        detected = self.by_detector(track)._replace(evidence=evidence)
        probabilities = _with_winged_drones(_by_label(evidence, "veto"))
        if detected.withheld == Withheld.OTHER_CLASS:
            return self._vetoed(detected, probabilities) if _is_clutter(detected, evidence, probabilities) else detected
        if evidence.facts.span_px < MIN_CLUTTER_SPAN_PX:
            probabilities = _without_clutter(probabilities)
        logit = _logit(_total(probabilities, self._policy.alerting_labels))
        margin = logit + max(_logit(detected.drone_confidence), 0) - self._thresholds.veto
        if margin >= 0 or detected.class_id not in self._policy.drone_classes:
            return detected
        may_stay_open = detected.may_stay_open and margin > _logit(KEEP_FRACTION)
        return self._vetoed(detected, probabilities)._replace(may_stay_open=may_stay_open)

    def _vetoed(self, detected: Classification, probabilities: dict[str, float]) -> Classification:
        """Label a track as the verifier sees it."""
        label = max(probabilities.keys() - self._policy.alerting_labels, key=probabilities.__getitem__)
        class_id = self._policy.class_ids.get(label)
        return detected._replace(
            label=label if class_id is None else self._policy.labels[class_id],
            class_id=class_id,
            confidence=probabilities[label],
            withheld=Withheld.VETOED,
        )

    def by_verifier(self, evidence: Evidence, decision: str = "track") -> Classification:
        """Classify a track, or a detection in a photo, by one of the verifier's decisions."""
        policy = self._policy
        probabilities = _by_label(evidence, decision)
        label = _name(probabilities, evidence.facts.span_px)
        class_id = policy.class_ids.get(label)
        drone = _total(probabilities, policy.alerting_labels)
        flying = 1 - probabilities[CLUTTER_LABEL]
        alert_label = max(sorted(policy.alerting_labels), key=probabilities.__getitem__)
        withheld = self._withheld(label, drone, evidence)
        # Its looks alone can keep an alert open, or a drone would become clutter by hovering.
        may_stay_open = max(drone, _total(_by_label(evidence, "veto"), policy.alerting_labels)) > KEEP_FRACTION
        if policy.alerts_on_unidentified and label in (UNIDENTIFIED, DRONE_LABEL):
            may_stay_open = True
            alert_label = label
            if withheld and evidence.facts.samples >= MIN_UNIDENTIFIED_SAMPLES:
                withheld = self._withheld(label, flying, evidence)
        return Classification(
            label if class_id is None else policy.labels[class_id],
            class_id,
            probabilities.get(label, flying),
            alert_class=policy.class_ids[alert_label],
            drone_confidence=drone,
            withheld=withheld,
            may_stay_open=may_stay_open,
            evidence=evidence,
        )

    def _withheld(self, label: str, probability: float, evidence: Evidence) -> Withheld | None:
        margin = _logit(probability) - self._thresholds.alert
        if margin >= alert_margin(evidence):
            return None
        if margin >= 0 and is_settled(evidence):
            return Withheld.STATIC
        if label == CLUTTER_LABEL:
            return Withheld.CLUTTER
        is_candidate = label == UNIDENTIFIED or label in self._policy.alerting_labels
        return Withheld.UNCERTAIN if is_candidate else Withheld.OTHER_CLASS


def alert_margin(evidence: Evidence) -> float:
    """Return by how much a track's log-odds must exceed the threshold."""
    error = max(evidence.facts.samples**-0.5 - MEMORY_SAMPLES**-0.5, 0)
    return EARLY_MARGIN * error + SETTLED_MARGIN * is_settled(evidence)


def is_settled(evidence: Evidence) -> bool:
    """Return whether an object has stayed in one place for some seconds."""
    return evidence.is_static and evidence.facts.samples >= SETTLED_SAMPLES


def _is_clutter(detected: Classification, evidence: Evidence, probabilities: dict[str, float]) -> bool:
    """Return whether a doubtful bird or aircraft stays in one place, and looks most like clutter.

    One that moves may be a drone in front of clutter. The verifier knows no other classes.
    """
    is_doubtful = detected.confidence < DOUBTFUL_SCORE and detected.label.casefold() in probabilities
    return is_doubtful and evidence.is_static and probabilities[CLUTTER_LABEL] == max(probabilities.values())


def _name(probabilities: dict[str, float], span_px: float) -> str:
    label = max(probabilities, key=probabilities.__getitem__)
    needed = MIN_PROBABILITIES.get(label, MIN_OTHER_PROBABILITY if span_px >= MIN_NAMED_SPAN_PX else math.inf)
    return label if probabilities[label] >= needed else UNIDENTIFIED


def _by_label(evidence: Evidence, decision: str) -> dict[str, float]:
    probabilities = dict.fromkeys(VERIFIER_LABELS, 0.0)
    for label, probability in zip(VERIFIER_LABELS, evidence.probabilities(decision), strict=True):
        probabilities[label] += probability
    return probabilities


def _with_winged_drones(probabilities: dict[str, float]) -> dict[str, float]:
    """Move a part of the probability of an airplane to the drone. The verifier has seen no real drone with wings."""
    moved = WINGED_DRONE_FRACTION * probabilities["airplane"]
    return probabilities | {
        "airplane": probabilities["airplane"] - moved,
        DRONE_LABEL: probabilities[DRONE_LABEL] + moved,
    }


def _without_clutter(probabilities: dict[str, float]) -> dict[str, float]:
    flying = probabilities | {CLUTTER_LABEL: 0.0}
    total = sum(flying.values())
    return {label: probability / total for label, probability in flying.items()}


def _total(probabilities: dict[str, float], labels: Container[str]) -> float:
    return min(sum(probability for label, probability in probabilities.items() if label in labels), 1.0)


def _logit(probability: float) -> float:
    return math.log((probability + 1e-9) / (1 - probability + 1e-9))
