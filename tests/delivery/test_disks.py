"""The outbox on a real file system of its own, which fills up, turns read-only or loses its power."""

import shutil
import subprocess
from contextlib import ExitStack, suppress

import pytest

from drone_edge.delivery import storage
from tests.support.alerts import BUILDER, add, alert
from tests.support.delivery import contents, opened, receipt
from tests.support.media import wait_until


@pytest.fixture
def mount(tmp_path):
    """Mounts an ext4 image, which is made if need be, and returns its folder."""

    def mounted(image):
        if not image.exists():
            with image.open("wb") as file:
                file.truncate(24 << 20)
        folder = tmp_path / f"{image.name}.mounted"
        folder.mkdir()
        made = f"(blkid {image} || mkfs.ext4 -q -m 0 {image}) && mount -o loop {image} {folder}"
        if subprocess.run(made, shell=True, capture_output=True).returncode:
            pytest.skip("needs to be root, with loop devices")
        stack.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
        return folder

    with ExitStack() as stack:
        yield mounted


def test_a_power_cut_loses_no_alert_that_was_reported_as_stored(mount, running, tmp_path):
    stored = []
    with running(state_dir=mount(tmp_path / "disk") / "state", on_stored=stored.append) as (publisher, _):
        for number in range(50):
            publisher.send_alert(alert("new", f"t-{number}"), BUILDER)
        wait_until(lambda: len(stored) == 50)
        shutil.copyfile(tmp_path / "disk", tmp_path / "cut")  # what the device holds, without the page cache above it
    with opened(mount(tmp_path / "cut") / "state") as after:
        events = contents(after)
    assert [event["id"] for event in events[:50]] == [event.id for event in stored]
    assert [event["type"][-3:] for event in events[50:]] == ["end"] * 50
    assert events[-1]["data"]["epoch"] != stored[0].data.epoch, "a number that was sent and not synced may be lost"


def test_on_a_full_disk_live_alerts_go_out_and_storage_recovers(mount, broker, running, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "RETRY_S", 0.2)
    disk = mount(tmp_path / "disk")
    with running(state_dir=disk / "state", on_stored=(stored := []).append) as (publisher, outbox):
        publisher.send_alert(alert("end", "before"), BUILDER)
        wait_until(lambda: stored)
        with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(1024))
        broker.start()
        listener = broker.listen()
        for number in range(100):
            publisher.send_alert(alert("end", f"t-{number}"), BUILDER)
        wait_until(lambda: {f"t-{n}" for n in range(100)} <= {e["data"]["track_id"] for e in listener.json("alerts")})
        assert "the disk is full, or nearly" in publisher.causes()
        (disk / "filler").unlink()
        wait_until(lambda: len({event["id"] for event in listener.json("alerts")}) == 101)
        wait_until(lambda: not publisher.causes() and not outbox.backlog)


def test_a_disk_that_has_turned_read_only_does_not_keep_the_service_from_starting(mount, tmp_path):
    disk = mount(tmp_path / "disk")
    with opened(disk / "state"):
        pass
    subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
    with opened(disk / "state") as kept:
        assert add(kept.outbox) is next(kept.outbox.unsent_alerts())
        assert "held in memory" in kept.causes()[0]


def test_a_frozen_disk_delays_neither_a_live_alert_nor_a_replay(mount, broker, running, tmp_path):
    disk = mount(tmp_path / "disk")
    broker.start()
    listener = broker.listen()
    with running(state_dir=disk / "state", on_stored=(stored := []).append) as (publisher, _):
        wait_until(lambda: listener.payloads("requests"))
        subprocess.run(["fsfreeze", "--freeze", disk], check=True)
        try:
            for number in range(20):
                publisher.send_alert(alert("end", f"t-{number}"), BUILDER)
            wait_until(lambda: len(listener.payloads("alerts")) == 20)
            numbers = {"epoch": listener.json("alerts")[0]["data"]["epoch"], "first": 1, "last": 20}
            listener.publish(f"{BUILDER.topic}/requests", receipt(request={"missing": [numbers]}))
            assert len(wait_until(lambda: listener.json("replies"))[0]["alerts"]) == 20
            assert not stored
        finally:
            subprocess.run(["fsfreeze", "--unfreeze", disk], check=True)
        wait_until(lambda: len(stored) == 20)
