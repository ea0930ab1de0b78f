import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from drone_edge.core.detections import centres
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.inference.detector import Detector
from drone_edge.inference.tensorrt import system
from drone_edge.inference.tensorrt.detector_network import DetectorNetwork
from drone_edge.inference.tensorrt.variant import Variant
from drone_edge.model.file import Model, load_model
from drone_edge.synthetic.sky import SkyScene
from tests.support import tensorrt_stand_in
from tests.support.models import bright_box_model, frame_of

SCENE = SkyScene((700, 300))
FRAMES = [frame_of(SCENE.render(4 + number / 30), number) for number in range(12)]


def on_cpu(frames, **options):
    with Detector(load_model(), device="cpu", **options) as detector:
        return [detector.detect(frame).rows for frame in frames]


# Under focus, FP16's rounding would move a crop by a pixel, and so change what the model sees.
@pytest.mark.parametrize(("scan", "precision"), [("whole", "fp16"), ("tiles", "fp16"), ("focus", "fp32")])
@pytest.mark.parametrize("plugins", [True, False], ids=["plugins", "plugin-free"])
def test_gpu_detector_equals_the_cpu_one_from_any_thread(make_gpu, monkeypatch, tmp_path, scan, precision, plugins):
    gpus = tensorrt_stand_in.install(monkeypatch, make_gpu)
    monkeypatch.setattr(DetectorNetwork, "variants", lambda *_: [[[Variant(precision, plugins)]]])

    def on_a_new_thread(work):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(work).result()

    detector = on_a_new_thread(lambda: Detector(load_model(), scan=scan, device="gpu", state_dir=tmp_path))
    found = [on_a_new_thread(partial(detector.detect, frame)) for frame in FRAMES[:6]]
    buffers = len(gpus[-1]._allocations)
    found += on_a_new_thread(lambda: [detector.detect(frame) for frame in FRAMES[6:]])
    assert len(gpus[-1]._allocations) == buffers
    on_a_new_thread(detector.close)
    assert not gpus[-1]._allocations
    assert detector.runtime == f"TensorRT, {precision.upper()} {'with' if plugins else 'without'} plugins"
    assert not any("CUDA graphs" in reason for reason in detector.fallbacks)
    for detections, expected in zip(found, on_cpu(FRAMES, scan=scan), strict=True):
        assert len(expected) >= 3
        nearest = np.abs(detections.rows[:, None] - expected).sum(axis=2).argmin(axis=1)
        assert sorted(nearest) == list(range(len(expected)))
        assert (np.abs(detections.rows - expected[nearest]) < (0.5, 0.5, 0.5, 0.5, 0.02, 0.5)).all()


@pytest.mark.parametrize("times_s", [np.linspace(4, 4.2, 7), [6.5] * 7, [6.5]], ids=["moving", "hovering", "photo"])
def test_starter_finds_the_drone_and_calls_nothing_else_one(times_s):
    rows = on_cpu(frame_of(SCENE.render(time_s), number) for number, time_s in enumerate(times_s))[-1]
    np.testing.assert_allclose(centres(rows[rows[:, 5] == 0, :4]), [SCENE.drone_centre(times_s[-1])], atol=4)


def test_a_new_frame_size_starts_afresh():
    other = [frame_of(SkyScene((320, 256)).render(6), 3)]
    np.testing.assert_array_equal(on_cpu(FRAMES[:3] + other)[-1], on_cpu(other)[0])


def test_reaching_a_limit_is_reported():
    starter = load_model()
    spec = starter.spec.model_copy(update={"head": replace(starter.spec.head, max_detections=2)})
    assert Detector(Model.from_graph(starter.graph(), spec), device="cpu").detect(FRAMES[0]).is_truncated
    assert not Detector(starter, device="cpu").detect(FRAMES[0]).is_truncated


def test_a_jetson_without_tensorrt_says_that_it_runs_on_the_cpu(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(system, "is_jetson", lambda: True)
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    detector = Detector(load_model(), state_dir=tmp_path)
    assert len(detector.detect(FRAMES[0]))
    assert detector.fallbacks[0].startswith("running on the CPU: TensorRT cannot use a GPU here")
    assert "install tensorrt" in caplog.text
    with pytest.raises(DroneEdgeError, match="TensorRT cannot use a GPU here"):
        Detector(load_model(), device="gpu", state_dir=tmp_path).detect(FRAMES[0])


def test_labels_must_match_the_scores():
    with pytest.raises(InputError, match="scores 1 classes but names 2"):
        Detector(bright_box_model(labels=("drone", "bird")), device="cpu").detect(FRAMES[0])
