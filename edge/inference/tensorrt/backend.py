"""The GPU back end: preprocessing, a TensorRT engine and NMS, on buffers that are allocated once."""

import logging
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np

from drone_edge.core.image import ImageBuffer
from drone_edge.core.options import MAX_SIDE_PX
from drone_edge.inference.backend import Heads, Pass
from drone_edge.inference.scan import CROP_STEP_PX, ROW_PX, Canvas
from drone_edge.inference.stopwatch import Stopwatch
from drone_edge.inference.tensorrt.fifo_lock import FifoLock
from drone_edge.inference.tensorrt.gpu import Gpu
from drone_edge.inference.tensorrt.uploads import Uploader
from drone_edge.model.spec import BOXES, IMAGE, SCORES, ModelSpec, Size
from drone_edge.plugins.detection_nms import DetectionNmsKernel, workspace_bytes
from drone_edge.plugins.head import Limits, SizedHead
from drone_edge.plugins.motion import grid_shape, launch_cell_changes
from drone_edge.plugins.preprocess import PreprocessKernel

log = logging.getLogger(__name__)

# The tensors that an engine gains with the DetectionNMS plugin.
LIMITS = "limits"
DETECTIONS = "detections"
COUNTS = "counts"

PassSlots = tuple[tuple[int, int], ...]  # the slots that each pass reads and writes

# TensorRT may wait for the whole GPU as it loads or drops an engine, which breaks graph capture on other threads.
_setup_lock = threading.Lock()


class Engine(Protocol):
    """What the back end needs from a loaded engine."""

    shapes: dict[str, tuple[int, ...]]  # of every input and output, all with 4-byte elements

    def run(self, addresses: dict[str, int], stream: int) -> None:
        """Queue one inference."""


@dataclass
class SharedEngine:
    """An engine that several cameras use. It has one working memory, so each holds `lock` for a canvas at a time."""

    engine: Engine
    uploader: Uploader
    lock: FifoLock = field(default_factory=FifoLock)


class CudaBackend:
    """The `Backend` that runs a TensorRT engine. It owns `gpu`, and closes it.

    A frame is uploaded once. Only the motion of its cells and its detections are downloaded.
    """

    def __init__(
        self,
        spec: ModelSpec,
        size: Size,
        gpu: Gpu,
        load: Callable[[], SharedEngine],
        stopwatch: Stopwatch | None = None,
    ) -> None:
        self.fallbacks: list[str] = []
        self._spec = spec
        self._size = size
        self._gpu = gpu
        self._stopwatch = stopwatch or Stopwatch()
        self._slots: dict[int, list[int]] = {}  # the addresses of each slot's temporal features
        self._graphs: dict[PassSlots, Callable[[], None] | None] = {}  # None until the graph is recorded
        self._can_record = True
        try:
            with _setup_lock, gpu:
                self._shared = load()
                self._uploader = self._shared.uploader
                self._allocate()
        except BaseException:
            gpu.close()
            raise

    def _allocate(self) -> None:
        spec = self._spec
        gpu = self._gpu
        shapes = self._shared.engine.shapes
        max_regions = math.ceil(self._size[0] / CROP_STEP_PX) * math.ceil(self._size[1] / ROW_PX)
        self._host = {
            "regions": gpu.host_array((max_regions, 2, 4), np.int32),
            "changes": gpu.host_array((math.prod(grid_shape((MAX_SIDE_PX, MAX_SIDE_PX))),), np.uint8),
            LIMITS: gpu.host_array((3,), np.float32),
            DETECTIONS: gpu.host_array((spec.head.max_detections, 6), np.float32),
            COUNTS: gpu.host_array((2,), np.int32),
        }
        self._addresses = {name: gpu.allocate(array.nbytes) for name, array in self._host.items()}
        self._addresses |= {name: self._allocate_tensor(name) for name in (BOXES, SCORES)}
        self._image_tensors = [self._allocate_tensor(IMAGE) for _ in range(2 if spec.states else 1)]
        self._nms: DetectionNmsKernel | None = None
        if DETECTIONS not in shapes:
            sized = SizedHead.of_outputs(spec.head, self._size, shapes[BOXES], shapes[SCORES])
            self._nms = DetectionNmsKernel(sized, np.float32)
            self._workspace = gpu.allocate(workspace_bytes(sized))

    def _allocate_tensor(self, name: str) -> int:
        return self._gpu.allocate(4 * math.prod(self._shared.engine.shapes[name]))

    def load(self, image: ImageBuffer) -> ImageBuffer:
        return self._uploader.upload(image)

    def changes(self, image: ImageBuffer, earlier: ImageBuffer) -> np.ndarray:
        shape = grid_shape(image.size)
        cells = self._host["changes"][: math.prod(shape)]
        with self._gpu as gpu:
            launch_cell_changes(image, earlier, self._addresses["changes"], gpu.stream)
            gpu.download(cells, self._addresses["changes"])
            gpu.wait()
        return cells.reshape(shape).copy()

    def infer(
        self, canvas: Canvas, passes: Sequence[Pass], limits: Limits, heads: list[Heads] | None = None
    ) -> tuple[np.ndarray, int]:
        with self._stopwatch("preprocessing, network and NMS"), self._gpu as gpu:
            self._queue_images(canvas, passes, limits)
            pass_slots = tuple((read, write) for _, read, write in passes)
            with self._shared.lock:
                launch = self._launcher(pass_slots)
                launch()
                gpu.wait()
            if heads is not None:
                heads.append(self._download_heads())
        kept, cut = self._host[COUNTS].tolist()
        return self._host[DETECTIONS][:kept].copy(), cut

    def _queue_images(self, canvas: Canvas, passes: Sequence[Pass], limits: Limits) -> None:
        """Queue the preprocessing. Its arguments differ from canvas to canvas, so it stays outside the CUDA graph."""
        gpu = self._gpu
        regions = self._host["regions"][: len(canvas)]
        regions[:] = np.reshape(canvas, regions.shape)
        self._host[LIMITS][:] = limits
        gpu.upload(self._addresses["regions"], regions)
        gpu.upload(self._addresses[LIMITS], self._host[LIMITS])
        for tensor, (image, *_) in zip(self._image_tensors, passes, strict=False):
            kernel = PreprocessKernel(image, self._spec.normalisation)
            kernel.launch(self._addresses["regions"], len(canvas), tensor, self._size, gpu.stream)

    def _launcher(self, pass_slots: PassSlots) -> Callable[[], None]:
        """Return a function that queues the network and NMS.

        The first run with these slots is direct, so that TensorRT and the plugins set themselves up.
        The second records a CUDA graph, and every run from then on launches it.
        """
        queue = partial(self._queue_network, pass_slots)
        if pass_slots not in self._graphs:
            self._graphs[pass_slots] = None
            for slot in {slot for slots in pass_slots for slot in slots}.difference(self._slots):
                self._slots[slot] = [self._allocate_tensor(state.input) for state in self._spec.states]
        elif self._graphs[pass_slots] is None and self._can_record:
            try:
                with _setup_lock:
                    self._graphs[pass_slots] = self._gpu.record(queue)
            except Exception as error:  # a real fault shows again when the work is queued directly
                self._can_record = False
                self.fallbacks.append(f"running without CUDA graphs: {error}")
                log.warning("%s", self.fallbacks[-1])
        return self._graphs[pass_slots] or queue

    def _queue_network(self, pass_slots: PassSlots) -> None:
        addresses = self._addresses
        stream = self._gpu.stream
        for image, (read, write) in zip(self._image_tensors, pass_slots, strict=False):
            addresses[IMAGE] = image
            for state, earlier, now in zip(self._spec.states, self._slots[read], self._slots[write], strict=True):
                addresses[state.input] = earlier
                addresses[state.output] = now
            self._shared.engine.run(addresses, stream)
        if self._nms:
            inputs = addresses[BOXES], addresses[SCORES], addresses[LIMITS]
            outputs = addresses[DETECTIONS], addresses[COUNTS]
            self._nms.launch(inputs, outputs, self._workspace, stream)
        for name in (DETECTIONS, COUNTS):
            self._gpu.download(self._host[name], addresses[name])

    def _download_heads(self) -> Heads:
        boxes, scores = (np.empty(self._shared.engine.shapes[name][1:], np.float32) for name in (BOXES, SCORES))
        self._gpu.download(boxes, self._addresses[BOXES])
        self._gpu.download(scores, self._addresses[SCORES])
        self._gpu.wait()
        return boxes, scores

    def close(self) -> None:
        with _setup_lock, self._gpu:  # graphs, and perhaps the engine, are destroyed here
            self._graphs.clear()
            del self._shared
            self._gpu.close()
