import pytest

from drone_edge.centre import messages, node_registry
from drone_edge.centre.messages import Alert, Availability, MessageParser, Unreadable
from drone_edge.centre.node_registry import NodeRegistry
from tests.support.centre import NODE, alert, event, health

NOW = 1_800_000_000.0


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ((event()[0], b"\xff{"), "Invalid JSON"),
        ((event()[0], b"[" * 100_000), "Invalid JSON"),
        ((event()[0], b" " * 300_000), "over the limit"),
        (event(kind="merged"), "type"),
        (event(schema=2, box={"x": 1}), "data.box"),
        (event(label="x" * 2000), "over the limit"),
        (event(sequence=2**70), "out of range"),
        (event(azimuth_deg=float("nan")), "out of range"),
        (event(box=[0, 0, 1, float("inf")]), "out of range"),
        (event(time_s=-62_135_500_000), "out of range"),
        (event(node="a b/<c>"), "a name is"),
        ((f"drone-edge/{NODE}/snapshots/t-1", b"<svg/>"), "not a JPEG"),
        ((f"drone-edge/{NODE}/availability", b"\xff"), "decode"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rubbish_is_named(message, reason):
    result = MessageParser().read(*message, NOW)
    assert isinstance(result, Unreadable)
    assert reason in result.reason


def test_a_newer_schema_is_read_as_far_as_it_is_known():
    assert alert(schema=2, speed_m_s=12).event.data.label == "drone"


def test_a_node_cannot_speak_for_another():
    read = MessageParser().read(event(node="a/liar")[0], event(node="a/other")[1], NOW)
    assert (read.node, read.event.source) == ("a/liar", "drone-edge/a/liar")


@pytest.mark.parametrize(
    ("clock_s", "is_synced", "fields", "age_s"),
    [
        (NOW, True, {"time_s": NOW - 1}, 1),
        (NOW, True, {"time_s": NOW - 600}, 600),
        (1000, False, {"time_s": 999}, 1),
        (1000, False, {"time_s": 400}, 600),
        (NOW, False, {"time_s": 400}, 0),
        (NOW, False, {"time_s": 400, "late": True, "delay_s": 600}, 600),
        (NOW + 3600, False, {"time_s": NOW + 3599}, 1),
        (NOW, False, {"time_s": NOW, "late": True, "delay_s": 600}, 600),
    ],
)
def test_age_is_right_whatever_the_nodes_clock_says(monkeypatch, clock_s, is_synced, fields, age_s):
    monkeypatch.setattr(messages, "is_clock_synced", lambda _: True)
    reader = MessageParser()
    reader.read(*health(time_s=clock_s), NOW)
    reader.read(*health(time_s=clock_s - 99), NOW, is_retained=True)
    read = reader.read(*event(clock_synced=is_synced, **fields), NOW)
    assert isinstance(read, Alert)
    assert (NOW - read.captured_s, read.is_late) == (age_s, age_s > 10)


@pytest.mark.parametrize(
    ("heard", "after_s", "state"),
    [
        ([], 5, "quiet"),
        ([], 40, "offline"),
        ([health(status="degraded", causes=["hot"], time_s=NOW)], 5, "degraded"),
        ([health(status="blind", time_s=NOW)], 5, "blind"),
        ([(event()[0], b"{")], 5, "degraded"),
        ([(f"drone-edge/{NODE}/availability", b"offline")], 5, "offline"),
        ([(f"drone-edge/{NODE}/availability", b"stopped")], 500, "stopped"),
    ],
)
def test_a_node_has_a_state(heard, after_s, state):
    reader, registry = MessageParser(), NodeRegistry()
    for message in (health(time_s=NOW), *heard):
        registry.update(reader.read(*message, NOW))
    assert registry.nodes[NODE].state(NOW + after_s)[0] == state
    registry.update(Availability(NODE, ""))
    assert not registry.nodes


def test_an_old_retained_report_does_not_make_a_node_look_well():
    registry = NodeRegistry()
    registry.update(MessageParser().read(*health(time_s=NOW - 3600), NOW, is_retained=True))
    assert registry.nodes[NODE].state(NOW)[0] == "offline"


def reports(*run_ids):
    """Returns the state of a node that has sent a health report from each run in turn."""
    registry = NodeRegistry()
    for run_id in run_ids:
        registry.update(MessageParser().read(*health(time_s=NOW, run_id=run_id), NOW))
    return registry.nodes[NODE].state(NOW)


def test_two_boxes_of_one_name_are_told_from_a_restart():
    assert reports("a", "a", "b", "b", "c") == ("quiet", [])
    assert reports("a", "b", "a") == ("degraded", ["two boxes report under this name"])


@pytest.mark.parametrize(("is_retained", "state"), [(False, "quiet"), (True, "offline")])
def test_a_node_that_still_reports_is_online_whatever_a_will_said(monkeypatch, is_retained, state):
    monkeypatch.setattr(node_registry, "_OVERTAKING_S", 0)
    registry = NodeRegistry()
    registry.update(Availability(NODE, "offline"))
    registry.update(MessageParser().read(*health(time_s=NOW), NOW, is_retained=is_retained))
    assert registry.nodes[NODE].state(NOW)[0] == state


@pytest.mark.parametrize(
    ("step_s", "arrivals", "delay_s"),
    [(0, [(10, 23), (20, 23)], 13), (-30, [(10, 10)], 0), (-3, [(10, 10), (20, 20)], 0)],
)
def test_a_pause_of_the_centre_is_not_taken_for_a_step_of_a_nodes_clock(step_s, arrivals, delay_s):
    """Each arrival is the true time at which a report was made, and the time at which it came."""
    parser, now_s, behind_s = MessageParser(), 1_800_000_000.0, 500
    parser.read(*health(time_s=now_s - behind_s), now_s)
    for made_s, came_s in arrivals:
        parser.read(*health(time_s=now_s + made_s - behind_s + step_s), now_s + came_s)
    alert = parser.read(*event(time_s=now_s + 10 - behind_s + step_s, clock_synced=False), now_s + 10 + delay_s)
    assert (alert.captured_s, alert.is_late) == (pytest.approx(now_s + 10), delay_s > 10)
