import io
import shutil
import threading
from collections import namedtuple
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from drone_edge.camera.recording import read_frames
from drone_edge.contract import CLOSE_UP_PX
from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.image import ImageBuffer
from drone_edge.evidence import clips
from drone_edge.evidence.clip_folder import ClipFolder
from drone_edge.evidence.snapshots import MAX_BYTES, SnapshotEncoder, snapshot
from drone_edge.images import to_pil
from tests.support.alerts import alert
from tests.support.media import wait_until
from tests.support.models import frame_of


def test_a_snapshot_marks_the_scene_and_enlarges_the_object():
    pixels = np.random.default_rng(0).integers(100, 256, (1080, 1920), np.uint8)
    pixels[500:508, 1200:1208] = 0
    jpeg = snapshot(ImageBuffer.from_array(pixels), (1200, 500, 1208, 508))
    sheet = np.asarray(Image.open(io.BytesIO(jpeg))).astype(int)
    assert len(jpeg) <= MAX_BYTES
    assert np.argwhere(sheet[..., 0] - sheet[..., 1] > 80).mean(0) == pytest.approx((210, 502), abs=2)
    assert sheet[113:143, 800 + 113 : 800 + 143].mean() < 20
    assert sheet.shape[1] == 800 + CLOSE_UP_PX


def test_an_encoder_that_is_behind_uses_a_later_frame_and_counts_what_it_misses():
    sent, image, box = [], ImageBuffer.from_array(np.zeros((64, 64), np.uint8)), (8, 8, 16, 16)
    encoder = SnapshotEncoder(lambda track_id, _: sent.append(track_id))
    encoder.note([alert("new", "a")])
    encoder.offer(image, {"a": box})
    encoder.note([alert("new", "b"), alert("new", "c"), alert("end", "c")])
    assert not encoder.wants_image
    thread = threading.Thread(target=encoder.run, daemon=True)
    thread.start()
    wait_until(lambda: encoder.wants_image)
    encoder.offer(image, {"a": box, "b": box})
    encoder.stop()
    thread.join()
    assert (sent, encoder.missed) == (["a", "b"], 1)


def record(folder, seconds, new_at):
    """Frames whose grey level is four times their second."""
    recorder = clips.ClipRecorder("cam0", folder)
    for number in range(seconds * 10):
        frame = frame_of(np.full((48, 64), number * 4 // 10, np.uint8), number, fps=10)
        track_ids = new_at.get(number / 10, "")
        recorder.offer(frame, [replace(alert("new", track_id), captured=frame.captured) for track_id in track_ids])
        while not recorder._inbox.empty():
            recorder._step()
    recorder.stop()
    recorder.run()
    return recorder


def spans(path):
    """The first and last second of each clip."""
    found = {}
    for clip in sorted(path.iterdir()):
        first, *_, last = (np.asarray(to_pil(frame.image)).mean() / 4 for frame in read_frames(clip))
        found[clip.stem] = round(first), round(last)
    return found


def test_clips_run_from_before_to_after_and_are_shared_by_alerts_that_are_close(tmp_path):
    record(ClipFolder(tmp_path, 10**6), 50, {8: "a", 25: "b", 28: "cd", 48: "e"})
    assert spans(tmp_path) == {
        "00000001-cam0-a": (3, 13),
        **{f"00000002-cam0-{track_id}": (20, 33) for track_id in "bcd"},
        "00000003-cam0-e": (43, 50),
    }


def test_endless_alerts_make_clips_of_a_bounded_length_that_miss_no_lead_up(tmp_path):
    record(ClipFolder(tmp_path, 10**6), 60, {second: [str(second)] for second in range(6, 55, 2)})
    for name, (first, last) in spans(tmp_path).items():
        second = int(name.rpartition("-")[2])
        assert last - clips.LONGEST_S <= first <= second - clips.BEFORE_S
        assert last >= second + clips.AFTER_S


def test_the_oldest_clips_make_way_at_the_cap_and_the_outbox_keeps_its_room(tmp_path, monkeypatch):
    folder, jpegs = ClipFolder(tmp_path, 100_000), [(number / 5, bytes(2900)) for number in range(10)]
    for number in range(6):
        folder.save("cam0", [f"a{number}", f"b{number}"], jpegs, (64, 48), 5)
        assert sum(path.stat().st_size / 2 for path in tmp_path.iterdir()) <= 100_000
    assert sorted(path.stem[-2:] for path in tmp_path.iterdir()) == ["a3", "a4", "a5", "b3", "b4", "b5"]
    with pytest.raises(DroneEdgeError, match="larger than clips_mb"):
        folder.save("cam0", ["c"], jpegs * 4, (64, 48), 5)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(50 << 20))
    assert record(folder, 8, {1: "d"}).fault == "the last clip was not saved: the disk is too full"
