"""What a run that is killed leaves for the next one. Each run is a process of its own, and gets a real SIGKILL."""

import gc
import multiprocessing
import os
import random
import resource
import shutil
import signal
import time
from collections import Counter
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drone_edge.delivery import journal
from drone_edge.delivery.journal import Journal, journal_path
from tests.support.alerts import BUILDER, add, alert
from tests.support.delivery import contents, opened, publishing, settle

FORK = multiprocessing.get_context("fork")


@contextmanager
def killed_afterwards(work):
    """Runs `work(ready)` in a child, and yields what it gives to `ready`."""
    near, far = FORK.Pipe()
    child = FORK.Process(target=work, args=(far.send,))
    gc.freeze()  # if the child freed an earlier test's ONNX Runtime session, it would wait for threads that it lacks
    child.start()
    gc.unfreeze()
    far.close()
    try:
        yield near.recv()
    finally:
        child.kill()
        child.join()
    assert child.exitcode == -signal.SIGKILL


def killed_run(folder, *steps):
    """Takes the steps, and returns the epoch and sequence of each alert. An alert is a step such as "new a"."""

    def work(ready):
        numbers = []
        with opened(folder) as storage:
            for step in steps:
                if step == "write":
                    settle(storage)
                elif step == "write without trim":
                    storage.save()
                    storage._writer._running[0].result()
                elif step == "disk fails":
                    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
                else:
                    entry = add(storage.outbox, *step.split(), captured_s=12.5)
                    numbers.append((entry.epoch, entry.sequence))
            ready(numbers)
            signal.pause()

    with killed_afterwards(work) as numbers:
        return numbers


def summary(storage):
    return [f"{e['data']['sequence']} {e['type'].split('.')[-1]} {e['data']['track_id']}" for e in contents(storage)]


@pytest.mark.parametrize("trouble", [(), ("disk fails",)])
@pytest.mark.parametrize("ending", [(), ("write",)])
def test_the_next_run_has_every_alert_ends_the_open_ones_and_keeps_the_epoch(tmp_path, trouble, ending):
    (epoch, _), *_ = killed_run(tmp_path, "new a", "new b", "write", *trouble, "end a", "new c", *ending)
    with opened(tmp_path) as storage:
        assert summary(storage) == ["1 new a", "2 new b", "3 end a", "4 new c", "5 end b", "6 end c"]
        assert [entry.captured_s for entry in storage.outbox.entries.values()] == [12.5] * 4 + [None] * 2
        assert (storage.outbox.epoch, storage.outbox.discarded) == (epoch, 0)


def test_kills_in_a_row_and_before_a_trim_repeat_nothing(tmp_path):
    killed_run(tmp_path, "new a", "write without trim", "new b")
    killed_run(tmp_path)
    killed_run(tmp_path, "write without trim")
    with opened(tmp_path) as storage:
        assert summary(storage) == ["1 new a", "2 new b", "3 end a", "4 end b"]


def test_a_run_that_is_stopped_while_its_disk_fails_loses_nothing(tmp_path):
    with opened(tmp_path) as storage:
        storage._file._db.execute("PRAGMA query_only = 1")
        add(storage.outbox, "end", "a")
    assert storage.fault
    with opened(tmp_path) as storage:
        assert summary(storage) == ["1 end a"]


def test_what_a_full_journal_lacks_is_counted_and_its_numbers_are_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "CAPACITY_BYTES", 1500)  # two alerts
    written = ["end a", "end b", "write"] * 3  # these go round the ring
    (epoch, _), *_ = killed_run(tmp_path, *written, "end c", "end d", "end e", "end f")
    with opened(tmp_path) as storage:
        add(storage.outbox, "end", "g")
        assert summary(storage)[6:] == ["7 end c", "8 end d", "11 end g"]
        assert (storage.outbox.epoch, storage.outbox.discarded) == (epoch, 2)


def test_a_torn_last_line_costs_only_its_own_alert(tmp_path):
    killed_run(tmp_path, "end a", "end b")
    with journal_path(tmp_path).open("r+b") as file:
        file.seek(file.read().rindex(b"\n") - 99)
        file.write(bytes(100))
    with opened(tmp_path) as storage:
        add(storage.outbox, "end", "c")
        assert (summary(storage), storage.outbox.discarded) == (["1 end a", "3 end c"], 1)


def test_a_kill_between_a_line_and_its_number_does_not_free_the_number(tmp_path):
    ((epoch, _),) = killed_run(tmp_path, "end a")
    with closing(Journal(tmp_path)) as left:
        left.note_number(epoch, 0)
    with opened(tmp_path) as storage:
        add(storage.outbox, "end", "b")
        assert summary(storage) == ["1 end a", "2 end b"]


@pytest.mark.parametrize("loss", ["reboot", "another boot's journal", "rubbish", "no shared memory"])
def test_without_the_journal_a_kill_leads_to_a_new_epoch(tmp_path, monkeypatch, caplog, loss):
    if loss == "no shared memory":
        monkeypatch.setenv(journal.FOLDER_VARIABLE, str(tmp_path / "absent"))
    (epoch, _), _ = killed_run(tmp_path, "end a", "write", "end b")
    if loss == "reboot":
        journal_path(tmp_path).unlink()
    elif loss == "another boot's journal":
        monkeypatch.setattr(journal, "BOOT_ID", "another")
    elif loss == "rubbish":
        journal_path(tmp_path).write_bytes(b"rubbish" * 999)
    with opened(tmp_path) as storage:
        assert summary(storage) == ["1 end a"]
        assert add(storage.outbox).epoch != epoch
    assert ("a crash may lose" in caplog.text) == (loss == "no shared memory")


def test_an_older_copy_of_the_state_folder_goes_on_after_the_last_number(tmp_path):
    for name in ("older", "newer"):
        with opened(tmp_path / "state") as storage:
            last = add(storage.outbox, "end", name)
        shutil.copytree(tmp_path / "state", tmp_path / name)
    shutil.rmtree(tmp_path / "state")
    with opened((tmp_path / "older").rename(tmp_path / "state")) as storage:
        assert add(storage.outbox, "end", "next").epoch == last.epoch
        assert summary(storage) == ["1 end older", "3 end next"]


def test_an_older_copy_that_is_restored_with_a_reboot_starts_a_new_epoch(tmp_path):
    state = tmp_path / "state"
    with opened(state) as storage:
        add(storage.outbox, "end", "older")
    shutil.copytree(state, tmp_path / "copy")
    with opened(state) as storage:
        last = add(storage.outbox, "end", "newer")
    shutil.rmtree(state)
    journal_path(state).unlink()
    with opened((tmp_path / "copy").rename(state)) as storage:
        assert add(storage.outbox, "end", "next").epoch != last.epoch
        assert summary(storage) == ["1 end older", "2 end next"]


def test_a_run_that_had_no_journal_does_not_make_an_old_one_wrong(tmp_path, monkeypatch):
    with opened(tmp_path) as storage:
        add(storage.outbox, "end", "a")
    with monkeypatch.context() as patch:
        patch.setenv(journal.FOLDER_VARIABLE, str(tmp_path / "absent"))
        (unwritten,) = killed_run(tmp_path, "end b")
    assert killed_run(tmp_path, "end c") != [unwritten]


def test_it_is_in_shared_memory_private_and_small_after_a_stop(tmp_path, monkeypatch):
    monkeypatch.delenv(journal.FOLDER_VARIABLE)
    path = journal_path(tmp_path)
    try:
        with opened(tmp_path) as storage:
            add(storage.outbox)
        assert (path.parent, path.stat().st_mode & 0o777) == (Path("/dev/shm"), 0o600)
        assert path.stat().st_size < 4096
    finally:
        path.unlink(missing_ok=True)


def test_the_unit_leaves_shared_memory_alone_when_it_restarts():
    unit = (Path(__file__).parents[2] / "systemd/drone-edge.service").read_text()
    keys = {line.partition("=")[0] for line in unit.splitlines()}
    assert "User" in keys
    assert not keys & {"RemoveIPC", "DynamicUser", "TemporaryFileSystem", "InaccessiblePaths", "ReadOnlyPaths"}


@pytest.mark.parametrize("flaw", ["readable", "link", "another user's", "in use"])
def test_a_file_that_is_not_its_own_is_neither_read_nor_changed(tmp_path, monkeypatch, request, flaw):
    killed_run(tmp_path, "end a")
    path = journal_path(tmp_path)
    if flaw == "readable":
        path.chmod(0o644)
    elif flaw == "link":
        path.symlink_to(shutil.move(path, tmp_path / "elsewhere"))
    elif flaw == "another user's":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        path = path.rename(journal_path(tmp_path))
    else:
        request.addfinalizer(Journal(tmp_path).close)
    before = path.read_bytes()
    with opened(tmp_path) as storage:
        add(storage.outbox, "end", "b")
        assert summary(storage) == ["1 end b"]
    assert path.read_bytes() == before


STEPS = st.lists(st.sampled_from(["new a", "new b", "update a", "end a", "end b", "write", "disk fails"]), max_size=6)


@given(st.lists(st.tuples(STEPS, st.sampled_from(["", "", "reboot", "copy", "restore"])), min_size=1, max_size=4))
def test_no_number_is_used_twice_and_kills_alone_lose_nothing(runs):
    used = []
    with TemporaryDirectory() as temporary:
        state = Path(temporary, "state")
        copy = Path(temporary, "copy")
        for steps, afterwards in runs:
            used += killed_run(state, *steps)
            if afterwards == "reboot":
                journal_path(state).unlink()
            elif afterwards == "copy":
                shutil.rmtree(copy, ignore_errors=True)
                shutil.copytree(state, copy)
            elif afterwards == "restore" and copy.exists():
                shutil.rmtree(state)
                shutil.copytree(copy, state)
        with opened(state) as storage:
            last = add(storage.outbox, "end", "last")
            events = contents(storage)
    used.append((last.epoch, last.sequence))
    held = [(event["data"]["epoch"], event["data"]["sequence"]) for event in events]
    assert (len(set(used)), len(set(held))) == (len(used), len(held))
    last_kinds = {event["data"]["track_id"]: event["type"][-3:] for event in events}
    assert set(last_kinds.values()) == {"end"}
    if not {"reboot", "restore"} & {afterwards for _, afterwards in runs}:
        assert set(used) <= set(held)
        assert held == [(last.epoch, number + 1) for number in range(last.sequence)]


@pytest.mark.parametrize("kills", [10, pytest.param(200, marks=pytest.mark.slow)])
def test_whenever_the_kill_comes_the_next_run_knows_each_alert_that_was_sent(broker, tmp_path, kills):
    def work(ready):
        with publishing(broker.url, tmp_path) as (publisher, _):
            for number in count():
                publisher.send_alert(alert("new", f"{os.getpid()}-{number}"), BUILDER)
                time.sleep(0.001)
                if publisher.health_fields()["delivered"]:
                    ready(True)

    broker.start()
    listener = broker.listen()
    dice = random.Random(1)
    for _ in range(kills):
        with killed_afterwards(work):
            time.sleep(dice.uniform(0, 0.02))
    with opened(tmp_path) as storage:
        events = contents(storage)
    heard = {event["id"] for event in listener.json("alerts")}
    assert len(heard) >= kills
    assert heard <= {event["id"] for event in events}
    assert [event["data"]["sequence"] for event in events] == list(range(1, len(events) + 1))
    assert set(Counter(event["data"]["track_id"] for event in events).values()) == {2}, "each `new` has one `end`"
