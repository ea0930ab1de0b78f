import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from drone_edge.camera.recording import read_frames
from drone_edge.images import to_pil
from tests.support import scenes
from tests.support.command import drone_edge


def test_json_has_a_line_for_each_frame_and_alert(model, video):
    result = drone_edge("detect", video, "--model", model, "--json")
    lines = list(map(json.loads, result.stdout.splitlines()))
    frames, alerts = ([line for line in lines if line["kind"] == kind] for kind in ("frame", "alert"))
    assert [line["frame"] for line in frames] == list(range(45))
    found = {"label": "drone", "score": pytest.approx(1, abs=0.05), "box": pytest.approx([16, 40, 32, 56], abs=2)}
    found["track_id"] = alerts[0]["event"]["data"]["track_id"]
    assert frames[0] == {"kind": "frame", "source": str(video), "frame": 0, "detections": [found]}
    assert [line["event"]["type"] for line in alerts] == ["drone-edge.alert.new", "drone-edge.alert.end"]


def test_save_annotates_each_file_and_a_bad_one_stops_no_other(model, video, tmp_path):
    photo, twin = tmp_path / "photo.jpg", shutil.copy(video, tmp_path)
    to_pil(next(read_frames(video)).image).save(photo)
    result = drone_edge(
        "detect", video, tmp_path / "lost.mp4", twin, photo, "--model", model, "--save", tmp_path / "out"
    )
    assert result.returncode == 2
    assert "lost.mp4: no such file" in result.stderr
    assert f"{photo}  drone 100% at (24, 48)" in result.stdout
    copy, original, still = sorted((tmp_path / "out").iterdir())
    assert (copy.name, still.name) == (f"{video.stem}-2.annotated.webm", "photo.annotated.png")
    frames = list(read_frames(original))
    assert len(frames) == 45
    for image in (to_pil(frames[-1].image), Image.open(still)):
        red, green, _ = np.asarray(image).astype(int).transpose(2, 0, 1)
        assert (red - green > 80).sum() > 50


def test_explain_gives_each_tracks_life_and_why_it_did_or_did_not_alert(tmp_path):
    for name in ("drone", "bird"):
        scenes.save_video(scenes.arrays(getattr(scenes, name), 2), tmp_path / f"{name}.mp4")
    files = tmp_path / "drone.mp4", tmp_path / "bird.mp4"
    lines = list(map(json.loads, drone_edge("detect", *files, "--explain", "--json").stdout.splitlines()))
    drone, bird = (line for line in lines if line["kind"] == "track")
    new = next(line for line in lines if line["kind"] == "alert")
    assert (drone["track_id"], drone["alert_frame"]) == (new["event"]["data"]["track_id"], new["frame"])
    assert (drone["withheld"], drone["last_frame"]) == (None, 59)
    assert 6 < drone["object_px"] < 26 <= drone["box_px"]
    assert bird["peak_confidence"] < bird["needed_confidence"] <= drone["peak_confidence"]
    assert (bird["withheld"], bird["alert_frame"], bird["label"]) == ("another class", None, "bird")
    text = drone_edge("detect", files[1], "--explain").stdout
    assert re.search(r"frames 0 to 59  no alert: another class\n(.*\n)+ +appearance bird \d+%", text), text
