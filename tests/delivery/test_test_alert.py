import io
import json
import re
import socket

import pytest
from PIL import Image

from drone_edge.config.settings import Settings, load_settings
from drone_edge.core.errors import DroneEdgeError
from drone_edge.delivery import test_alert
from tests.support.alerts import BUILDER
from tests.support.command import drone_edge
from tests.support.delivery import NAMES, consuming, opened
from tests.support.media import wait_until
from tests.support.packets import PacketFilter, hang_up_on


@pytest.fixture
def send(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(test_alert, "POSSIBLE_RECEIPT_S", 0.2)

    def sent(url=broker.url, snapshot=None, **options):
        settings = Settings(broker=url, state_dir=tmp_path, **NAMES, **options)
        views = {"cam0": test_alert.View(snapshot=snapshot)}
        return test_alert.send_test_alerts(settings, {"cam0": BUILDER}, views, lambda _: None)

    return sent


def test_it_says_how_far_the_alert_got(broker, send):
    with pytest.raises(DroneEdgeError, match="Connection refused"):
        send()
    broker.start()
    with pytest.raises(DroneEdgeError, match="nobody subscribes"):
        send()
    listener = broker.listen()
    assert re.search(r"accepted the alerts in \d+ ms, but no centre confirmed", send())
    assert {message.topic.split("/")[3] for message in listener.messages} == {"requests", "alerts"}


def test_it_names_the_consumer_and_fails_once_that_has_gone(broker, send, running, tmp_path, monkeypatch):
    broker.start()
    with running(health_s=0.1) as (publisher, outbox):
        with consuming(broker.url, tmp_path / "session", name="siren"):
            wait_until(lambda: test_alert.stored_centre(tmp_path))
            assert re.search(r"and siren on \S+ had stored them after \d+ ms", send())
        monkeypatch.setattr(test_alert, "EXPECTED_RECEIPT_S", 0.3)
        with pytest.raises(DroneEdgeError, match=r"no centre confirmed them .* siren on \S+ used to confirm"):
            send()
        assert (outbox.sequence, publisher.causes()) == (0, [])


def test_at_qos_0_it_fails_without_a_receipt(broker, send):
    broker.start("max_qos 0")
    with pytest.raises(DroneEdgeError, match="offers only QoS 0"):
        send()


def test_it_does_not_take_the_services_client_id(broker, send, running, caplog):
    broker.start()
    listener = broker.listen()
    with running(broker_client_id="pole"):
        wait_until(lambda: listener.payloads("availability"))
        send(broker_client_id="pole")
        assert "no connection" not in caplog.text


def test_it_works_on_a_broker_that_hangs_up_on_a_subscription(broker, send):
    broker.start()
    broker.listen()
    with PacketFilter(broker.port, hang_up_on(b"/requests")) as proxy:
        assert "accepted the alerts" in send(proxy.url)


def test_a_picture_over_an_unstated_limit_does_not_leave_the_alert_open(broker, send, caplog):
    broker.start("message_size_limit 2000")
    listener = broker.listen()
    assert "accepted the alerts" in send(snapshot=bytes(5000))
    assert "does not take the picture" in caplog.text
    wait_until(lambda: [event["type"][-3:] for event in listener.json("alerts")] == ["new", "end"])


def test_the_command_sends_each_cameras_picture_if_it_can(broker):
    broker.start()
    listener = broker.listen()
    cameras = ("--camera", "gst:videotestsrc ! video/x-raw,width=320,height=240", "--camera", "/dev/absent")
    result = drone_edge("test-alert", "--broker", broker.url, *cameras, "--json")
    sent = [json.loads(line) for line in result.stdout.splitlines()]
    assert (result.returncode, listener.json("alerts")) == (0, sent)
    assert [(e["type"][-3:], e["data"]["frame_size"][0], e["data"]["test"]) for e in sent] == [
        ("new", 320, True),
        ("end", 320, True),
        ("new", 1920, True),
        ("end", 1920, True),
    ]
    (jpeg,) = listener.payloads("snapshots")
    assert Image.open(io.BytesIO(jpeg)).format == "JPEG"
    assert "no picture from cam1" in result.stderr
    assert "accepted the alerts" in result.stderr


@pytest.mark.parametrize(("has_run", "name"), [(False, "pole-example"), (True, "pole.example")])
def test_a_default_name_has_no_dot_unless_the_node_has_run_with_one(tmp_path, monkeypatch, has_run, name):
    from drone_edge.config.node_name import keep_node_name

    monkeypatch.setattr(socket, "gethostname", lambda: "pole.example")
    if has_run:
        with opened(tmp_path):
            pass
    for _ in range(2):
        assert load_settings({"state_dir": tmp_path}, None).node == name
        keep_node_name(name, tmp_path)
        with opened(tmp_path):
            pass
    assert load_settings({"state_dir": tmp_path, "node": "a.b"}, None).node == "a.b"
