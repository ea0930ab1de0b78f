import functools
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock, Mock

import numpy as np
import pytest

from drone_edge.core.image import ImageBuffer
from drone_edge.inference.detector import Detector
from drone_edge.inference.tensorrt import gpu as gpu_module
from drone_edge.inference.tensorrt import selftest, uploads
from drone_edge.inference.tensorrt.uploads import Uploader
from drone_edge.inference.tensorrt.worker import EngineWorker
from drone_edge.model.file import load_model
from drone_edge.plugins import motion
from drone_edge.plugins.feature_diff import FeatureDiffKernel
from drone_edge.synthetic.sky import SkyScene
from drone_edge.verification.crops import CpuCropper, cut_views
from tests.support import tensorrt_stand_in
from tests.support.device import from_device, to_device
from tests.support.host_cuda import HostGpu
from tests.support.media import wait_until
from tests.support.models import contrast_model, frame_of


def test_a_recording_does_nothing_until_replayed_and_then_reads_todays_memory(gpu):
    values, out = to_device(gpu, np.zeros(8, np.float32)), gpu.allocate(32)
    kernel, result = FeatureDiffKernel(np.float32, mean=True), gpu.host_array((8,), np.float32)

    def work():
        kernel.launch(values, values, out, (1, 8), gpu.stream)
        gpu.download(result, out)

    work()
    gpu.wait()
    result[:] = -1
    replay = gpu.record(work)
    gpu.wait()
    assert (result == -1).all()
    for level in (3, 5):
        gpu.upload(values, np.full(8, level, np.float32))
        replay()
        gpu.wait()
        assert (result == level).all()


@pytest.mark.parametrize("is_integrated", [True, False])
def test_a_frames_buffer_is_reused_only_once_no_view_of_it_is_left(gpu, is_integrated):
    gpu.is_integrated = is_integrated
    uploader = Uploader(gpu)
    first = uploader.upload(ImageBuffer.from_array(np.full((4, 6), 1, np.uint8)))
    address, view = first.device, first.components()[0][1][1:]
    assert uploader.upload(first) is first
    del first
    second = uploader.upload(ImageBuffer.from_array(np.full((4, 6), 2, np.uint8)))
    assert second.device != address and (view == 1).all()
    del view
    third = uploader.upload(ImageBuffer.from_array(np.full((2, 6), 3, np.uint8)))
    assert third.device == address
    assert from_device(gpu, address, 12, np.uint8).tolist() == third.data.tolist() == [3] * 12


def test_cameras_that_start_together_share_one_uploader(monkeypatch):
    tensorrt_stand_in.install(monkeypatch, HostGpu)
    monkeypatch.setattr(uploads, "Gpu", lambda: time.sleep(0.1))
    with ThreadPoolExecutor(8) as cameras:
        assert len(set(cameras.map(lambda _: uploads.shared_uploader(), range(8)))) == 1


def test_requests_that_wait_together_share_one_wait_for_the_gpu_and_one_failure(monkeypatch):
    engine, queued, busy = MagicMock(), [], threading.Event()
    engine.gpu.wait.side_effect = lambda: queued.append("wait") or busy.wait(60)
    engine.gpu.__exit__.return_value = False
    worker = EngineWorker(MagicMock(bind=lambda *_: engine), b"", None)
    with ThreadPoolExecutor(8) as cameras:
        first = cameras.submit(worker.run, MagicMock(queue=lambda _: queued.append("first")))
        wait_until(lambda: "wait" in queued)
        others = [cameras.submit(worker.run, MagicMock(queue=lambda _: queued.append("other"))) for _ in range(7)]
        wait_until(lambda: worker._inbox.qsize() == 7)
        busy.set()
        assert [future.result() for future in (first, *others)] == [None] * 8
    assert queued == ["first", "wait", *["other"] * 7, "wait"]
    with pytest.raises(ZeroDivisionError):
        worker.run(MagicMock(queue=lambda _: 1 / 0))


def test_eight_cameras_of_different_sizes_share_one_engine_and_not_their_history(make_gpu, monkeypatch, tmp_path):
    gpus = tensorrt_stand_in.install(monkeypatch, make_gpu)
    scenes = [SkyScene((400 + 16 * camera, 300 - 4 * camera)) for camera in range(8)]

    def watch(scene, **options):
        detector = Detector(load_model(), scan="focus", state_dir=tmp_path, **options)
        return detector, [detector.detect(frame_of(scene.render(4 + n / 30), n)).rows for n in range(4)][-1]

    with ThreadPoolExecutor(8) as threads:
        detectors, found = zip(*threads.map(lambda scene: watch(scene, device="gpu"), scenes), strict=True)
    assert len({detector._selector._engine for detector in detectors}) == len(tensorrt_stand_in.builds(tmp_path)) == 1
    for scene, detector, rows in zip(scenes, detectors, found, strict=True):
        alone, expected = watch(scene, device="gpu")
        alone.close()
        assert len(expected) and not detector.fallbacks
        np.testing.assert_array_equal(rows, expected)
        detector.close()
    wait_until(lambda: sum(bool(gpu._allocations) for gpu in gpus) == 1)  # only the frames' buffers are left


def test_a_graph_that_cannot_be_recorded_is_reported_and_done_without(monkeypatch, tmp_path):
    tensorrt_stand_in.install(monkeypatch, HostGpu)
    monkeypatch.setattr(HostGpu, "record", lambda *_: 1 / 0)
    pixels = np.full((64, 64), 100, np.uint8)
    pixels[30:33, 30:33] = 250
    with Detector(contrast_model(), device="gpu", state_dir=tmp_path) as detector:
        assert [len(detector.detect(frame_of(pixels, number))) for number in range(3)] == [1, 1, 1]
        assert detector.fallbacks == ["running without CUDA graphs: division by zero"]


def test_the_self_test_passes_good_kernels_and_names_a_bad_one(make_gpu, monkeypatch):
    tensorrt_stand_in.install(monkeypatch, make_gpu)
    assert [problem for _, problem in selftest.check_kernels()] == [None] * 5
    monkeypatch.setattr(selftest, "cell_changes", lambda *images: motion.cell_changes(*images) + 1)
    assert dict(selftest.check_kernels())["motion kernel"] == "50 of 50 values differ from the reference"


def test_the_self_test_checks_the_engine_through_its_graph(make_gpu, monkeypatch, tmp_path):
    tensorrt_stand_in.install(monkeypatch, make_gpu)
    assert selftest.check_engine(load_model(), tmp_path) == [("engine", None)]
    for launch, kernel in (("launch_cell_changes", "motion"), ("launch_track_crops", "track crops")):
        with monkeypatch.context() as patch:
            patch.setattr(f"drone_edge.inference.tensorrt.backend.{launch}", lambda *_: None)
            ((_, problem),) = selftest.check_engine(load_model(), tmp_path)
        assert problem == f"the {kernel} kernel differs from its reference"
    monkeypatch.setattr(make_gpu, "record", lambda *_: lambda: None)
    ((_, problem),) = selftest.check_engine(load_model(), tmp_path)
    assert "differ from ONNX Runtime's" in problem


def test_the_verifiers_views_are_the_same_from_the_gpu(make_gpu, monkeypatch, tmp_path):
    tensorrt_stand_in.install(monkeypatch, make_gpu)
    frame = frame_of(np.random.default_rng(0).integers(255, size=(130, 200, 3), dtype=np.uint8), 0)
    boxes = [(90, 60, 104, 70), (-5, -5, 20, 20), (100, 20, 220, 150)]
    with Detector(contrast_model(), device="gpu", state_dir=tmp_path) as detector:
        views = cut_views(boxes, frame.image.size, detector.prepare(frame, []))
    np.testing.assert_allclose(views, cut_views(boxes, frame.image.size, CpuCropper(frame.image)), atol=0.05)


def test_no_engine_is_dropped_while_a_graph_is_recorded():
    closed = threading.Event()
    old = [EngineWorker(MagicMock(bind=lambda *_: MagicMock(close=closed.set)), b"", None)]

    def bind_as_another_is_dropped(*_):
        old.clear()
        assert not closed.wait(0.2)
        return MagicMock()

    EngineWorker(MagicMock(bind=bind_as_another_is_dropped), b"", None)
    assert closed.wait(60)


EXIT_WHILE_DROPPING = """
import threading, time, types
from drone_edge.inference.tensorrt.worker import EngineWorker
from unittest.mock import MagicMock

closing = threading.Event()
engine = MagicMock(close=lambda: closing.set() or time.sleep(0.5) or print("closed", flush=True))
EngineWorker(types.SimpleNamespace(bind=lambda *_: engine), b"", None)
closing.wait()
"""


def test_a_program_does_not_exit_while_its_engine_is_being_dropped():
    assert subprocess.check_output([sys.executable, "-c", EXIT_WHILE_DROPPING], text=True) == "closed\n"


def test_cameras_that_start_together_retain_the_context_once(monkeypatch):
    pycuda = Mock()  # a MagicMock makes its __str__ on first use, which is not thread-safe
    pycuda.driver.init = lambda: time.sleep(0.1)  # a slow start, so that the threads overlap
    monkeypatch.setitem(sys.modules, "pycuda", pycuda)
    monkeypatch.setattr(gpu_module, "_primary_context", functools.cache(gpu_module._primary_context.__wrapped__))
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: gpu_module.Gpu(), range(3)))
    pycuda.driver.Device(0).retain_primary_context.assert_called_once()
