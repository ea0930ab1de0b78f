"""Today's code opens the files that release 0.1.0 (commit 4cfeea0) stored.

That release wrote the files in `v1/`, from generated input and with invented names. **Never rewrite them.** If a test
here fails, users' files would fail too, so change the code. A new format gets a new folder. Open only copies of the
files, because SQLite changes a database that it opens.

model.onnx            `export --describe`, of the graph of `bright_box_model`
model.int8.onnx       `export --describe` and `calibrate --check`, of three convolutions that find bright 16 px cells
outbox.sqlite*        `run` twice, on videotestsrc's ball and with no broker. The first run made new, update and end,
                      and got SIGTERM. The second got SIGKILL after its new alert, which is only in the -wal file
alerts.jsonl          `watch --json --session`, while a third `run` delivered that outbox after a change of boot id
watch.session         the same `watch`
history.sqlite        `console --users`, during the same delivery. Then alice marked the first track as a false alarm
shipped-config.toml   its systemd/config.toml
node-config.toml      `python -m drone_edge.fleet.config site.toml node.json`, with every key
harvest-summary.json  `harvest --background`, on two videos of a moving square
"""

import csv
import hashlib
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from drone_edge import Detector
from drone_edge.broker import Broker
from drone_edge.config.settings import load_settings
from tests.support.centre import fetch
from tests.support.command import COMMAND, drone_edge, started
from tests.support.media import BALL, square_video, wait_until

STORED = Path(__file__).with_name("v1")
ALERTS = [json.loads(line) for line in (STORED / "alerts.jsonl").read_text().splitlines()]
TOPIC = "drone-edge/harbour/pier-2"
ENDED_TRACK = "2b8c30de0dc6-1"
OPEN_TRACK = "751bb7756e12-1"
SNAPSHOT_SHA256 = "58bf1ffae0ba5c09dd8fbecc12f250a72ea0ff7ebefa45c41219930d7deffb0d"  # the same for both tracks
SESSION_CLIENT_ID = "de77F4EBC8EF44B71DB9E8"

NODE_SETTINGS = {
    "site": "harbour",
    "node": "pier-2",
    "model": "/opt/drone-edge/current/model.onnx",
    "state_dir": "/var/lib/drone-edge",
    "broker": "mqtts://pier-2@broker.example:8883",
    "broker_ca": "/etc/drone-edge/tls/ca.crt",
    "broker_cert": "/etc/drone-edge/tls/node.crt",
    "broker_key": "/etc/drone-edge/tls/node.key",
    "broker_password_file": "/etc/drone-edge/broker-password",
    "camera": ["csi://0"],
    "camera_password_file": "/etc/drone-edge/camera-password",
    "scan": "tiles",
    "sweep": 2.5,
    "min_score": 0.3,
    "alert_on": ["drone", "helicopter"],
    "sensitivity": "high",
    "device": "cpu",
    "zero_copy": True,
    "require_subscriber": False,
    "outbox_mb": 128,
    "clips_mb": 500,
    "metrics": "127.0.0.1:9464",
    "cameras": {
        "gate": {
            "source": "rtsp://viewer@gate.example/live",
            "password_file": "/etc/drone-edge/gate-password",
            "zones": {"quay": [[0, 0.5], [1, 0.5], [1, 1], [0, 1]]},
            "masks": [[[0, 0], [0.25, 0], [0, 0.25]]],
            "pose": {
                "latitude_deg": 10.5,
                "longitude_deg": -20.25,
                "altitude_m": 12,
                "heading_deg": 40,
                "tilt_deg": 15,
                "field_of_view_deg": 60,
                "error_deg": 2,
            },
        }
    },
}


@pytest.fixture
def stored(tmp_path):
    """A copy of the stored files."""
    return shutil.copytree(STORED, tmp_path / "v1")


def known_fields(found, expected):
    """Return `found` without the fields that `expected` lacks, as a later release may add fields."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return {key: known_fields(value, expected[key]) for key, value in found.items() if key in expected}
    return found


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def leave_session(url, client_id):
    """Subscribe in a persistent session and disconnect, as the old `watch` did before the upgrade."""
    broker = Broker.parse(url)
    properties = Properties(PacketTypes.CONNECT)
    properties.SessionExpiryInterval = 600
    answers = []
    client = broker.client(reconnect=False, client_id=client_id)
    client.on_subscribe = lambda *_: answers.append(True)
    client.connect(broker.host, broker.port, clean_start=False, properties=properties)
    client.subscribe("drone-edge/+/+/alerts", qos=1)
    client.loop_start()
    wait_until(lambda: answers)
    client.disconnect()
    client.loop_stop()


def test_the_outbox_delivers_its_backlog_ends_the_open_alert_and_continues_the_sequence(stored, broker):
    broker.start()
    listener = broker.listen()
    node = ("--site", "harbour", "--node", "pier-2", "--broker", broker.url, "--state-dir", stored)
    snapshot_topics = {f"{TOPIC}/snapshots/{track}" for track in (ENDED_TRACK, OPEN_TRACK)}

    def snapshots():
        return {message.topic: message.payload for message in listener.messages if message.topic in snapshot_topics}

    with started(COMMAND, "run", *node, "--camera", BALL, "--model", stored / "model.onnx"):
        wait_until(lambda: len(snapshots()) == 2 and len(listener.json("alerts")) > len(ALERTS), 60)
    events = sorted(listener.json("alerts"), key=lambda event: event["data"]["sequence"])
    assert [known_fields(event, old) for event, old in zip(events, ALERTS, strict=False)] == ALERTS
    assert [(event["type"].rpartition(".")[2], event["data"]["track_id"]) for event in events[:5]] == [
        ("new", ENDED_TRACK),
        ("update", ENDED_TRACK),
        ("end", ENDED_TRACK),
        ("new", OPEN_TRACK),
        ("end", OPEN_TRACK),
    ]
    live = events[5]
    assert live["type"] == "drone-edge.alert.new"
    assert (live["data"]["epoch"], live["data"]["sequence"]) == (ALERTS[0]["data"]["epoch"], 6)
    assert set(map(sha256, snapshots().values())) == {SNAPSHOT_SHA256}


def test_the_console_serves_the_historys_alerts_snapshots_and_verdict(stored, broker):
    broker.start()
    (stored / "console").mkdir()
    (stored / "history.sqlite").rename(stored / "console/history.sqlite")
    options = ("--broker", broker.url, "--state-dir", stored, "--port", "0")
    # By default the console would delete these alerts once they are 90 days old.
    with started(COMMAND, "console", *options, "--keep-days", "36500") as console:
        url = re.search(r"http://127.0.0.1:\d+", console.stdout.readline())[0]
        incidents = json.load(fetch(f"{url}/api/history"))
        searched = json.load(fetch(f"{url}/api/history?text=quay&verdict=false_alarm"))
        rows = list(csv.DictReader(io.StringIO(fetch(f"{url}/api/alerts.csv").read().decode("utf-8-sig"))))
        exports = [ZipFile(io.BytesIO(fetch(f"{url}/api/incidents/{n}/export", {}).read())) for n in (1, 4)]

    assert [(each["id"], each["verdict"], [line["text"] for line in each["verdicts"]]) for each in incidents] == [
        (4, None, []),
        (1, "false_alarm", ["Called a false alarm by alice"]),
    ]
    assert [each["id"] for each in searched] == [1]
    assert {(row["incident"], row["track_id"]) for row in rows} == {("1", ENDED_TRACK), ("4", OPEN_TRACK)}
    exported = [json.loads(line) for export in exports for line in export.read("alerts.jsonl").splitlines()]
    assert exported == ALERTS
    snapshots = [export.read("originals/snapshot-1.jpg") for export in exports]
    assert sorted((row["id"], f"drone-edge.alert.{row['kind']}", float(row["azimuth_deg"])) for row in rows) == [
        (alert["id"], alert["type"], alert["data"]["azimuth_deg"]) for alert in ALERTS
    ]
    assert list(map(sha256, snapshots)) == [SNAPSHOT_SHA256] * 2


def test_the_session_resumes_drops_the_alerts_that_it_saw_and_takes_a_new_one(stored, broker):
    broker.start()
    leave_session(broker.url, SESSION_CLIENT_ID)
    data = ALERTS[0]["data"] | {"sequence": 6, "track_id": "next-1"}
    unseen = ALERTS[0] | {"id": f"{data['epoch']}-6-next-1", "data": data}
    publisher = broker.listen()
    for alert in (*ALERTS, unseen):
        publisher.publish(f"{TOPIC}/alerts", json.dumps(alert))
    with started(COMMAND, "watch", "--json", "--broker", broker.url, "--session", stored / "watch.session") as watch:
        assert json.loads(watch.stdout.readline()) == unseen


def test_the_shipped_config_gives_its_settings(stored):
    settings = load_settings({}, stored / "shipped-config.toml")
    assert settings.model == Path("/opt/drone-edge/current/model.onnx")
    assert settings.broker == "mqtt://localhost:1883"
    assert {name: camera.source for name, camera in settings.named_cameras.items()} == {"cam0": "/dev/video0"}


def test_a_nodes_config_gives_every_setting(stored):
    settings = load_settings({}, stored / "node-config.toml")
    assert known_fields(settings.model_dump(mode="json"), NODE_SETTINGS) == NODE_SETTINGS
    assert settings.broker_password.get_secret_value() == "not-a-secret-1"
    assert settings.password_of_camera("cam0") == "not-a-secret-2"
    assert settings.password_of_camera("gate") == "not-a-secret-3"


@pytest.mark.parametrize("name", ["shipped-config.toml", "node-config.toml"])
def test_the_installer_accepts_the_config_in_an_upgrade(stored, name):
    check = [sys.executable, "-I", "-m", "drone_edge.fleet.config", stored / name]
    result = subprocess.run(check, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


@pytest.mark.parametrize(("name", "score"), [("model.onnx", 1.0), ("model.int8.onnx", 0.9)])
def test_the_model_finds_a_bright_square(stored, name, score):
    image = np.zeros((64, 96, 3), np.uint8)
    image[16:32, 48:64] = 255
    with Detector(stored / name, device="cpu") as detector:
        [detection] = detector(image)
    assert detection.label == "drone"
    assert detection.box == pytest.approx((48, 16, 64, 32), abs=0.01)
    assert detection.score == pytest.approx(score, abs=0.01)


def test_the_next_harvest_round_compares_with_the_summary(stored, tmp_path):
    video = square_video(tmp_path / "square.mp4", seconds=0.5)
    previous = tmp_path / "round-1"
    previous.mkdir()
    old = json.loads((stored / "harvest-summary.json").rename(previous / "summary.json").read_text())
    output = tmp_path / "round-2"
    result = drone_edge("harvest", video, "--model", stored / "model.onnx", "--previous", previous, "-o", output)
    assert result.returncode == 0, result.stderr
    new = json.loads((output / "summary.json").read_text())
    assert (new["round"], new["model"]) == (2, old["model"])
    assert known_fields(new["previous"], old["figures"]) == old["figures"]
