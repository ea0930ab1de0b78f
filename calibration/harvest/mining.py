"""The first pass over the footage: run the pipeline, count what it finds, and select frames."""

from collections.abc import Iterator

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.harvest.pseudo_labels import FrameCategory, PseudoLabeller
from drone_edge.calibration.harvest.selection import FrameSelector
from drone_edge.calibration.harvest.summary import HarvestMetrics, SourceFile
from drone_edge.calibration.progress import progress
from drone_edge.core.detections import Detections
from drone_edge.pipeline import FrameResult, Pipeline


class FrameMiner:
    """Mines clips for frames to train on: confident detections, and hard negatives."""

    def __init__(self, pipeline: Pipeline, confident_score: float, max_frames: int) -> None:
        self.metrics = HarvestMetrics()
        self.selector = FrameSelector(max_frames)
        self.sources: list[SourceFile] = []
        self.candidate_count = 0  # frames that have a category, with their duplicates
        self._pipeline = pipeline
        pipeline.detector.predicts_boxes = False  # each label must come from the model
        self._confident_score = confident_score
        self._drone_detections = 0
        self._drone_score_sum = 0.0

    def add_clip(self, clip: Clip, is_drone_free: bool) -> None:
        """Label every frame of a clip, and offer it to the selector."""
        name = clip.path.name.encode(errors="replace").decode()
        source = SourceFile(name=name, frames=0, drone_free=is_drone_free)
        labeller = PseudoLabeller(self._pipeline, self._confident_score, is_drone_free)
        for candidate in labeller.label_frames(self._process(clip, is_drone_free)):
            source.frames += 1
            self._count_category(candidate.category)
            self.selector.offer(len(self.sources), candidate)
        self.sources.append(source)

    def _count_category(self, category: FrameCategory | None) -> None:
        self.candidate_count += category is not None
        self.metrics.usable += category == FrameCategory.USABLE
        self.metrics.doubtful += category == FrameCategory.DOUBTFUL
        self.metrics.false_alarms += category == FrameCategory.FALSE_ALARM

    def _process(self, clip: Clip, is_drone_free: bool) -> Iterator[FrameResult]:
        self._pipeline.reset()
        for frame, _ in progress(clip.frames(), f"{clip.path.name}, frames searched"):
            result = self._pipeline.process_frame(frame)
            if is_drone_free:
                self.metrics.drone_free_frames += 1
                self.metrics.false_alerts += sum(alert.kind == "new" for alert in result.alerts)
            else:
                self._count_site_frame(result.raw_detections)
            yield result

    def _count_site_frame(self, detections: Detections) -> None:
        self.metrics.site_frames += 1
        for *_, score, class_id in detections.rows.tolist():
            if class_id in self._pipeline.policy.drone_classes:
                self._drone_detections += 1
                self._drone_score_sum += score
                self.metrics.confidence = round(self._drone_score_sum / self._drone_detections, 4)
