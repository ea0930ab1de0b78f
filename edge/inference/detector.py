"""The detector: it runs a model on images or frames, and returns the objects that it finds."""

import os
from collections.abc import Sequence

import numpy as np

from drone_edge.config.detection import DetectorOptions, parse_options
from drone_edge.core.detections import Detections
from drone_edge.core.frame import Frame
from drone_edge.core.host_lock import host_lock
from drone_edge.core.image import ImageBuffer
from drone_edge.core.zones import Zoning
from drone_edge.images import ImageLike, to_buffer
from drone_edge.inference.backend import Backend, CanvasOutput, Heads
from drone_edge.inference.job import InferenceJob
from drone_edge.inference.merging import merge_canvases
from drone_edge.inference.scan import Plan, input_shape, plan_scan
from drone_edge.inference.scanner import Scanner
from drone_edge.inference.selector import ON_CPU, BackendSelector
from drone_edge.inference.stopwatch import Stopwatch
from drone_edge.model.file import Model, load_model
from drone_edge.model.spec import Size
from drone_edge.tracking.track import Track
from drone_edge.tracking.tracker import Tracker


class Detector:
    """Finds objects in an image when it is called, or in the frames of one stream with `detect`.

    `model` is the path of a model file or of a YOLO's ONNX file; the default is the starter model.
    The options are those of `drone-edge run`. One thread at a time may use a detector.
    """

    last_plan: Plan  # how the latest frame was shown to the model
    predicts_boxes = True  # whether the focus scan may leave out a steady track's crop. Set it before the first frame

    def __init__(
        self,
        model: Model | str | os.PathLike[str] | None = None,
        *,
        scan: str | None = None,
        sweep: float | None = None,
        min_score: float | None = None,
        device: str | None = None,
        state_dir: str | os.PathLike[str] | None = None,
        zoning: Zoning | None = None,
        threads: int | None = None,
        builds_in_background: bool = False,
    ) -> None:
        self.options = parse_options(
            DetectorOptions, scan=scan, sweep=sweep, min_score=min_score, device=device, state_dir=state_dir
        )
        self.model = model if isinstance(model, Model) else load_model(model)
        self.min_score = self.model.spec.min_score if self.options.min_score is None else self.options.min_score
        self.builds_in_background = builds_in_background
        self.stopwatch = Stopwatch()
        self._selector = BackendSelector(self.model, self.options, self.stopwatch, threads, builds_in_background)
        self.awaiting_engine = self._selector.awaiting_engine
        self._zoning = zoning or Zoning()
        self._frame_size = (0, 0)
        self._input_shape = (0, 0), False
        self._scanner: Scanner | None = None
        self._own_tracker = Tracker()  # only for `detect`, whose caller has none

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __call__(self, image: ImageLike) -> Detections:
        """Find the objects in one image: an RGB or grey array, a PIL image, or the path of an image file."""
        return self.detect_still(to_buffer(image))

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the model's classes."""
        return self.model.spec.labels

    @property
    def runtime(self) -> str:
        """What ran the latest frame."""
        return self._selector.runtime

    @property
    def is_on_gpu(self) -> bool:
        return self.runtime.startswith("TensorRT")

    @property
    def fallbacks(self) -> list[str]:
        """Each way in which the runtime falls short of the one intended."""
        return self._selector.fallbacks

    @property
    def building(self) -> str | None:
        """The kind of engine that is being built for it."""
        return self._selector.building

    @property
    def canvases_per_frame(self) -> float:
        """The mean over the latest frames."""
        return self._scanner.canvases_per_frame if self._scanner else 0.0

    @property
    def is_busy(self) -> bool:
        """Whether the scene is so busy that focus saves little."""
        return bool(self._scanner and self._scanner.is_busy)

    @property
    def is_stateless_on_cpu(self) -> bool:
        """Whether frames like the latest run on the CPU, each without regard to those before it."""
        is_focus = self._scanner and self._scanner.is_focus
        return self.runtime == ON_CPU and not (is_focus or self.model.spec.states)

    def plan(self, frame_size: Size) -> Plan:
        """Return the plan that shows all of a frame of this size to the model."""
        return plan_scan(self.options.scan, frame_size, self.model.spec)

    def change_zoning(self, zoning: Zoning) -> None:
        """Use other masks from the next frame on."""
        if zoning.masks != self._zoning.masks:
            self._scanner = None
        self._zoning = zoning

    def upload(self, image: ImageBuffer) -> ImageBuffer:
        """Put an image where the GPU can read it, if one is in use. Another thread may do so during a detection."""
        return backend.load(image) if (backend := self._selector.backend) else image

    def detect(self, frame: Frame, heads: list[Heads] | None = None) -> Detections:
        """Find the objects in a stream's next frame. If `heads` is given, the raw outputs are added to it."""
        job = self.prepare(frame, self._own_tracker.tracks)
        detections = self.collect(job, job.run(heads))
        if job.finds_faint:  # the focus scan needs to know where the objects are going
            if job.is_first:
                self._own_tracker = Tracker()
            self._own_tracker.update(self._zoning.drop_masked(detections, job.image.size), frame.captured.monotonic_s)
        return detections

    def detect_still(
        self,
        image: ImageBuffer,
        earlier: ImageBuffer | None = None,
        heads: list[Heads] | None = None,
        plan: Plan | None = None,
    ) -> Detections:
        """Find the objects in one image, or in what `plan` shows. The next frame for `detect` starts a new stream."""
        self._scanner = None
        job = self._new_scanner(image.size, self._select_backend(image.size)).still_job(image, earlier, plan)
        return self.collect(job, job.run(heads))

    def prepare(self, frame: Frame, tracks: Sequence[Track]) -> InferenceJob:
        """Plan the model's work on a stream's next frame. `tracks` tells the focus scan where to look."""
        size = frame.image.size
        backend = self._select_backend(size)
        if not self._scanner or (self._scanner.frame_size, self._scanner.backend) != (size, backend):
            self._scanner = self._new_scanner(size, backend)
        return self._scanner.next_job(frame, tracks)

    def collect(self, job: InferenceJob, outputs: Sequence[CanvasOutput]) -> Detections:
        """Merge the outputs of a job's canvases into the frame's detections."""
        self.last_plan = job.plan
        with host_lock, self.stopwatch("merging"):
            floor = self.min_score if job.finds_faint and self.min_score else -1
            max_rows = self.model.spec.head.max_detections
            is_truncated = any((cut or len(rows) == max_rows) and (rows[-1:, 4] > floor).all() for rows, cut in outputs)
            found, candidates = merge_canvases([rows for rows, _ in outputs], job.plan, job.image.size)
            if self._scanner:
                self._scanner.note_candidates(candidates)
            clear = np.count_nonzero(found[:, 4] > floor)
        return Detections(found[:clear], self.labels, faint_rows=found[clear:], is_truncated=is_truncated)

    def close(self) -> None:
        """Free the model's memory. The next image sets the detector up again."""
        self._scanner = None
        self._selector.close()

    def _select_backend(self, frame_size: Size) -> Backend:
        if frame_size != self._frame_size:
            self._input_shape = input_shape(self.options.scan, frame_size, self.model.spec)
            self._frame_size = frame_size
        return self._selector.select(*self._input_shape)

    def _new_scanner(self, frame_size: Size, backend: Backend) -> Scanner:
        return Scanner(
            self.model.spec,
            frame_size,
            self.options,
            self._zoning,
            backend,
            self.stopwatch,
            predicts_boxes=self.predicts_boxes,
        )
