import json
from dataclasses import replace

import pytest

from drone_edge.bench import board
from drone_edge.bench.measure import WARM_UP_S
from drone_edge.cli import app
from drone_edge.core.errors import InputError
from drone_edge.service.camera_worker import CameraWorker
from tests.support.media import BALL
from tests.support.models import bright_box_model


@pytest.fixture
def bench(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("drone_edge.cli.shared.signal.signal", lambda *_: None)
    bright_box_model().save(tmp_path / "model.onnx")

    def run(*options):
        app(["bench", "--model", str(tmp_path / "model.onnx"), "--device", "cpu", *options], standalone_mode=False)
        return capsys.readouterr().out

    return run


def test_bench_measures_each_camera_and_keeps_its_alerts_from_the_real_broker(bench, broker, tmp_path, monkeypatch):
    broker.start()
    centre = broker.listen()
    monkeypatch.setenv("DRONE_EDGE_BROKER", broker.url)
    result = json.loads(bench("--camera", BALL, "--camera", BALL, "--seconds", "2.5", "--json"))
    assert sorted(result["fps"]) == ["cam0", "cam1"]
    assert all(0 < fps < 40 for fps in result["fps"].values())
    assert {"preprocessing", "network", "NMS", "verifier", "tracking and rules"} <= set(result["stage_ms"])
    latency = result["latency_ms"]
    assert 0 < latency["inference"]["p50"] <= latency["capture to decision"]["p50"]
    whole, less_detector, less_both = (each["p99"] for name, each in latency.items() if "broker" in name)
    assert whole > less_detector >= less_both > 0
    assert result["memory_mb"]["peak_resident"] > 50
    assert not centre.messages
    assert not list(tmp_path.rglob("outbox*"))


def test_bench_prints_tables_with_the_boards_power(bench, tmp_path, monkeypatch):
    files = {"name": "ina3221", "in1_label": "VDD_IN", "in1_input": "5000", "curr1_input": "1500", "in2_label": "OFF"}
    for monitor, chip in (("hwmon1", files), ("hwmon0", files | {"name": "other", "in1_label": "FAN"})):
        (tmp_path / monitor).mkdir()
        for name, text in chip.items():
            (tmp_path / monitor / name).write_text(f"{text}\n")
    monkeypatch.setattr(board, "MONITORS", tmp_path)
    lines = [line.split() for line in bench("--camera", BALL, "--seconds", "1").splitlines()]
    assert [line for line in lines if line[:1] in (["VDD_IN"], ["FAN"], ["OFF"])] == [["VDD_IN", "7.5"]]
    assert any(line[:3] == ["capture", "to", "decision"] for line in lines)


def test_bench_leaves_out_the_wait_for_an_engine_and_lists_a_camera_that_gave_nothing(bench, monkeypatch):
    process = CameraWorker._process
    captures_s = []

    def process_after_a_long_build(worker, frame):
        process(worker, frame if captures_s else replace(frame, captured=frame.captured.plus(-300)))
        captures_s.append(frame.captured.monotonic_s)

    monkeypatch.setattr(CameraWorker, "_process", process_after_a_long_build)
    result = json.loads(bench("--camera", BALL, "--camera", "/dev/video99", "--seconds", "1", "--json"))
    assert captures_s[-1] - captures_s[0] > WARM_UP_S + 1
    assert result["fps"]["cam0"] > result["fps"]["cam1"] == 0


def test_bench_names_a_source_that_it_cannot_open(bench):
    with pytest.raises(InputError, match=r"absent\.mp4"):
        bench("--camera", "absent.mp4")
