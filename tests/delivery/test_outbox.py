import json
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.delivery.outbox import Outbox
from drone_edge.delivery.storage import Storage
from tests.support.alerts import add

# As the first release wrote it. Later releases must keep opening this very database.
FORMAT_1 = """
CREATE TABLE messages (id INTEGER PRIMARY KEY AUTOINCREMENT,
    worth INTEGER NOT NULL, track_id TEXT NOT NULL, boot TEXT, captured_s REAL, payload BLOB NOT NULL);
CREATE INDEX by_worth ON messages (worth, id);
CREATE INDEX by_track ON messages (track_id);
CREATE TABLE open_alerts (track_id TEXT PRIMARY KEY, payload BLOB NOT NULL);
CREATE TABLE state (epoch TEXT NOT NULL, sequence INTEGER NOT NULL, discarded INTEGER NOT NULL);
INSERT INTO state VALUES ('e1', 41, 2);
INSERT INTO messages VALUES (7, 2, 't', 'an earlier boot', 12.5, x'7b7d');
PRAGMA user_version = 1;
"""


def contents(outbox, live_from=0):
    return [json.loads(message.payload) for message in outbox.waiting(100, live_from, ())]


def test_format_1_opens_and_its_numbering_goes_on(tmp_path):
    with closing(sqlite3.connect(tmp_path / "o")) as database:
        database.executescript(FORMAT_1)
    outbox = Outbox(tmp_path / "o")
    assert (outbox.backlog, outbox.discarded, contents(outbox)) == (1, 2, [{}])
    assert outbox.waiting(1, 0)[0].captured_s is None
    assert add(outbox)[1].id == "e1-42-t-1"


def test_a_newer_format_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "outbox.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="format 2"):
        Storage(tmp_path)


def test_the_sequence_survives_an_empty_outbox_and_a_restart(tmp_path):
    with closing(Outbox(tmp_path / "o")) as outbox:
        message_id, first = add(outbox)
        outbox.remove([message_id])
    second, other = add(Outbox(tmp_path / "o"))[1], add(Outbox(tmp_path / "other"))[1]
    assert (second.data.epoch, second.data.sequence) == (first.data.epoch, 2)
    assert other.data.epoch != first.data.epoch


def test_live_tracks_go_first_each_in_order_and_snapshots_last():
    outbox = Outbox(None)
    outbox.add_snapshot("s", b"{}")
    ids = [add(outbox, track_id=track)[0] for track in "abcb"]
    assert [event["data"]["sequence"] for event in contents(outbox, live_from=ids[2])] == [2, 3, 4, 1]
    outbox.remove(ids)
    assert contents(outbox) == [{}]


def test_at_the_cap_snapshots_go_first_then_updates_and_each_is_counted():
    outbox = Outbox(None, max_bytes=round(4.5 * len(add(Outbox(None))[1].model_dump_json())))
    add(outbox, "new")
    outbox.add_snapshot("s", bytes(900))
    for kind in ("update", "update", "update", "end", "new"):
        add(outbox, kind)
    assert [event["data"]["sequence"] for event in contents(outbox)] == [1, 4, 5, 6]
    assert (outbox.backlog, outbox.discarded) == (4, 3)


def test_a_corrupt_outbox_is_set_aside(tmp_path):
    (tmp_path / "outbox.sqlite").write_bytes(b"rubbish" * 999)
    storage = Storage(tmp_path)
    assert (storage.use(add)[1].data.sequence, storage.fault) == (1, None)
    assert next(tmp_path.glob("corrupt-*-outbox.sqlite")).read_bytes() == b"rubbish" * 999
    assert "was corrupt" in storage.causes()[0]


@pytest.mark.parametrize(
    "damage",
    [
        "DROP TABLE messages",
        "ALTER TABLE messages DROP boot",
        "PRAGMA user_version = 0",
        "DELETE FROM state",
        "UPDATE open_alerts SET payload = 7",
    ],
)
def test_no_damage_keeps_the_service_from_starting(tmp_path, damage):
    with closing(Storage(tmp_path)) as storage:
        storage.use(add)
    with closing(sqlite3.connect(tmp_path / "outbox.sqlite")) as database, database:
        database.execute(damage)
    with closing(Storage(tmp_path)) as storage:
        assert (storage.use(add)[1].data.track_id, storage.fault) == ("t-1", None)


def test_a_damaged_header_is_told_from_a_failing_disk(tmp_path):
    Storage(tmp_path).close()
    with (tmp_path / "outbox.sqlite").open("r+b") as file:
        file.seek(47)
        file.write(b"\x09")  # a schema format that no SQLite has
    with closing(Storage(tmp_path)) as storage:
        assert (storage.fault, len(list(tmp_path.glob("corrupt-*-outbox.sqlite")))) == (None, 1)


@given(
    st.lists(st.tuples(st.sampled_from(["new", "update", "end", "disk fails", "disk mends"]), st.sampled_from("abc")))
)
def test_a_restart_ends_just_the_alerts_that_were_left_open(steps):
    still_open = set()
    with TemporaryDirectory() as folder:
        with closing(Storage(Path(folder))) as storage:
            for step, track in steps:
                if step == "disk mends":
                    storage.recover(now=True)
                elif step == "disk fails" and not storage.fault:
                    storage.outbox._db.execute("PRAGMA query_only = 1")
                elif step != "disk fails":
                    storage.use(partial(add, kind=step, track_id=track))
                    (still_open.discard if step == "end" else still_open.add)(track)
            storage.recover(now=True)
            before = storage.backlog
        for _ in range(2):  # the second restart finds nothing more
            with closing(Storage(Path(folder))) as storage:
                events = contents(storage.outbox)
    assert len({event["id"] for event in events}) == len(events)
    ends = [(event["type"], event["data"]["track_id"]) for event in events[before:]]
    assert sorted(ends) == [("drone-edge.alert.end", track) for track in sorted(still_open)]


def test_a_full_disk_moves_alerts_to_memory_until_it_recovers(tmp_path, monkeypatch):
    storage = Storage(tmp_path)
    storage.outbox._db.execute("PRAGMA max_page_count = 1")
    for _ in range(30):
        storage.use(add)
    assert "disk is full" in storage.fault
    assert storage.outbox.backlog < storage.backlog <= 31
    monkeypatch.setattr("drone_edge.delivery.storage.RETRY_S", 0)
    storage.recover()
    assert (storage.fault, len({event["id"] for event in contents(storage.outbox)})) == (None, 30)


def test_two_services_cannot_share_a_state_folder(tmp_path):
    with closing(Storage(tmp_path)), pytest.raises(DroneEdgeError, match="another drone-edge is using"):
        Storage(tmp_path)
