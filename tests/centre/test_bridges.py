import json
import socket
import ssl
import time
from contextlib import suppress
from types import SimpleNamespace
from xml.etree import ElementTree

import jinja2
import pytest

from drone_edge.broker import Broker
from drone_edge.centre import read_check
from drone_edge.centre.bridges import tak
from drone_edge.centre.bridges.home_assistant import HomeAssistantBridge
from drone_edge.core.errors import DroneEdgeError, InputError
from tests.support.bridges import bridging
from tests.support.centre import NODE, event, health, sight
from tests.support.command import COMMAND, started
from tests.support.fleet import certify
from tests.support.media import wait_until

WEST, EAST = (sight((x, 0, 0), (0, 260, 40)) for x in (-150, 150))


def events_from(connection):
    connection.settimeout(60)
    text = b""
    while data := connection.recv(65536):
        *whole, text = (text + data).split(b"</event>")
        yield from (ElementTree.fromstring(part + b"</event>") for part in whole)


def test_tak_gets_a_line_then_an_unknown_uav_and_outlives_its_server(broker, monkeypatch):
    monkeypatch.setattr(tak, "RETRY_S", 0.1)
    broker.start()
    node = broker.listen("none")
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        bridging(broker, tak.TakBridge(f"tcp://127.0.0.1:{server.getsockname()[1]}")),
    ):
        with server.accept()[0] as connection:
            node.publish(*event(node="a/old", time_s=time.time() - 900, **EAST))
            node.publish(*event(node="a/west", label='<drone>\x01 "&', **WEST))
            line = next(events_from(connection))
        start, end = ([float(part) for part in link.get("point").split(",")] for link in line.iter("link"))
        assert (line.get("type"), line.find(".//contact").get("callsign")) == (
            "u-d-f",
            '<drone> "& bearing from a/west',
        )
        assert (end[0] - start[0]) / (end[1] - start[1]) == pytest.approx(260 / 150 * 0.623, rel=0.01)

        with server.accept()[0] as connection:
            events = events_from(connection)
            assert next(events).get("uid") == line.get("uid")
            node.publish(*event(2, "update", "a/west", track_id="t-1", **WEST))
            node.publish(*event(node="a/east", **EAST))
            uav = next(each for each in events if each.get("type").startswith("a-"))
            point = {name: float(value) for name, value in uav.find("point").items()}
            assert (uav.get("type"), uav.get("stale") > uav.get("time")) == ("a-u-A-M-H-Q", True)
            assert (point["lat"], point["lon"]) == pytest.approx((51.47 + 260 / 111_258, -0.45), abs=1e-5)
            assert 10 < point["ce"] < 200
            node.publish(*event(2, "end", "a/east", track_id="t-1"))
            deleted = (each.find(".//link").get("uid") for each in events if each.get("type") == "t-x-d-d")
            assert [next(deleted), next(deleted)] == [line.get("uid"), uav.get("uid")]


def test_the_command_sends_a_test_alert_as_one_over_udp(broker):
    broker.start()
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        url = f"udp://127.0.0.1:{receiver.getsockname()[1]}"
        with started(COMMAND, "bridge", "--broker", broker.url, "--tak", url) as process:
            assert "bridging" in process.stderr.readline()
            for sequence, kind in enumerate(("new", "end")):
                broker.listen("none").publish(*event(sequence, kind, track_id="t", test=True, **WEST))
            assert next(events_from(receiver)).find(".//contact").get("callsign").startswith("TEST")
            process.terminate()
            assert process.wait(30) == 0


@pytest.mark.parametrize("url", ["127.0.0.1:8087", "tcp://127.0.0.1", "file://x:1", "tcp://127.0.0.1:port"])
def test_a_bad_tak_address_is_refused(url):
    with pytest.raises(InputError, match="host:port"):
        tak.TakBridge(url)


def test_tls_without_a_certificate_is_refused(broker):
    broker.start()
    with (
        bridging(broker, tak.TakBridge(f"tls://127.0.0.1:{broker.port}")) as running,
        pytest.raises(InputError, match="CLIENT_CERT"),
    ):
        running.result(60)


def test_a_bad_certificate_from_the_server_is_retried(broker, tmp_path, monkeypatch, caplog):
    for name in ("good", "bad"):
        certify(tmp_path / name, "broker", "127.0.0.1")
    for variable, file in {"CERT": "broker.crt", "KEY": "broker.key", "CAFILE": "ca.crt"}.items():
        monkeypatch.setenv(f"PYTAK_TLS_CLIENT_{variable}", str(tmp_path / "good" / file))
    monkeypatch.setattr(tak, "RETRY_S", 0.1)
    broker.start()
    accepted = []
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        bridging(broker, tak.TakBridge(f"tls://127.0.0.1:{server.getsockname()[1]}")) as running,
    ):
        server.settimeout(30)
        for name in ("good", "bad", "good"):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tmp_path / name / "broker.crt", tmp_path / name / "broker.key")
            with suppress(ssl.SSLError, ConnectionError), context.wrap_socket(server.accept()[0], server_side=True):
                accepted.append(name)
        assert (accepted, running.done()) == (["good", "good"], False)
    assert "certificate verify failed" in caplog.text


def test_home_assistant_discovers_a_node_and_follows_it(broker):
    broker.start()
    home = broker.listen("homeassistant/#")

    def entities():
        """As Home Assistant works them out."""
        latest = {message.topic: message.payload for message in list(home.messages)}
        return {
            config["name"]: jinja2.Template(config["value_template"]).render(
                value_json=json.loads(latest[config["state_topic"]])
            )
            for config in (json.loads(text) for topic, text in latest.items() if topic.endswith("/config") and text)
            if latest.get(config["availability_topic"]) == b"online" and latest[config["state_topic"]]
        }

    with bridging(broker, HomeAssistantBridge(Broker.parse(broker.url))):
        wait_until(lambda: home.messages)
        for message, expected in [
            (health(), ["OFF", "OFF", "quiet"]),
            (event(1, test=True), ["OFF", "ON", "quiet"]),
            (event(2), ["ON", "ON", "quiet"]),
            (event(3, "end", track_id="t-2"), ["OFF", "ON", "quiet"]),
            (health(status="blind"), ["None", "ON", "blind"]),
            ((f"drone-edge/{NODE}/availability", b""), []),
            (health(), ["OFF", "ON", "quiet"]),
        ]:
            home.publish(*message)
            wait_until(lambda expected=expected: list(entities().values()) == expected)
    wait_until(lambda: entities() == {})
    with bridging(broker, HomeAssistantBridge(Broker.parse(broker.url))):  # the first node was retired meanwhile
        wait_until(lambda: sum(message.payload == b"online" for message in home.messages) == 2)
        assert entities() == {}


def test_home_assistant_is_not_told_of_a_clear_sky_while_alerts_are_hidden(broker, tmp_path):
    (tmp_path / "acl").write_text(
        "topic readwrite #\nuser centre\ntopic readwrite #\ntopic deny drone-edge/+/+/alerts\n"
    )
    broker.start(f"acl_file {tmp_path}/acl")
    home = broker.listen("homeassistant/#")
    centre = SimpleNamespace(url=broker.url.replace("//", "//centre@"))

    def latest():
        states = [json.loads(each.payload) for each in list(home.messages) if each.topic.endswith("/state")]
        return states and (states[-1]["drone"], states[-1]["status"])

    with bridging(centre, HomeAssistantBridge(Broker.parse(centre.url))):
        wait_until(lambda: home.messages)
        home.publish(*health(delivered=0))
        wait_until(lambda: latest() == ("OFF", "quiet"))
        for message in (health(delivered=0), event(1), health(delivered=1)):
            home.publish(*message)
        wait_until(lambda: latest() == ("None", None))


def test_a_bridge_that_never_could_read_does_not_end_well(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(read_check, "PROBE_WAIT_S", 0.1)
    (tmp_path / "acl").write_text("topic write #\n")
    broker.start(f"acl_file {tmp_path}/acl")
    with bridging(broker, HomeAssistantBridge(Broker.parse(broker.url))) as running:
        pass
    with pytest.raises(DroneEdgeError, match="nothing was read"):
        running.result()
