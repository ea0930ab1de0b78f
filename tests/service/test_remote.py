"""Looking through a running node and setting it up, over Mosquitto."""

import io
import json
import subprocess
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from drone_edge.cli.zones import zones
from drone_edge.config.settings import CameraSettings
from drone_edge.core.zones import unpack_mask
from drone_edge.fleet import installed
from drone_edge.model.file import load_model
from tests.service.test_sight import DIM_TOWN, hurried, streaming, view_is, with_drone  # noqa: F401
from tests.support.command import drone_edge
from tests.support.media import BALL, live_pattern, wait_until
from tests.support.models import bright_box_model
from tests.support.mqtt import Listener
from tests.support.remote import LEFT, MIDDLE, POSE, WHOLE, Centre, request
from tests.support.views import filmed


@pytest.fixture
def site(broker, tmp_path):
    """The shipped access rules. Gives a user's address."""
    rules = (Path(__file__).parents[2] / "systemd/site/acl").read_text()
    (tmp_path / "acl").write_text(rules.replace("@SITE@", "airport"))
    (tmp_path / "users").write_text("north:secret\nsouth:secret\ncentre:secret\n")
    subprocess.run(["mosquitto_passwd", "-U", tmp_path / "users"], check=True)
    broker.start(f"acl_file {tmp_path}/acl\npassword_file {tmp_path}/users")
    broker.start = lambda: None
    url = f"mqtt://{{}}:secret@127.0.0.1:{broker.port}".format
    with closing(Listener(url("centre"))) as centre:
        broker.listen = lambda: centre
        yield url


@pytest.fixture
def start(site, node):
    def start(*cameras, remote="setup", **options):
        running = node(
            *cameras, site="airport", node="north", broker=site("north"), remote=remote, clips_mb=0, **options
        )
        running.centre = Centre(running.listener, "drone-edge/airport/north")
        return running

    return start


@pytest.fixture
def hovering():
    with streaming(lambda number: with_drone(filmed(DIM_TOWN, number))) as source:
        yield source


def stop(running):
    running.stop()
    running.outcome.result()


def kinds(running):
    return [kind for event in running.listener.json("alerts") if (kind := event["type"][-3:]) in ("new", "end")]


def corners(polygons):
    return np.asarray(polygons).tolist()


def test_a_mask_stops_the_alert_and_an_undo_after_a_restart_brings_it_back(start, hovering, caplog):
    caplog.set_level("INFO")
    first = start(hovering)
    wait_until(lambda: kinds(first) == ["new"])
    first.centre.change(masks=[MIDDLE])
    wait_until(lambda: kinds(first) == ["new", "end"])
    assert "cam0: change of masks by Ann" in caplog.text
    stop(first)

    second = start(hovering)
    for _ in range(15):
        still = second.centre.still()
        assert (still.tracks, still.masked_fraction) == ([], pytest.approx(0.4, abs=0.01))
    assert kinds(second) == ["new", "end"]
    second.centre.edit("undo")
    wait_until(lambda: kinds(second) == ["new", "end", "new"])


def test_an_open_alert_goes_on_with_new_zones_and_bearings_also_through_a_reload(start, hovering):
    running = start(hovering)
    new = wait_until(lambda: running.listener.json("alerts"))[0]["data"]
    running.centre.change(zones={"runway": MIDDLE}, masks=[LEFT], pose=POSE)
    wait_until(lambda: running.listener.json("info")[-1]["pose"].get("cam0", {}).get("heading_deg") == 90)
    masked = unpack_mask(running.listener.json("info")[-1]["masked"]["cam0"])
    assert masked[:, 0].all() and not masked[:, -1].any()
    infos = len(running.listener.json("info"))
    running.reload()
    wait_until(lambda: len(running.listener.json("info")) > infos)
    (track,) = running.centre.still().tracks
    assert (track.track_id, track.withheld, track.azimuth_deg) == (new["track_id"], None, pytest.approx(90, abs=5))
    assert kinds(running) == ["new"]
    stop(running)
    wait_until(lambda: kinds(running) == ["new", "end"])
    end = running.listener.json("alerts")[-1]["data"]
    assert (end["track_id"], end["zones"], end["azimuth_deg"]) == (
        new["track_id"],
        ["runway"],
        pytest.approx(90, abs=5),
    )


def test_one_node_can_neither_look_through_nor_change_another(start, site):
    centre = start(BALL).centre
    before = centre.ask("setup")
    sent = [request("still"), request("change", revision=before.revision, values={"masks": [WHOLE]})]
    with closing(Listener(site("south"))) as south:
        for each in sent:
            south.publish(f"{centre.topic}/requests", json.dumps(each))
        centre.still()
        assert centre.ask("setup") == before
        assert [centre.answers(each) for each in sent] == [[], []]
        centre.listener.publish("drone-edge/airport/south/requests", "after the still")
        assert [message.payload for message in wait_until(lambda: south.messages)] == [b"after the still"]
    assert centre.send(sent[1]).type == "applied"  # it lacked only the right sender


def test_a_retained_repeated_or_late_request_undoes_nothing(start):
    first = start(BALL)
    centre = first.centre
    revision = centre.ask("setup").revision
    early, late = (request("change", revision=revision, values={"masks": [mask]}) for mask in (LEFT, WHOLE))
    centre.listener._client.publish(f"{centre.topic}/requests", json.dumps(early), qos=1, retain=True)
    applied = centre.send(early)
    centre.change(masks=[MIDDLE])
    assert (centre.send(early), centre.send(late).reason) == (applied, "stale")
    stop(first)

    centre = start(BALL).centre
    assert (centre.send(early), centre.send(late).reason) == (applied, "stale")
    setup = centre.ask("setup")
    assert (corners(setup.values.masks), len(setup.history)) == ([MIDDLE], 2)


def test_a_bad_change_is_refused_whole_and_a_mask_over_everything_shows_in_health(start):
    running = start(BALL)
    before = running.centre.ask("setup")
    for bad, cause in [({"pose": POSE | {"tilt_deg": 100}}, "pose.tilt_deg"), ({"source": "csi://0"}, "'source'")]:
        refusal = running.centre.ask("change", revision=before.revision, values={"masks": [LEFT]} | bad)
        assert (refusal.reason, refusal.detail[: len(cause)]) == ("bad request", cause)
    assert running.centre.ask("setup") == before
    assert running.centre.ask("setup", camera="../cam0").reason == "no such camera"
    running.centre.change(masks=[WHOLE])
    assert view_is(running, "masked")["status"] == "blind"
    assert running.centre.still().view == "masked"


@pytest.mark.parametrize("remote", ["off", "view"])
def test_a_node_does_only_what_remote_allows(start, remote, tmp_path):
    running = start(BALL, remote=remote)
    view_is(running, "ok")
    centre = running.centre
    revision = centre.ask("setup").revision if remote == "view" else ""
    answers = [
        centre.ask(kind, revision=revision, values={"masks": [LEFT]}) for kind in ("still", "setup", "change", "undo")
    ]
    expected = ["remote off"] * 4 if remote == "off" else ["still", "setup", "view only", "view only"]
    assert [getattr(answer, "reason", answer.type) for answer in answers] == expected
    assert not (tmp_path / "state/setup").exists()


def test_a_still_shows_a_region_of_a_fresh_frame_or_says_why_there_is_none(start, hovering):
    centre = start(hovering, "/dev/video987").centre
    centre.still()
    asked_s = time.time()
    still = centre.still(region=[150, 60, 40, 30])
    assert asked_s - 5 < still.time_s < time.time()
    assert (still.frame_size, still.picture_size) == (DIM_TOWN.shape[1::-1], (40, 30))
    rows, columns = np.nonzero(np.asarray(Image.open(io.BytesIO(still.jpeg)).convert("L")) > 200)
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (10, 4, 25, 19)
    assert "outside the frame" in centre.ask("still", region=[5000, 0, 9, 9]).detail
    refusal = centre.ask("still", camera="cam1")
    assert (refusal.reason, "no such camera" in refusal.detail) == ("no frame", True)


def test_only_a_new_pose_accepts_the_view_of_a_camera_that_has_moved(start):
    scene = [DIM_TOWN]
    with streaming(lambda number: filmed(scene[0], number)) as source:
        first = start(source)
        first.centre.change(pose=POSE)
        frames = len([timing for timing in first.timings if timing.stage == "frame"])
        wait_until(lambda: sum(timing.stage == "frame" for timing in first.timings) > frames + 30)
        scene[0] = np.roll(DIM_TOWN, 30, 1)
        view_is(first, "moved")
        first.centre.change(masks=[LEFT], zones={"all": WHOLE}, pose=POSE)
        assert {first.centre.still().view for _ in range(5)} == {"moved"}
        stop(first)

        centre = start(source).centre
        wait_until(lambda: centre.still().view == "moved")
        centre.change(pose=POSE | {"heading_deg": 85})
        wait_until(lambda: centre.still().view == "ok")
        centre.edit("undo")
        wait_until(lambda: centre.still().view == "moved")


def test_a_reload_applies_the_files_keys_even_with_a_bad_model_and_zones_shows_what_is_in_force(
    start, tmp_path, monkeypatch, capsys
):
    running = start(BALL)
    running.centre.change(masks=[MIDDLE, LEFT], zones={"runway": MIDDLE})
    (config := tmp_path / "node.toml").write_text(f'camera = ["{BALL}"]\nstate_dir = "{tmp_path}/state"')
    preview = drone_edge("zones", "--config", config, "-o", tmp_path)
    assert "zones 1, masks 2; zones set by Ann in the console; masks set by Ann in the console" in preview.stdout
    monkeypatch.setattr(installed, "CONFIG_PATH", config)
    monkeypatch.setattr(installed, "STATE_DIR", tmp_path / "unused")
    zones(config=config, output=tmp_path)
    assert capsys.readouterr().out == preview.stdout

    running.reload(cameras={"cam0": CameraSettings(masks=[WHOLE], pose=POSE)}, model=tmp_path / "absent.onnx")
    view_is(running, "masked")
    setup = running.centre.ask("setup")
    assert (list(setup.from_console), list(setup.overruled), setup.values.pose.tilt_deg) == (["zones"], ["masks"], 10)


def test_a_test_alert_has_each_cameras_model_and_the_pose_in_force(node, broker, tmp_path):
    running = node(BALL, site="a", node="b", remote="setup")
    Centre(running.listener, "drone-edge/a/b").change(pose=POSE)
    config = f'broker = "{broker.url}"\nstate_dir = "{tmp_path}/state"\ncamera = ["{BALL}", "{BALL}"]\n'
    (tmp_path / "node.toml").write_text(f'{config}cameras.cam1.model = "{tmp_path}/model.onnx"')
    lines = drone_edge("test-alert", "--config", tmp_path / "node.toml", "--json").stdout.splitlines()
    sent = {
        (data["camera"], data["model"], data["azimuth_deg"]) for data in (json.loads(each)["data"] for each in lines)
    }
    assert sent == {("cam0", load_model().digest, 90), ("cam1", bright_box_model().digest, None)}


def test_a_stored_setup_that_cannot_be_read_shows_in_health(start, tmp_path):
    (tmp_path / "state/setup").mkdir(parents=True)
    (tmp_path / "state/setup/cam0.json").write_text("{")
    health = start(BALL).wait_for_health(lambda health: health["status"] == "degraded")
    assert any(cause.startswith("cam0: the console's changes are not in force") for cause in health["causes"])


def test_each_camera_has_its_own_model_and_thresholds_and_a_reload_changes_them(start, tmp_path):
    (thermal := bright_box_model(labels=("uav",))).save(path := tmp_path / "thermal.onnx")
    visible = bright_box_model()
    tables = {"cam1": CameraSettings(model=path), "cam2": CameraSettings(min_score=1)}
    ball = live_pattern("ball", fps=15)
    running = start(ball, ball, ball, cameras=tables)

    def alerted():
        return {(each["data"]["camera"], each["data"]["model"]) for each in running.listener.json("alerts")}

    wait_until(lambda: len(alerted()) == 2 and running.centre.still(camera="cam2"))
    assert alerted() == {("cam0", visible.digest), ("cam1", thermal.digest)}
    info = running.listener.json("info")[-1]
    assert info["models"] == {"cam0": visible.digest, "cam1": thermal.digest, "cam2": visible.digest}
    assert sorted(info["labels"]) == ["drone", "uav"]
    running.reload(cameras=tables | {"cam2": CameraSettings(model=path)})
    wait_until(lambda: ("cam2", thermal.digest) in alerted())
    assert kinds(running).count("end") == 0


@pytest.mark.parametrize(("limit", "fields"), [("max_packet_size", {}), ("message_size_limit", {"max_bytes": 8000})])
def test_a_still_gets_through_a_broker_with_a_small_limit(broker, request, limit, fields):
    broker.start(f"{limit} 8000")
    broker.start = lambda: None
    running = request.getfixturevalue("node")(live_pattern("snow", (320, 240)), site="a", node="b", remote="view")
    assert Centre(running.listener, "drone-edge/a/b").still(**fields).picture_size < (320, 240)
