"""The GPU back end: an engine between our kernels, on buffers that are allocated once."""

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
from drone_edge.inference.tensorrt.uploads import Uploads
from drone_edge.model.spec import BOXES, IMAGE, SCORES, ModelSpec, Size
from drone_edge.plugins.detection_nms import DetectionNmsKernel, workspace_bytes
from drone_edge.plugins.head import Limits, SizedHead
from drone_edge.plugins.motion import grid_shape, launch_cell_changes
from drone_edge.plugins.preprocess import PreprocessKernel

log = logging.getLogger(__name__)

# The tensors that an engine gains with the DetectionNMS plugin.
LIMITS, DETECTIONS, COUNTS = "limits", "detections", "counts"

Route = tuple[tuple[int, int], ...]  # the slots that each pass reads and writes

# TensorRT may wait for the whole GPU as it loads or drops an engine, which spoils a recording on any other thread.
_setting_up = threading.Lock()


class Engine(Protocol):
    shapes: dict[str, tuple[int, ...]]  # of every input and output, all with 4-byte elements

    def run(self, addresses: dict[str, int], stream: int) -> None:
        """Queue one inference."""


@dataclass
class SharedEngine:
    """Its weights and working memory exist once, so cameras take turns, a canvas at a time."""

    engine: Engine
    uploads: Uploads
    lock: FifoLock = field(default_factory=FifoLock)


class CudaBackend:
    """Owns `gpu`. A frame is uploaded once, and only its cells' changes and its detections come back."""

    def __init__(
        self,
        spec: ModelSpec,
        size: Size,
        gpu: Gpu,
        load: Callable[[], SharedEngine],
        stopwatch: Stopwatch | None = None,
    ) -> None:
        self.fallbacks: list[str] = []
        self._spec, self._size, self._gpu, self._stopwatch = spec, size, gpu, stopwatch or Stopwatch()
        self._slots: dict[int, list[int]] = {}
        self._replays: dict[Route, Callable[[], None] | None] = {}
        self._can_record = True
        try:
            with _setting_up, gpu:
                self._shared = load()
                self._uploads = self._shared.uploads
                self._allocate()
        except BaseException:
            gpu.close()
            raise

    def _allocate(self) -> None:
        spec, gpu, shapes = self._spec, self._gpu, self._shared.engine.shapes
        most_regions = math.ceil(self._size[0] / CROP_STEP_PX) * math.ceil(self._size[1] / ROW_PX)
        self._host = {
            "regions": gpu.host_array((most_regions, 2, 4), np.int32),
            "changes": gpu.host_array((math.prod(grid_shape((MAX_SIDE_PX, MAX_SIDE_PX))),), np.uint8),
            LIMITS: gpu.host_array((3,), np.float32),
            DETECTIONS: gpu.host_array((spec.head.max_detections, 6), np.float32),
            COUNTS: gpu.host_array((2,), np.int32),
        }
        self._at = {name: gpu.allocate(array.nbytes) for name, array in self._host.items()}
        self._at |= {name: self._tensor(name) for name in (BOXES, SCORES)}
        self._images = [self._tensor(IMAGE) for _ in range(2 if spec.states else 1)]
        self._nms: DetectionNmsKernel | None = None
        if DETECTIONS not in shapes:
            sized = SizedHead.of_outputs(spec.head, self._size, shapes[BOXES], shapes[SCORES])
            self._nms, self._workspace = DetectionNmsKernel(sized, np.float32), gpu.allocate(workspace_bytes(sized))

    def _tensor(self, name: str) -> int:
        return self._gpu.allocate(4 * math.prod(self._shared.engine.shapes[name]))

    def load(self, image: ImageBuffer) -> ImageBuffer:
        return self._uploads.upload(image)

    def changes(self, image: ImageBuffer, earlier: ImageBuffer) -> np.ndarray:
        shape = grid_shape(image.size)
        cells = self._host["changes"][: math.prod(shape)]
        with self._gpu as gpu:
            launch_cell_changes(image, earlier, self._at["changes"], gpu.stream)
            gpu.download(cells, self._at["changes"])
            gpu.wait()
        return cells.reshape(shape).copy()

    def infer(
        self, canvas: Canvas, passes: Sequence[Pass], limits: Limits, heads: list[Heads] | None = None
    ) -> tuple[np.ndarray, int]:
        with self._stopwatch("preprocessing, network and NMS"), self._gpu as gpu:
            self._queue_images(canvas, passes, limits)
            with self._shared.lock:
                self._launcher(tuple((read, write) for _, read, write in passes))()
                gpu.wait()
            if heads is not None:
                heads.append(self._download_heads())
        kept, cut = self._host[COUNTS].tolist()
        return self._host[DETECTIONS][:kept].copy(), cut

    def _queue_images(self, canvas: Canvas, passes: Sequence[Pass], limits: Limits) -> None:
        """What differs from canvas to canvas, and so stays outside the CUDA graph."""
        gpu, regions = self._gpu, self._host["regions"][: len(canvas)]
        regions[:], self._host[LIMITS][:] = np.reshape(canvas, regions.shape), limits
        gpu.upload(self._at["regions"], regions)
        gpu.upload(self._at[LIMITS], self._host[LIMITS])
        for tensor, (image, *_) in zip(self._images, passes, strict=False):
            kernel = PreprocessKernel(image, self._spec.normalisation)
            kernel.launch(self._at["regions"], len(canvas), tensor, self._size, gpu.stream)

    def _launcher(self, route: Route) -> Callable[[], None]:
        """A route first runs as it is, so that TensorRT and the plugins set themselves up. Then it is replayed."""
        queue = partial(self._queue_network, route)
        if route not in self._replays:
            self._replays[route] = None
            for slot in {slot for slots in route for slot in slots}.difference(self._slots):
                self._slots[slot] = [self._tensor(state.input) for state in self._spec.states]
        elif self._replays[route] is None and self._can_record:
            try:
                with _setting_up:
                    self._replays[route] = self._gpu.record(queue)
            except Exception as error:  # a real fault shows again when the work is queued as it is
                self._can_record = False
                self.fallbacks.append(f"running without CUDA graphs: {error}")
                log.warning("%s", self.fallbacks[-1])
        return self._replays[route] or queue

    def _queue_network(self, route: Route) -> None:
        at, stream = self._at, self._gpu.stream
        for image, (read, write) in zip(self._images, route, strict=False):
            at[IMAGE] = image
            for state, earlier, now in zip(self._spec.states, self._slots[read], self._slots[write], strict=True):
                at[state.input], at[state.output] = earlier, now
            self._shared.engine.run(at, stream)
        if self._nms:
            self._nms.launch((at[BOXES], at[SCORES], at[LIMITS]), (at[DETECTIONS], at[COUNTS]), self._workspace, stream)
        for name in (DETECTIONS, COUNTS):
            self._gpu.download(self._host[name], at[name])

    def _download_heads(self) -> Heads:
        boxes, scores = (np.empty(self._shared.engine.shapes[name][1:], np.float32) for name in (BOXES, SCORES))
        self._gpu.download(boxes, self._at[BOXES])
        self._gpu.download(scores, self._at[SCORES])
        self._gpu.wait()
        return boxes, scores

    def close(self) -> None:
        with _setting_up, self._gpu:  # graphs, and perhaps the engine, are destroyed here
            self._replays.clear()
            del self._shared
            self._gpu.close()
