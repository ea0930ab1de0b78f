"""`run` as systemd meets it."""

import os
import signal
import socket
import subprocess
import sys

import pytest

from drone_edge.fleet.doctor.host import check_service
from tests.support.command import COMMAND, started
from tests.support.media import BALL, wait_until
from tests.support.models import bright_box_model


@pytest.fixture
def heard(monkeypatch):
    """Waits for a notification that holds some text, and returns it."""
    name = f"drone-edge-test-{os.getpid()}"
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{name}")
        manager.settimeout(60)
        yield lambda text: wait_until(lambda: (state := manager.recv(4096).decode()) and text in state and state, 90)


def test_with_neither_camera_nor_broker_it_is_ready_feeds_the_watchdog_and_marks_its_log(
    broker, model, heard, tmp_path
):
    with (tmp_path / "journal").open("w") as journal:
        stream = os.fstat(journal.fileno())
        command = COMMAND, "run", "--camera", "/dev/video987", "--model", model, "--broker", broker.url
        environment = os.environ | {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
        with started(*command, stderr=journal, env=environment) as process:
            heard("READY=1")
            assert heard("no such camera").startswith(f"STATUS=blind, model {bright_box_model().digest}: cam0: no such")
            heard("WATCHDOG=1")
            process.terminate()
            heard("STOPPING=1")
            assert process.wait(30) == 0
    assert "<4>cam0 (/dev/video987): no such camera; retrying" in (tmp_path / "journal").read_text().splitlines()


def test_doctor_fails_while_one_of_the_services_cameras_is_dead(broker, model, heard):
    cameras = "--camera", BALL, "--camera", "/dev/video987"
    with started(COMMAND, "run", *cameras, "--model", model, "--broker", broker.url):
        status = wait_until(lambda: (text := heard("cam1: no such camera")).startswith("STATUS=degraded") and text)
    finding = check_service({"ActiveState": "active", "StatusText": status.removeprefix("STATUS=")})
    assert finding.status == "fail"


def test_sighup_rereads_the_config_and_a_bad_model_does_not_outlast_a_restart(broker, model, heard, tmp_path):
    broker.start()
    broker.listen()
    config, second = tmp_path / "config.toml", bright_box_model(labels=("uav",))
    second.save(tmp_path / "second.onnx")
    config.write_text(f'model = "{model}"')
    command = COMMAND, "run", "--camera", BALL, "--broker", broker.url, "--config", config
    with started(*command) as process:
        heard("STATUS=ok")
        for text, outcome in [
            (f'model = "{tmp_path}/second.onnx"', f"STATUS=ok, model {second.digest}"),
            ('modle = "x"', "kept the old model: bad setting"),
            (f'model = "{config}"', "kept the old model: cannot use the model"),
        ]:
            config.write_text(text)
            process.send_signal(signal.SIGHUP)
            heard(outcome)
    with started(*command):
        heard("READY=1")
        heard(f"STATUS=degraded, model {second.digest}: kept the old model: cannot use the model")


def test_a_hung_inference_ends_the_process_with_a_failure(broker, model):
    script = """
import threading
from drone_edge.cli import main
from drone_edge.service import camera_worker
camera_worker.SET_UP_S = 0.3
camera_worker.Pipeline.process_frame = lambda *_: threading.Event().wait()
main()
"""
    command = sys.executable, "-c", script, "run", "--camera", BALL, "--model", model, "--broker", broker.url
    result = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, "error: inference on cam0 has hung")


def test_an_alert_that_a_crash_left_open_is_ended_by_the_next_run(broker, model):
    broker.start()
    listener, command = broker.listen(), (COMMAND, "run", "--model", model, "--broker", broker.url, "--camera")
    with started(*command, BALL):
        new = wait_until(lambda: listener.json("alerts"), 60)[0]
    with started(*command, "/dev/video987"):
        (end,) = wait_until(lambda: [event for event in listener.json("alerts") if event["type"].endswith("end")], 60)
    assert (end["data"]["track_id"], end["data"]["late"]) == (new["data"]["track_id"], True)
    assert (end["data"]["epoch"], end["data"]["sequence"] > 1) == (new["data"]["epoch"], True)
