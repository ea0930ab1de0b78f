"""Fit the decision and choose its thresholds, on footage that the networks have not seen."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from drone_edge.core.detections import Box, side_px
from drone_edge.core.options import Sensitivity
from drone_edge.model.file import Model
from drone_edge.pipeline import Pipeline
from drone_edge.starter.classes import FIXED_WING, IGNORED, MULTIROTOR
from drone_edge.starter.footage import Footage
from drone_edge.starter.parallel import parallel_map
from drone_edge.starter.synthesis.library import Library
from drone_edge.starter.synthesis.randomness import pick_index
from drone_edge.starter.synthesis.scene import tight_size
from drone_edge.starter.verifier.decision import Decision
from drone_edge.starter.verifier.flights import generate_flight
from drone_edge.starter.verifier.paths import PathGenerator
from drone_edge.starter.verifier.tracks import class_at, without_doubtful_clutter
from drone_edge.verification.classifier import alert_margin
from drone_edge.verification.evidence import CUES, DECISIONS, Evidence
from drone_edge.verification.file import Thresholds, VerifierSpec

log = logging.getLogger(__name__)

# The mix of tracks for which `confidence` is a probability. It is indexed by class id.
CLASS_PRIORS = (0.25, 0.03, 0.16, 0.1, 0.05, 0.41)
# In the held-out video, most of which has a bird or an aircraft in view. Other scenes give more.
FALSE_ALERTS_PER_HOUR = {Sensitivity.LOW: 0.02, Sensitivity.MEDIUM: 0.1, Sensitivity.HIGH: 0.5}
VETOED_DRONE_FRACTIONS = {Sensitivity.LOW: 0.08, Sensitivity.MEDIUM: 0.04, Sensitivity.HIGH: 0.01}
# The held-out footage is like that of training, so a cue errs less there than at a new site.
# This is the extra error of each of `CUES`, as a standard deviation of log-probability.
# A new scene misleads the appearance, and a camera that follows its target misleads the flight.
CUE_ERRORS = (0.2, 1.5, 1.2)
_FLIGHTS = 700
_FLIGHT_FRACTIONS = (0.3, 0.22, 0.16, 0.16, 0.08, 0.08)
_TAIL_TRACKS = 15
_PENALTY = 1e-3


class ObservedTrack(NamedTuple):
    """Each result of the verifier's network on one track, with the true class at that time."""

    evidence: list[Evidence]
    class_ids: np.ndarray


class Observations(NamedTuple):
    """What the pipeline made of the held-out footage."""

    recorded: list[ObservedTrack]
    recorded_hours: float
    generated: list[ObservedTrack]
    photos: list[ObservedTrack]


def observe(model: Model, held_out: Sequence[Footage], library: Library, paths: PathGenerator) -> Observations:
    """Run the pipeline on footage at several scales, and on generated flights through the library's scenes.

    The videos must have every frame. Thresholds that are set at a lower rate are too low for a real camera.
    """
    videos = [footage for footage in held_out if not footage.is_photo]
    photos = [footage for footage in held_out if footage.is_photo]
    variants = [
        *product(videos, (0.4, 0.65, 1)),
        *product([each for each in videos if each.is_ground], (0.5, 0.8, 1.4, 2)),
    ]

    def observe_variant(variant: tuple[Footage, float], rng: np.random.Generator) -> list[ObservedTrack]:
        footage, scale = variant
        return _observe(model, footage.varied(scale, rng))

    def observe_flight(rng: np.random.Generator) -> list[ObservedTrack]:
        return _observe(model, generate_flight(library, paths, pick_index(_FLIGHT_FRACTIONS, rng), rng))

    def joined(lists: list[list[ObservedTrack]]) -> list[ObservedTrack]:
        return [track for tracks in lists for track in tracks]

    return Observations(
        recorded=joined(parallel_map(observe_variant, variants, seed=1)),
        recorded_hours=sum(len(footage.luma) * footage.frame_s for footage, _ in variants) / 3600,
        generated=joined(parallel_map(observe_flight, _FLIGHTS, seed=2)),
        photos=joined(parallel_map(observe_variant, list(product(photos, (0.45, 0.7, 1))), seed=3)),
    )


def fit_decision(observations: Observations) -> Decision:
    """Fit each of the decisions by maximum likelihood."""
    rng = np.random.default_rng(0)
    tracks = [_with_errors(track, rng) for track in 2 * (observations.recorded + observations.generated)]
    videos = _Table(tracks, CLASS_PRIORS)
    tables = dict(zip(DECISIONS, (videos, videos, _Table(observations.photos, None)), strict=True))
    decision = Decision()
    optimiser = torch.optim.LBFGS(decision.parameters(), max_iter=120, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        total = _PENALTY * decision.penalty()
        for table in dict.fromkeys(tables.values()):
            errors = table.errors(decision)
            total = total + sum(errors[row] for row, name in enumerate(DECISIONS) if tables[name] is table)
        total.backward()
        return total

    optimiser.step(loss)
    return decision


def choose_thresholds(decision: Decision, observations: Observations) -> VerifierSpec:
    """Choose the alert thresholds by the rate of false alerts, and the veto's by the drones that it costs."""
    peaks = []
    for track in observations.recorded:
        if not np.isin(track.class_ids, (MULTIROTOR, FIXED_WING)).any():
            margins = [alert_margin(evidence) for evidence in track.evidence]
            peaks.append((drone_logits(decision, track.evidence, "track") - margins).max())
    drones = [
        evidence
        for track in observations.recorded + observations.generated
        for evidence, class_id in zip(*track, strict=True)
        if class_id in (MULTIROTOR, FIXED_WING)
    ]
    veto_logits = drone_logits(decision, drones, "veto")
    thresholds = {
        level.value: Thresholds(
            alert=round(level_exceeded(peaks, FALSE_ALERTS_PER_HOUR[level] * observations.recorded_hours), 2),
            veto=round(float(np.quantile(veto_logits, VETOED_DRONE_FRACTIONS[level])), 2),
        )
        for level in Sensitivity
    }
    log.info("%d other tracks in %.2f hours gave %s", len(peaks), observations.recorded_hours, thresholds)
    return VerifierSpec.model_validate(thresholds)


def level_exceeded(peaks: Sequence[float], times: float) -> float:
    """Return the level that the peaks are expected to exceed this many times, from an exponential fit to their tail."""
    floor, *tail = np.sort(peaks)[-_TAIL_TRACKS - 1 :].tolist()
    return float(floor + (np.mean(tail) - floor) * math.log(len(tail) / times))


def drone_logits(decision: Decision, evidence: Sequence[Evidence], name: str) -> np.ndarray:
    """Return the log-odds of a drone by one of `DECISIONS`."""
    with torch.no_grad():
        rows = decision(*_inputs(evidence))[:, DECISIONS.index(name)]
    return (rows[:, : FIXED_WING + 1].logsumexp(1) - rows[:, FIXED_WING + 1 :].logsumexp(1)).numpy()


class _Table:
    """Labelled rows of evidence. A long track weighs little more than a short one, and the classes as `priors` say."""

    def __init__(self, tracks: Sequence[ObservedTrack], priors: Sequence[float] | None) -> None:
        self._inputs = _inputs([evidence for track in tracks for evidence in track.evidence])
        self._class_ids = torch.tensor(np.concatenate([track.class_ids for track in tracks]))
        weights = torch.tensor([len(track.evidence) ** -0.5 for track in tracks for _ in track.evidence])
        if priors:
            weights *= (torch.tensor(priors) / self._class_ids.bincount(weights, len(priors)))[self._class_ids]
        self._weights = weights / weights.sum()

    def errors(self, decision: Decision) -> torch.Tensor:
        """Return each decision's mean negative log-likelihood."""
        log_probabilities = decision(*self._inputs)[torch.arange(len(self._weights)), :, self._class_ids]
        return -self._weights @ log_probabilities


def _with_errors(track: ObservedTrack, rng: np.random.Generator) -> ObservedTrack:
    """Add an error to each cue, for the track's whole life."""
    errors = rng.normal(0, CUE_ERRORS, (len(CLASS_PRIORS), len(CUES))).T
    cues = torch.tensor(np.array([each.cues for each in track.evidence]) + errors).log_softmax(dim=2).numpy()
    return track._replace(evidence=[replace(each, output=row) for each, row in zip(track.evidence, cues, strict=True)])


def _inputs(evidence: Sequence[Evidence]) -> list[torch.Tensor]:
    columns = zip(*((each.cues, each.facts, each.scores) for each in evidence), strict=True)
    return [torch.tensor(np.array(column, np.float32)) for column in columns]


@cache
def _pipeline(model: Model) -> Pipeline:
    return Pipeline(model, device="cpu")


def _observe(model: Model, footage: Footage) -> list[ObservedTrack]:
    pipeline = _pipeline(model)
    pipeline.reset()
    class_ids: dict[str | None, dict[Evidence, int]] = defaultdict(dict)
    for frame, objects in zip(footage.frames(), footage.objects, strict=True):
        result = pipeline.process_frame(frame)
        for found in result.raw_detections if frame.number or footage.is_photo else ():
            classification = result.classifications.get(found.track_id or "")
            if classification and classification.evidence:
                class_ids[found.track_id].setdefault(classification.evidence, _class_of(found.box, objects))
    tracks = []
    for by_evidence in class_ids.values():
        evidence = list(by_evidence)
        checked = without_doubtful_clutter(np.array([*by_evidence.values()]), evidence[-1].facts.reach_px, footage)
        if kept := np.flatnonzero(checked != IGNORED).tolist():
            tracks.append(ObservedTrack([evidence[index] for index in kept], checked[kept]))
    return tracks


def _class_of(box: Box, objects: np.ndarray) -> int:
    return class_at(objects, ((box[0] + box[2]) / 2, (box[1] + box[3]) / 2), tight_size(side_px(box)))
