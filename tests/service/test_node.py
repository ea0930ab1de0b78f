import io
import json
import sys
import threading
import time
from unittest.mock import Mock
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from drone_edge.camera import live
from drone_edge.camera.capture import CapturePipeline
from drone_edge.camera.recording import read_frames
from drone_edge.centre.messages import MessageParser
from drone_edge.core.detections import Detections
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.demo.mosquitto import free_port
from drone_edge.inference.detector import Detector
from drone_edge.inference.job import InferenceJob
from drone_edge.inference.tensorrt import system
from drone_edge.model.file import Model
from drone_edge.service import camera_worker, health
from drone_edge.tracking.tracker import Tracker
from tests.support.delivery import receipt
from tests.support.media import BALL, live_pattern, square_video, wait_until
from tests.support.models import bright_box_model


def is_ok(report):
    return report["status"] == "ok"


def says(cause):
    return lambda report: any(cause in text for text in report["causes"])


def kinds(listener):
    return [event["type"].rpartition(".")[2] for event in listener.json("alerts")]


def test_health_tells_each_blind_camera_from_a_quiet_one(node):
    patterns = "black", "white", "smpte100", "snow"
    running = node(*map(live_pattern, patterns), "/dev/video987", min_score=1)
    expected = ["black", "washed out", "frozen", "ok", "no frames"]
    report = running.wait_for_health(lambda report: [c["sight"] for c in report["cameras"].values()] == expected)
    assert report["status"] == "degraded"
    assert {"cam0: the picture is black", "cam2: the picture is frozen", "cam4: no such camera"} < set(report["causes"])


def test_a_node_with_no_camera_present_is_blind_and_keeps_trying(node, monkeypatch):
    monkeypatch.setattr(health, "PUBLISH_EVERY_S", 0.2)
    report = node("/dev/video987").wait_for_health(lambda report: report["cameras"]["cam0"]["reconnects"] >= 1)
    assert (report["status"], report["causes"]) == ("blind", ["cam0: no such camera"])


def test_a_frozen_camera_is_reopened(node, monkeypatch):
    monkeypatch.setattr(camera_worker, "REOPEN_FROZEN_S", 0.5)
    monkeypatch.setattr("drone_edge.camera.sight.frozen.FROZEN_S", 0.5)
    monkeypatch.setattr(health, "PUBLISH_EVERY_S", 0.2)
    node(live_pattern("smpte100"), min_score=1).wait_for_health(lambda report: report["cameras"]["cam0"]["reconnects"])


def test_a_change_of_resolution_is_followed(node):
    def part(width, frames):
        return f"videotestsrc pattern=ball num-buffers={frames} ! video/x-raw,format=I420,width={width},height=120"

    running = node(f"gst:{part(160, 30)} ! both. {part(256, 30)} ! both. concat name=both")
    running.outcome.result(60)
    assert {tuple(tracks["frame_size"]) for tracks in running.listener.json("tracks")} == {(160, 120), (256, 120)}
    wait_until(lambda: kinds(running.listener).count("end") == kinds(running.listener).count("new") > 0)


def test_a_bad_file_is_named_and_the_others_are_still_watched(node, tmp_path):
    whole = square_video(tmp_path / "whole.webm")
    (tmp_path / "cut.webm").write_bytes(whole.read_bytes()[:-300])
    (tmp_path / "text.mp4").write_text("no video\n" * 99)
    running = node(*(str(tmp_path / name) for name in ("text.mp4", "cut.webm", "whole.webm")))
    with pytest.raises(InputError, match=r"text\.mp4: .*cut\.webm: it is cut short"):
        running.outcome.result(60)
    assert "cam2" in {event["data"]["camera"] for event in running.listener.json("alerts")}


def test_an_error_in_inference_ends_the_alerts_and_then_the_node(node, monkeypatch):
    running = node(BALL)
    wait_until(lambda: kinds(running.listener))

    def fail(*_):
        raise RuntimeError("an illegal memory access was encountered")

    monkeypatch.setattr(InferenceJob, "run", fail)
    with pytest.raises(RuntimeError, match="illegal memory access"):
        running.outcome.result(60)
    wait_until(lambda: kinds(running.listener)[-1] == "end")
    running.wait_for_health(says("stopping after a failure: an illegal memory access"))


@pytest.mark.parametrize(
    ("owner", "method", "message"),
    [
        (InferenceJob, "run", "inference on cam0"),
        (Tracker, "update", "inference on cam0"),
        (CapturePipeline, "pull", "driver of"),
    ],
)
def test_a_hang_ends_the_node(node, monkeypatch, owner, method, message):
    running, released = node(BALL), threading.Event()
    wait_until(lambda: kinds(running.listener))
    monkeypatch.setattr(*((live, "DRIVER_HUNG_S") if owner is CapturePipeline else (camera_worker, "HUNG_S")), 1)
    known = len(running.timings)
    wait_until(lambda: len(running.timings) > known + 50)
    original = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *arguments: released.wait(90) and original(*arguments))
    with pytest.raises(DroneEdgeError, match=f"{message}.* has hung"):
        running.outcome.result(60)
    wait_until(lambda: kinds(running.listener)[-1] == "end")
    released.set()


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        ("evidence.snapshots.snapshot", "the last snapshot failed"),
        ("camera.jpeg_encoder.Chain", "clips are not recorded"),
        ("evidence.close_ups.close_up", "the last close-up failed"),
        ("evidence.clip_writer.Muxer", "the last clip was not saved"),
    ],
)
def test_a_failure_in_a_snapshot_or_a_clip_is_reported_and_stops_no_detection(node, monkeypatch, broken, cause):
    monkeypatch.setattr(f"drone_edge.{broken}", Mock(side_effect=MemoryError))
    running = node(BALL, clips_mb=10)
    report = running.wait_for_health(says(f"cam0: {cause}"))
    assert (report["status"], report["missed_snapshots"]) == ("degraded", "snapshot" in cause)
    alerts = len(kinds(running.listener))
    wait_until(lambda: len(kinds(running.listener)) > alerts)
    assert not running.outcome.done()


def test_the_clock_may_jump_to_1970_and_back_in_mid_track(node, monkeypatch):
    monkeypatch.setattr("drone_edge.clock._libc", type("Synced", (), {"adjtimex": lambda _: 0}))
    running, real_time = node(BALL), time.time
    wait_until(lambda: kinds(running.listener))
    offset_s = real_time() - 100
    monkeypatch.setattr(time, "time", lambda: real_time() - offset_s)
    running.wait_for_health(says("the clock is not set"))
    wait_until(lambda: running.listener.json("alerts")[-1]["time"] < "1971")
    monkeypatch.setattr(time, "time", real_time)
    running.wait_for_health(is_ok)
    running.stop()
    wait_until(lambda: kinds(running.listener)[-1] == "end")
    events = running.listener.json("alerts")
    assert [event["data"]["sequence"] for event in events] == list(range(1, len(events) + 1))
    assert len({event["data"]["track_id"] for event in events}) == 1
    assert all(event["data"]["clock_synced"] == (event["time"] > "1971") for event in events)


def test_a_reload_swaps_in_a_good_model_without_a_gap_and_keeps_the_old_for_a_bad_one(node, tmp_path):
    running, path = node(BALL), tmp_path / "next.onnx"
    first = wait_until(lambda: running.listener.json("alerts"))[0]["data"]
    for bad, why in [(("kite",), "can never alert"), (("drone", "bird"), "scores 1 classes but names 2")]:
        bright_box_model(labels=bad).save(path)
        running.reload(model=path)
        assert running.wait_for_health(says(why))["causes"][0].startswith("kept the old model: ")
    good = bright_box_model(any_size=False)
    good.save(path)
    running.reload(model=path)
    wait_until(lambda: running.listener.json("info")[-1]["model"] == good.digest)
    running.wait_for_health(is_ok)
    running.stop()
    wait_until(lambda: kinds(running.listener)[-1] == "end")
    last = running.listener.json("alerts")[-1]["data"]
    assert (last["track_id"], last["model"]) == (first["track_id"], good.digest)


def test_a_model_that_cannot_use_the_gpu_is_refused_even_before_any_camera_is_up(node, monkeypatch):
    monkeypatch.setattr(system, "is_jetson", lambda: True)
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    running = node("/dev/video987")
    running.reload()
    running.wait_for_health(says("kept the old model: TensorRT cannot use a GPU"))


def test_the_centre_can_read_a_health_report_whatever_its_causes(node):
    running = node("/dev/video987")
    running.reload(alert_on=["kite" * 500])
    report = running.wait_for_health(says("the model has no class kitekite"))
    assert MessageParser().read("drone-edge/a/b/health", json.dumps(report).encode(), 0).body.status == "blind"


def test_the_waits_between_a_slow_cameras_frames_are_no_misses(node, monkeypatch):
    monkeypatch.setattr(camera_worker, "_IDLE_S", 0.05)
    monkeypatch.setattr(Detector, "collect", lambda *_: Detections(np.array([(9, 9, 19, 19, 0.99, 0)], np.float32)))
    running = node("gst:videotestsrc is-live=true pattern=black ! video/x-raw,width=64,height=64,framerate=2/1")
    wait_until(lambda: kinds(running.listener))


def test_a_camera_that_stalls_ends_its_alerts_and_alerts_anew_when_it_is_back(node, monkeypatch):
    running = node(BALL)
    first = wait_until(lambda: running.listener.json("alerts"))[0]["data"]["track_id"]
    with monkeypatch.context() as stalled:
        stalled.setattr(live.Camera, "take", lambda _, timeout_s: time.sleep(timeout_s))
        wait_until(lambda: kinds(running.listener)[-1] == "end")
    wait_until(lambda: kinds(running.listener).count("new") == 2)
    assert running.listener.json("alerts")[-1]["data"]["track_id"] != first


def test_a_reload_to_other_classes_ends_the_open_alerts(node, tmp_path):
    running = node(BALL)
    wait_until(lambda: kinds(running.listener))
    bright_box_model(labels=("uav",)).save(tmp_path / "model.onnx")
    running.reload()
    wait_until(lambda: running.listener.json("alerts")[-1]["data"]["label"] == "uav")
    assert [kind for kind in kinds(running.listener) if kind != "update"] == ["new", "end", "new"]


def test_metrics_and_timings(node, monkeypatch, tmp_path):
    (zone := tmp_path / "thermal_zone0").mkdir()
    (zone / "type").write_text("gpu-thermal\n")
    (zone / "temp").write_text("51500\n")
    monkeypatch.setattr(health, "THERMAL_ZONES", tmp_path)
    monkeypatch.setattr(health, "PUBLISH_EVERY_S", 0.2)
    port = free_port()
    running = node(BALL, metrics=port)
    alert = wait_until(lambda: next((timing for timing in running.timings if timing.stage == "alert"), None))
    stages = wait_until(lambda: {t.stage: t.seconds for t in running.timings if t.captured_s == alert.captured_s})
    assert 0 < stages["inference"] < min(stages["frame"], stages["alert"])
    topic = wait_until(lambda: running.listener.json("alerts"))[0]["source"]
    running.listener.publish(f"{topic}/requests", receipt())
    running.wait_for_health(lambda report: report["confirmed_at"])
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as page:
        families = list(text_string_to_metric_families(page.read().decode()))
    values = {(s.name.removeprefix("drone_edge_"), *s.labels.values()): s.value for f in families for s in f.samples}
    assert values["temperature_celsius", "gpu-thermal"] == 51.5
    assert values["broker_connected",] == values["alerts_total", "new"] == 1
    assert values["alerts_unconfirmed",] >= 1
    assert values["last_receipt_timestamp_seconds",] == pytest.approx(time.time(), abs=60)
    assert values["latency_seconds_count", "cam0", "frame"] >= 3 <= values["frames_total", "cam0"]
    assert {("outbox_backlog",), ("frames_dropped_total", "cam0"), ("camera_sight", "cam0", "black")} < set(values)


def test_a_taken_metrics_port_is_logged_and_does_not_stop_the_watch(node, broker, caplog):
    running = node(BALL, metrics=broker.port)
    running.wait_for_health(says(f"no metrics on 127.0.0.1:{broker.port}: Address already in use"))
    wait_until(lambda: "no metrics on" in caplog.text)
    wait_until(lambda: kinds(running.listener))


def test_tracks_carry_bearings(node):
    place = {"latitude_deg": 56.7, "longitude_deg": 12.8, "altitude_m": 30}
    pose = place | {"heading_deg": 90, "tilt_deg": 10, "field_of_view_deg": 60}
    running = node(BALL, cameras={"cam0": {"pose": pose}})
    tracks = wait_until(lambda: running.listener.json("tracks"))[0]
    assert tracks["camera_position"] == place
    assert 55 < tracks["tracks"][0]["azimuth_deg"] < 125


def test_a_track_that_does_not_alert_says_why(node, tmp_path):
    model = bright_box_model()
    Model.from_graph(model.graph(), model.spec.model_copy(update={"alert_confidence": 1})).save(tmp_path / "model.onnx")
    running = node(live_pattern("ball foreground-color=0xffc0c0c0"), verifier="off")
    wait_until(
        lambda: [each for each in running.listener.json("tracks") if each["tracks"][0]["withheld"] == "low score"]
    )
    assert kinds(running.listener) == []


def test_a_clip_is_kept_of_a_new_alert(node, tmp_path):
    running = node(str(square_video(tmp_path / "a.webm")), clips_mb=10)
    running.outcome.result(60)
    (clip,) = (tmp_path / "state/clips").glob("*.mkv")
    assert clip.name == f"00000001-cam0-{running.listener.json('alerts')[0]['data']['track_id']}.mkv"
    assert {frame.image.size for frame in read_frames(clip)} == {(320, 96)}


def test_in_a_swarm_each_alert_has_a_snapshot_and_nobody_is_flooded(node, monkeypatch):
    corners = np.mgrid[20:1220:60, 20:620:60].reshape(2, -1).T
    rows = np.column_stack([corners, corners + 12, np.full(200, 0.95), np.zeros(200)]).astype(np.float32)
    monkeypatch.setattr(Detector, "collect", lambda *_: Detections(rows))
    started_s, running = time.monotonic(), node(live_pattern("smpte100", (1280, 720), fps=10))
    wait_until(lambda: len(running.listener.payloads("snapshots")) == 200, 120)
    snapshots = [message for message in running.listener.messages if "/snapshots/" in message.topic]
    new = [event["data"] for event in running.listener.json("alerts") if event["type"].endswith("new")]
    assert sorted(message.topic.rpartition("/")[2] for message in snapshots) == sorted(data["track_id"] for data in new)
    assert {Image.open(io.BytesIO(message.payload)).size for message in snapshots} == {(512, 256)}
    assert 1 <= len(running.listener.payloads("tracks")) <= time.monotonic() - started_s + 1
