import asyncio
import json
import resource
import signal
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import aiohttp
import jsonschema
import pytest

from drone_edge.broker import Broker
from drone_edge.centre import read_check
from drone_edge.centre.console import event_publisher, hub
from drone_edge.centre.console.server import SiteOptions
from drone_edge.centre.consumer import Consumer
from drone_edge.centre.messages import Incident
from drone_edge.centre.notifications import node_watch, read_targets
from drone_edge.centre.notifications.store import NoticeStore
from drone_edge.centre.subscriber import WINDOW
from drone_edge.core.errors import DroneEdgeError
from drone_edge.demo.mosquitto import free_port
from tests.support.centre import console, event, fetch, health
from tests.support.command import COMMAND, started
from tests.support.media import wait_until
from tests.support.receivers import Webhook


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with console(f"mqtt://127.0.0.1:{free_port()}", tmp_path_factory.mktemp("console")) as url:
        yield url


async def first_update(url):
    async with aiohttp.ClientSession() as client, client.ws_connect(f"{url}/api/live") as live:
        return await live.receive_json()


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/api/history?since_s=nan", None, 400, "since_s"),
        (f"/api/alerts.csv?before_id={2**70}", None, 400, "before_id"),
        ("/api/incidents/1/verdict", {"verdict": "authorised"}, 400, "verdict"),
        ("/api/incidents/7/hold", {"is_held": True}, 400, "no incident 7"),
        ("/api/incidents/7", None, 404, "no such incident"),
        ("/api/quiets", {"site": "a", "until_s": 1e10, "reason": " "}, 400, "reason"),
        ("/api/quiets", {"site": "a", "node": "b/pole", "until_s": 1e10, "reason": "survey"}, 400, "choose a site"),
        ("/api/test-notification", {}, 400, "--notify"),
        ("/api/videos/7.mp4", None, 404, "no such video"),
        ("/api/hard-negatives.zip", None, 400, "no false alarm"),
        ("/api/snapshots/7.jpg", None, 404, "no such snapshot"),
        ("/static/..%2Fauth.py", None, 404, "Not Found"),
    ],
)
def test_a_bad_request_is_told_why(url, path, body, status, cause):
    response = fetch(url + path, body)
    assert (response.status, cause in response.read().decode()) == (status, True)


def test_a_port_in_use_is_named(url, broker, tmp_path):
    with pytest.raises(DroneEdgeError, match="already in use"), console(broker.url, tmp_path, port=int(url[17:])):
        pass


def test_a_broker_that_refuses_is_named_in_plain_words(url):
    assert "no broker listens" in asyncio.run(first_update(url))["faults"]["broker"]


def test_the_console_says_that_it_cannot_read(broker, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(read_check, "PROBE_WAIT_S", 0.1)
    (tmp_path / "acl").write_text("topic write #\n")
    broker.start(f"acl_file {tmp_path}/acl")

    with console(broker.url, tmp_path / "console") as url:
        state = asyncio.run(first_update(url))
    assert "it cannot read" in state["faults"]["broker"]
    assert "it cannot read" in caplog.text


def test_an_alert_that_cannot_be_stored_stays_with_the_broker(broker, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(hub, "RETRY_S", 0.05)
    broker.start()
    node, folder = broker.listen("none"), tmp_path / "console"

    def alter(script):
        with closing(sqlite3.connect(folder / "history.sqlite", timeout=30)) as db:
            db.executescript(script)

    def stored(url):
        return [incident["id"] for incident in json.load(fetch(f"{url}/api/history"))]

    with console(broker.url, folder) as url:
        node.publish(*event(1))
        wait_until(lambda: stored(url))
        alter("CREATE TRIGGER full BEFORE INSERT ON alerts BEGIN SELECT raise(ABORT, 'disk is full'); END")
        node.publish(*event(2))
        wait_until(lambda: "cannot store alerts (disk is full)" in caplog.text)
        assert stored(url) == [1]
        alter("DROP TRIGGER full")
        wait_until(lambda: stored(url) == [2, 1])
        alter("CREATE TRIGGER full BEFORE INSERT ON alerts BEGIN SELECT raise(ABORT, 'full again'); END")
        node.publish(*event(3))
        wait_until(lambda: "full again" in caplog.text)
    alter("DROP TRIGGER full")
    with console(broker.url, folder) as url:
        wait_until(lambda: stored(url) == [3, 2, 1])


def test_drones_are_notified_while_no_file_can_be_written(broker, tmp_path):
    def titles():
        return {message["title"] for message in webhook.messages}

    broker.start()
    node = broker.listen("none")
    command = COMMAND, "console", "--broker", broker.url, "--state-dir", tmp_path, "--port", "0"
    with Webhook() as webhook, started(*command, "--notify", webhook.url) as process:
        url = process.stdout.readline().split()[-1]
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        node.publish(*event(1))
        wait_until(lambda: titles() == {"Alarm: drone at airport"})
        for number in range(2, WINDOW + 2):  # the broker then sends the console no more
            node.publish(*event(number, "update", track_id="t-1"))
        node.publish(*event(WINDOW + 2, label="uav"))
        wait_until(lambda: "Alarm: uav at airport" in titles())
        assert len(webhook.messages) == 2
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        wait_until(lambda: b"uav" in fetch(f"{url}api/alerts.csv").read())


def test_a_csv_that_the_database_cuts_short_is_an_error(broker, tmp_path):
    broker.start()
    with console(broker.url, tmp_path) as url:
        broker.listen("none").publish(*event(1))
        wait_until(lambda: b"t-1" in fetch(f"{url}/api/alerts.csv").read())
        with closing(sqlite3.connect(tmp_path / "history.sqlite", timeout=30)) as db, db:
            db.execute("PRAGMA writable_schema = ON")
            an_index = "SELECT rootpage FROM sqlite_master WHERE name LIKE 'sqlite_autoindex_snapshots%'"
            db.execute(f"UPDATE sqlite_master SET rootpage = ({an_index}) WHERE name = 'alerts'")
        response = fetch(f"{url}/api/alerts.csv")
        assert (response.status, b"malformed" in response.read()) == (503, True)


def test_the_loss_of_a_node_is_notified_though_the_disk_failed_at_that_moment(broker, tmp_path, monkeypatch):
    def fail_once(*_):
        monkeypatch.setattr(NoticeStore, "add", add)
        raise sqlite3.OperationalError("database or disk is full")

    add = NoticeStore.add
    monkeypatch.setattr(NoticeStore, "add", fail_once)
    monkeypatch.setattr(hub, "RETRY_S", 0.05)
    monkeypatch.setattr(hub, "NODES_INTERVAL_S", 0.05)
    monkeypatch.setitem(node_watch.LOSS_S, "blind", 0.1)
    broker.start()
    with Webhook() as webhook, console(broker.url, tmp_path, SiteOptions(targets=read_targets([webhook.url], []))):
        broker.listen("none").publish(*health(status="blind"))
        wait_until(lambda: webhook.messages)
    assert [message["title"] for message in webhook.messages] == ["airport/north-3 is blind"]


def test_a_console_that_is_given_one_site_does_not_miss_the_nodes_of_others(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "NODES_INTERVAL_S", 0.05)
    broker.start()
    with console(broker.url, tmp_path) as url:
        for node in ("airport/pole", "harbour/pole"):
            broker.listen("none").publish(*health(node))
        wait_until(lambda: len(asyncio.run(first_update(url))["nodes"]) == 2)
    with console(broker.url, tmp_path, SiteOptions(site="airport")) as url:
        wait_until(lambda: asyncio.run(first_update(url))["nodes"])
        assert list(asyncio.run(first_update(url))["nodes"]) == ["airport/pole"]


def test_a_consumer_gets_each_incident_though_the_broker_refused_them_at_first(broker, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(event_publisher, "RETRY_S", 0.05)
    (acl := tmp_path / "acl").write_text("topic read #\ntopic write drone-edge/+/+/alerts\n")
    process = broker.start(f"acl_file {acl}")
    received = []

    def kinds():
        with consumer.batch() as messages:
            received.extend(message for message in messages if isinstance(message, Incident))
        return [message.kind for message in received]

    with (
        console(broker.url, tmp_path / "console") as url,
        Consumer(Broker.parse(broker.url), incidents=True) as consumer,
    ):
        wait_until(lambda: consumer.fault != "connecting")
        broker.listen("none").publish(*event(zones=["apron"]))
        wait_until(lambda: "does not accept incidents" in caplog.text)
        acl.write_text("topic readwrite #\n")
        process.send_signal(signal.SIGHUP)
        wait_until(kinds)
        assert fetch(f"{url}/api/incidents/1/verdict", {"verdict": "false_alarm"}).status == 204
        wait_until(lambda: kinds() == ["opened", "judged"])
    schema = json.loads((Path(__file__).parents[2] / "docs/incident.schema.json").read_text())
    for message in received:
        jsonschema.validate(json.loads(message.payload), schema)
    assert [(each.event.data.is_waiting, each.event.data.cameras[0].zones) for each in received] == [
        *((True, ["apron"]), (False, ["apron"]))
    ]
    assert str(received[1]).endswith("JUDGED  incident 1 at airport: false alarm  airport/north-3/cam0")


def test_a_live_drone_reaches_the_page_amid_a_backlog(broker, tmp_path):
    broker.start()
    node = broker.listen("none")
    with console(broker.url, tmp_path / "console") as url:
        node.publish(*event(0, node="a/live"))
        for number in range(hub.MAX_LISTED + 20):
            node.publish(*event(number, node=f"site-{number}/pole", time_s=time.time() - 900))
        wait_until(lambda: asyncio.run(first_update(url))["waiting"] == hub.MAX_LISTED + 21)
        assert "a" in [incident["site"] for incident in asyncio.run(first_update(url))["board"]]
