"""Choose among a source's readings by their evidence, or refuse them all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from drone_edge.core.errors import DroneEdgeError
from drone_edge.export.normalisations import as_toml, look_alikes
from drone_edge.export.proof.evidence import Evidence, gather_evidence
from drone_edge.export.proof.reading import Reading
from drone_edge.export.proof.scenes import Scene, generated_scenes, read_pictures, scenes_from
from drone_edge.export.proof.views import scene_size
from drone_edge.export.source import SourceRunner
from drone_edge.model.spec import ModelSpec

NEAR_FRACTION = 0.6  # a reading with this much of another's merit is as good, as far as a few pictures can show
_SCENES_DRAWN = 4
_DESCRIBE = "describe it with --describe"
_ASK = "give --check a picture with an object that the model knows"


@dataclass(frozen=True)
class Proof:
    """The evidence for the reading that is used, what it was gathered on, and the scenes that show it best."""

    evidence: Evidence
    pictures: str
    scenes: list[Scene]


class Judge:
    """Tries readings of one source, on the user's pictures at `check` or else on generated ones."""

    def __init__(self, source: SourceRunner, spec: ModelSpec, check: Path | None) -> None:
        self._source = source
        self._check = check
        size = scene_size(spec)
        self._generated = generated_scenes(size)
        self._scenes = scenes_from(read_pictures(check, spec.lag), size) if check else self._generated
        self._pictures = str(check or "generated pictures")

    def observe(self, reading: Reading) -> Proof:
        """Return the proof of a reading that the file itself states. Only the user's pictures can refute it."""
        evidence = gather_evidence(self._source, reading, self._scenes)
        if evidence.fault and self._check:
            raise self._refusal(evidence.fault)
        return self._proof(evidence)

    def prove(self, reading: Reading, advice: str) -> Proof:
        """Return the proof of the only reading. If there is none, raise an error that ends with `advice`."""
        evidence = gather_evidence(self._source, reading, self._scenes)
        if evidence.fault:
            raise self._refusal(evidence.fault, advice)
        return self._proof(evidence)

    def prove_description(self, reading: Reading) -> Proof:
        """Return the proof of the user's description, unless another normalisation does far better."""
        description = reading.description
        rivals = [
            replace(reading, description=description.model_copy(update={"normalisation": normalisation}))
            for normalisation in look_alikes(description.normalisation)
        ]
        best, (evidence, *_) = self._compare([reading, *rivals])
        has_wrong_anchors = evidence.fault and evidence.fault == evidence.anchors.fault
        if best is not evidence and not has_wrong_anchors:
            fault = evidence.fault or "it finds little, or much that is not there"
            better = f"it does far better with normalisation = {as_toml(best.reading.description.normalisation)}"
            raise self._refusal(f"{fault}, and {better}", "correct the description")
        if evidence.fault:
            raise self._refusal(evidence.fault, "correct the description")
        return self._proof(evidence)

    def choose(self, readings: Sequence[Reading]) -> Proof:
        """Return the proof of the best reading. They are listed with the most usual first."""
        best, tried = self._compare(readings)
        chosen = best.reading
        if best.fault:
            raise self._refusal(f"read as {chosen.name}, {best.fault}", _DESCRIBE)
        # Raised contrast or swapped colours can make a model see objects that it does not know.
        if not (chosen.is_usual or self._check):
            normalisation = as_toml(chosen.description.normalisation)
            raise self._refusal(f"it does best with an unusual normalisation, {normalisation}", _DESCRIBE)
        background = chosen.description.tensors.scores.background
        for other in tried:
            has_other_classes = other.reading.description.tensors.scores.background != background
            if has_other_classes and not _is_far_better(best, other):
                fault = f"it reads equally well as {chosen.name} and as {other.reading.name}"
                raise DroneEdgeError(f"refused: on {self._pictures}, {fault}; name that column too in --labels")
        return self._proof(best)

    def _compare(self, readings: Sequence[Reading]) -> tuple[Evidence, list[Evidence]]:
        """Return the evidence of the best reading, and that of each. A later one wins only by a wide margin."""
        best = gather_evidence(self._source, readings[0], self._scenes)
        tried = [best]
        for reading in readings[1:]:
            scenes = self._scenes if best.fault else self._scenes[: best.scenes_tried]
            # Higher contrast may win on the user's pictures by false boxes, which are known only on generated ones.
            is_suspect = bool(self._check) and _contrast(reading) > _contrast(best.reading)
            tried.append(rival := gather_evidence(self._source, reading, scenes, fully=not (best.fault or is_suspect)))
            if _is_far_better(rival, best) and not (is_suspect and self._holds_on_generated(best.reading, reading)):
                best = rival
        return best, tried

    def _holds_on_generated(self, reading: Reading, rival: Reading) -> bool:
        """Return whether a reading passes on generated pictures, and the rival does not do far better there."""
        evidence = gather_evidence(self._source, reading, self._generated)
        return not (evidence.fault or _is_far_better(gather_evidence(self._source, rival, self._generated), evidence))

    def _proof(self, evidence: Evidence) -> Proof:
        return Proof(evidence, self._pictures, evidence.scenes_shown[:_SCENES_DRAWN] or self._scenes)

    def _refusal(self, fault: str, advice: str = "") -> DroneEdgeError:
        ask = "give --check other pictures" if self._check else _ASK
        return DroneEdgeError(f"refused: on {self._pictures}, {fault}; {ask}{advice and ', or ' + advice}")


def _contrast(reading: Reading) -> float:
    return 1 / min(reading.description.normalisation.std)


def _is_far_better(evidence: Evidence, other: Evidence) -> bool:
    return not evidence.fault and (bool(other.fault) or other.merit < NEAR_FRACTION * evidence.merit)
