"""Classify each track with a second network, which sees how the object looks and how it flies."""

import heapq
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from drone_edge.core.frame import Frame
from drone_edge.core.host_lock import host_lock
from drone_edge.tracking.track import Track
from drone_edge.verification.classifier import Classification, Classifier
from drone_edge.verification.logits import ClassLogits
from drone_edge.verification.network import BATCH, INPUTS, VerifierRunner
from drone_edge.verification.policy import Policy
from drone_edge.verification.sampler import Cropper, CropSampler, TrackHistory, network_inputs

SAMPLES_PER_TURN = 8
DRONE_PRIORITY_S = 3.0  # how far ahead in the queue a sure drone goes
MIN_CONTRAST = 1.0  # in grey levels; a box with less in it tells nothing
CLUTTER_SAMPLES = 40  # after this many, clutter that has never moved is taken as settled
CLUTTER_REVISIT_S = 0.5  # how often the focus scan then spends a crop on it


@dataclass(order=True)
class _Turn:
    queued_s: float
    samples_left: int


class Verifier:
    """Classifies one camera's tracks, at a cost that does not grow with their number."""

    def __init__(self, policy: Policy, network: VerifierRunner) -> None:
        self._policy = policy
        self._classifier = Classifier(policy)
        self._network = network
        self._sampler = CropSampler()
        self._logits: dict[Track, ClassLogits] = {}
        self._turns: dict[Track, _Turn] = {}
        self._decided: dict[Track, Classification] = {}  # if the verifier decides, as of the network's last run

    def observe(self, tracks: Sequence[Track], frame: Frame, cropper: Cropper | None = None) -> None:
        """Sample some of the tracks that a frame shows, if samples are due, and run the network on them."""
        time_s = frame.captured.monotonic_s
        if tracks and self._policy.is_verifiable and self._sampler.is_due(time_s):
            self._run_network(self._sample(self._take_turns(tracks, time_s), frame, cropper), time_s)

    def classify(self, track: Track) -> Classification:
        """Classify a track, from all that has been observed of it."""
        if decided := self._decided.get(track):
            return decided
        logits = self._logits.get(track)
        return self._classifier.classify(track, logits.evidence if logits else None)

    def next_visit_s(self, track: Track) -> float:
        """Return when a track that is clutter next needs to be seen. It can wait once it has settled in one place."""
        logits = self._logits.get(track)
        if logits and logits.evidence and logits.evidence.is_static and logits.history.count >= CLUTTER_SAMPLES:
            return logits.history.sampled_s + CLUTTER_REVISIT_S
        return -math.inf

    def forget(self, tracks: Iterable[Track]) -> None:
        """Drop what is kept for tracks that have ended."""
        for track in tracks:
            self._logits.pop(track, None)
            self._turns.pop(track, None)
            self._decided.pop(track, None)

    def _take_turns(self, tracks: Sequence[Track], time_s: float) -> list[Track]:
        """Choose the tracks to sample: those that have waited longest, with likely drones moved ahead."""
        for track in tracks:
            if track not in self._turns or not self._turns[track].samples_left:
                queued_s = time_s - DRONE_PRIORITY_S * self.classify(track).drone_confidence
                self._turns[track] = _Turn(queued_s, SAMPLES_PER_TURN)
        chosen = heapq.nsmallest(BATCH, tracks, key=self._turns.__getitem__)
        for track in chosen:
            self._turns[track].samples_left -= 1
        return chosen

    def _sample(self, tracks: Sequence[Track], frame: Frame, cropper: Cropper | None) -> list[Track]:
        """Add a sample to each track's history, and return the tracks that the network should run on."""
        boxes = [track.box for track in tracks]
        samples = self._sampler.sample(boxes, frame.image, frame.captured.monotonic_s, cropper)
        due = []
        for track, sample in zip(tracks, samples, strict=True):
            if sample.blob.contrast < MIN_CONTRAST:
                continue
            logits = self._logits.get(track)
            if logits and not logits.history.is_of_another_object(sample):
                logits.history.add(sample)
            else:
                logits = self._logits[track] = ClassLogits(TrackHistory(sample))
            # Each input shares most of its crops with the last, so after the first second every other one is enough.
            if logits.history.count <= 10 or (logits.history.count + track.number) % 2:
                due.append(track)
        return due

    def _run_network(self, due: Sequence[Track], time_s: float) -> None:
        if not due:
            return
        inputs = network_inputs([self._logits[track].history for track in due])
        batch = self._network.run(dict(zip(INPUTS, inputs, strict=True))).tolist()
        with host_lock:
            for track, (appearance, flight) in zip(due, batch, strict=True):
                logits = self._logits[track]
                logits.add(appearance, flight, time_s)
                if self._policy.defers_to_verifier:
                    self._decided[track] = self._classifier.classify(track, logits.evidence)
