"""Say which of a model's classes alert, and who decides what a track is."""

from dataclasses import dataclass
from functools import cached_property

from drone_edge.config.detection import AlertOptions
from drone_edge.core.errors import InputError
from drone_edge.core.options import UNIDENTIFIED, Sensitivity, Switch
from drone_edge.model.spec import ModelSpec
from drone_edge.tracking.track import Track
from drone_edge.verification.classes import CLUTTER_LABEL, DRONE_LABEL, VERIFIER_LABELS, means_drone, verifier_label


@dataclass(frozen=True)
class Policy:
    """A model's classes, and those of them that alert."""

    labels: tuple[str, ...]  # the model's own, and then `UNIDENTIFIED` if the verifier decides
    drone_classes: frozenset[int]
    min_confidence: float
    is_verifiable: bool  # whether the verifier runs
    defers_to_verifier: bool  # whether it decides. Otherwise it may only veto
    alerts_on_unidentified: bool
    sensitivity: Sensitivity

    @classmethod
    def for_model(cls, spec: ModelSpec, options: AlertOptions | None = None) -> "Policy":
        """Alert on the classes that the user names, or else on those whose name means a drone. Case is ignored."""
        options = options or AlertOptions()
        labels = [label.casefold() for label in spec.labels]
        named = {name.casefold() for name in options.alert_on}
        wants_unidentified = UNIDENTIFIED in named.difference(labels)
        if wants_unidentified:  # it may be a drone, so one that proves to be a drone must alert too
            named = named.union(filter(means_drone, labels)) - {UNIDENTIFIED}
        if unknown := named.difference(labels):
            raise InputError(f"the model has no class {', '.join(sorted(unknown))}; it has {', '.join(spec.labels)}")
        alerts = named.__contains__ if named else means_drone
        drone_classes = frozenset(class_id for class_id, label in enumerate(labels) if alerts(label))
        alerting = {verifier_label(labels[class_id]) for class_id in drone_classes}
        is_known = any(map(means_drone, labels)) and alerting <= set(VERIFIER_LABELS) - {CLUTTER_LABEL}
        is_verifiable = options.verifier == Switch.ON and is_known
        defers = is_verifiable and spec.defers_to_verifier
        if wants_unidentified and not defers:
            raise InputError(f"nothing is {UNIDENTIFIED} unless the verifier decides, as it does for the starter model")
        return cls(
            labels=(*spec.labels, UNIDENTIFIED) if defers else spec.labels,
            drone_classes=drone_classes,
            min_confidence=spec.alert_confidence,
            is_verifiable=is_verifiable,
            defers_to_verifier=defers,
            alerts_on_unidentified=wants_unidentified,
            sensitivity=options.sensitivity,
        )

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

    def needs_verifying(self, score: float, class_id: int) -> bool:
        """Return whether a detection in a video must not be reported before the verifier has seen it."""
        is_sure_drone = self.verifier_labels[class_id] == DRONE_LABEL and score >= self.min_confidence
        return self.defers_to_verifier and not is_sure_drone

    def alert_class(self, track: Track) -> int:
        """Return the alerting class that the detector has given this track most."""
        if len(self.drone_classes) == 1:  # the usual case, and this runs for each track of each frame
            return self._sorted_drone_classes[0]
        return max(self._sorted_drone_classes, key=lambda class_id: track.class_scores.get(class_id, 0), default=0)

    @cached_property
    def verifier_labels(self) -> list[str]:
        """What the verifier calls each of the model's classes."""
        return [verifier_label(label) for label in self.labels]

    @cached_property
    def class_ids(self) -> dict[str, int]:
        """The model's class for each of the verifier's labels that it has. One that alerts is preferred."""
        in_order = *self._sorted_drone_classes, *range(len(self.labels))
        return {self.verifier_labels[class_id]: class_id for class_id in reversed(in_order)}

    @cached_property
    def alerting_labels(self) -> set[str]:
        """The verifier's labels of the classes that alert."""
        return {self.verifier_labels[class_id] for class_id in self.drone_classes}

    @cached_property
    def _sorted_drone_classes(self) -> list[int]:
        return sorted(self.drone_classes)
