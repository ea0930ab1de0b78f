"""A node whose engines are still to be built, with stand-ins for TensorRT and the GPU."""

import pytest

from drone_edge.service import health
from tests.support.host_cuda import HostGpu
from tests.support.media import BALL, wait_until
from tests.support.tensorrt_stand_in import builds, install


def camera(report):
    return report["cameras"]["cam0"]


@pytest.fixture(autouse=True)
def frequent_health(monkeypatch):
    monkeypatch.setattr(health, "PUBLISH_EVERY_S", 0.2)


def test_the_cpu_alerts_while_engines_build_and_the_alert_outlasts_each_switch(node, monkeypatch, tmp_path):
    install(monkeypatch, HostGpu, faults={"FP16": str(tmp_path / "go")})
    running = node(BALL, BALL)
    wait_until(lambda: len(running.listener.json("alerts")) >= 2, 60)
    report = running.wait_for_health(lambda report: camera(report)["building"] and report["status"] == "degraded")
    assert camera(report)["runtime"] == "ONNX Runtime, CPU"
    assert camera(report)["building"] == "FP16 without plugins"
    assert report["causes"][0].startswith("cam0: preparing the model")

    (tmp_path / "go").touch()
    runtimes = {"runtime": "TensorRT, FP16 with plugins", "verifier_runtime": "TensorRT, FP32", "building": None}
    running.wait_for_health(
        lambda report: (
            report["status"] == "ok" and all(runtimes.items() <= c.items() for c in report["cameras"].values())
        )
    )
    alerts = len(running.listener.json("alerts"))
    running.stop()
    wait_until(lambda: sum(event["type"].endswith("end") for event in running.listener.json("alerts")) == 2)
    events = running.listener.json("alerts")
    assert len({event["data"]["track_id"] for event in events}) == 2
    assert not any(event["type"].endswith("end") for event in events[:alerts])
    assert sorted(builds(tmp_path / "state")) == ["FP16 with plugins", "FP16 without plugins", "verifier"]


def test_a_long_build_is_no_hang_for_a_node_that_must_use_the_gpu(node, monkeypatch, tmp_path):
    install(monkeypatch, HostGpu, faults={"": str(tmp_path / "go")})
    monkeypatch.setattr("drone_edge.service.camera_worker.SET_UP_S", 1)
    running = node(BALL, device="gpu")
    wait_until(lambda: builds(tmp_path / "state"), 90)
    reports = len(running.listener.payloads("health"))
    wait_until(lambda: len(running.listener.payloads("health")) > reports + 12)  # over twice `SET_UP_S`
    report = running.listener.json("health")[-1]
    assert (report["status"], report["causes"]) == ("blind", ["cam0: preparing the model"])
    assert not running.outcome.done()
