import asyncio
import json
import sqlite3
from contextlib import closing

import aiohttp
import pytest

from drone_edge.centre import read_check
from drone_edge.centre.console import hub
from drone_edge.core.errors import DroneEdgeError
from drone_edge.demo.mosquitto import free_port
from tests.support.centre import console, event, fetch
from tests.support.media import wait_until


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with console(f"mqtt://127.0.0.1:{free_port()}", tmp_path_factory.mktemp("console")) as url:
        yield url


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/api/history?since_s=nan", None, 400, "since_s"),
        (f"/api/alerts.csv?before_id={2**70}", None, 400, "before_id"),
        ("/api/verdict", {"tracks": [1], "verdict": "hostile"}, 400, "verdict"),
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


def test_the_console_says_that_it_cannot_read(broker, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(read_check, "PROBE_WAIT_S", 0.1)
    (tmp_path / "acl").write_text("topic write #\n")
    broker.start(f"acl_file {tmp_path}/acl")

    async def first_update(url):
        async with aiohttp.ClientSession() as client, client.ws_connect(f"{url}/api/live") as live:
            return await live.receive_json()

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
        return [track["track_id"] for track in json.load(fetch(f"{url}/api/history"))]

    with console(broker.url, folder) as url:
        node.publish(*event(1))
        wait_until(lambda: stored(url))
        alter("CREATE TRIGGER full BEFORE INSERT ON alerts BEGIN SELECT raise(ABORT, 'disk is full'); END")
        node.publish(*event(2))
        wait_until(lambda: "cannot store alerts (disk is full)" in caplog.text)
        assert stored(url) == ["t-1"]
    alter("DROP TRIGGER full")
    with console(broker.url, folder) as url:
        wait_until(lambda: stored(url) == ["t-2", "t-1"])
