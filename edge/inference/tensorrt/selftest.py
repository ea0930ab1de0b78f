"""Run every kernel, and a model's engine, against their references on this machine's GPU."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.image import ImageBuffer
from drone_edge.core.options import Scan
from drone_edge.inference.scan import input_shape
from drone_edge.inference.tensorrt.detector_network import DetectorNetwork
from drone_edge.inference.tensorrt.gpu import Gpu
from drone_edge.inference.tensorrt.manager import EngineManager
from drone_edge.model.file import Model
from drone_edge.plugins.detection_nms import DetectionNmsKernel, detection_nms, workspace_bytes
from drone_edge.plugins.feature_diff import FeatureDiffKernel, feature_diff
from drone_edge.plugins.head import Head, Limits, SizedHead
from drone_edge.plugins.motion import cell_changes, launch_cell_changes
from drone_edge.plugins.preprocess import Normalisation, PreprocessKernel, Rect, Region, preprocess
from drone_edge.plugins.track_crops import launch_track_crops, track_crops

CheckResult = tuple[str, str | None]  # a check's name, and its problem if it has one


def check_kernels() -> list[CheckResult]:
    """Compare each kernel with its NumPy reference, on random input."""

    def run(check: Callable[[Gpu, np.random.Generator], None]) -> None:
        with closing(Gpu()) as gpu, gpu:
            check(gpu, np.random.default_rng(0))

    checks = {
        "preprocessing": _check_preprocessing,
        "motion": _check_motion,
        "track crops": _check_track_crops,
        "FeatureDiff": _check_feature_diff,
        "DetectionNMS": _check_nms,
    }
    return [_run_check(f"{name} kernel", run, check) for name, check in checks.items()]


def check_engine(model: Model, state_dir: Path) -> list[CheckResult]:
    """Compare the engine that a 1080p camera uses with ONNX Runtime. One is built if none is cached."""

    def run() -> None:
        network = DetectorNetwork(model, *input_shape(Scan.AUTO, (1920, 1080), model.spec))
        manager = EngineManager.acquire(network, state_dir, keeps_building=False)
        try:
            manager.wait()
            if not manager.engine:
                raise DroneEdgeError(manager.failure)
            network.check(manager.engine)
            if fallbacks := manager.fallbacks + manager.engine.fallbacks:
                raise DroneEdgeError("; ".join(fallbacks))
        finally:
            manager.release()

    return [_run_check("engine", run)]


def _run_check(name: str, check: Callable[..., None], *arguments: object) -> CheckResult:
    try:
        check(*arguments)
    except Exception as error:  # the errors of CUDA's libraries share no other base, and each must be reported
        return name, str(error) or repr(error)
    return name, None


def compare_preprocessing(gpu: Gpu, image: ImageBuffer) -> None:
    """Raise unless the kernel reads at `image.device` what the reference reads in `image.data`."""
    corner = Rect(image.width - 67, image.height - 65, 64, 64)
    whole = Rect(0, 0, *image.size)
    regions = [Region(corner, Rect(0, 0, 64, 64)), Region(whole, Rect(64, 0, 60, 28))]
    expected = np.empty((3, 64, 128), np.float32)
    preprocess(image, regions, Normalisation(), expected)
    out = gpu.allocate(expected.nbytes)
    device_regions = _to_device(gpu, np.array(regions, np.int32))
    PreprocessKernel(image, Normalisation()).launch(device_regions, len(regions), out, (128, 64), gpu.stream)
    _compare(gpu, out, expected)


def _check_preprocessing(gpu: Gpu, rng: np.random.Generator) -> None:
    compare_preprocessing(gpu, _random_image(gpu, rng))


def _check_motion(gpu: Gpu, rng: np.random.Generator) -> None:
    images = _random_image(gpu, rng), _random_image(gpu, rng)
    expected = cell_changes(*images)
    out = gpu.allocate(expected.nbytes)
    launch_cell_changes(*images, out, gpu.stream)
    _compare(gpu, out, expected)


def _check_track_crops(gpu: Gpu, rng: np.random.Generator) -> None:
    image = _random_image(gpu, rng)
    squares = np.array([(40.5, 30, 24), (146, 3, 61.3), (75, 35, 150)], np.float32)
    expected = track_crops(image, squares)
    out = gpu.allocate(expected.nbytes)
    launch_track_crops(image, _to_device(gpu, squares), len(squares), out, gpu.stream)
    _compare(gpu, out, expected, tolerance=0.05)


def _check_feature_diff(gpu: Gpu, rng: np.random.Generator) -> None:
    for dtype in (np.float32, np.float16):
        now, earlier = rng.normal(size=(2, 1, 8, 20, 31)).astype(dtype)
        expected = feature_diff(now, earlier, mean=False)
        inputs = _to_device(gpu, now), _to_device(gpu, earlier)
        out = gpu.allocate(expected.nbytes)
        FeatureDiffKernel(dtype, mean=False).launch(*inputs, out, now.shape, gpu.stream)
        _compare(gpu, out, expected)


def _check_nms(gpu: Gpu, rng: np.random.Generator) -> None:
    sized = SizedHead(Head("centre_size"), (640, 640), anchors=2000, classes=3)
    limits = Limits(0.9)
    boxes = np.vstack([rng.integers(0, 640, (2, 2000)), rng.integers(10, 80, (2, 2000))]).astype(np.float32)
    scores = rng.random((3, 2000), np.float32)
    inputs = [_to_device(gpu, array) for array in (boxes, scores, np.array(limits, np.float32))]
    outputs = gpu.allocate(24 * sized.head.max_detections), gpu.allocate(8)
    DetectionNmsKernel(sized, np.float32).launch(inputs, outputs, gpu.allocate(workspace_bytes(sized)), gpu.stream)
    _compare(gpu, outputs[0], detection_nms(boxes, scores, limits, sized)[0])


def _random_image(gpu: Gpu, rng: np.random.Generator) -> ImageBuffer:
    image = ImageBuffer(rng.integers(60, 160, 152 * 105, np.uint8), "NV12", 150, 70, (0, 152 * 70), (152, 152))
    return replace(image, device=_to_device(gpu, image.data))


def _to_device(gpu: Gpu, array: np.ndarray) -> int:
    address = gpu.allocate(array.nbytes)
    gpu.upload(address, array)
    gpu.wait()
    return address


def _compare(gpu: Gpu, address: int, expected: np.ndarray, tolerance: float = 1e-3) -> None:
    found = np.empty_like(expected, order="C")
    gpu.download(found, address)
    gpu.wait()
    if wrong := np.count_nonzero(~np.isclose(found, expected, atol=tolerance)):
        raise DroneEdgeError(f"{wrong} of {expected.size} values differ from the reference")
