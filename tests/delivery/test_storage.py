import shutil
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drone_edge.contract import SequenceRange
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.delivery import storage as storage_module
from drone_edge.delivery.outbox import Centre
from drone_edge.delivery.outbox_file import OutboxFile, stored_centre
from tests.support.alerts import BUILDER, add, alert
from tests.support.delivery import contents, opened, settle, step
from tests.support.media import wait_until

PAGE = 4096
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


def execute(folder, script):
    with closing(sqlite3.connect(folder / "outbox.sqlite")) as database:
        database.executescript(script)


def zero_page(folder, number):
    with (folder / "outbox.sqlite").open("r+b") as file:
        file.seek(number * PAGE)
        file.write(bytes(PAGE))


def test_format_1_opens_and_its_numbering_goes_on(tmp_path):
    execute(tmp_path, FORMAT_1)
    with opened(tmp_path) as storage:
        outbox = storage.outbox
        assert (outbox.backlog, outbox.discarded, contents(storage)) == (1, 2, [{}])
        assert next(outbox.unsent_alerts()).captured_s is None
        assert (add(outbox).epoch, outbox.sequence) == ("e1", 42)


def test_a_newer_format_is_left_alone(tmp_path):
    execute(tmp_path, "PRAGMA user_version = 3")
    with pytest.raises(InputError, match="format 3"):
        opened(tmp_path)


def test_a_restart_keeps_the_numbering_the_centre_and_how_far_each_alert_got(tmp_path):
    with opened(tmp_path) as storage:
        outbox = storage.outbox
        sent, confirmed, _ = (add(outbox, "end") for _ in range(3))
        outbox.mark_sent(sent, time.monotonic() - 50)
        settle(storage)
        outbox.mark_sent(confirmed, time.monotonic() - 20)
        outbox.confirm(SequenceRange(epoch=outbox.epoch, first=2, last=2), time.monotonic() - 10)
        outbox.set_centre(Centre("console", 5))
    with opened(tmp_path) as storage:
        entries = storage.outbox.entries.values()
        ages_s = [time_s and time.monotonic() - time_s for e in entries for time_s in (e.sent_s, e.confirmed_s)]
        assert ages_s == pytest.approx([50, None, 20, 10, None, None], abs=4)
        assert (add(storage.outbox).epoch, storage.outbox.sequence) == (sent.epoch, 4)
        assert storage.outbox.centre == stored_centre(tmp_path) == ("console", 5)


def test_a_file_of_rubbish_is_set_aside(tmp_path):
    (tmp_path / "outbox.sqlite").write_bytes(b"rubbish" * 999)
    with opened(tmp_path) as storage:
        assert (add(storage.outbox).sequence, storage.fault) == (1, None)
        assert "was corrupt" in storage.causes()[0]
    assert next(tmp_path.glob("corrupt-*-outbox.sqlite")).read_bytes() == b"rubbish" * 999


@pytest.fixture(scope="module")
def full_outbox(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full")
    with opened(folder) as storage:
        for number in range(2000):
            add(storage.outbox, "end", f"t-{number}")
    return folder


# The first pages are the schema and the roots of the tables and indexes.
@pytest.mark.parametrize("page", [*range(11), 150, 151, -1])
def test_a_zeroed_page_costs_only_its_own_alerts_and_they_are_counted(full_outbox, tmp_path, monkeypatch, page):
    monkeypatch.setattr(storage_module, "RETRY_S", 0)
    folder = shutil.copytree(full_outbox, tmp_path / "state")
    zero_page(folder, page % ((folder / "outbox.sqlite").stat().st_size // PAGE))
    with opened(folder) as storage:
        add(storage.outbox, "end", "next")
        wait_until(lambda: step(storage) or storage.synced_id == storage.outbox.last_id)
        events = contents(storage)
        assert len({event["id"] for event in events}) == len(events) >= 1993
        assert len(events) + storage.outbox.discarded == 2001
        assert len(events) == 2001 or "was corrupt" in storage.causes()[0]


def test_a_page_that_is_zeroed_while_it_runs_is_counted_too(full_outbox, tmp_path, monkeypatch):
    monkeypatch.setattr(storage_module, "RETRY_S", 0)
    folder = shutil.copytree(full_outbox, tmp_path / "state")
    with opened(folder) as storage:
        zero_page(folder, 150)
        assert 1992 <= len(contents(storage)) == 2000 - storage.outbox.discarded < 2000


@pytest.mark.parametrize(
    "damage",
    [
        "DROP TABLE messages",
        "ALTER TABLE messages DROP boot",
        "PRAGMA user_version = 0",
        "DELETE FROM state",
        "UPDATE open_alerts SET payload = 7",
        "UPDATE messages SET payload = 7, worth = 'x', captured_s = 'y', track_id = x'ff'",
    ],
)
def test_no_damage_keeps_the_service_from_starting(tmp_path, damage):
    with opened(tmp_path) as storage:
        add(storage.outbox)
    execute(tmp_path, damage)
    with opened(tmp_path) as storage:
        add(storage.outbox)
        settle(storage)
        assert storage.fault is None


def test_a_damaged_header_is_told_from_a_failing_disk(tmp_path):
    with opened(tmp_path) as storage:
        add(storage.outbox, "end")
    with (tmp_path / "outbox.sqlite").open("r+b") as file:
        file.seek(47)
        file.write(b"\x09")  # a schema format that no SQLite has
    with opened(tmp_path) as storage:
        assert (storage.fault, len(contents(storage)), len(list(tmp_path.glob("corrupt-*.sqlite")))) == (None, 1, 1)


def test_a_damaged_row_is_sent_as_it_is_and_blocks_nothing(broker, running, tmp_path):
    with opened(tmp_path) as storage:
        add(storage.outbox, "end")
        add(storage.outbox, "end")
    execute(tmp_path, "UPDATE messages SET payload = 7 WHERE id = 1")
    broker.start()
    listener = broker.listen()
    with running():
        wait_until(lambda: len(listener.payloads("alerts")) == 2)
    assert [event if event == 7 else event["data"]["sequence"] for event in listener.json("alerts")] == [7, 2]


@given(st.lists(st.tuples(st.sampled_from(["new", "update", "end", "disk fails", "write"]), st.sampled_from("abc"))))
def test_a_restart_ends_just_the_alerts_that_were_left_open(steps):
    still_open = set()
    with TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(storage_module, "RETRY_S", 0)
        with opened(Path(folder)) as storage:
            for action, track in steps:
                if action == "disk fails" and storage._file._db:
                    storage._file._db.execute("PRAGMA query_only = 1")
                if action in ("disk fails", "write"):
                    storage.save()
                    storage._writer.poll(wait=True)
                else:
                    add(storage.outbox, action, track)
                    (still_open.discard if action == "end" else still_open.add)(track)
            storage._file.note_failure(OSError())  # the disk is mended
            raised = storage.outbox.sequence
        for _ in range(2):  # the second restart finds nothing more
            with opened(Path(folder)) as storage:
                events = contents(storage)
    assert [event["data"]["sequence"] for event in events] == list(range(1, len(events) + 1))
    ends = [(event["type"], event["data"]["track_id"]) for event in events[raised:]]
    assert sorted(ends) == [("drone-edge.alert.end", track) for track in sorted(still_open)]


def test_an_outbox_that_cannot_be_read_at_first_is_joined_later(tmp_path, monkeypatch):
    with opened(tmp_path) as storage:
        old = add(storage.outbox, "new", "old")
    monkeypatch.setattr(storage_module, "RETRY_S", 0)
    with monkeypatch.context() as patch:
        patch.setattr(OutboxFile, "sync", lambda _: (tmp_path / "absent").read_bytes())
        opening = opened(tmp_path)
    with opening as storage:
        assert add(storage.outbox, "end", "new").epoch != old.epoch
        wait_until(lambda: step(storage) or not storage.fault)
    with opened(tmp_path) as storage:
        events = [(event["data"]["track_id"], event["type"][-3:]) for event in contents(storage)]
    assert events == [("old", "new"), ("new", "end"), ("old", "end")]


def test_only_recent_payloads_stay_in_memory_and_the_cap_is_a_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(storage_module, "CACHE_BYTES", 10_000)
    with opened(tmp_path, max_bytes=50_000) as storage:
        for _ in range(200):
            add(storage.outbox, "end", now_s=time.monotonic())
        settle(storage)
        assert 0 < sum(len(entry.payload or b"") for entry in storage.outbox.entries.values()) <= 10_000
        assert "the outbox was full" in storage.causes()[0]


@pytest.mark.parametrize("slow", ["write", "sync"])
def test_a_slow_disk_holds_up_no_alert_and_is_named(broker, running, monkeypatch, slow):
    broker.start()
    listener, disk, stored = broker.listen(), threading.Event(), []
    monkeypatch.setattr(storage_module, "SLOW_S", 0.3)
    with running(on_stored=stored.append) as (publisher, _):
        real = getattr(OutboxFile, slow)
        monkeypatch.setattr(OutboxFile, slow, lambda *arguments: disk.wait(60) and real(*arguments))
        for count in range(1, 4):
            publisher.send_alert(alert(), BUILDER)
            wait_until(lambda count=count: len(listener.payloads("alerts")) == count)
        wait_until(lambda: "slow disk" in str(publisher.causes()))
        assert not stored
        disk.set()
        wait_until(lambda: len(stored) == 3)


def test_two_services_cannot_share_a_state_folder(tmp_path):
    with opened(tmp_path), pytest.raises(DroneEdgeError, match="another drone-edge is using"):
        opened(tmp_path)
