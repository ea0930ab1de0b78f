import sqlite3
import time
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drone_edge.centre.messages import Gap
from drone_edge.centre.session import Session
from drone_edge.contract import SequenceRange
from drone_edge.core.errors import DroneEdgeError, InputError
from tests.support.centre import NODE, alert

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


def take(session, numbers, received_s=NOW):
    fresh = [each for each in (alert(n, received_s=received_s) for n in numbers) if session.is_new(each)]
    for each in fresh:
        session.sequences.record_alert(each)
    return [each.event.data.sequence for each in fresh]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=60))
def test_any_order_gives_each_alert_once_and_exactly_the_gaps(numbers):
    session = Session(None)
    assert take(session, numbers) == list(dict.fromkeys(numbers))
    assert session.sequences.new_gaps(NOW + 1) == []
    lost = sorted(number for gap in session.sequences.new_gaps(NOW + 60) for number in range(gap.first, gap.last + 1))
    assert lost == sorted(set(range(min(numbers), max(numbers))).difference(numbers))
    assert (session.sequences.new_gaps(NOW + 61), session.sequences.missing_counts(NOW + 61).get(NODE, 0)) == (
        [],
        len(lost),
    )
    assert (take(session, lost), session.sequences.missing_counts(NOW + 61)) == (lost, {})


def test_a_backlog_that_is_still_arriving_is_no_gap():
    session = Session(None)
    take(session, [1, 100])
    for number in range(2, 50):
        take(session, [number], NOW + 5 * number)
        assert session.sequences.new_gaps(NOW + 5 * number + 4) == []
    assert session.sequences.new_gaps(NOW + 1000) == [Gap(NODE, "e", 50, 99)]


def test_a_session_of_format_1_opens_and_only_once(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "session")) as db:
        db.executescript(SESSION_FORMAT_1)
    with closing(Session(path)) as session:
        assert (session.client_id, take(session, [1, 2, 4])) == ("de0123456789ABCDEF0123", [2])
        assert session.sequences.new_gaps(NOW + 60) == [Gap(NODE, "e", 3, 3)]
        with pytest.raises(DroneEdgeError, match="another program"):
            Session(path)


@pytest.mark.parametrize(
    ("script", "cause"),
    [("PRAGMA user_version = 3", "upgrade"), ("CREATE TABLE a (b)", "another kind"), (None, "not a")],
)
def test_another_file_is_refused_and_left_alone(tmp_path, script, cause):
    (path := tmp_path / "session").write_text("" if script else "my notes" * 100)
    if script:
        with closing(sqlite3.connect(path)) as db:
            db.executescript(script)
    before = path.read_bytes()
    with pytest.raises(InputError, match=cause):
        Session(path)
    assert path.read_bytes() == before


def numbers_in(ranges):
    return {number for each in ranges for number in range(each.first, each.last + 1)}


@given(st.lists(st.tuples(st.sampled_from(["alert", "held", "lost"]), st.integers(1, 30), st.integers(0, 6))))
def test_a_receipt_confirms_only_what_has_come_or_is_lost_and_the_rest_is_asked_for(steps):
    session = Session(None)
    sequences = session.sequences
    known, received, lost = set(), set(), set()
    for step, first, length in steps:
        numbers = SequenceRange(epoch="e", first=first, last=first + length)
        if step == "alert":
            take(session, [first])
            received.add(first)
            known.add(first)
        elif step == "held":
            sequences.record_held(NODE, numbers, NOW)
            known |= numbers_in([numbers])
        else:
            assert not numbers_in(sequences.record_lost(NODE, numbers, NOW)) & (received | lost)
            lost |= numbers_in([numbers]) & known
        known = set(range(min(known), max(known) + 1)) if known else known
    asked = [each for kind in (False, True) for each in sequences.overdue(NODE, NOW + 5, 99, is_earlier=kind)]
    assert numbers_in(sequences.stored(NODE, "e", 99)) == received | lost
    assert numbers_in(sequences.stored(NODE, "e", 2)) <= received | lost
    assert numbers_in(asked) == known - received - lost


def test_a_hole_is_a_gap_only_when_a_node_that_replies_has_lost_it():
    session = Session(None)
    take(session, [1, 9])
    session.sequences.record_reply(NODE)
    assert (session.sequences.new_gaps(NOW + 600), session.sequences.missing_counts(NOW + 600)) == ([], {NODE: 7})
    lost = SequenceRange(epoch="e", first=0, last=3)
    assert session.sequences.record_lost(NODE, lost, NOW) == [Gap(NODE, "e", 2, 3)]


def test_what_a_node_held_before_the_session_knew_it_is_no_gap():
    session = Session(None)
    session.sequences.record_held(NODE, SequenceRange(epoch="e", first=1, last=10), NOW)
    take(session, [7, 8])
    assert session.sequences.new_gaps(NOW + 60) == [Gap(NODE, "e", 9, 10)]


def test_a_hole_is_still_asked_for_after_the_clock_is_set_back():
    session = Session(None)
    take(session, [1, 3])
    assert numbers_in(session.sequences.overdue(NODE, NOW - 400 * 86400, 9, is_earlier=False)) == {2}


def test_a_new_session_is_young_and_one_that_has_run_before_is_old(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "session")) as db:
        db.executescript(f"""{SESSION_FORMAT_1}; UPDATE session SET topics = '["drone-edge/+/+/alerts"]';""")
    assert abs(Session(None).age_s(time.time())) < 60
    assert Session(path).age_s(time.time()) > 365 * 86400
