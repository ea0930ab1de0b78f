"""The first pass: run the live path over all the footage, count what it finds, and shortlist frames."""

from collections.abc import Iterator

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.harvest.judge import Judge, Kind, Verdict
from drone_edge.calibration.harvest.shortlist import Shortlist
from drone_edge.calibration.harvest.summary import Figures, Source
from drone_edge.calibration.progress import progress
from drone_edge.core.detections import Detections
from drone_edge.pipeline import FrameResult, Pipeline


class Survey:
    def __init__(self, pipeline: Pipeline, confident: float, max_frames: int) -> None:
        self.figures, self.shortlist = Figures(), Shortlist(max_frames)
        self.sources: list[Source] = []
        self.offered = 0
        self._pipeline = pipeline
        self._confident = confident
        self._drone_detections, self._drone_scores = 0, 0.0

    def add(self, clip: Clip, is_drone_free: bool) -> None:
        source = Source(name=clip.path.name.encode(errors="replace").decode(), frames=0, drone_free=is_drone_free)
        for verdict in Judge(self._pipeline, self._confident, is_drone_free).verdicts(
            self._process(clip, is_drone_free)
        ):
            source.frames += 1
            self._count(verdict)
            self.shortlist.offer(len(self.sources), verdict)
        self.sources.append(source)

    def _count(self, verdict: Verdict) -> None:
        self.offered += verdict.kind is not None
        self.figures.usable += verdict.kind == Kind.USABLE
        self.figures.doubtful += verdict.kind == Kind.DOUBTFUL
        self.figures.false_alarms += verdict.kind == Kind.FALSE_ALARM

    def _process(self, clip: Clip, is_drone_free: bool) -> Iterator[FrameResult]:
        self._pipeline.reset()
        for frame, _ in progress(clip.frames(), f"{clip.path.name}, frames searched"):
            result = self._pipeline.process_frame(frame)
            if is_drone_free:
                self.figures.drone_free_frames += 1
                self.figures.false_alerts += sum(alert.kind == "new" for alert in result.alerts)
            else:
                self._count_site_frame(result.raw_detections)
            yield result

    def _count_site_frame(self, detections: Detections) -> None:
        self.figures.site_frames += 1
        for *_, score, class_id in detections.rows.tolist():
            if class_id in self._pipeline.policy.drone_classes:
                self._drone_detections += 1
                self._drone_scores += score
                self.figures.confidence = round(self._drone_scores / self._drone_detections, 4)
