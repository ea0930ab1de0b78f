import json
import shutil
from collections import namedtuple
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drone_edge.camera.recording import read_frames
from drone_edge.evidence import clip_writer, clips, ring
from drone_edge.evidence.clip_folder import ClipFolder
from drone_edge.images import to_pil
from tests.support.video import FPS, UNIX_S, jpeg_packet, record


def span(path):
    """The first and last second that a clip shows."""
    frames = list(read_frames(path))
    return tuple(round(np.asarray(to_pil(frames[index].image)).mean() / 4) for index in (0, -1))


def spans(folder):
    return {path.stem[9:] + f"/{int(path.name[:8])}": span(path) for path in folder.glob("*.mkv")}


def notes(path):
    return [json.loads(line) for line in path.with_name(f"{path.name[:8]}.jsonl").read_text().splitlines()]


def used_bytes(folder):
    return sum({path.stat().st_ino: path.stat().st_size for path in folder.iterdir()}.values())


def test_a_clip_runs_from_before_the_first_sighting_until_after_the_end(tmp_path):
    record(
        ClipFolder(tmp_path, 10**8), 60, {"a": (9, 13, 20), "b": (34, 35, 40), "c": (38, 39, 44), "bird": (1, 99, 60)}
    )
    assert spans(tmp_path) == {"cam0-a/1": (4, 25), "cam0-b/2": (29, 49), "cam0-c/2": (29, 49)}
    header, *lines = notes(tmp_path / "00000001-cam0-a.mkv")
    boxes = np.array([box for line in lines for box in line["boxes"].get("a", [])])
    assert {track_id for line in lines for track_id in line["boxes"]} == {"a"}
    assert boxes[:, 1] == pytest.approx(np.arange(9, 20, 1 / FPS))
    assert header["start_s"] - UNIX_S + boxes[:, 0] == pytest.approx(boxes[:, 1], abs=0.002)


def test_a_track_that_was_seen_earlier_but_alerts_later_moves_the_start_of_the_shared_clip(tmp_path):
    record(ClipFolder(tmp_path, 10**8), 40, {"a": (15, 16, 17), "b": (15, 16, 30), "slow": (8, 24, 26)})
    assert spans(tmp_path) == {f"cam0-{name}/2": (3, 35) for name in ("a", "b", "slow")}


@settings(max_examples=6)
@given(st.lists(st.tuples(st.integers(6, 30), st.integers(0, 8), st.integers(1, 12)), min_size=1, max_size=4))
def test_the_clips_of_any_flights_miss_none_of_their_time(tmp_path_factory, monkeypatch, times):
    monkeypatch.setattr(clip_writer, "LONGEST_S", 15)
    path = tmp_path_factory.mktemp("clips")
    flights = {f"t{n}": (first, first + wait, first + wait + stay) for n, (first, wait, stay) in enumerate(times)}
    record(ClipFolder(path, 10**8), 58, flights)
    found = spans(path)
    for name, (first_s, _, end_s) in flights.items():
        own = [each for key, each in found.items() if key.startswith(f"cam0-{name}/")]
        assert all(any(start <= second <= end for start, end in own) for second in range(first_s - 5, end_s + 6))
        assert max(end - start for start, end in own) <= 15 + 5


def test_a_clip_starts_at_a_key_frame_and_the_ring_stays_bounded(monkeypatch):
    monkeypatch.setattr(ring, "MAX_BYTES", 100_000)
    packets = ring.PacketRing()
    for number in range(1, 500):
        packets.add(jpeg_packet(number)._replace(data=bytes(1000), is_key=number % 30 == 0), needed_from_s=0)
    assert [next(packets.since(time_s)).time_s for time_s in (0, 479, 480)] == [420, 450, 480]


def test_a_power_cut_leaves_a_clip_that_plays_and_is_served(tmp_path):
    recorder = record(ClipFolder(tmp_path, 10**8), 20, {"a": (6, 7, 99)}, stop=False)
    (clip,), has_more = ClipFolder(tmp_path, 10**8).find("cam0", "a")
    first_s, last_s = span(clip.video_path())
    assert (first_s, has_more) == (1, False)
    assert last_s >= 20 - clip_writer.SYNC_S
    assert recorder.fault is None


def test_a_change_of_size_starts_another_clip(tmp_path):
    record(
        ClipFolder(tmp_path, 10**8), 20, {"a": (6, 7, 12)}, lambda s: jpeg_packet(s, (64, 48) if s < 10 else (32, 32))
    )
    assert spans(tmp_path) == {"cam0-a/1": (1, 10), "cam0-a/2": (10, 17)}


def test_the_oldest_clips_make_way_at_the_cap_even_those_of_the_first_release(tmp_path):
    old = tmp_path / "00000007-cam0-old.mkv"
    old.write_bytes(bytes(300_000))
    (tmp_path / "00000007-cam0-older.mkv").hardlink_to(old)
    (tmp_path / "notes.txt").touch()
    record(ClipFolder(tmp_path, 600_000), 14, {"a": (6, 7, 8)})
    assert old.exists()
    assert min(path.name[:8] for path in tmp_path.glob("*-a.mkv")) == "00000008"
    record(ClipFolder(tmp_path, 600_000), 60, {"b": (6, 7, 99)}, partial(jpeg_packet, padding=1000))
    assert 450_000 < used_bytes(tmp_path) <= 600_000
    assert {path.stem.rpartition("-")[2] for path in tmp_path.glob("*.mkv")} == {"b"}
    assert span(max(tmp_path.glob("*.mkv")))[1] == 60
    assert (tmp_path / "notes.txt").exists()


def test_the_outbox_keeps_its_room_and_recording_comes_back(tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "RETRY_S", 0)
    with monkeypatch.context() as full:
        full.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(50 << 20))
        recorder = record(ClipFolder(tmp_path, 10**8), 8, {"a": (6, 7, 99)}, stop=False)
    assert (recorder.fault, list(tmp_path.iterdir())) == ("the last clip was not saved: the disk is too full", [])
    recorder.add_packet(jpeg_packet(8))
    recorder.stop()
    recorder.step()
    assert (recorder.fault, [*spans(tmp_path).values()]) == (None, [(1, 8)])


def test_what_waits_for_a_hung_disk_is_bounded_and_reported(tmp_path):
    recorder = clips.ClipRecorder("cam0", ClipFolder(tmp_path, 10**8))
    packet = jpeg_packet(0, padding=10**6)
    for _ in range(100):
        recorder.add_packet(packet)
    assert len(recorder._inbox) <= clips.MAX_WAITING_BYTES / 10**6 + 1
    assert recorder.fault == "clips are not recorded: the disk does not keep up"
