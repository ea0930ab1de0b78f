import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from drone_edge.calibration.scoring.alerting import ClipAlerts, summarise_alerts
from drone_edge.calibration.scoring.matching import GroundTruth, match_detections
from drone_edge.core.detections import Detections
from drone_edge.core.errors import InputError
from drone_edge.core.options import Recipe
from drone_edge.pipeline import Pipeline
from tests.support.media import square_video
from tests.support.models import bright_box_model, frame_of


@pytest.fixture
def clips(tmp_path):
    """The same square twice: labelled a drone from frame 3 on, and not labelled at all."""
    bright_box_model().save(tmp_path / "bright.onnx")
    for name, first in (("drone", 3), ("<b>lamp", 99)):
        square_video(tmp_path / f"{name}.webm", seconds=1)
        rows = (f"{n} 1 {8 + 2 * n} 32 32 32 drone" if n >= first else f"{n} 0" for n in range(30))
        (tmp_path / f"{name}.txt").write_text("\n".join(rows))
    return "--data", tmp_path, "--model", tmp_path / "bright.onnx"


def test_frames_and_alerts_are_counted(command, clips):
    figures = json.loads(command("eval", *clips, "--json"))["groups"]["all"]
    assert figures["drones"]["centre"] == {
        "found": 27,
        "objects": 27,
        "false": 33,
        "precision": 0.45,
        "recall": 1,
        "f1": 0.6207,
    }
    assert figures["drones"]["overlap"]["found"] == 0  # the labels are loose
    assert figures["drone_recall_by_size"]["32 to 96 px"] == {"found": 27, "objects": 27, "recall": 1}
    alerts = figures["alerts"]
    assert [alerts[f"{kind}_clips{end}"] for kind in ("drone", "other") for end in ("", "_alerted")] == [1] * 4
    assert alerts["median_seconds_to_alert"] == pytest.approx(0.13, abs=0.04)
    assert alerts["false_alerts_per_hour"] == pytest.approx(3600 / (2 * 29 / 30), rel=0.01)
    assert (alerts["missed"], alerts["falsely_alerted"]) == ([], ["<b>lamp.webm"])


@pytest.mark.parametrize(("option", "frames"), [(("--fps", 10), 20), (("--fps", 12), 24), (("--scale", 1.5), 60)])
def test_footage_is_scored_at_another_rate_or_size(command, clips, option, frames):
    figures = json.loads(command("eval", *clips, *option, "--json"))["groups"]["all"]
    assert (figures["frames"], figures["drones"]["centre"]["recall"]) == (frames, 1)
    assert figures["alerts"]["drone_clips_alerted_once"] == 1
    assert figures["drone_recall_by_size"]["32 to 96 px"]["recall"] == 1


def test_a_clip_whose_labelled_frames_are_all_dropped_is_left_out(command, clips, tmp_path, caplog):
    (tmp_path / "drone.txt").write_text("10 1 28 32 32 32 drone")
    alerts = json.loads(command("eval", *clips, "--fps", 10, "--json"))["groups"]["all"]["alerts"]
    assert (alerts["drone_clips"], alerts["other_clips"], alerts["other_clips_alerted"]) == (0, 1, 1)
    assert "drone.webm is left out" in caplog.text


def test_a_senseless_rate_is_refused(command, clips):
    with pytest.raises(InputError, match=r"--fps is from 0\.1 to 1000, not nan"):
        command("eval", *clips, "--fps", "nan")


def test_the_table_and_the_report(command, clips, tmp_path):
    printed = command("eval", *clips, "--match", "overlap", "--report", tmp_path / "r.html")
    assert re.search(r"all +centre +0\.450 +1\.000 +0\.621", printed)
    page = (tmp_path / "r.html").read_text()
    assert (page.count("data:image/jpeg"), page.count("data:image/svg")) == (3, 1)
    assert "&lt;b&gt;lamp.webm" in page
    assert "http" not in page


def test_ap_size_classes_and_the_recommended_score(command, spots_model, spots_set):
    figures = json.loads(command("eval", "--data", spots_set, "--model", spots_model(), "--min-score", 0.8, "--json"))
    assert [row["recall"] for row in figures["groups"]["all"]["drone_recall_by_size"].values()] == [0, 1, None, None]
    assert (figures["coco"]["ap50"], figures["coco"]["ap75"]) == (1, pytest.approx(0.5, abs=0.01))
    assert figures["groups"]["all"]["alerts"] is None
    best = figures["sweep"]["recommended"]
    assert (best["f1"], best["iou"]) == (1, 1)
    assert best["min_score"] < 0.45


def test_a_track_that_had_no_crop_is_no_miss_of_the_detector(command, swarm):
    figures = json.loads(command("eval", "--data", *swarm(frames=21), "--json"))
    assert figures["groups"]["all"]["drones"]["centre"]["recall"] == 1
    assert figures["sweep"]["recommended"]["recall"] == 1
    # This model's boxes lie on a coarse grid, so some that are predicted overlap their label too little.
    reported = figures["groups"]["all"]["drones"]["overlap"]["recall"]
    assert figures["coco"]["ap50"] == pytest.approx(reported, abs=0.03)


def test_robustness_has_a_row_for_each_recipe(command, clips, monkeypatch):
    monkeypatch.setattr("drone_edge.calibration.scoring.robustness.SAMPLE_COUNT", 8)
    monkeypatch.setattr("drone_edge.calibration.augment.grids.SQUARE_CELL", (64, 64))
    table = json.loads(command("eval", *clips, "--robustness", "--json"))["robustness"]
    assert list(table) == ["none", *(recipe.value for recipe in Recipe)]
    assert (table["none"]["recall"], table["none"]["objects"]) == (1, 3)
    assert table["grid-3x4"]["objects"] > 12


def test_labels_of_other_classes_are_refused(command, clips, tmp_path):
    (tmp_path / "drone.txt").write_text("0 1 1 1 1 1 kite")
    with pytest.raises(InputError, match="the labels name kite, and the model only drone"):
        command("eval", *clips)


def test_class_numbers_without_names_are_never_matched_in_silence(command, spots_model, tmp_path, caplog):
    Image.new("L", (96, 64)).save(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text("0 .5 .5 .2 .2")
    (tmp_path / "data.yaml").write_text("val: .\nnc: 1")
    figures = json.loads(command("eval", "--data", tmp_path, "--model", spots_model(), "--json"))
    assert figures["groups"]["all"]["drones"]["centre"]["objects"] == 1
    assert "classes GUESSED by number, as the set does not name them: 0 as drone" in caplog.messages


def test_labels_for_no_frame_of_the_video_are_refused(command, clips, tmp_path):
    (tmp_path / "drone.txt").write_text("500 1 1 1 9 9 drone")
    with pytest.raises(InputError, match="no labelled frame was scored"):
        command("eval", "--data", tmp_path / "drone.txt", *clips[2:])


def scored_alerts(frame_count, is_labelled, is_detected):
    """A drone crosses the frame. A lamp, which the detector takes for one, is lit three times between 30th frames."""
    pipeline, scored = Pipeline(bright_box_model(), verifier="off"), ClipAlerts("")
    pixels = np.zeros((400, 640), np.uint8)
    for number in range(frame_count):
        drone = np.array([[2 * number, 10, 2 * number + 12, 22]], np.float32)
        rows = [[*drone[0], 0.9, 0]] * is_detected(number)
        rows += [[600 - number // 90 * 200, 370, 612 - number // 90 * 200, 382, 0.9, 0]] * (35 <= number % 90 < 50)
        result = pipeline.update(frame_of(pixels, number), Detections(np.array(rows, np.float32).reshape(-1, 6)))
        scored.add(result, GroundTruth(drone, np.zeros(1, int), drone[:0]) if is_labelled(number) else None)
    return scored


@pytest.mark.parametrize("detected", [range(235), range(65, 85)], ids=["throughout", "only between labels"])
def test_alerts_count_the_same_with_every_30th_frame_labelled(detected):
    dense = summarise_alerts([scored_alerts(235, lambda _: True, detected.__contains__)])
    assert (dense["false_alerts"], dense["drone_clips_alerted"]) == (3, 1)
    assert summarise_alerts([scored_alerts(235, lambda number: number % 30 == 0, detected.__contains__)]) == dense


def test_alerts_far_from_every_label_are_not_judged():
    scored = scored_alerts(235, lambda number: number == 0, lambda _: False)
    assert (scored.false_alerts, scored.unjudged_alerts, scored.duration_s) == (2, 1, pytest.approx(5))


def test_nothing_counts_in_an_ignored_region():
    truth = GroundTruth(np.empty((0, 4)), np.empty(0, int), np.array([[0, 0, 50, 50]]))
    rows = np.array([[10, 10, 20, 20, 0.9, 0], [60, 10, 70, 20, 0.9, 0]], np.float32)
    assert match_detections(rows, truth, "centre")[1].tolist() == [False, True]


@given(seed=st.integers(0, 2**32), by=st.sampled_from(["centre", "overlap"]))
def test_each_detection_finds_one_object_or_is_false(seed, by):
    rng = np.random.default_rng(seed)
    boxes = np.tile(rng.uniform(0, 30, (20, 2)), 2) + np.array([0, 0, 20, 20])
    rows = np.column_stack([boxes[:12], np.linspace(0.9, 0.1, 12), rng.integers(2, size=12)]).astype(np.float32)
    scores, is_false = match_detections(rows, GroundTruth(boxes[12:], rng.integers(2, size=8), boxes[:0]), by)
    assert sorted(scores[scores > 0]) == sorted(rows[~is_false, 4])
