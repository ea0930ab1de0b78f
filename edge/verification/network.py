"""Run the verifier's network on a batch of tracks: on the GPU if the detector is there, and otherwise on the CPU."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import onnx

from drone_edge.core.errors import DroneEdgeError
from drone_edge.inference.cpu.backend import open_session
from drone_edge.inference.detector import Detector
from drone_edge.inference.selector import ON_CPU
from drone_edge.inference.tensorrt.gpu import Gpu
from drone_edge.inference.tensorrt.manager import EngineManager
from drone_edge.inference.tensorrt.network import Alternatives
from drone_edge.inference.tensorrt.variant import Variant
from drone_edge.inference.tensorrt.worker import BoundEngine, EngineWorker
from drone_edge.verification.evidence import INPUT_SHAPES, OUTPUT
from drone_edge.verification.file import VerifierFile

BATCH = 8  # the most tracks in one run
_TOLERANCE = 0.1  # of a log-probability

Inputs = Mapping[str, np.ndarray]


class VerifierNetwork:
    """A verifier as a network for TensorRT. It stays in FP32, since it takes logarithms of small differences."""

    name = "verifier"

    def __init__(self, file: VerifierFile) -> None:
        self.digest = file.digest
        self._data = file.data

    def variants(self, tensorrt_version: str) -> list[Alternatives]:
        return [[[Variant("fp32", plugins=False)]]]

    def graph(self, variant: Variant) -> onnx.ModelProto:
        model = onnx.load_from_string(self._data)
        for tensor in (*model.graph.input, *model.graph.output):
            tensor.type.tensor_type.shape.dim[0].dim_value = BATCH
        del model.graph.value_info[:]
        return model

    def bind(self, plan: bytes, variant: Variant) -> BoundEngine:
        return BoundEngine(plan, variant)

    def check(self, engine: EngineWorker) -> None:
        inputs = random_inputs()
        with closing(VerifierRequest.for_engine(engine)) as request:
            error = np.abs(request.run(inputs) - open_session(self._data, threads=1).run(None, inputs)[0]).max()
        if not error <= _TOLERANCE:
            raise DroneEdgeError(f"its logits differ from ONNX Runtime's by {error:.2f}")


def random_inputs() -> Inputs:
    """Return one batch of plausible inputs, which is always the same."""
    rng = np.random.default_rng(0)
    ranges = {"crops": (60, 200), "views": (100, 140), "path": (-3, 3), "facts": (1, 9), "scores": (0, 0.3)}
    inputs = {
        name: rng.uniform(*ranges.get(name, (-4, 0)), (BATCH, *shape)).astype(np.float32)
        for name, shape in INPUT_SHAPES.items()
    }
    path = inputs["path"] = inputs["path"].cumsum(axis=1)
    path[..., 0] = np.arange(path.shape[1]) / 10
    path[..., 3] = 0
    path -= path[:, -1:]
    path[..., 4] = rng.uniform(2, 30, (BATCH, 1))
    return inputs


@dataclass
class VerifierRequest:
    """One camera's page-locked inputs and output, which it uses for each run."""

    engine: EngineWorker
    gpu: Gpu
    arrays: dict[str, np.ndarray]

    @classmethod
    def for_engine(cls, engine: EngineWorker) -> "VerifierRequest":
        with Gpu() as gpu:
            arrays = {name: gpu.host_array(tensor.shape, tensor.dtype) for name, tensor in engine.tensors.items()}
        for array in arrays.values():
            array.fill(0)
        return cls(engine, gpu, arrays)

    def run(self, inputs: Inputs) -> np.ndarray:
        """Return the evidence of up to `BATCH` tracks. The other rows keep earlier inputs, and are ignored."""
        tracks = len(inputs["crops"])
        for name, rows in inputs.items():
            self.arrays[name][:tracks] = rows
        self.engine.run(self)
        return self.arrays[OUTPUT][:tracks].copy()

    def queue(self, engine: BoundEngine) -> None:
        for name in INPUT_SHAPES:
            engine.gpu.upload(engine.tensors[name].address, self.arrays[name])
        engine.launch()
        engine.gpu.download(self.arrays[OUTPUT], engine.tensors[OUTPUT].address)

    def close(self) -> None:
        self.gpu.close()


class VerifierRunner:
    """Runs the verifier for one camera. The CPU does so until the verifier's own engine is ready."""

    def __init__(self, file: VerifierFile) -> None:
        self.file = file
        self._manager: EngineManager | None = None
        self._request: VerifierRequest | None = None

    @property
    def runtime(self) -> str:
        return "TensorRT, FP32" if self._manager and self._manager.engine else ON_CPU

    def follow(self, detector: Detector) -> None:
        """Start to load the engine once the detector is on the GPU. It is built only where engines build unattended."""
        if self._manager is None and detector.is_on_gpu:
            builds = detector.builds_in_background
            self._manager = EngineManager.acquire(
                VerifierNetwork(self.file), detector.options.state_dir, keeps_building=builds, may_build=builds
            )

    def run(self, inputs: Inputs) -> np.ndarray:
        """Return the evidence of up to `BATCH` tracks."""
        engine = self._manager.engine if self._manager else None
        if engine is None:
            return self.file.session.run(None, inputs)[0]
        self._request = self._request or VerifierRequest.for_engine(engine)
        return self._request.run(inputs)

    def close(self) -> None:
        if self._request:
            self._request.close()
        if self._manager:
            self._manager.release()
        self._request = None
        self._manager = None
