"""The whole GPU path for eight 1080p cameras, with the stand-in engine. With `-s`, it prints the frames a second."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from drone_edge import Pipeline
from drone_edge.core.frame import Frame, Timestamp
from drone_edge.core.image import ImageBuffer
from drone_edge.inference.tensorrt.gpu import Gpu
from drone_edge.synthetic.sky import SkyScene
from tests.support import tensorrt_stand_in
from tests.support.media import wait_until

CAMERAS = 8
WIDTH, HEIGHT = 1920, 1080
FRAMES = 75


def nv12_frames():
    scene = SkyScene((WIDTH, HEIGHT))
    for number in range(FRAMES):
        data = np.full(WIDTH * HEIGHT * 3 // 2, 128, np.uint8)
        data[: WIDTH * HEIGHT] = scene.render(4 + number / 30)[..., 1].ravel()
        image = ImageBuffer(data, "NV12", WIDTH, HEIGHT, (0, WIDTH * HEIGHT), (WIDTH, WIDTH))
        yield Frame(image, number, Timestamp(number / 30, 0))


def watch(pipeline, frames):
    """Return the boxes of the alerts that are open at the end."""
    pipeline.reset()
    for frame in frames:
        result = pipeline.process_frame(frame)
    return [alert.box for alert in result.open_alerts]


def is_ready(pipeline, frames):
    watch(pipeline, frames[:1])
    return pipeline.verifier_network.runtime.startswith("TensorRT") and not pipeline.detector.building


@pytest.mark.gpu
@pytest.mark.timeout(600)
def test_each_camera_alerts_as_it_does_on_the_cpu(monkeypatch, tmp_path):
    tensorrt_stand_in.install(monkeypatch, Gpu)
    frames = list(nv12_frames())
    with Pipeline(device="cpu") as pipeline:
        expected = watch(pipeline, frames)
    assert len(expected) == 1

    with ExitStack() as stack, ThreadPoolExecutor(CAMERAS) as threads:
        pipelines = [
            stack.enter_context(Pipeline(state_dir=tmp_path, builds_in_background=True)) for _ in range(CAMERAS)
        ]
        wait_until(lambda: time.sleep(1) or all(is_ready(pipeline, frames) for pipeline in pipelines), 400)
        monkeypatch.setattr(tensorrt_stand_in.Engine, "busy_s", 0)
        started_s = time.perf_counter()
        alerts = list(threads.map(watch, pipelines, [frames] * CAMERAS))
        seconds = time.perf_counter() - started_s
        assert all(pipeline.detector.is_on_gpu and not pipeline.detector.fallbacks for pipeline in pipelines)
    busy_s = tensorrt_stand_in.Engine.busy_s
    print(f"{CAMERAS * FRAMES / seconds:.0f} frames a second; the stand-ins ran for {busy_s:.2f} s of {seconds:.2f} s")
    np.testing.assert_allclose(alerts, [expected] * CAMERAS, atol=2)
