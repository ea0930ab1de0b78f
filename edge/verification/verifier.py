"""Classify each track with a second network, which sees how the object looks, what is round it, and how it flies."""

import heapq
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from drone_edge.core.detections import Box, Detections
from drone_edge.core.frame import Frame
from drone_edge.core.host_lock import host_lock
from drone_edge.tracking.track import Track
from drone_edge.verification.classes import VERIFIER_LABELS
from drone_edge.verification.classifier import Classification, Classifier, Withheld, is_settled
from drone_edge.verification.crops import Cropper, cut_views
from drone_edge.verification.evidence import INPUT_SHAPES, Evidence, measure
from drone_edge.verification.network import BATCH, VerifierRunner
from drone_edge.verification.policy import Policy
from drone_edge.verification.sampler import CROPS, CropSampler, TrackHistory, relative

PIXELS_PER_BATCH = 1920 * 1088  # a larger frame holds more objects, so more of its tracks are sampled at once
SAMPLES_PER_TURN = 8
DRONE_PRIORITY_S = 3.0  # how far ahead in the queue a sure drone goes
MIN_CONTRAST = 1.0  # in grey levels; a box with less in it tells nothing
CLUTTER_REVISIT_S = 0.5  # how often the focus scan spends a crop on settled clutter
EAGER_SAMPLES = 10  # the network runs on each of a track's first samples, and later once for each `CROPS` of them
MAX_PHOTO_DETECTIONS = 64
_NO_MEMORY = np.zeros(INPUT_SHAPES["memory"], np.float32)


@dataclass(order=True)
class _Turn:
    queued_s: float
    samples_left: int


@dataclass
class _Subject:
    """An object that the verifier has sampled."""

    history: TrackHistory
    evidence: Evidence | None = None
    classification: Classification | None = None  # if the verifier decides


class _Query(NamedTuple):
    """An object to run the network on, with its box and the detector's mean score for each class id."""

    subject: _Subject
    box: Box
    mean_scores: Mapping[int, float]


class Verifier:
    """Classifies one camera's tracks, at a cost that does not grow with their number."""

    def __init__(self, policy: Policy, network: VerifierRunner) -> None:
        self._policy = policy
        self._network = network
        self._classifier = Classifier(policy, network.file.spec.thresholds(policy.sensitivity))
        self._sampler = CropSampler()
        self._subjects: dict[Track, _Subject] = {}
        self._turns: dict[Track, _Turn] = {}

    def observe(self, tracks: Sequence[Track], frame: Frame, cropper: Cropper) -> None:
        """Sample some of the tracks that a frame shows, if samples are due, and run the network on them."""
        time_s = frame.captured.monotonic_s
        if not (tracks and self._policy.is_verifiable and self._sampler.is_due(time_s)):
            return
        if due := self._sample(self._take_turns(tracks, frame), frame, cropper):
            subjects = [self._subjects[track] for track in due]
            scores = [{key: track.mean_score(total) for key, total in track.class_scores.items()} for track in due]
            queries = list(map(_Query, subjects, [track.box for track in due], scores))
            evidence = self._run_network(queries, frame, cropper)
            with host_lock:
                for subject, latest in zip(subjects, evidence, strict=True):
                    subject.evidence = latest
                    if self._policy.defers_to_verifier:
                        subject.classification = self._classifier.by_verifier(latest)

    def classify(self, track: Track) -> Classification:
        """Classify a track, from all that has been observed of it."""
        subject = self._subjects.get(track)
        if subject and subject.evidence:
            return subject.classification or self._classifier.with_veto(track, subject.evidence)
        detected = self._classifier.by_detector(track)
        return detected._replace(withheld=Withheld.UNVERIFIED) if self._policy.defers_to_verifier else detected

    def classify_photo(self, detections: Detections, frame: Frame, cropper: Cropper) -> list[Classification]:
        """Classify the best detections of one image, which have no tracks."""
        rows = detections.rows[:MAX_PHOTO_DETECTIONS].tolist()
        boxes = [(x1, y1, x2, y2) for x1, y1, x2, y2, *_ in rows]
        scores = [{int(class_id): score} for *_, score, class_id in rows]
        subjects = [_Subject(TrackHistory(each)) for each in CropSampler().sample(boxes, frame.image, 0, cropper)]
        evidence = self._run_network(list(map(_Query, subjects, boxes, scores)), frame, cropper)
        return [self._classifier.by_verifier(each, "photo") for each in evidence]

    def next_visit_s(self, track: Track) -> float:
        """Return when a track that is clutter next needs to be seen. It can wait once it has settled in one place."""
        subject = self._subjects.get(track)
        if subject and subject.evidence and is_settled(subject.evidence):
            return subject.history.sampled_s + CLUTTER_REVISIT_S
        return -math.inf

    def forget(self, tracks: Iterable[Track]) -> None:
        """Drop what is kept for tracks that have ended."""
        for track in tracks:
            self._subjects.pop(track, None)
            self._turns.pop(track, None)

    def _take_turns(self, tracks: Sequence[Track], frame: Frame) -> list[Track]:
        """Choose the tracks to sample: those that have waited longest, with likely drones moved ahead.

        A drone that has alerted is not moved ahead, or the first drones of a swarm would keep the others waiting.
        """
        for track in tracks:
            if track not in self._turns or not self._turns[track].samples_left:
                lead_s = 0 if track.has_alert else DRONE_PRIORITY_S * self.classify(track).drone_confidence
                self._turns[track] = _Turn(frame.captured.monotonic_s - lead_s, SAMPLES_PER_TURN)
        batches = math.ceil(math.prod(frame.image.size) / PIXELS_PER_BATCH)
        chosen = heapq.nsmallest(BATCH * batches, tracks, key=self._turns.__getitem__)
        for track in chosen:
            self._turns[track].samples_left -= 1
        return chosen

    def _sample(self, tracks: Sequence[Track], frame: Frame, cropper: Cropper) -> list[Track]:
        """Add a sample to each track's history, and return the tracks that the network should run on."""
        boxes = [track.box for track in tracks]
        samples = self._sampler.sample(boxes, frame.image, frame.captured.monotonic_s, cropper)
        due = []
        for track, sample in zip(tracks, samples, strict=True):
            if sample.blob.contrast < MIN_CONTRAST:
                continue
            subject = self._subjects.get(track)
            if subject and not subject.history.is_of_another_object(sample):
                subject.history.add(sample)
            else:
                subject = self._subjects[track] = _Subject(TrackHistory(sample))
            count = subject.history.count
            if count <= EAGER_SAMPLES or (count + track.number) % CROPS == 0:
                due.append(track)
        return due

    def _run_network(self, queries: Sequence[_Query], frame: Frame, cropper: Cropper) -> list[Evidence]:
        batches = (queries[start : start + BATCH] for start in range(0, len(queries), BATCH))
        return [evidence for batch in batches for evidence in self._run_batch(batch, frame, cropper)]

    def _run_batch(self, queries: Sequence[_Query], frame: Frame, cropper: Cropper) -> list[Evidence]:
        subjects, boxes, mean_scores = zip(*queries, strict=True)
        views = cut_views(boxes, frame.image.size, cropper)
        with host_lock:
            facts = [measure(subject.history, subject.evidence) for subject in subjects]
            scores = [self._scores_by_class(each) for each in mean_scores]
            are_static = [subject.history.is_static for subject in subjects]
            inputs = {
                "crops": [[sample.crop for sample in subject.history.samples] for subject in subjects],
                "views": views,
                "path": relative(np.array([subject.history.path for subject in subjects])),
                "facts": facts,
                "scores": scores,
                "memory": [subject.evidence.cues if subject.evidence else _NO_MEMORY for subject in subjects],
            }
            arrays = {name: np.asarray(rows, np.float32) for name, rows in inputs.items()}
        return list(map(Evidence, facts, scores, self._network.run(arrays), are_static))

    def _scores_by_class(self, mean_scores: Mapping[int, float]) -> list[float]:
        """Return the detector's score for each of the verifier's classes."""
        labels = self._policy.verifier_labels
        by_label = dict.fromkeys(VERIFIER_LABELS, 0.0)
        for class_id, score in mean_scores.items():
            by_label[labels[class_id]] = by_label.get(labels[class_id], 0) + score
        return [by_label[label] for label in VERIFIER_LABELS]
