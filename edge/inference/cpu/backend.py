"""The CPU back end: ONNX Runtime between the kernels' NumPy references."""

import os
import threading
from collections import defaultdict
from collections.abc import Sequence
from weakref import WeakValueDictionary

import numpy as np
import onnxruntime

from drone_edge.core.errors import InputError
from drone_edge.core.image import ImageBuffer
from drone_edge.inference.backend import CanvasOutput, Heads, Pass
from drone_edge.inference.scan import Canvas
from drone_edge.inference.stopwatch import Stopwatch
from drone_edge.model.file import Model
from drone_edge.model.paired import EARLIER_IMAGE, pair_frames
from drone_edge.model.spec import BOXES, IMAGE, SCORES, Size
from drone_edge.plugins.detection_nms import detection_nms
from drone_edge.plugins.head import Limits, SizedHead
from drone_edge.plugins.motion import cell_changes
from drone_edge.plugins.preprocess import Normalisation, Region, preprocess
from drone_edge.plugins.track_crops import track_crops

# Cameras that run the same network share its session, for as long as any of them is open.
_sessions: WeakValueDictionary[tuple[str, bool, int | None], onnxruntime.InferenceSession] = WeakValueDictionary()
_sessions_lock = threading.Lock()


def cores() -> int:
    """Return the number of CPU cores that this process may use."""
    return len(os.sched_getaffinity(0))


def open_session(data: bytes, threads: int | None = None) -> onnxruntime.InferenceSession:
    """Open an ONNX Runtime session on the CPU. By default it uses every core."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # failures arrive as exceptions
    options.intra_op_num_threads = threads or cores()
    # A worker that spins between frames takes a core from the decoder.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Q/DQ nodes then round as written, as in TensorRT, and are not swapped for kernels that saturate on some CPUs.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])


def preprocessed(image: ImageBuffer, regions: Sequence[Region], normalisation: Normalisation, size: Size) -> np.ndarray:
    """Return new planes of this size, filled by `preprocess`."""
    planes = np.empty((normalisation.channels, *size[::-1]), np.float32)
    preprocess(image, regions, normalisation, planes)
    return planes


class CpuBackend:
    """The `Backend` that runs a model with ONNX Runtime. With `is_paired`, each canvas must have two passes."""

    def __init__(
        self,
        model: Model,
        size: Size,
        stopwatch: Stopwatch | None = None,
        threads: int | None = None,
        *,
        is_paired: bool = False,
    ) -> None:
        spec = self._spec = model.spec
        self._stopwatch = stopwatch or Stopwatch()
        self._is_paired = is_paired
        self._outputs = [BOXES, SCORES] if is_paired else spec.outputs
        shapes = spec.input_shapes(size)
        shapes[EARLIER_IMAGE] = shapes[IMAGE]
        try:
            self._session = _shared_session(model, is_paired, threads)
            self._inputs = {item.name: np.zeros(shapes[item.name], np.float32) for item in self._session.get_inputs()}
            boxes, scores, *_ = self._session.run(self._outputs, self._inputs)
            self.sized_head = SizedHead.of_outputs(spec.head, size, boxes.shape, scores.shape)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise InputError(f"the model cannot run at {size[0]}x{size[1]}: {error}") from None
        if self.sized_head.classes != len(spec.labels):
            raise InputError(f"the model scores {self.sized_head.classes} classes but names {len(spec.labels)}")
        self._slots: dict[int, dict[str, np.ndarray]] = defaultdict(dict)

    def load(self, image: ImageBuffer) -> ImageBuffer:
        return image

    def changes(self, image: ImageBuffer, earlier: ImageBuffer) -> np.ndarray:
        return cell_changes(image, earlier)

    def infer(
        self,
        canvases: Sequence[Canvas],
        passes: Sequence[Sequence[Pass]],
        limits: Limits,
        heads: list[Heads] | None = None,
    ) -> list[CanvasOutput]:
        outputs = []
        for canvas, canvas_passes in zip(canvases, passes, strict=True):
            boxes, scores = (self._run_paired if self._is_paired else self._run_in_turn)(canvas, canvas_passes)
            if heads is not None:
                heads.append((boxes, scores))
            with self._stopwatch("NMS"):
                outputs.append(detection_nms(boxes, scores, limits, self.sized_head))
        return outputs

    def track_crops(self, image: ImageBuffer, squares: np.ndarray) -> np.ndarray:
        return track_crops(image, squares)

    preprocess = staticmethod(preprocessed)

    def close(self) -> None:
        self._slots.clear()

    def _run_paired(self, canvas: Canvas, passes: Sequence[Pass]) -> Heads:
        earlier, now = passes
        self._fill(EARLIER_IMAGE, earlier.image, canvas)
        self._fill(IMAGE, now.image, canvas)
        with self._stopwatch("network"):
            boxes, scores = self._session.run(self._outputs, self._inputs)
        return boxes[0], scores[0]

    def _run_in_turn(self, canvas: Canvas, passes: Sequence[Pass]) -> Heads:
        for image, read, write in passes:
            self._fill(IMAGE, image, canvas)
            with self._stopwatch("network"):
                boxes, scores, *features = self._session.run(self._outputs, self._inputs | self._slots[read])
            self._slots[write] = {state.input: array for state, array in zip(self._spec.states, features, strict=True)}
        return boxes[0], scores[0]

    def _fill(self, name: str, image: ImageBuffer, canvas: Canvas) -> None:
        with self._stopwatch("preprocessing"):
            preprocess(image, canvas, self._spec.normalisation, self._inputs[name][0])


def _shared_session(model: Model, is_paired: bool, threads: int | None) -> onnxruntime.InferenceSession:
    key = model.digest, is_paired, threads
    with _sessions_lock:
        if (session := _sessions.get(key)) is None:
            data = model.data
            if is_paired:
                pair_frames(graph := model.graph(), model.spec)
                data = graph.SerializeToString()
            session = _sessions[key] = open_session(data, threads)
        return session
