"""Plan the model's work on each frame of one stream."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from statistics import fmean

from drone_edge.config.detection import DetectorOptions
from drone_edge.core.detections import Box
from drone_edge.core.frame import Frame
from drone_edge.core.host_lock import host_lock
from drone_edge.core.image import ImageBuffer
from drone_edge.core.options import Scan
from drone_edge.core.zones import Zoning
from drone_edge.inference.backend import Backend, Pass
from drone_edge.inference.focus.planner import Planner
from drone_edge.inference.history import FrameHistory, pair
from drone_edge.inference.job import InferenceJob
from drone_edge.inference.scan import Plan, choose_scan, plan_scan
from drone_edge.inference.stopwatch import Stopwatch
from drone_edge.model.spec import ModelSpec, Size
from drone_edge.tracking.track import Track

FAINT_FRACTION = 0.6  # of the minimum score; focus follows anything above it, so a wavering object is not lost
_RECENT_FRAMES = 60


class Scanner:
    """Makes the inference jobs for one stream of frames of one size."""

    def __init__(
        self,
        spec: ModelSpec,
        frame_size: Size,
        options: DetectorOptions,
        zoning: Zoning,
        backend: Backend,
        stopwatch: Stopwatch,
        *,
        predicts_boxes: bool,
    ) -> None:
        self.frame_size = frame_size
        self.is_focus = choose_scan(options.scan, frame_size, spec) == Scan.FOCUS
        self._spec = spec
        self._min_score = spec.min_score if options.min_score is None else options.min_score
        self._zoning = zoning
        self._new_planner = partial(Planner, sweep_s=options.sweep, predicts_boxes=predicts_boxes)
        self.backend = backend
        self._stopwatch = stopwatch
        self._full_plan = plan_scan(options.scan, frame_size, spec)
        self._history = FrameHistory(spec.lag if spec.states else 1, keeps_images=self.is_focus)
        self._planner: Planner | None = None
        self._canvas_counts: deque[int] = deque(maxlen=_RECENT_FRAMES)

    @property
    def canvases_per_frame(self) -> float:
        """The mean over the latest frames."""
        return fmean(self._canvas_counts) if self._canvas_counts else 0.0

    @property
    def is_busy(self) -> bool:
        """Whether the scene is so busy that focus saves little."""
        return bool(self._planner and self._planner.is_busy)

    def next_job(self, frame: Frame, tracks: Sequence[Track]) -> InferenceJob:
        """Plan the stream's next frame. Under focus, each of the tracks gets a crop when it is due one."""
        with self._stopwatch("upload"):
            image = self.backend.load(frame.image)
        self._history.add(frame, image)
        if self.is_focus:
            plan = self._plan_focus(frame, image, tracks)
            passes = [self._history.paired_passes()] * len(plan.canvases)
        else:
            plan = self._full_plan
            passes = [self._history.cached_passes(index) for index in range(len(plan.canvases))]
        if self._history.step or not self.is_focus:  # focus tiles its first frame, which is no measure of its cost
            self._canvas_counts.append(len(plan.canvases))
        return self._job(image, plan, passes, finds_faint=self.is_focus)

    def still_job(self, image: ImageBuffer, earlier: ImageBuffer | None, plan: Plan | None = None) -> InferenceJob:
        """Make the job for an image that is no part of the stream. The default plan shows all of it."""
        plan = plan or self._full_plan
        image = self.backend.load(image)
        passes = pair(image, self.backend.load(earlier) if earlier else image)
        return self._job(image, plan, [passes] * len(plan.canvases), finds_faint=False)

    def note_candidates(self, boxes: Sequence[Box]) -> None:
        """Remember the boxes of the latest frame that need a crop of their own in the next."""
        if self._planner:
            self._planner.note_candidates(boxes)

    def _plan_focus(self, frame: Frame, image: ImageBuffer, tracks: Sequence[Track]) -> Plan:
        previous = self._history.previous
        with self._stopwatch("motion"):
            changes = self.backend.changes(image, previous) if previous else None
        with host_lock, self._stopwatch("planning"):
            if not self._history.step or self._planner is None:
                self._planner = self._new_planner(self._full_plan, self._zoning.masked(self.frame_size))
            return self._planner.plan(frame.captured.monotonic_s, tracks, changes, self._history.step)

    def _job(self, image: ImageBuffer, plan: Plan, passes: list[list[Pass]], *, finds_faint: bool) -> InferenceJob:
        if not self._spec.states:  # only a temporal model needs an earlier frame, or slots
            passes = [[Pass(canvas_passes[-1].image)] for canvas_passes in passes]
        limits = plan.limits(self._spec.head, self._min_score * (FAINT_FRACTION if finds_faint else 1))
        return InferenceJob(self.backend, image, plan, passes, limits, not self._history.step, finds_faint)
