"""Measure the CPU time of a 1080p frame on the GPU path, if the GPU's calls cost nothing: python -m benchmarks.host

One camera first runs on the CPU, and the results of its kernels and networks are recorded.
Eight cameras then run the GPU path on calls that do nothing, and are handed those results.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from statistics import fmean
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np

from drone_edge.core.frame import Frame, Timestamp
from drone_edge.core.image import ImageBuffer
from drone_edge.inference.scan import FOCUS_CANVAS
from drone_edge.inference.tensorrt.backend import COUNTS, DETECTIONS, LIMITS, CudaBackend
from drone_edge.inference.tensorrt.variant import Variant
from drone_edge.inference.tensorrt.worker import EngineWorker, Tensor
from drone_edge.model.file import load_model
from drone_edge.model.paired import EARLIER_IMAGE
from drone_edge.model.spec import IMAGE
from drone_edge.pipeline import Pipeline
from drone_edge.plugins import nvrtc
from drone_edge.synthetic import shapes
from drone_edge.synthetic.sky import backdrop, paste
from drone_edge.verification.evidence import INPUT_SHAPES, OUTPUT, OUTPUT_SHAPE
from drone_edge.verification.network import BATCH, VerifierRequest

SIZE = (1920, 1080)
FRAMES = 120
WARM_UP_FRAMES = 30
CAMERAS = 8
_CANVAS_SHAPE = (1, 1, *FOCUS_CANVAS[::-1])
_DETECTOR_SHAPES = {IMAGE: _CANVAS_SHAPE, EARLIER_IMAGE: _CANVAS_SHAPE, LIMITS: (), DETECTIONS: (), COUNTS: ()}
_VERIFIER_SHAPES = INPUT_SHAPES | {OUTPUT: OUTPUT_SHAPE}


def _nothing(*_: object) -> int:
    return 0


class FreeGpu(nullcontext[Any]):
    """A GPU whose calls do nothing."""

    stream = 0
    allocate = upload = download = wait = close = _nothing
    host_array = staticmethod(np.zeros)

    def __enter__(self) -> "FreeGpu":
        return self


def free_engine(tensor_shapes: dict[str, Any]) -> EngineWorker:
    """Return a worker whose engine does nothing."""
    tensors = {name: Tensor(0, shape, np.dtype(np.float32)) for name, shape in tensor_shapes.items()}
    engine = SimpleNamespace(gpu=FreeGpu(), tensors=tensors, fallbacks=[], launch=_nothing, close=_nothing)
    network: Any = SimpleNamespace(bind=lambda *_: engine)
    return EngineWorker(network, b"", Variant("fp16", plugins=True))


def drone_frames(drones: int) -> Iterator[Frame]:
    """Yield grey frames in which drones fly in a loose grid."""
    rng = np.random.default_rng(0)
    sky = backdrop(SIZE, rng)
    sprites = [shapes.draw(shapes.multirotor(rng), shapes.View(rng.uniform(0, 3), 0.3)) for _ in range(drones)]
    starts = [(200 + 280 * (index % 6), 120 + 160 * (index // 6)) for index in range(drones)]
    velocities = rng.uniform((-1, -0.3), (1, 0.3), (drones, 2))
    for number in range(FRAMES):
        image = sky.copy()
        for sprite, centre in zip(sprites, starts + velocities * number, strict=True):
            paste(image, sprite, centre, 24)
        buffer = replace(ImageBuffer.from_array(np.array(image.convert("L"))), device=1)
        yield Frame(buffer, number, Timestamp(number / 30, number / 30))


def intercept(pipeline: Pipeline, wrap: Callable[[Any], Any]) -> None:
    """Wrap each call that runs on a GPU."""
    backend = pipeline.detector._select_backend(SIZE)
    for name in ("changes", "infer", "track_crops", "preprocess"):
        setattr(backend, name, wrap(getattr(backend, name)))
    vars(pipeline.verifier_network)["run"] = wrap(pipeline.verifier_network.run)


def record(frames: list[Frame]) -> tuple[list[Any], float]:
    """Return the result of each call that would run on a GPU, and the mean number of tracks."""
    results = []

    def recorded(call: Any) -> Any:
        def run(*arguments: Any) -> Any:
            results.append(call(*arguments))
            return results[-1]

        return run

    with Pipeline(device="cpu") as pipeline:
        intercept(pipeline, recorded)
        tracks = [len(pipeline.process_frame(frame).tracks) for frame in frames]
    return results, fmean(tracks[WARM_UP_FRAMES:])


def replaying_pipeline(results: list[Any], verifier: EngineWorker) -> Pipeline:
    """Return a pipeline that makes each call on the GPU path, and then takes the recorded result."""
    remaining = iter(results)

    def replayed(call: Any) -> Any:
        def run(*arguments: Any) -> Any:
            call(*arguments)
            return next(remaining)

        return run

    pipeline = Pipeline(device="cpu")
    vars(pipeline.verifier_network)["run"] = VerifierRequest.for_engine(verifier).run
    intercept(pipeline, replayed)
    return pipeline


def host_ms(frames: list[Frame], results: list[Any]) -> float:
    """Return the process's CPU time for each frame, with each camera on a thread of its own."""
    spec = load_model().spec
    detector = free_engine(_DETECTOR_SHAPES)
    verifier = free_engine({name: (BATCH, *shape) for name, shape in _VERIFIER_SHAPES.items()})
    module = SimpleNamespace(launch=lambda *arguments: nvrtc.pack(arguments[4:]))
    replacements = {
        "inference.selector.ParallelCpuBackend": lambda _, __, watch, **___: CudaBackend(spec, detector, watch),
        "inference.tensorrt.backend.Gpu": FreeGpu,
        "inference.tensorrt.backend.shared_uploader": lambda: SimpleNamespace(upload=lambda image: image),
        "verification.network.Gpu": FreeGpu,
        "plugins.nvrtc.load": lambda *_, **__: module,
    }
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(patch(f"drone_edge.{name}", replacement))
        pipelines = [replaying_pipeline(results, verifier) for _ in range(CAMERAS)]
        threads = stack.enter_context(ThreadPoolExecutor(CAMERAS))

        def run(part: list[Frame]) -> float:
            started_s = time.process_time()
            list(threads.map(lambda pipeline: list(map(pipeline.process_frame, part)), pipelines))
            return 1000 * (time.process_time() - started_s) / (CAMERAS * len(part))

        run(frames[:WARM_UP_FRAMES])
        return run(frames[WARM_UP_FRAMES:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drones", type=int, nargs="+", default=[3, 30], choices=range(31), metavar="N")
    print("| Drones | Tracks | Host time for a frame, ms |\n|---|---|---|")
    for drones in parser.parse_args().drones:
        frames = list(drone_frames(drones))
        results, tracks = record(frames)
        print(f"| {drones} | {tracks:.1f} | {min(host_ms(frames, results) for _ in range(3)):.2f} |", flush=True)


if __name__ == "__main__":
    main()
