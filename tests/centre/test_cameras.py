"""What the console gives a camera's page, from a real node."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import yaml

from drone_edge.centre.console import camera_client
from drone_edge.centre.console.actions import Actions
from drone_edge.centre.console.camera_config import as_inventory, as_toml
from drone_edge.centre.console.false_alarms import false_alarm_places
from drone_edge.centre.console.pose_form import read_metres
from drone_edge.centre.console.server import SiteOptions
from drone_edge.centre.console.users import set_password
from drone_edge.config.settings import load_settings
from drone_edge.core.errors import InputError
from drone_edge.fleet import installed
from drone_edge.fleet.config import node_config
from drone_edge.setup_contract import SetupValues
from tests.service.conftest import node  # noqa: F401
from tests.support.centre import NODE, OfflineConsole, console, fetch
from tests.support.media import live_pattern, wait_until
from tests.support.remote import LEFT, MIDDLE, POSE

CAMERA = "?node=airport/north-3&camera=cam0"
NAMES = ["no", "12", "gate.a", 'a "b" \\ #c: [d]', "{{ 1 + 1 }}", "{% x", "port\nå 門", "- *x"]
VALUES = SetupValues(masks=[LEFT, [[0, 0], [1e-05, 1], [1, 1]]], zones=dict.fromkeys(NAMES, MIDDLE), pose=POSE)


def loaded(path, camera):
    return load_settings({}, path).cameras[camera].model_dump(include={*SetupValues.model_fields})


@pytest.mark.parametrize("values", [VALUES, SetupValues()])
def test_the_toml_loads_as_the_same_setup(tmp_path, values):
    (tmp_path / "config.toml").write_text(as_toml("roof.1", values))
    assert loaded(tmp_path / "config.toml", "roof.1") == values.model_dump()


def test_the_inventory_reaches_a_node_through_ansible_as_the_same_setup(tmp_path, monkeypatch):
    (tmp_path / "inventory.yml").write_text(as_inventory("007", "1.0", VALUES))
    show = "-m", "debug", "-a", "msg={{ settings | to_json }}", "-c", "local", "--tree", tmp_path
    command = [sys.executable, "-m", "ansible", "adhoc", "-i", tmp_path / "inventory.yml", "007", *show]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    settings = json.loads((tmp_path / "007").read_text())["msg"]
    (tmp_path / "node.json").write_text(settings if isinstance(settings, str) else json.dumps(settings))
    (tmp_path / "config.toml").touch()
    monkeypatch.setattr(installed, "INSTALLER_DIR", tmp_path)
    (tmp_path / "merged.toml").write_text(node_config(tmp_path / "config.toml", tmp_path / "node.json"))
    assert loaded(tmp_path / "merged.toml", "1.0") == VALUES.model_dump()


def test_metres_may_have_a_decimal_comma_and_a_unit():
    assert [read_metres(text, "altitude") for text in ("12.5", " 12,5 m", "\u22123", "0,125")] == [
        12.5,
        12.5,
        -3,
        0.125,
    ]
    for text, cause in ("1,200", "thousands"), ("40 ft", "number of metres"), ("", "number of metres"):
        with pytest.raises(InputError, match=cause):
            read_metres(text, "altitude")


def test_false_alarms_are_those_of_this_camera_where_they_began():
    site = OfflineConsole()
    for number, fields in enumerate([{}, {"camera": "cam1"}, {"node": "airport/other"}, {"test": True}, {}]):
        site.alert(track_id=f"t{number}", box=[470, 800, 490, 820], **fields)
        site.wait(1)
        site.alert("end", track_id=f"t{number}", **fields)
        site.wait(120)
    actions = Actions(site.history, site.announcer, None, (), "Ann", site.now_s)
    for number in 1, 2, 3, 4:
        actions.judge(number, "false_alarm")
    actions.judge(5, "acknowledged")
    assert false_alarm_places(site.history, NODE, "cam0") == [(0.25, 0.75)]


def test_changes_go_by_revision_and_are_logged_by_name(node, broker, tmp_path, monkeypatch):  # noqa: F811
    running = node(live_pattern("snow"), site="airport", node="north-3", remote="setup", clips_mb=0)
    running.wait_for_health(lambda health: health["status"] != "blind")
    set_password(tmp_path / "users", "Ann", "a long password")
    with console(broker.url, tmp_path / "console", SiteOptions(site="airport"), users=tmp_path / "users") as url:
        login = fetch(f"{url}/login", {"name": "Ann", "password": "a long password"})
        cookie = login.headers["Set-Cookie"].partition(";")[0]

        def call(name, body=None, query=CAMERA):
            return fetch(f"{url}/api/camera/{name}{query}", body, Cookie=cookie)

        def requests(kind):
            return {each["request_id"] for each in running.listener.json("requests") if each["type"] == kind}

        assert fetch(f"{url}/api/camera/still{CAMERA}").status == 401
        monkeypatch.setattr(camera_client, "SHARE_S", 60)
        with ThreadPoolExecutor(5) as pool:
            assert len(set(pool.map(lambda _: json.load(call("still"))["jpeg"], range(5)))) == 1
        assert len(wait_until(lambda: requests("still"))) == 1
        assert json.load(call("still", query=f"{CAMERA}&region=8,4,32,16"))["picture_size"] == [32, 16]

        first = {"revision": json.load(call("setup"))["revision"]}
        assert call("change", first | {"values": {"masks": [[[0, 0], [2, 0], [1, 1]]]}}).status == 409
        assert call("change", first | {"values": {"masks": [LEFT * 64] * 18}}).status == 400
        assert call("change", first | {"values": {"masks": [LEFT]}}).status == 204
        assert b"Someone else has changed" in call("change", first | {"values": {"masks": [MIDDLE]}}).read()
        setup = json.load(call("setup"))
        assert (setup["values"]["masks"], setup["from_console"]["masks"]["by"]) == ([LEFT], "Ann")
        assert yaml.safe_load(setup["inventory"])["nodes"]["hosts"]["north-3"]["settings"]["cameras"]["cam0"]["masks"]
        for query in "?node=airport/%2B&camera=cam0", "?node=airport&camera=cam0", "?node=port/a&camera=cam0", "":
            assert call("undo", first, query).status == 400

        running.stop()
        running.outcome.result()
        monkeypatch.setattr(camera_client, "TIMEOUT_S", 0.2)
        assert call("undo", {"revision": setup["revision"]}).status == 504
        assert [line["text"] for line in json.load(fetch(f"{url}/api/log", Cookie=cookie))] == [
            "Camera changed by Ann: airport/north-3/cam0: masks",
            "Unconfirmed camera change sent by Ann: airport/north-3/cam0: undo of the last change",
        ]


@pytest.fixture
def small_messages(broker):
    broker.start = partial(broker.start, "message_size_limit 70000")


def test_a_still_passes_a_broker_that_drops_large_messages(small_messages, node, broker, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(camera_client, "RESEND_S", 0.5)
    running = node(live_pattern("snow", (640, 480), fps=5), site="airport", node="north-3", remote="view", clips_mb=0)
    running.wait_for_health(lambda health: health["status"] != "blind")
    with console(broker.url, tmp_path / "console") as url:
        assert json.load(fetch(f"{url}/api/camera/still{CAMERA}"))["frame_size"] == [640, 480]
    assert any(each.get("max_bytes", 1e9) < 70_000 for each in running.listener.json("requests"))
