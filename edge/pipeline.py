"""The pipeline of one camera: a frame goes in, and detections, tracks and alerts come out.

`run`, `detect`, `eval`, `harvest` and the Python API all use it.
"""

import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from drone_edge.alerts.engine import AlertEngine, TrackAlert
from drone_edge.camera.recording import read_frames
from drone_edge.config.detection import AlertOptions, parse_options
from drone_edge.core.detections import Detection, Detections, Row
from drone_edge.core.errors import InputError
from drone_edge.core.frame import Frame, Timestamp
from drone_edge.core.gain import AutoGain
from drone_edge.core.host_lock import host_lock
from drone_edge.core.zones import Zoning
from drone_edge.images import ImageLike, to_buffer
from drone_edge.inference.backend import CanvasOutput, Heads
from drone_edge.inference.detector import Detector
from drone_edge.inference.job import InferenceJob
from drone_edge.inference.worker_pool import can_share_frames, detect_in_parallel
from drone_edge.model.file import Model
from drone_edge.tracking.track import Track
from drone_edge.tracking.tracker import Tracker, TrackerUpdate
from drone_edge.verification.classifier import Classification
from drone_edge.verification.crops import CpuCropper, Cropper
from drone_edge.verification.file import load_verifier
from drone_edge.verification.network import VerifierRunner
from drone_edge.verification.policy import Policy
from drone_edge.verification.reporting import is_listed, is_overruled, reported_detections, reported_faint
from drone_edge.verification.verifier import Verifier

Polygon = Sequence[Sequence[float]]


@dataclass(frozen=True)
class FrameResult:
    """What the pipeline made of one frame."""

    frame: Frame
    detections: Detections  # each object once, labelled as its track is classified, and without clutter
    tracks: list[Detection]  # the confirmed tracks that the frame shows, without clutter
    alerts: list[TrackAlert]  # raised by this frame
    open_alerts: list[TrackAlert]  # each alert that has not ended, as its drone was last seen
    raw_detections: Detections  # the detector's own, outside the masks
    classifications: dict[str, Classification]  # by track id, of each confirmed track in the frame, clutter too


class Pipeline:
    """Detects, tracks and verifies the objects in one video, and raises alerts for the drones among them.

    `model` is the path of a model file or of a YOLO's ONNX file; the default is the starter model.
    The options are those of `drone-edge run`. One thread at a time may use a pipeline.
    """

    _latest: Timestamp | None  # of the last frame that was processed

    def __init__(
        self,
        model: Model | str | os.PathLike[str] | None = None,
        *,
        scan: str | None = None,
        sweep: float | None = None,
        min_score: float | None = None,
        device: str | None = None,
        state_dir: str | os.PathLike[str] | None = None,
        alert_on: str | Sequence[str] | None = None,
        sensitivity: str | None = None,
        verifier: str | None = None,
        zones: Mapping[str, Polygon] | None = None,
        masks: Sequence[Polygon] | None = None,
        camera: str = "cam0",
        require_drone_class: bool = True,
        builds_in_background: bool = False,
    ) -> None:
        options = parse_options(AlertOptions, alert_on=alert_on, sensitivity=sensitivity, verifier=verifier)
        self.camera = camera
        self._zoning = parse_options(Zoning, zones=zones, masks=masks)
        self.detector = Detector(
            model,
            scan=scan,
            sweep=sweep,
            min_score=min_score,
            device=device,
            state_dir=state_dir,
            zoning=self._zoning,
            builds_in_background=builds_in_background,
        )
        self.policy = Policy.for_model(self.detector.model.spec, options)
        if require_drone_class:
            self.policy.require_drone_class()
        self.verifier_network = VerifierRunner(load_verifier(self.detector.model))
        self._start_tracking()

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def process(self, image: ImageLike, time_s: float | None = None) -> FrameResult:
        """Process the next image of a video. `time_s` is its time in seconds, from any start; the default is now."""
        captured = Timestamp.now() if time_s is None else Timestamp(float(time_s), time.time())
        if not math.isfinite(captured.monotonic_s):
            raise InputError(f"time_s is a number of seconds, not {time_s}")
        if self._latest and captured.monotonic_s <= self._latest.monotonic_s:
            raise InputError(
                f"time_s must rise with each frame, but {captured.monotonic_s} follows {self._latest.monotonic_s}; "
                "call reset() before another video"
            )
        return self.process_frame(Frame(to_buffer(image, self._gain), self._frames, captured))

    def process_file(self, path: str | os.PathLike[str]) -> Iterator[FrameResult]:
        """Process every frame of a video or image file, as a new video. The last result ends the open alerts.

        If the file is damaged, the results up to the damage still come, and then `InputError` is raised.
        """
        self.reset()
        previous = None  # held back until it is known whether it is the last
        fault = None
        try:
            for result in self._process_frames(read_frames(path, self.detector.upload)):
                if previous:
                    yield previous
                previous = result
        except InputError as error:
            fault = error
        if previous:
            yield replace(previous, alerts=previous.alerts + self.reset(), open_alerts=[])
        if fault:
            raise fault

    def process_frame(self, frame: Frame, heads: list[Heads] | None = None) -> FrameResult:
        """Plan a frame, run its job, and finish it. If `heads` is given, the raw outputs are added to it."""
        job = self.plan(frame)
        return self.finish(frame, job, job.run(heads))

    def plan(self, frame: Frame) -> InferenceJob:
        """Step 1: choose what the model will see. Step 2 is to run the job, alone or with those of other cameras."""
        return self.detector.prepare(frame, self.tracker.tracks)

    def finish(self, frame: Frame, job: InferenceJob, outputs: Sequence[CanvasOutput]) -> FrameResult:
        """Step 3: turn the outputs of a frame's job into detections, tracks and alerts."""
        if self.policy.is_verifiable:
            self.verifier_network.follow(self.detector)
        return self.update(frame, self.detector.collect(job, outputs), job)

    def update(self, frame: Frame, detections: Detections, cropper: Cropper | None = None) -> FrameResult:
        """Track a frame's detections, classify the tracks, and raise alerts. By default the CPU cuts their crops."""
        cropper = cropper or CpuCropper(frame.image)
        stopwatch = self.detector.stopwatch
        with stopwatch("tracking and rules"), host_lock:
            detections = self._zoning.drop_masked(detections, frame.image.size)
            tracked = self.tracker.update(detections, frame.captured.monotonic_s)
            self._verifier.forget(tracked.ended)
            shown = [track for track in self.tracker.tracks if track.is_visible]
        with stopwatch("verifier"):
            self._verifier.observe(shown, frame, cropper)
        with stopwatch("tracking and rules"), host_lock:
            visible = {track: self._verifier.classify(track) for track in shown}
            alerts = self._alert_engine.update(visible, tracked.ended, frame)
            visible = {track: self._as_alerted(track, classified) for track, classified in visible.items()}
            self._prioritise(visible)
            self._prioritise_tentative(tracked, detections)
            self._frames += 1
            self._latest = frame.captured
            result = self._result(frame, detections, tracked, visible, alerts)
        if self._frames > 1:
            return result
        with stopwatch("verifier"):  # a first frame may be a still image, whose tracks will never be classified
            return self._as_photo(result, cropper)

    def reset(self) -> list[TrackAlert]:
        """Forget the tracks, as before another video, and return the `end` of each alert that was open."""
        ends = [alert.ended(self._latest or alert.captured) for alert in self._alert_engine.open_alerts]
        self._start_tracking()
        return ends

    def adopt_model(self, other: "Pipeline") -> list[TrackAlert]:
        """Go on with another pipeline's model. The tracks stay, unless the rules differ: then this is a `reset`."""
        self.detector.close()
        self.detector = other.detector
        if (other.policy, other.verifier_network.file) == (self.policy, self.verifier_network.file):
            return []
        self.policy = other.policy
        self.verifier_network.close()
        self.verifier_network = other.verifier_network
        return self.reset()

    def change_zoning(self, zoning: Zoning) -> None:
        """Go on with other zones and masks. The tracks and their alerts stay."""
        self._zoning = self._alert_engine.zoning = zoning
        self.detector.change_zoning(zoning)

    def close(self) -> None:
        """Free the models' memory."""
        self.verifier_network.close()
        self.detector.close()

    def _start_tracking(self) -> None:
        self.tracker = Tracker()
        self._verifier = Verifier(self.policy, self.verifier_network)
        self._alert_engine = AlertEngine(self.camera, self.policy.labels, self._zoning, self.tracker)
        self._gain = AutoGain()
        self._frames = 0
        self._latest = None

    def _process_frames(self, frames: Iterable[Frame]) -> Iterator[FrameResult]:
        frames = iter(frames)
        for frame in frames:
            yield self.process_frame(frame)
            if can_share_frames(self.detector):
                for later, detections in detect_in_parallel(frames, self.detector):
                    yield self.update(later, detections)

    def _result(
        self,
        frame: Frame,
        detections: Detections,
        tracked: TrackerUpdate,
        visible: Mapping[Track, Classification],
        alerts: list[TrackAlert],
    ) -> FrameResult:
        tracks = [
            Detection(classification.label, classification.confidence, track.box, track.id)
            for track, classification in visible.items()
            if is_listed(self.policy, track, classification)
        ]
        ids_by_row = {row: track.id for row, track in tracked.tracks_by_row.items()}
        track_ids = tuple(map(ids_by_row.get, range(len(detections))))
        raw = replace(detections, labels=self.policy.labels, track_ids=track_ids)
        overruled = {
            row: visible[track]
            for row, track in tracked.tracks_by_row.items()
            if track in visible and is_overruled(self.policy, visible[track])
        }
        classifications = {track.id: classification for track, classification in visible.items()}
        faint = self._faint_rows(raw, tracked)
        reported = reported_detections(self.policy, raw, overruled, tracked.duplicate_rows, faint)
        return FrameResult(frame, reported, tracks, alerts, self._alert_engine.open_alerts, raw, classifications)

    def _as_photo(self, result: FrameResult, cropper: Cropper) -> FrameResult:
        """Classify a frame's detections without tracks."""
        raw = result.raw_detections
        if not (self.policy.defers_to_verifier and len(raw)):
            return replace(result, detections=raw)
        by_row = dict(enumerate(self._verifier.classify_photo(raw, result.frame, cropper)))
        by_id = {track_id: classified for row, classified in by_row.items() if (track_id := raw.track_ids[row])}
        return replace(result, detections=reported_detections(self.policy, raw, by_row), classifications=by_id)

    def _as_alerted(self, track: Track, classification: Classification) -> Classification:
        """Label a track as its alert is labelled, for as long as that is open."""
        if not self._alert_engine.is_open(track):
            return classification
        class_id = classification.alert_class
        if classification.class_id == class_id or classification.class_id in self.policy.drone_classes:
            return classification._replace(withheld=None) if classification.withheld else classification
        label = self.policy.labels[class_id]
        confidence = classification.drone_confidence
        return classification._replace(label=label, class_id=class_id, confidence=confidence, withheld=None)

    def _faint_rows(self, detections: Detections, tracked: TrackerUpdate) -> Iterator[tuple[str, Row]]:
        """Yield each faint box to report, after its track id. A user's own minimum score allows none."""
        for index, track in tracked.tracks_by_faint_row.items():
            if track.is_confirmed and self.detector.options.min_score is None:
                classification = self._as_alerted(track, self._verifier.classify(track))
                if row := reported_faint(self.policy, detections.faint_rows[index].tolist(), classification):
                    yield track.id, row

    def _prioritise(self, visible: Mapping[Track, Classification]) -> None:
        """Say what each track is worth. Settled clutter gets few crops: if it moves, the motion detector finds it."""
        for track, classification in visible.items():
            track.priority = math.inf if self._alert_engine.is_open(track) else classification.drone_confidence
            track.crop_due_s = self._verifier.next_visit_s(track) if classification.class_id is None else -math.inf

    def _prioritise_tentative(self, tracked: TrackerUpdate, detections: Detections) -> None:
        """Give each track that is too new to be classified the detector's score for a drone."""
        for row, track in tracked.tracks_by_row.items():
            if not track.is_confirmed:
                track.priority = track.latest_score * (int(detections.rows[row, 5]) in self.policy.drone_classes)
