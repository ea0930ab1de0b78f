import multiprocessing
import threading
import zipfile
from types import SimpleNamespace

import pytest

from drone_edge.bench import sample_video, selftest
from drone_edge.camera.recording import read_frames
from drone_edge.config.settings import Settings
from drone_edge.core.errors import DroneEdgeError
from drone_edge.fleet.doctor import gpu
from tests.camera import nvidia
from tests.support.command import drone_edge
from tests.support.host_cuda import HostGpu
from tests.support.tensorrt_stand_in import install


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sample_video, "SIZE", (640, 368))
        patch.setattr(sample_video, "_SECONDS", 2)
        sample_video.write_sample_video(path := tmp_path_factory.mktemp("sample") / "sample.mkv")
    return path


@pytest.mark.slow
def test_without_nvidias_parts_each_is_skipped_by_name_and_the_speed_is_still_reported(tmp_path):
    result = drone_edge("selftest", "-o", tmp_path / "report.zip", "--state-dir", tmp_path / "state")
    with zipfile.ZipFile(tmp_path / "report.zip") as archive:
        report = archive.read("doctor.txt").decode()
    assert result.returncode == 0, result.stdout
    assert report in result.stdout
    for trial in ("engines", "GPU alerts", "decoder", "zero-copy"):
        assert f"skip  {trial:14}  needs" in report
    assert "the slowest of 8 1080p cameras has" in report


def hang(*_):
    threading.Event().wait()


def test_a_trial_that_hangs_fails_and_is_ended(monkeypatch):
    monkeypatch.setattr(gpu, "STEP_LIMIT_S", 1)
    monkeypatch.setattr(selftest, "write_sample_video", hang)
    assert [finding[:3] for finding in selftest.run_trials(Settings())] == [
        ("sample video", "fail", "it has hung, and was ended after 1 s")
    ]
    assert not multiprocessing.active_children()


def test_each_engine_is_reported_and_the_gpus_alerts_are_compared(monkeypatch, tmp_path, video):
    install(monkeypatch, HostGpu, faults={"FP16 with ": "error"})
    monkeypatch.setattr(selftest, "SIZE", next(read_frames(video)).image.size)
    settings = Settings(state_dir=tmp_path)
    findings = selftest.try_engines(settings, video)
    assert [finding.status for finding in findings] == ["ok", "fail", "ok"]
    assert findings[1].detail.endswith("no implementation for a layer")
    assert findings[2].detail.startswith("verifier")
    assert selftest.try_alerts(settings, video)[0][1:3] == ("ok", "1 on the GPU, and 1 on the CPU")


def test_the_decoder_passes_only_if_it_was_used(monkeypatch, video):
    with pytest.raises(DroneEdgeError, match="was not used"):
        selftest.try_decoder(Settings(), video)
    monkeypatch.setattr(nvidia.Decoder, "plan", SimpleNamespace(inner="avdec_h264", frames=999, uses=0))
    with nvidia.installed("nvv4l2decoder", nvidia.Decoder):
        assert selftest.try_decoder(Settings(), video)[0].status == "ok"
