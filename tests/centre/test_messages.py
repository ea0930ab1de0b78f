import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drone_edge.centre import messages
from drone_edge.centre.deduplication import Deduplicator
from drone_edge.centre.messages import Alert, Availability, Gap, MessageParser, Unreadable
from drone_edge.centre.node_registry import NodeRegistry
from drone_edge.core.errors import DroneEdgeError, InputError
from tests.support.centre import NODE, alert, event, health

NOW = 1_800_000_000.0
SESSION_FORMAT_1 = """
CREATE TABLE session (client_id TEXT NOT NULL, topics TEXT NOT NULL);
INSERT INTO session VALUES ('de0123456789ABCDEF0123', '["drone-edge/+/+/alerts"]');
CREATE TABLE seen (number INTEGER PRIMARY KEY, node TEXT, id TEXT, UNIQUE (node, id));
INSERT INTO seen VALUES (1, 'airport/north-3', 'e-1'), (2, 'airport/north-3', 'e-4');
CREATE TABLE streams (
    node TEXT, epoch TEXT, lowest INTEGER, highest INTEGER, filled_s REAL, PRIMARY KEY (node, epoch)
) WITHOUT ROWID;
INSERT INTO streams VALUES ('airport/north-3', 'e', 1, 4, 0);
CREATE TABLE holes (node TEXT, epoch TEXT, first INTEGER, last INTEGER, opened_s REAL, is_reported INTEGER);
INSERT INTO holes VALUES ('airport/north-3', 'e', 2, 3, 1800000000, 0);
CREATE INDEX by_stream ON holes (node, epoch, first);
PRAGMA user_version = 1;
"""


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


def take(deduplicator, numbers, received_s=NOW):
    fresh = [each for each in (alert(n, received_s=received_s) for n in numbers) if deduplicator.is_new(each)]
    for each in fresh:
        deduplicator.record_sequence(each)
    return [each.event.data.sequence for each in fresh]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=60))
def test_any_order_gives_each_alert_once_and_exactly_the_gaps(numbers):
    deduplicator = Deduplicator(None)
    assert take(deduplicator, numbers) == list(dict.fromkeys(numbers))
    assert deduplicator.new_gaps(NOW + 1) == []
    lost = sorted(number for gap in deduplicator.new_gaps(NOW + 60) for number in range(gap.first, gap.last + 1))
    assert lost == sorted(set(range(min(numbers), max(numbers))).difference(numbers))
    assert (deduplicator.new_gaps(NOW + 61), deduplicator.missing_counts().get(NODE, 0)) == ([], len(lost))
    assert (take(deduplicator, lost), deduplicator.missing_counts()) == (lost, {})


def test_a_backlog_that_is_still_arriving_is_no_gap():
    deduplicator = Deduplicator(None)
    take(deduplicator, [1, 100])
    for number in range(2, 50):
        take(deduplicator, [number], NOW + 5 * number)
        assert deduplicator.new_gaps(NOW + 5 * number + 4) == []
    assert deduplicator.new_gaps(NOW + 1000) == [Gap(NODE, "e", 50, 99)]


def test_a_session_of_format_1_opens_and_only_once(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "session")) as db:
        db.executescript(SESSION_FORMAT_1)
    with closing(Deduplicator(path)) as deduplicator:
        assert (deduplicator.client_id, take(deduplicator, [1, 2, 4])) == ("de0123456789ABCDEF0123", [2])
        assert deduplicator.new_gaps(NOW + 60) == [Gap(NODE, "e", 3, 3)]
        with pytest.raises(DroneEdgeError, match="another program"):
            Deduplicator(path)


@pytest.mark.parametrize(
    ("script", "cause"),
    [("PRAGMA user_version = 2", "upgrade"), ("CREATE TABLE a (b)", "another kind"), (None, "not a")],
)
def test_another_file_is_refused_and_left_alone(tmp_path, script, cause):
    (path := tmp_path / "session").write_text("" if script else "my notes" * 100)
    if script:
        with closing(sqlite3.connect(path)) as db:
            db.executescript(script)
    before = path.read_bytes()
    with pytest.raises(InputError, match=cause):
        Deduplicator(path)
    assert path.read_bytes() == before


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
