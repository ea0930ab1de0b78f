import json
import os
import zipfile
from collections import namedtuple
from fractions import Fraction
from itertools import islice
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drone_edge.camera import v4l2
from drone_edge.camera.source import Source
from drone_edge.config.settings import Settings
from drone_edge.fleet.doctor import board, gpu, host, node, runner, support
from drone_edge.fleet.doctor.finding import Finding
from drone_edge.fleet.doctor.runner import run_checks
from drone_edge.model.file import load_model
from drone_edge.service import sources
from tests.support.command import drone_edge
from tests.support.media import wait_until

NANO = """
# < POWER_MODEL ID=9 NAME=MAXN_SUPER_EXAMPLE >
< POWER_MODEL ID=0 NAME=15W >
< POWER_MODEL ID=1 NAME=25W >
< POWER_MODEL ID=2 NAME=MAXN_SUPER >
"""


def plant(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def findings(result):
    found = [json.loads(line) for line in result.stdout.splitlines()]
    assert all(bool(finding["fix"]) == (finding["status"] in ("warn", "fail")) for finding in found)
    return {finding["check"]: finding for finding in found}


def test_a_healthy_node_passes_and_raises_no_alarm(broker):
    broker.start()
    listener = broker.listen()
    result = drone_edge("doctor", "--json", "--camera", "gst:videotestsrc", "--broker", broker.url)
    found = findings(result)
    assert result.returncode == 0, result.stdout
    assert {found[check]["status"] for check in ("gstreamer", "config", "model", "camera", "broker")} == {"ok"}
    assert {"board", "jetpack", "tensorrt", "groups", "power mode", "temperature", "clock", "disk"} < set(found)
    assert [message["tracks"] for message in wait_until(lambda: listener.json("tracks"))] == [[]]
    assert {message.topic.split("/")[3] for message in listener.messages} == {"tracks", "requests"}


def test_each_cameras_own_model_is_checked(tmp_path):
    cameras = {"day": {"source": "/dev/video-absent"}, "thermal": {"model": tmp_path / "absent.onnx"}}
    findings = runner._run_node_checks(Settings(cameras=cameras, state_dir=tmp_path))
    models = (finding for finding in findings if finding.check == "model")
    assert [(finding.status, "absent.onnx" in finding.detail) for finding in islice(models, 2)] == [
        *(("fail", True), ("ok", False))
    ]


def test_each_fault_has_a_fix_and_the_archive_has_no_secret(broker, tmp_path):
    (tmp_path / "password").write_text("MARKER-file\n")
    config = f"""
        broker = "mqtt://ops.cam:MARKER/@ 1@127.0.0.1:{broker.port}"
        model = "{tmp_path}/absent.onnx"
        camera = ["/dev/video-absent", "gst:fakesrc num-buffers=0 name=MARKER-pipeline"]
        camera_password_file = "{tmp_path}/password"
        [cameras.gate]
        source = "rtsp://viewer@127.0.0.1:{broker.port}/MARKER-path?key=MARKER-query"
        password = "MARKER-own"
        zones.source = [[0, 0], [1, 0], [1, 1]]
        [cameras.gate.pose]
        latitude_deg = 56.6911
        longitude_deg = 12.8202
        altitude_m = 1
        heading_deg = 123
        tilt_deg = 0
        field_of_view_deg = 60"""
    (tmp_path / "config.toml").write_text(config)
    result = drone_edge("doctor", "--json", "--config", tmp_path / "config.toml", "--support", tmp_path / "support.zip")
    assert result.returncode == 1
    assert {check for check, finding in findings(result).items() if finding["status"] == "fail"} == {
        "model",
        "camera",
        "broker",
    }
    assert result.stdout.count('"check": "camera", "status": "fail"') == 3
    with zipfile.ZipFile(tmp_path / "support.zip") as archive:
        texts = {name: archive.read(name).decode() for name in archive.namelist()}
    assert json.loads(texts["settings.json"])["cameras"]["gate"]["pose"]["heading_deg"] == 123
    assert "no such camera" in texts["doctor.txt"]
    for secret in ("MARKER", "56.6911"):
        assert secret not in "".join([*texts.values(), result.stdout, result.stderr])


def test_a_mistyped_key_is_named_with_its_line_and_the_nearest_key(tmp_path):
    (tmp_path / "config.toml").write_text('site = "a"\nbroker_pasword = "MARKER"\n')
    result = drone_edge("doctor", "--config", tmp_path / "config.toml", "--support", tmp_path / "support.zip")
    assert (result.returncode, "MARKER" in result.stdout) == (1, False)
    assert all(part in result.stdout for part in ("FAIL  config", "line 2", "broker_password", "fix: "))
    assert "settings.json" not in zipfile.ZipFile(tmp_path / "support.zip").namelist()


@given(st.text("ab%@:/#? \"'é", max_size=8))
def test_a_password_that_a_library_logged_is_redacted(tail):
    password = f"MARKER{tail}MARKER"
    for typed in (password, quote(password, safe="")):
        settings = Settings(camera=[f"rtsp://ops.cam:{typed}@cam/live"])
        log = f"opening {settings.camera[0]} failed\nuser-pw={typed}"
        redacted = support.redact(log, support._collect_secrets(settings))
        assert redacted == "opening rtsp://cam failed\nuser-pw=<hidden>"


def test_a_cameras_modes_are_listed_and_one_that_the_service_holds_is_left_alone(monkeypatch):
    modes = [
        v4l2.Mode(media, None, 640, 480, Fraction(fps)) for media, fps in (("image/jpeg", 30), ("video/x-bayer", 5))
    ]
    monkeypatch.setattr(v4l2, "modes_of", lambda _: modes)
    monkeypatch.setattr(sources, "camera_sources", lambda _: {"gate": Source("v4l2", "/dev/null")})
    [finding] = node.check_cameras(Settings(), service_is_running=True)
    assert finding.status == "skip"
    assert finding.detail.startswith("gate (/dev/null): offers 640x480 at 30 fps; not read while the service runs")


def test_a_source_that_gives_no_frame_is_not_ok_beside_the_service(tmp_path):
    (tmp_path / "empty.mp4").touch()
    settings = Settings(camera=["gst:fakesrc num-buffers=0", str(tmp_path / "empty.mp4")])
    assert [finding.status for finding in node.check_cameras(settings, service_is_running=True)] == ["skip", "fail"]


def test_a_config_that_demands_a_gpu_fails_without_tensorrt(monkeypatch):
    monkeypatch.setattr(gpu, "missing_packages", lambda: ["tensorrt"])
    monkeypatch.setattr(node, "check_broker", lambda _: Finding("broker", "ok", ""))
    *_, finding = runner._run_node_checks(Settings(device="gpu"))
    assert finding[:2] == ("tensorrt", "fail")


def test_a_check_that_breaks_hides_no_other(monkeypatch):
    monkeypatch.setattr(host, "check_clock", lambda: 1 / 0)
    monkeypatch.setattr(node, "check_broker", lambda _: Finding("broker", "ok", ""))
    found = {finding.check: finding for finding in run_checks(Settings)}
    assert (found["clock"].status, "ZeroDivisionError" in found["clock"].detail, "service" in found) == (
        "fail",
        True,
        True,
    )


def test_permission_to_publish_is_that_of_the_certificate(site):
    ca, cert, key = site.files("north-3")
    for name, status in (("north-3", "ok"), ("south-1", "fail")):
        settings = Settings(site="airport", node=name, broker=site.url, broker_ca=ca, broker_cert=cert, broker_key=key)
        assert next(node.check_broker(settings)).status == status


def test_an_old_acl_and_a_broker_without_retained_messages_are_named(broker, tmp_path):
    (tmp_path / "acl").write_text("topic write #\n")
    broker.start(f"acl_file {tmp_path}/acl\nretain_available false")
    accepted, retained, receipts = node.check_broker(Settings(site="airport", broker=broker.url))
    assert (accepted.status, retained.status, receipts.status) == ("ok", "warn", "warn")
    assert "no retained messages" in retained.detail
    assert "pattern read drone-edge/airport/%u/requests" in receipts.fix


def test_an_orin_is_read_from_its_files(tmp_path, monkeypatch):
    files = {
        "sys/firmware/devicetree/base/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
        "etc/nv_tegra_release": "# R36 (release), REVISION: 3.0, GCID: 1\n",
        "etc/nvpmodel.conf": NANO,
        "nvpmodel": "#!/bin/sh\necho NV Power Mode: $MODE; echo 1",
    }
    plant(tmp_path, files)
    (tmp_path / "nvpmodel").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert board.check_board(tmp_path)[1:3] == ("ok", "NVIDIA Jetson Orin Nano Developer Kit")
    assert board.check_jetpack(tmp_path)[1:3] == ("fail", "JetPack 6.0 (Jetson Linux R36.3) is not supported")
    monkeypatch.setenv("MODE", "25W")
    assert "nvpmodel -m 2" in board.check_power(tmp_path).fix
    monkeypatch.setenv("MODE", "MAXN_SUPER")
    assert board.check_power(tmp_path).status == "ok"


@pytest.mark.parametrize(("degrees", "status"), [(75, "ok"), (92, "warn"), (99, "fail")])
def test_temperature_is_judged_by_the_boards_own_limits(tmp_path, degrees, status):
    zone = {"type": "cpu-thermal\n", "temp": f"{degrees}000\n"}
    for number, (kind, limit) in enumerate([("active", 50), ("passive", 70), ("passive", 99), ("critical", 104)]):
        zone |= {f"trip_point_{number}_type": f"{kind}\n", f"trip_point_{number}_temp": f"{limit}000\n"}
    plant(tmp_path / "sys/devices/virtual/thermal/thermal_zone0", zone)
    plant(tmp_path / "sys/devices/virtual/thermal/thermal_zone1", zone | {"temp": ""})
    assert board.check_temperature(tmp_path).status == status


def test_the_hosts_faults_are_found(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("drone_edge.camera.gst.has_element", lambda name: name not in ("nvvidconv", "h264parse"))
        assert "install gstreamer1.0-plugins-bad nvidia-l4t-gstreamer" in host.check_gstreamer(is_jetson=True).fix
        patch.setattr(os, "getuid", lambda: 65534)
        patch.setattr(os, "getgroups", list)
        assert "usermod -aG video,render nobody" in host.check_groups(is_jetson=True).fix
        patch.setattr(host.time, "time", lambda: 86400)
        assert host.check_clock()[1:3] == ("fail", "1970-01-02 00:00:00 UTC is long past, so TLS fails")
        patch.setattr(host.shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(10**8))
        assert host.check_disk(tmp_path / "not/yet").status == "fail"
    statuses = {
        "ok, model a": "ok",
        "blind, model a: preparing the model": "warn",
        "blind, model a: cam0: gone": "fail",
        "degraded, model a: cam0: a busy scene is slowing the scan": "warn",
        "degraded, model a: cam0: preparing the model; cam1: gone; dead cameras: cam1": "fail",
    }
    for text, status in statuses.items():
        assert host.check_service({"ActiveState": "active", "StatusText": text}).status == status
    assert host.check_service({"ActiveState": "activating", "NRestarts": "9"}).status == "fail"


def test_a_wrong_kernel_or_a_crash_on_the_gpu_is_a_finding():
    compared = gpu._run_selftest("kernel", list, [("NMS", None), ("FeatureDiff", "off by 3")])
    assert [finding[1:3] for finding in compared] == [("ok", "NMS"), ("fail", "FeatureDiff: off by 3")]
    assert [finding[1:3] for finding in gpu._run_selftest("kernel", os._exit, 1)] == [
        ("fail", "the test itself: the process crashed")
    ]


@pytest.mark.gpu
def test_the_kernels_and_the_engine_pass_on_a_jetson(tmp_path):
    pytest.importorskip("tensorrt")
    found = list(gpu.check_gpu(True, [load_model()], tmp_path))
    assert {(finding.check, finding.status) for finding in found} == {
        ("tensorrt", "ok"),
        ("kernel", "ok"),
        ("engine", "ok"),
    }


def test_a_broker_that_offers_only_qos_0_is_not_said_to_accept_messages(broker):
    broker.start("max_qos 0")
    findings = [finding for finding in node.check_broker(Settings(broker=broker.url)) if finding.check == "broker"]
    assert [(finding.status, "only QoS 0" in finding.detail) for finding in findings] == [("warn", True)]
