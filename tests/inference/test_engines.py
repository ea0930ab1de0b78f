"""Finding, keeping and loading the fastest engine, with stand-ins for TensorRT and the GPU."""

import signal
import sys
import threading
import zipfile
from contextlib import ExitStack

import pytest

from drone_edge.core import backoff
from drone_edge.inference.detector import Detector
from drone_edge.inference.tensorrt import build_process, cache, manager, system
from drone_edge.inference.tensorrt.cache import BuiltEngine, EngineCache
from drone_edge.inference.tensorrt.detector_network import DetectorNetwork
from drone_edge.inference.tensorrt.manager import EngineManager
from drone_edge.inference.tensorrt.search import EngineSearch
from drone_edge.inference.tensorrt.variant import Variant
from drone_edge.model.file import load_model
from tests.support import tensorrt_stand_in
from tests.support.host_cuda import HostGpu
from tests.support.media import wait_until
from tests.support.models import contrast_model, quantised
from tests.support.tensorrt_stand_in import builds

NETWORK = DetectorNetwork(contrast_model(), (64, 64), is_paired=False)
FP16 = ["FP16 without plugins", "FP16 with plugins"]
FP32 = ["FP32 without plugins", "FP32 with plugins"]


@pytest.fixture
def acquire(monkeypatch, tmp_path):
    monkeypatch.setattr(backoff, "DELAYS_S", (0.01,))
    with ExitStack() as stack:

        def acquired(keeps_building=False):
            found = EngineManager.acquire(NETWORK, tmp_path, keeps_building=keeps_building)
            stack.callback(lambda: found._users and found.release())
            found.wait()
            return found

        yield acquired


def search_all(network, state_dir):
    search = EngineSearch(network, state_dir)
    while search.build_next(threading.Event()):
        pass
    return search


def test_int8_is_kept_only_if_it_is_faster_and_plugins_win_a_tie(monkeypatch, tmp_path):
    tensorrt_stand_in.install(monkeypatch, HostGpu, faults={"INT8": "slow"})
    model = quantised(load_model(), 0.047)  # at 0.1, some grey levels lie between two steps, and FP16 moves them
    search = search_all(DetectorNetwork(model, (256, 160), is_paired=True), tmp_path)
    assert builds(tmp_path) == [*FP16, "INT8+FP16 without plugins", "INT8+FP16 with plugins"]
    assert (str(search.cache.read_engine().variant), search.failures()) == ("FP16 with plugins", [])
    assert [record.inference_ms for record in search.cache.records().values()] == pytest.approx([1, 1, 2, 2])


def test_a_faster_int8_engine_wins_and_a_wrong_one_never_does(monkeypatch, tmp_path):
    tensorrt_stand_in.install(monkeypatch, HostGpu, "11.4.0", {"INT8 with ": "garbage", "FP16": "slow"})
    search = search_all(DetectorNetwork(quantised(load_model()), (256, 160), is_paired=False), tmp_path)
    assert str(search.cache.read_engine().variant) == "INT8 without plugins"
    assert search.failures()[0].startswith("no engine in INT8 with plugins: its scores")


def test_when_every_build_fails_each_is_tried_once_for_eight_cameras_and_its_log_is_kept(monkeypatch, tmp_path):
    # Imported here, because `scripts/gpu-check` collects this file on a machine that has no MQTT client.
    from drone_edge.config.settings import Settings
    from drone_edge.fleet.doctor.support import write_support_archive

    tensorrt_stand_in.install(monkeypatch, HostGpu, faults={"": "error"})
    for _start in range(2):
        with ExitStack() as stack:
            for _camera in range(8):
                detector = stack.enter_context(Detector(NETWORK.model, state_dir=tmp_path))
                assert len(detector([[100] * 64] * 30 + [[250] * 64] * 34))
                assert detector.runtime == "ONNX Runtime, CPU"
                assert detector.fallbacks[0].startswith("running on the CPU: no engine in FP16 without plugins")
    assert builds(tmp_path) == FP16 + FP32
    write_support_archive(tmp_path / "support.zip", [], Settings(state_dir=tmp_path))
    with zipfile.ZipFile(tmp_path / "support.zip") as archive:
        logs = [archive.read(name).decode() for name in archive.namelist() if name.endswith(".log")]
    assert len(logs) == 4
    assert all("TensorRT: building FP" in log and "TensorRT: no implementation" in log for log in logs)


def test_a_build_that_crashed_is_tried_again_later_and_then_takes_over(monkeypatch, tmp_path, acquire):
    tensorrt_stand_in.install(monkeypatch, HostGpu, faults={"FP16 with ": "crash"})
    monkeypatch.setattr(manager, "RECHECK_S", 0.05)
    running = acquire(keeps_building=True)
    wait_until(lambda: "crashed with status -9" in str(running._search.failures()), 90)
    assert (str(running.engine.variant), running.fallbacks, builds(tmp_path)) == (FP16[0], [], FP16)
    monkeypatch.setenv("STAND_IN_FAULTS", "{}")
    later_s = cache.time.time() + cache.RETRY_CRASH_S
    monkeypatch.setattr(cache, "time", type("Later", (), {"time": lambda: later_s}))
    wait_until(lambda: running.engine.variant.plugins, 90)


def test_fp32_stands_in_for_fp16_and_says_so(monkeypatch, acquire):
    tensorrt_stand_in.install(monkeypatch, HostGpu, faults={"FP16": "error"})
    running = acquire()
    assert (str(running.engine.variant), running.failure) == (FP32[0], None)
    assert running.fallbacks == [
        f"no engine in {FP16[0]}: TensorRT cannot build the model: no implementation for a layer"
    ]


def test_an_engine_is_built_again_only_if_it_is_damaged_or_never_loads(monkeypatch, tmp_path, acquire, caplog):
    tensorrt_stand_in.install(monkeypatch, HostGpu)
    acquire().release()
    (path,) = tmp_path.glob("engines/*/*.engine")
    stored = path.read_bytes()

    sys.modules["tensorrt"].failing_loads = 1
    running = acquire()
    assert running.engine
    running.release()
    assert builds(tmp_path) == FP16[:1]

    path.write_bytes(stored[:-100])
    acquire().release()
    assert "is damaged" in caplog.text
    assert (builds(tmp_path), path.read_bytes()) == (FP16[:1] * 2, stored)

    sys.modules["tensorrt"].failing_loads = 99
    monkeypatch.setenv("STAND_IN_FAULTS", '{"": "error"}')
    assert acquire().failure == "the engine does not load: out of memory"
    assert path.read_bytes() == stored


def test_releasing_the_manager_ends_its_build_and_records_no_failure(monkeypatch, tmp_path):
    tensorrt_stand_in.install(monkeypatch, HostGpu, faults={"": str(tmp_path / "never")})
    running = EngineManager.acquire(NETWORK, tmp_path, keeps_building=True)
    wait_until(lambda: builds(tmp_path), 90)
    assert str(running.building) == FP16[0]
    running.release()
    wait_until(lambda: not (tmp_path / "engines/building").exists())
    assert EngineSearch(NETWORK, tmp_path).cache.records() == {}


def test_the_signals_that_stop_a_service_do_not_fail_its_build(monkeypatch, tmp_path):
    tensorrt_stand_in.install(monkeypatch, HostGpu, faults={"": str(tmp_path / "go")})
    wait = build_process._wait

    def signal_and_wait(builder, stop):
        wait_until(lambda: builds(tmp_path), 90)
        builder.send_signal(signal.SIGINT)
        builder.terminate()
        (tmp_path / "go").touch()
        wait(builder, stop)

    monkeypatch.setattr(build_process, "_wait", signal_and_wait)
    search = EngineSearch(NETWORK, tmp_path)
    search.build_next(threading.Event())
    assert search.failures() == []
    assert search.cache.read_engine()


def test_twenty_model_updates_leave_a_few_engines_and_those_in_use(tmp_path):
    (tmp_path / "0123456789abcdef-512x384.engine").touch()  # as the first release named them
    (tmp_path / "timing.cache").touch()
    caches = []
    for update in range(20):
        network = DetectorNetwork(contrast_model(), (64, 64), False)
        caches.append(EngineCache(tmp_path, network, {"TensorRT": str(update)}))
        caches[-1].record_success(Variant("fp16", False), 1)
        caches[-1].write_engine(BuiltEngine(b"plan", Variant("fp16", False)))
        caches[-1].remove_unused(in_use=[caches[0].folder])
    kept = [caches[0], *caches[-cache.KEPT_FOLDERS :]]
    assert set(tmp_path.iterdir()) == {tmp_path / "timing.cache", *(each.folder for each in kept)}


def test_a_desktop_with_tensorrt_but_no_pycuda_is_told_what_to_install(monkeypatch, tmp_path):
    missing_packages = system.missing_packages
    tensorrt_stand_in.install(monkeypatch, HostGpu)
    monkeypatch.setattr(system, "missing_packages", missing_packages)
    monkeypatch.setitem(sys.modules, "pycuda", None)
    with Detector(NETWORK.model, state_dir=tmp_path) as detector:
        detector([[0] * 64] * 64)
        assert "running on the CPU: TensorRT cannot use a GPU here: install pycuda" in detector.fallbacks[0]
