import asyncio
import json
import sqlite3
import ssl
import subprocess
from contextlib import closing

import aiohttp
import pytest

from drone_edge.centre import read_check
from drone_edge.centre.console import hub
from drone_edge.centre.console.auth import read_users
from drone_edge.centre.console.server import ServerOptions
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.demo.mosquitto import free_port
from tests.support.centre import console, event, fetch
from tests.support.media import wait_until

LOGIN = {"name": "night", "password": "pass: word"}
READS = "/api/history", "/api/alerts.csv", "/api/hard-negatives.zip", "/api/snapshots/1.jpg", "/api/live"
WRITES = {"/api/verdict": {"tracks": [1], "verdict": "acknowledged"}, "/api/acknowledge-all": {"up_to": 1}}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with console(f"mqtt://127.0.0.1:{free_port()}", tmp_path_factory.mktemp("console")) as url:
        yield url


@pytest.fixture
def users(tmp_path):
    (path := tmp_path / "users").write_bytes(b"\xef\xbb\xbf# the shifts\r\n\r\n night : pass: word \r\n")
    return path


def statuses(url, **headers):
    return {fetch(url + path, WRITES.get(path), **headers).status for path in (*READS, *WRITES)}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Host": "localhost.rebound.example"},
    ],
    ids=str,
)
def test_another_sites_page_can_neither_read_nor_post(url, headers):
    assert statuses(url, **headers) == {403}


def test_the_page_may_be_linked_to_but_not_framed_or_posted_to_by_a_form(url):
    response = fetch(url, Sec_Fetch_Site="cross-site")
    assert response.status == 200
    assert {"default-src 'self'", "frame-ancestors 'none'"} <= {
        *response.headers["Content-Security-Policy"].split("; ")
    }
    assert fetch(f"{url}/api/acknowledge-all", {"up_to": 1}, Content_Type="text/plain").status == 415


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


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "centre.example"])
def test_beyond_loopback_it_demands_a_login_and_encryption(host, users):
    with pytest.raises(InputError, match="--users"):
        ServerOptions(host, allow_http=True)
    with pytest.raises(InputError, match="--https-cert"):
        ServerOptions(host, users=users)


@pytest.mark.parametrize("text", ["", "night", "night:short", ":long enough", "a:long enough\na:long enough"])
def test_a_bad_file_of_users_is_refused(users, text):
    users.write_text(text)
    with pytest.raises(InputError, match="name:password"):
        read_users(users)


def test_a_login_outlives_a_restart_but_not_a_new_password(broker, tmp_path, users):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=console"
    names = "-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    trust, listening = ssl.create_default_context(cafile=cert), {"users": users, "certificate": cert, "key": key}
    with console(broker.url, tmp_path, **listening) as url:
        assert statuses(url, context=trust) == {401}
        cookie, *flags = fetch(f"{url}/login", LOGIN, trust).headers["Set-Cookie"].split("; ")
        assert {"HttpOnly", "Secure", "SameSite=Strict"} <= set(flags)
        assert statuses(url, context=trust, Cookie=cookie.replace(":", ":9", 1)) == {401}
        tries = [fetch(f"{url}/login", LOGIN | {"password": "guess"}, trust).status for _ in range(11)]
        assert tries == [401] * 10 + [429]
    for status in (200, 401):
        with console(broker.url, tmp_path, **listening) as url:
            assert fetch(f"{url}/api/history", None, trust, Cookie=cookie).status == status
        users.write_text("night:another password")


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
