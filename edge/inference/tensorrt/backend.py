"""The GPU back end: preprocessing, a TensorRT engine and NMS."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from drone_edge.core.image import ImageBuffer
from drone_edge.inference.backend import CanvasOutput, Heads, Pass
from drone_edge.inference.scan import Canvas, flatten_regions
from drone_edge.inference.stopwatch import Stopwatch
from drone_edge.inference.tensorrt.gpu import Gpu, Staging
from drone_edge.inference.tensorrt.uploads import shared_uploader
from drone_edge.inference.tensorrt.variant import Variant
from drone_edge.inference.tensorrt.worker import BoundEngine, EngineWorker, Tensor
from drone_edge.model.paired import EARLIER_IMAGE
from drone_edge.model.spec import BOXES, IMAGE, SCORES, ModelSpec, Size
from drone_edge.plugins.detection_nms import DetectionNmsKernel, workspace_bytes
from drone_edge.plugins.head import Head, Limits, SizedHead
from drone_edge.plugins.motion import grid_shape, launch_cell_changes
from drone_edge.plugins.preprocess import Normalisation, PreprocessKernel, Region
from drone_edge.plugins.track_crops import ROW_VALUES, launch_track_crops

# The tensors of NMS. An engine with the plugin has them as its own.
LIMITS = "limits"
DETECTIONS = "detections"
COUNTS = "counts"
_REGION_BYTES = 32


class DetectorEngine(BoundEngine):
    """A detector's engine. If it lacks the NMS plugin, the same kernel is launched after it."""

    def __init__(self, plan: bytes, variant: Variant, head: Head, size: Size) -> None:
        self._head = head
        self._size = size
        self._nms: DetectionNmsKernel | None = None
        super().__init__(plan, variant)

    def _allocate(self, wanted: dict[str, tuple[tuple[int, ...], np.dtype]]) -> dict[str, Tensor]:
        if DETECTIONS not in wanted:
            (boxes, dtype), (scores, _) = wanted[BOXES], wanted[SCORES]
            sized = SizedHead.of_outputs(self._head, self._size, boxes, scores)
            self._nms = DetectionNmsKernel(sized, dtype)
            self._workspace = self.gpu.allocate(workspace_bytes(sized))
            wanted = wanted | {
                LIMITS: ((3,), np.dtype(np.float32)),
                DETECTIONS: ((self._head.max_detections, 6), np.dtype(np.float32)),
                COUNTS: ((2,), np.dtype(np.int32)),
            }
        return super()._allocate(wanted)

    def _queue_inference(self) -> None:
        super()._queue_inference()
        if self._nms:
            inputs = [self.tensors[name].address for name in (BOXES, SCORES, LIMITS)]
            outputs = [self.tensors[name].address for name in (DETECTIONS, COUNTS)]
            self._nms.launch(inputs, outputs, self._workspace, self.gpu.stream)


@dataclass
class _FrameRequest:
    """The canvases of one frame, with the camera's own memory for their regions and results."""

    spec: ModelSpec
    canvases: Sequence[Canvas]
    passes: Sequence[Sequence[Pass]]
    regions: np.ndarray
    regions_address: int
    limits: np.ndarray
    detections: np.ndarray
    counts: np.ndarray
    slots: dict[int, list[int]]
    heads: list[Heads]  # empty unless the raw outputs are wanted

    def queue(self, engine: BoundEngine) -> None:
        gpu = engine.gpu
        tensors = engine.tensors
        gpu.upload(self.regions_address, self.regions)
        gpu.upload(tensors[LIMITS].address, self.limits)
        regions = self.regions_address
        for index, (canvas, passes) in enumerate(zip(self.canvases, self.passes, strict=True)):
            if EARLIER_IMAGE in tensors:
                self._fill(engine, EARLIER_IMAGE, passes[0].image, regions, len(canvas))
                self._fill(engine, IMAGE, passes[1].image, regions, len(canvas))
                engine.launch()
            else:
                for step in passes:
                    self._fill(engine, IMAGE, step.image, regions, len(canvas))
                    self._launch_with_states(engine, step)
            gpu.download(self.detections[index], tensors[DETECTIONS].address)
            gpu.download(self.counts[index], tensors[COUNTS].address)
            if self.heads:
                for array, name in zip(self.heads[index], (BOXES, SCORES), strict=True):
                    gpu.download(array, tensors[name].address)
            regions += _REGION_BYTES * len(canvas)

    def _fill(self, engine: BoundEngine, name: str, image: ImageBuffer, regions: int, count: int) -> None:
        address, (*_, height, width), dtype = engine.tensors[name]
        kernel = PreprocessKernel(image, self.spec.normalisation, dtype)
        kernel.launch(regions, count, address, (width, height), engine.gpu.stream)

    def _launch_with_states(self, engine: BoundEngine, step: Pass) -> None:
        """Copy a temporal model's features in and out, since the engine's own addresses are fixed."""
        for index, state in enumerate(self.spec.states):
            tensor = engine.tensors[state.input]
            engine.gpu.copy(tensor.address, self.slots[step.read][index], tensor.size_bytes)
        engine.launch()
        for index, state in enumerate(self.spec.states):
            tensor = engine.tensors[state.output]
            engine.gpu.copy(self.slots[step.write][index], tensor.address, tensor.size_bytes)


class CudaBackend:
    """The `Backend` of one camera on a shared engine.

    A frame is uploaded once. Only the motion of its cells, its detections and its tracks' images are downloaded.
    """

    def __init__(self, spec: ModelSpec, engine: EngineWorker, stopwatch: Stopwatch | None = None) -> None:
        self._spec = spec
        self._engine = engine
        self._stopwatch = stopwatch or Stopwatch()
        self._uploader = shared_uploader()
        self._gpu = Gpu()
        self._changes = Staging(self._gpu, (), np.uint8)
        self._regions = Staging(self._gpu, (), np.int32)
        self._limits = Staging(self._gpu, (), np.float32)
        self._detections = Staging(self._gpu, (spec.head.max_detections, 6), np.float32)
        self._counts = Staging(self._gpu, (2,), np.int32)
        self._squares = Staging(self._gpu, (3,), np.float32)
        self._crops = Staging(self._gpu, (ROW_VALUES,), np.float32)
        self._planes = Staging(self._gpu, (), np.float32)
        self._slots: dict[int, list[int]] = {}  # the addresses of each slot's temporal features

    def load(self, image: ImageBuffer) -> ImageBuffer:
        return self._uploader.upload(image)

    def changes(self, image: ImageBuffer, earlier: ImageBuffer) -> np.ndarray:
        shape = grid_shape(image.size)
        cells, address = self._changes.rows(math.prod(shape))
        with self._gpu as gpu:
            launch_cell_changes(image, earlier, address, gpu.stream)
            gpu.download(cells, address)
            gpu.wait()
        return cells.reshape(shape).copy()

    def infer(
        self,
        canvases: Sequence[Canvas],
        passes: Sequence[Sequence[Pass]],
        limits: Limits,
        heads: list[Heads] | None = None,
    ) -> list[CanvasOutput]:
        with self._stopwatch("preprocessing, network and NMS"):
            request = self._request(canvases, passes, limits, wants_heads=heads is not None)
            self._engine.run(request)
        if heads is not None:
            heads += [(boxes.astype(np.float32), scores.astype(np.float32)) for boxes, scores in request.heads]
        counts = request.counts.tolist()
        return [(rows[:kept].copy(), cut) for rows, (kept, cut) in zip(request.detections, counts, strict=True)]

    def track_crops(self, image: ImageBuffer, squares: np.ndarray) -> np.ndarray:
        host_squares, squares_address = self._squares.rows(len(squares))
        host_squares[:] = squares
        crops, crops_address = self._crops.rows(len(squares))
        with self._gpu as gpu:
            gpu.upload(squares_address, host_squares)
            launch_track_crops(image, squares_address, len(squares), crops_address, gpu.stream)
            gpu.download(crops, crops_address)
            gpu.wait()
        return crops.copy()

    def preprocess(
        self, image: ImageBuffer, regions: Sequence[Region], normalisation: Normalisation, size: Size
    ) -> np.ndarray:
        host_regions, regions_address = self._stage_regions([tuple(regions)])
        shape = normalisation.channels, *size[::-1]
        planes, address = self._planes.rows(math.prod(shape))
        with self._gpu as gpu:
            gpu.upload(regions_address, host_regions)
            PreprocessKernel(image, normalisation).launch(regions_address, len(regions), address, size, gpu.stream)
            gpu.download(planes, address)
            gpu.wait()
        return planes.reshape(shape).copy()

    def close(self) -> None:
        self._gpu.close()
        del self._engine

    def _request(
        self, canvases: Sequence[Canvas], passes: Sequence[Sequence[Pass]], limits: Limits, *, wants_heads: bool
    ) -> _FrameRequest:
        regions, regions_address = self._stage_regions(canvases)
        host_limits, _ = self._limits.rows(len(limits))
        host_limits[:] = limits
        self._allocate_slots(passes)
        return _FrameRequest(
            self._spec,
            canvases,
            passes,
            regions,
            regions_address,
            host_limits,
            self._detections.rows(len(canvases))[0],
            self._counts.rows(len(canvases))[0],
            self._slots,
            [(self._empty_like(BOXES), self._empty_like(SCORES)) for _ in canvases] if wants_heads else [],
        )

    def _stage_regions(self, canvases: Sequence[Canvas]) -> tuple[np.ndarray, int]:
        numbers = flatten_regions(canvases) or [0]
        regions, address = self._regions.rows(len(numbers))
        regions[:] = numbers
        return regions, address

    def _empty_like(self, name: str) -> np.ndarray:
        tensor = self._engine.tensors[name]
        return np.empty(tensor.shape[1:], tensor.dtype)

    def _allocate_slots(self, passes: Sequence[Sequence[Pass]]) -> None:
        tensors = self._engine.tensors
        if not self._spec.states or EARLIER_IMAGE in tensors:
            return
        if new := {slot for step in chain(*passes) for slot in (step.read, step.write)}.difference(self._slots):
            with self._gpu as gpu:
                for slot in new:
                    self._slots[slot] = [gpu.allocate(tensors[state.input].size_bytes) for state in self._spec.states]
                gpu.wait()  # they are zeroed on this stream, and used on the engine's
