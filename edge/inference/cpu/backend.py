"""The CPU back end: ONNX Runtime between the kernels' NumPy references."""

import os
from collections import defaultdict
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
import onnxruntime

from drone_edge.core.errors import InputError
from drone_edge.core.image import ImageBuffer
from drone_edge.inference.backend import Heads, Pass
from drone_edge.inference.scan import Canvas
from drone_edge.inference.stopwatch import Stopwatch
from drone_edge.model.file import Model
from drone_edge.model.spec import IMAGE, Size
from drone_edge.plugins.detection_nms import detection_nms
from drone_edge.plugins.head import Limits, SizedHead
from drone_edge.plugins.motion import cell_changes
from drone_edge.plugins.preprocess import preprocess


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


# One for each model and number of threads, whatever the number of cameras and frame sizes.
_sessions: WeakKeyDictionary[Model, dict[int | None, onnxruntime.InferenceSession]] = WeakKeyDictionary()


class CpuBackend:
    """The `Backend` that runs a model with ONNX Runtime."""

    def __init__(
        self, model: Model, size: Size, stopwatch: Stopwatch | None = None, threads: int | None = None
    ) -> None:
        spec = model.spec
        self.fallbacks: list[str] = []
        self._spec = spec
        self._stopwatch = stopwatch or Stopwatch()
        zeros = {name: np.zeros(shape, np.float32) for name, shape in spec.input_shapes(size).items()}
        try:
            sessions = _sessions.setdefault(model, {})
            self._session = sessions.get(threads) or open_session(model.data, threads)
            sessions[threads] = self._session
            boxes, scores, *_ = self._session.run(spec.outputs, zeros)
            self.sized_head = SizedHead.of_outputs(spec.head, size, boxes.shape, scores.shape)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise InputError(f"the model cannot run at {size[0]}x{size[1]}: {error}") from None
        if self.sized_head.classes != len(spec.labels):
            raise InputError(f"the model scores {self.sized_head.classes} classes but names {len(spec.labels)}")
        self._image = zeros.pop(IMAGE)
        self._slots: dict[int, dict[str, np.ndarray]] = defaultdict(lambda: zeros)

    def load(self, image: ImageBuffer) -> ImageBuffer:
        return image

    def changes(self, image: ImageBuffer, earlier: ImageBuffer) -> np.ndarray:
        return cell_changes(image, earlier)

    def infer(
        self, canvas: Canvas, passes: Sequence[Pass], limits: Limits, heads: list[Heads] | None = None
    ) -> tuple[np.ndarray, int]:
        spec = self._spec
        stopwatch = self._stopwatch
        for image, read, write in passes:
            with stopwatch("preprocessing"):
                preprocess(image, canvas, spec.normalisation, self._image[0])
            with stopwatch("network"):
                boxes, scores, *features = self._session.run(spec.outputs, self._slots[read] | {IMAGE: self._image})
            self._slots[write] = {state.input: array for state, array in zip(spec.states, features, strict=True)}
        if heads is not None:
            heads.append((boxes[0], scores[0]))
        with stopwatch("NMS"):
            return detection_nms(boxes[0], scores[0], limits, self.sized_head)

    def close(self) -> None:
        self._slots.clear()
