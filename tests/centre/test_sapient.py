import json
import socket
import time
import uuid
from itertools import pairwise

import pytest
from paho.mqtt import publish
from sapient_msg.bsi_flex_335_v2_0.alert_pb2 import Alert
from sapient_msg.bsi_flex_335_v2_0.status_report_pb2 import StatusReport
from sapient_msg.bsi_flex_335_v2_0.task_ack_pb2 import TaskAck
from sapient_msg_pydantic.bsi_flex_335_v2_0.sapient_message import SapientMessage as Validator

from drone_edge.broker import Broker
from drone_edge.centre.airspace import Airspace
from drone_edge.centre.bridges import relay, sapient, sapient_messages
from drone_edge.centre.bridges.home_assistant import HomeAssistantBridge
from drone_edge.centre.bridges.sapient import SapientBridge
from drone_edge.centre.bridges.tak import TakBridge
from drone_edge.centre.messages import MessageParser
from drone_edge.centre.node_registry import NodeRegistry
from drone_edge.contract import utc
from drone_edge.core.errors import InputError
from tests.support.bridges import RECEIVER_ID, SapientReceiver, bridging, frame
from tests.support.centre import FIELD, NODE, alert, event, health, sight
from tests.support.command import COMMAND, started
from tests.support.media import wait_until

SENSOR = f"{NODE}/cam0"
POLES = {"a/west": (-150, 0, 0), "a/east": (150, 0, 0)}
TASK_ID = "01HZX3Y5V7W9A1B2C3D4E5F6G7"


def info(node=NODE, position=None, cameras=("cam0",)):
    pose = (position or FIELD.model_dump()) | {"heading_deg": -10, "tilt_deg": 12, "field_of_view_deg": 60}
    body = {"versions": {}, "model": "m", "labels": [], "cameras": dict.fromkeys(cameras, "")}
    return f"drone-edge/{node}/info", json.dumps(body | {"pose": dict.fromkeys(cameras, pose)}).encode()


def tracks(node, seen):
    tracked = seen | {"track_id": "t-1", "label": "drone", "score": 0.9, "box": [1, 1, 9, 9]}
    body = {"camera": "cam0", "time": utc(time.time()).isoformat(), "frame_size": [640, 480], "tracks": [tracked]}
    return f"drone-edge/{node}/tracks", json.dumps(body | seen).encode()


def retain(broker, message):
    publish.single(*message, qos=1, retain=True, hostname="127.0.0.1", port=broker.port)


def validate(receiver):
    """Pass every message through sapient-pydantic, and check the order and the times that Apex asks for."""
    for connection in receiver.connections:
        first, *rest = connection.messages
        for message in connection.messages:
            assert Validator.from_pb2(message).to_pb2() == message
        assert first.HasField("registration")
        assert uuid.UUID(first.node_id).version == 4
        assert all(message.node_id == first.node_id for message in rest)
        assert not rest or rest[0].status_report.info == StatusReport.INFO_NEW
        times_ms = [message.timestamp.ToMilliseconds() for message in rest if message.HasField("detection_report")]
        assert all(later == earlier or later - earlier >= 80 for earlier, later in pairwise(times_ms))


def test_a_flight_past_two_nodes_is_valid_through_dropped_connections(broker):
    broker.start()
    nodes = broker.listen("none")
    with (
        SapientReceiver() as receiver,
        started(COMMAND, "bridge", "--broker", broker.url, "--sapient", receiver.url) as process,
    ):

        def wait_for_each(condition):
            wait_until(lambda: all(condition(receiver.all(f"{node}/cam0", "detection_report")) for node in POLES))

        assert "bridging" in process.stderr.readline()
        for step, place in enumerate([(0, 260, 40), (30, 200, 40), (60, 150, 30)]):
            for node, pole in POLES.items():
                seen = sight(pole, place)
                opening = info(node, seen["camera_position"]), health(node), event(node=node, zones=["yard"], **seen)
                for message in [tracks(node, seen)] if step else opening:
                    nodes.publish(*message)
            azimuths = {round(sight(pole, place)["azimuth_deg"], 3) for pole in POLES.values()}
            wait_for_each(lambda reports, azimuths=azimuths: reports and reports[-1].range_bearing.azimuth in azimuths)
            if step == 1:
                for connection in list(receiver.connections):
                    connection.request.shutdown(socket.SHUT_RDWR)
        for node in POLES:
            nodes.publish(*event(2, "end", node, track_id="t-1"))
        wait_for_each(lambda reports: reports[-1].state == "lost")
        process.terminate()
        assert process.wait(30) == 0
    validate(receiver)
    for node, pole in POLES.items():
        before, after = receiver.of(f"{node}/cam0")
        assert before.messages[0].node_id == after.messages[0].node_id
        status, *_, goodbye = after.all("status_report")
        cone = status.field_of_view.range_bearing
        assert (status.system, goodbye.system) == (StatusReport.SYSTEM_OK, StatusReport.SYSTEM_GOODBYE)
        assert (cone.azimuth, cone.elevation, cone.horizontal_extent) == (350, 12, 60)
        seen = sight(pole, (60, 150, 30))
        assert status.node_location.x == seen["camera_position"]["longitude_deg"]
        reports = receiver.all(f"{node}/cam0", "detection_report")
        assert len({report.object_id for report in reports}) == 1
        bearing = reports[-1].range_bearing
        assert (bearing.azimuth, bearing.elevation) == pytest.approx((seen["azimuth_deg"], seen["elevation_deg"]), 1e-3)
        assert not bearing.HasField("range")
        assert reports[0].classification[0].sub_class[0].type == "UAV rotary wing"
        assert {field.type: field.value for field in reports[0].object_info}["zones"] == "yard"


def test_a_sensors_id_never_changes():
    assert sapient_messages.sensor_id(NODE, "cam0") == "1790fb68-deb9-4d35-83e0-47bd6d1e8c46"


def test_tasks_are_refused_and_errors_are_logged(broker, caplog):
    broker.start()
    retain(broker, health())
    with SapientReceiver() as receiver, bridging(broker, SapientBridge(receiver.url)):
        wait_until(lambda: receiver.all(SENSOR, "status_report"))
        (connection,) = receiver.connections
        data = b"".join(
            [
                frame(task={"task_id": TASK_ID}, destination_id=RECEIVER_ID),
                frame(error={"error_message": ["too late"]}) * 3,
                frame(task={"task_id": TASK_ID, "command": {"mode_change": "Jam"}}),
                frame(task={"task_id": "7"}),
            ]
        )
        for byte in data:
            connection.request.sendall(bytes([byte]))
        wait_until(lambda: connection.all("error"))
    (answer,) = (message for message in connection.messages if message.HasField("task_ack"))
    assert (answer.task_ack.task_id, answer.destination_id) == (TASK_ID, RECEIVER_ID)
    assert (answer.task_ack.task_status, len(answer.task_ack.reason)) == (TaskAck.TASK_STATUS_REJECTED, 1)
    assert caplog.text.count("too late") == 1
    validate(receiver)


def test_nothing_is_reported_until_a_registration_is_accepted(broker, monkeypatch, caplog):
    monkeypatch.setattr(sapient, "ANSWER_S", 1.0)
    monkeypatch.setattr(sapient, "REFUSED_RETRY_S", 0.3)
    monkeypatch.setattr(sapient, "backoff_s", lambda _: 0)
    answers = {
        "not on the list": frame(registration_ack={"acceptance": False, "ack_response_reason": ["not on the list"]}),
        "wrong version": frame(error={"error_message": ["wrong version"]}),
        "does not answer": b"",
        "not a SAPIENT message": b"HTTP/1.1 400 Bad Request\r\n",
    }
    broker.start()
    retain(broker, health())
    with SapientReceiver(*answers.values()) as receiver, bridging(broker, SapientBridge(receiver.url)):
        wait_until(lambda: receiver.all(SENSOR, "status_report"))
    assert [len(connection.messages) for connection in receiver.connections[:4]] == [1] * 4
    assert all(cause in caplog.text for cause in answers)


def test_a_test_and_a_track_without_a_bearing_are_alerts_and_a_removed_node_says_goodbye(broker, monkeypatch):
    monkeypatch.setattr(sapient_messages, "STATUS_INTERVAL_S", 0.3)
    broker.start()
    node = broker.listen("none")
    retain(broker, health())
    with SapientReceiver() as receiver, bridging(broker, SapientBridge(receiver.url)):
        wait_until(lambda: len(receiver.all(SENSOR, "status_report")) > 1)
        node.publish(*event(node="a/new", test=True, **sight((0, 0, 0), (0, 100, 10))))
        for count, kind in enumerate(["new", "end"], 1):
            node.publish(*event(count, kind, track_id="t"))
            wait_until(lambda count=count: len(receiver.all(SENSOR, "alert")) == count)
        node.publish(f"drone-edge/{NODE}/availability", b"")
        wait_until(lambda: receiver.all(SENSOR, "status_report")[-1].system == StatusReport.SYSTEM_GOODBYE)
        (test,) = wait_until(lambda: receiver.all("a/new/cam0", "alert"))
    opened, cleared = receiver.all(SENSOR, "alert")
    assert (opened.alert_type, cleared.status) == (Alert.ALERT_TYPE_WARNING, Alert.ALERT_STATUS_CLEAR)
    assert (test.alert_type, test.description[:4]) == (Alert.ALERT_TYPE_INFORMATION, "TEST")
    assert receiver.all(SENSOR, "status_report")[1].info == StatusReport.INFO_UNCHANGED
    assert not any(connection.all("detection_report") for connection in receiver.connections)
    validate(receiver)


def two_cameras(blind):
    camera = {"fps": 30, "frames": 1, "dropped": 0, "runtime": "cpu"}
    cameras = {"cam0": camera, "cam1": camera} | {blind: camera | {"sight": "black"}}
    return health(status="degraded", causes=[f"{blind}: black"], cameras=cameras, time_s=1.8e9)


@pytest.mark.parametrize(
    ("sent", "broker_fault", "system"),
    [
        ([info(), health(time_s=1.8e9)], None, "OK"),
        ([info(), two_cameras("cam1")], None, "OK"),
        ([info(), two_cameras("cam0")], None, "ERROR"),
        ([health(time_s=1.8e9)], None, "WARNING"),
        ([info(), health(status="degraded", causes=["hot"], time_s=1.8e9)], None, "WARNING"),
        ([info(), health(status="blind", time_s=1.8e9)], None, "ERROR"),
        ([info()], None, "ERROR"),
        ([info(), health(time_s=1.8e9 - 60)], None, "ERROR"),
        ([info(), health(time_s=1.8e9), (f"drone-edge/{NODE}/availability", b"offline")], None, "ERROR"),
        ([info(), health(time_s=1.8e9), (f"drone-edge/{NODE}/availability", b"stopped")], None, "ERROR"),
        ([info(), health(time_s=1.8e9)], "it is down", "ERROR"),
    ],
)
def test_only_a_camera_that_is_known_to_see_is_ok(sent, broker_fault, system):
    registry = NodeRegistry()
    for message in sent:
        registry.update(MessageParser().read(*message, 1.8e9, is_retained=True))
    status = sapient_messages.camera_status(registry.nodes[NODE], "cam0", [], broker_fault, 1.8e9)
    assert status["system"] == f"SYSTEM_{system}"
    assert not (system == "ERROR" and "field_of_view" in status)


@pytest.mark.parametrize(
    ("label", "expected"), [("UAV", "Air vehicle"), ("bird", "Animal"), ("unidentified", "Unknown")]
)
def test_a_label_becomes_a_class_and_an_old_bearing_is_no_detection(label, expected):
    airspace = Airspace()
    airspace.update(alert(label=label, **sight((0, 0, 0), (0, 100, 10))))
    ((key, track),) = airspace.tracks.items()
    report = sapient_messages.detection(key, track, time.time(), has_ended=False)["detection_report"]
    assert (report["classification"][0]["type"], "detection_confidence" in report) == (expected, label == "UAV")
    assert [sapient_messages.is_detection(track, track.last_seen_s + age_s) for age_s in (1, 11)] == [True, False]


@pytest.mark.parametrize("url", ["127.0.0.1:5020", "tcp://127.0.0.1", "tls://h:1", "tcp://h:port", "tcp://a..b:1"])
def test_a_bad_address_is_refused(url):
    with pytest.raises(InputError, match="tcp://host:port"):
        SapientBridge(url)


def test_failing_bridges_do_not_end_another(broker, monkeypatch, caplog):
    monkeypatch.setattr(relay, "UPDATE_INTERVAL_S", 0.1)
    broker.start()
    node = broker.listen("none")
    without_certificate = TakBridge(f"tls://127.0.0.1:{broker.port}")
    with_a_bug = HomeAssistantBridge(Broker.parse(broker.url))
    with_a_bug.update = lambda _: 1 / 0
    with (
        SapientReceiver() as receiver,
        bridging(broker, without_certificate, with_a_bug, SapientBridge(receiver.url)) as running,
    ):
        wait_until(lambda: "TAK has ended" in caplog.text)
        node.publish(*event(**sight((0, 0, 0), (0, 100, 10))))
        wait_until(lambda: receiver.all(SENSOR, "detection_report"))
    assert caplog.text.count("Home Assistant has failed") == 1
    assert isinstance(running.exception(), InputError)
