import fcntl
import io
import json
import os
import signal
import subprocess
import time
from datetime import datetime
from pathlib import Path

import jsonschema
import pytest
from PIL import Image

from tests.support.command import COMMAND, drone_edge, started
from tests.support.media import BALL, shared, wait_until

SCHEMA = json.loads((Path(__file__).parents[2] / "docs/alert.schema.json").read_text())


def test_every_topic_of_the_contract(broker, model, video):
    broker.start()
    listener = broker.listen()
    result = drone_edge(
        "run", "--camera", video, "--model", model, "--broker", broker.url, "--site", "s", "--node", "n"
    )
    assert result.returncode == 0, result.stderr
    wait_until(lambda: listener.payloads("availability") == [b"online", b"stopped"])
    new, end = listener.json("alerts")
    jsonschema.validate(new, SCHEMA)
    assert (new["type"], end["type"], new["source"]) == (
        "drone-edge.alert.new",
        "drone-edge.alert.end",
        "drone-edge/s/n",
    )
    assert [event["data"]["sequence"] for event in (new, end)] == [1, 2]
    assert datetime.strptime(new["time"], "%Y-%m-%dT%H:%M:%S.%f%z").timestamp() == pytest.approx(time.time(), abs=180)
    assert end["data"]["box"] == pytest.approx([104, 40, 120, 56], abs=2)
    assert [line.split()[2] for line in result.stdout.splitlines()] == ["NEW", "END"]

    track_id = new["data"]["track_id"]
    (snapshot,) = (message for message in listener.messages if message.topic == f"drone-edge/s/n/snapshots/{track_id}")
    assert Image.open(io.BytesIO(snapshot.payload)).format == "JPEG"
    assert 1 <= len(listener.json("tracks")) <= 7
    assert listener.json("tracks")[-1]["tracks"][0]["track_id"] == track_id
    assert listener.json("info")[0]["model"] == new["data"]["model"]
    assert "ok" in [health["status"] for health in listener.json("health")]
    latecomer = broker.listen()
    wait_until(lambda: len(latecomer.messages) == 3)
    assert {message.topic.split("/")[3] for message in latecomer.messages} == {"availability", "health", "info"}


def test_with_no_broker_alerts_are_printed_queued_and_delivered_by_the_next_run(broker, model, video):
    arguments = "run", "--camera", video, "--model", model, "--broker", broker.url
    result = drone_edge(*arguments)
    assert (result.returncode, len(result.stdout.splitlines())) == (0, 2)
    assert "queueing alerts" in result.stderr
    assert "stay queued" in result.stderr
    broker.start()
    listener = broker.listen()
    drone_edge(*arguments)
    wait_until(lambda: sorted(event["data"]["sequence"] for event in listener.json("alerts")) == [1, 2, 3, 4])


@pytest.mark.parametrize(("ending", "last_word"), [(signal.SIGTERM, b"stopped"), (signal.SIGKILL, b"offline")])
def test_one_absent_camera_does_not_stop_another(broker, model, ending, last_word):
    broker.start()
    listener = broker.listen()
    cameras = "--camera", "/dev/video987", "--camera", BALL
    with started(COMMAND, "run", *cameras, "--model", model, "--broker", broker.url) as process:
        wait_until(lambda: listener.json("alerts") and listener.json("health")[-1]["status"] == "degraded")
        assert listener.json("health")[-1]["causes"] == ["cam0: no such camera"]
        process.send_signal(ending)
        assert process.wait(60) == (0 if ending == signal.SIGTERM else -ending)
    wait_until(lambda: listener.payloads("availability")[-1] == last_word)
    assert listener.json("alerts")[-1]["data"]["camera"] == "cam1"
    assert listener.json("alerts")[-1]["type"].endswith("end") == (ending == signal.SIGTERM)


def test_a_stalled_stdout_holds_up_neither_delivery_nor_the_exit(broker, model, video):
    broker.start()
    listener, (unread, full) = broker.listen(), os.pipe()
    os.write(full, bytes(fcntl.fcntl(full, fcntl.F_GETPIPE_SZ)))
    command = COMMAND, "run", "--camera", video, "--model", model, "--broker", broker.url
    subprocess.run(command, stdout=full, timeout=120, check=True)
    wait_until(lambda: len(listener.json("alerts")) == 2)
    os.close(unread)
    os.close(full)


def test_real_footage_alerts_on_the_drone_through_mosquitto_sub(broker):
    labels = json.loads(shared("data/halmstad/val.json").read_text())
    clip = next(video for video in labels["videos"] if "V_DRONE_110" in video["file_name"])
    images = {image["id"] for image in labels["images"] if image["video_id"] == clip["id"]}
    drones = [item["bbox"] for item in labels["annotations"] if item["image_id"] in images]
    broker.start()
    subscribe = "mosquitto_sub", "-h", "127.0.0.1", "-p", str(broker.port), "-t", "drone-edge/+/+/alerts", "-C", "1"
    with started(*subscribe) as subscriber:
        drone_edge("run", "--camera", shared("data/halmstad") / clip["file_name"], "--broker", broker.url)
        x1, y1, x2, y2 = json.loads(subscriber.communicate(timeout=60)[0])["data"]["box"]
    assert any(x < (x1 + x2) / 2 < x + width and y < (y1 + y2) / 2 < y + height for x, y, width, height in drones)
