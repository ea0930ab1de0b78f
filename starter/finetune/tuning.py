"""Fine-tune the shipped detector and verifier, and return the result only if it loses no drone."""

import heapq
import logging
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from drone_edge.calibration.data.clip import class_names_in
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.model.file import Model, load_model
from drone_edge.starter.checkpoint import DETECTOR_FILE, SHIPPED, VERIFIER_FILE, load_weights
from drone_edge.starter.classes import FIXED_WING, IGNORED
from drone_edge.starter.detector import examples as detector_examples
from drone_edge.starter.detector.export import export_detector
from drone_edge.starter.detector.network import StarterNetwork
from drone_edge.starter.finetune.excerpts import choose_excerpts
from drone_edge.starter.finetune.gate import GENERATED_FLIGHTS, Score, count_generated_alerts, survey_clips
from drone_edge.starter.finetune.request import FinetuneRequest, find_clips
from drone_edge.starter.fit import fit
from drone_edge.starter.footage import Footage
from drone_edge.starter.synthesis.library import Library
from drone_edge.starter.synthesis.randomness import pick
from drone_edge.starter.verifier.examples import AppearanceExamples, recorded_example
from drone_edge.starter.verifier.network import VerifierModule
from drone_edge.starter.verifier.tracks import RecordedTrack, record_tracks
from drone_edge.verification.classes import means_drone
from drone_edge.verification.file import VerifierFile, load_verifier

log = logging.getLogger(__name__)

# How far the weights go from the shipped ones to the tuned ones. A part of the way forgets less of other drones.
BLENDS = (0.7, 0.35)
_FLIGHTS_WEIGHT = 0.1  # beside the generated backgrounds' `GENERATED_WEIGHT`
_BACKGROUND_WEIGHT = 0.3
_MISTAKES_FRACTION = 0.15  # of the verifier's examples
_MISTAKEN_TRACKS = 20


class Finetuned(NamedTuple):
    """A model that has passed the comparison with the shipped one."""

    model: Model
    before: Score
    after: Score
    drone_clips: int

    def lines(self) -> list[str]:
        """Return the comparison, for people."""
        before, after = self.before, self.after
        return [
            f"false alerts: {before.false_alerts} before, {after.false_alerts} now",
            f"clips of drones that alert, of {self.drone_clips}: "
            f"{len(before.alerted)} before, {len(after.alerted)} now",
            f"generated flights that alert, of {GENERATED_FLIGHTS}: "
            f"{before.generated_alerted} before, {after.generated_alerted} now",
        ]


def finetune(request: FinetuneRequest) -> Finetuned:
    """Learn from a site's footage. Raise `DroneEdgeError` if every result is worse than the shipped model."""
    flights, background, check = find_clips(request)
    shipped = load_model()
    flight_surveys = survey_clips(shipped, flights)
    background_surveys = survey_clips(shipped, background)
    drone_surveys = flight_surveys | survey_clips(shipped, check)
    rng = np.random.default_rng(0)
    with_flights = choose_excerpts(flight_surveys, rng, has_drones=True)
    drone_free = choose_excerpts(background_surveys, rng, has_drones=False)
    if flights and not with_flights:
        raise InputError("the model follows nothing that flies in --flights, and they have no labels; label the drones")
    pools = (_FLIGHTS_WEIGHT, with_flights), (_BACKGROUND_WEIGHT, drone_free)
    library = Library([(weight, excerpts) for weight, excerpts in pools if excerpts], rng)
    before = Score.from_surveys(drone_surveys, background_surveys, count_generated_alerts(shipped, library))
    for model in _candidates(library, drone_free, shipped, 60 * request.minutes):
        drones = survey_clips(model, flights + check)
        after = Score.from_surveys(drones, survey_clips(model, background), count_generated_alerts(model, library))
        faults = "; ".join(after.faults(before))
        if not faults:
            with_drones = [clip for clip in check if any(means_drone(name) for name in class_names_in([clip]))]
            return Finetuned(model, before, after, len(flights) + len(with_drones))
        log.info("a candidate is refused: %s", faults)
    raise DroneEdgeError(f"refused: {faults}. Add --flights, or check that no drone is in --background")


def _candidates(library: Library, drone_free: Sequence[Footage], shipped: Model, seconds: float) -> Iterator[Model]:
    """Train both networks, and yield a model for each of `BLENDS`. The decision stays as it was calibrated."""
    detector, verifier = _shipped_networks()
    appearance = verifier.appearance
    tracks = record_tracks(library.footage, shipped)
    examples = AppearanceExamples(library, tracks)
    mistakes = _most_like_drones([track for track in tracks if track.footage in drone_free], appearance)

    def verifier_example(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
        if mistakes and rng.random() < _MISTAKES_FRACTION:
            return recorded_example(pick(mistakes, rng), rng)
        return examples.generate(rng)

    log.info("training the detector")
    generate = partial(detector_examples.generate, library)
    fit(detector, detector.loss, generate, rate=3e-4, seconds=0.4 * seconds, batch_size=256)
    log.info("training the verifier")
    appearance.freeze_general_layers()
    fit(
        appearance,
        appearance.loss,
        verifier_example,
        rate=6e-4,
        seconds=0.6 * seconds,
        batch_size=384,
        pretrained_factor=0.25,
    )
    for blend in BLENDS:
        blended_detector, blended_verifier = _shipped_networks()
        _move_towards(blended_detector, detector, blend)
        _move_towards(blended_verifier, verifier, blend)
        file = VerifierFile.from_graph(blended_verifier.graph(), load_verifier(shipped).spec)
        yield file.embedded_in(export_detector(blended_detector))


@torch.no_grad()
def _most_like_drones(tracks: Sequence[RecordedTrack], appearance: nn.Module) -> list[RecordedTrack]:
    """Return the tracks that look most like a drone for longest."""
    rng = np.random.default_rng(0)

    def likeness(track: RecordedTrack) -> float:
        crops, views, _ = zip(*(recorded_example(track, rng) for _ in range(3)), strict=True)
        logits = appearance(*(torch.tensor(np.array(each)).float() for each in (crops, views)))
        return float(logits.softmax(dim=2)[..., : FIXED_WING + 1].sum(dim=2).mean()) ** 2 * len(track.indices)

    labelled = [track for track in tracks if (track.class_ids != IGNORED).any()]
    return heapq.nlargest(_MISTAKEN_TRACKS, labelled, key=likeness)


def _shipped_networks() -> tuple[StarterNetwork, VerifierModule]:
    """Return both networks in evaluation mode, so that one site does not change their batch norm's statistics."""
    detector = load_weights(StarterNetwork(), SHIPPED / DETECTOR_FILE)
    return detector, load_weights(VerifierModule(), SHIPPED / VERIFIER_FILE)


@torch.no_grad()
def _move_towards(network: nn.Module, target: nn.Module, fraction: float) -> None:
    for parameter, wanted in zip(network.parameters(), target.parameters(), strict=True):
        parameter.lerp_(wanted, fraction)
