import json
import signal
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from drone_edge.calibration.data.clip import Label
from drone_edge.calibration.data.reader import read_set
from drone_edge.calibration.harvest.duplicates import DuplicateFilter, make_thumbnail
from drone_edge.calibration.harvest.pseudo_labels import (
    CandidateFrame,
    CandidateLabel,
    DoubtReason,
    FrameCategory,
    PseudoLabeller,
)
from drone_edge.calibration.harvest.round import HarvestRequest, harvest_round
from drone_edge.calibration.harvest.selection import FrameSelector
from drone_edge.calibration.harvest.summary import read_summary
from drone_edge.camera.writer import writing_video
from drone_edge.config.settings import load_settings
from drone_edge.core.detections import Detections
from drone_edge.core.errors import InputError
from drone_edge.core.image import ImageBuffer
from drone_edge.core.options import DatasetFormat
from drone_edge.pipeline import Pipeline
from tests.support.command import COMMAND, drone_edge, started
from tests.support.media import wait_until
from tests.support.models import bright_box_model, frame_of

DRONE, BIRD = 0, 1
DARK = np.zeros((96, 320, 3), np.uint8)
SUMMARY_V1 = """{"format_version": 1, "labelling": "model-labelled", "round": 3, "model": "054da174176c73f9",
"options": {"confident": 0.5, "min-score": 0.25, "scan": "auto", "alert-on": ["drone"]},
"figures": {"site_frames": 30, "usable": 12, "confidence": 0.5, "drone_free_frames": 20, "false_alarms": 15,
"false_alerts": 2, "doubtful": 18}, "previous": null, "duplicates": 4, "over_cap": 0,
"written": {"usable": 12, "false-alarms": 11, "background": 5, "doubtful": 18},
"sources": [{"name": "a.mp4", "frames": 30, "drone_free": false}, {"name": "b", "frames": 20, "drone_free": true}]}"""


def square(left, level):
    pixels = DARK.copy()
    pixels[40:56, left : left + 16] = level
    return Image.fromarray(pixels)


def video(path, squares):
    with writing_video(path) as write:
        for number, (left, level) in enumerate(squares):
            write(square(left, level), number / 30)
    return path


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A drone that flies for 20 frames and fades for 10, and a drone-free view in which a lamp comes on."""
    folder = tmp_path_factory.mktemp("site")
    bright_box_model().save(folder / "model.onnx")
    video(folder / "flight.webm", [(16 + 6 * n, 255 if n < 20 else 100) for n in range(30)])
    video(folder / "quiet.webm", [(200, 0)] * 10 + [(200, 255)] * 10)
    return folder


def harvest(site, output, **changes):
    request = HarvestRequest([site], [site / "quiet.webm"], output, DatasetFormat.COCO, None, 0.5, 1000)
    return harvest_round(replace(request, **changes), load_settings({"model": site / "model.onnx"}, None))


def labels_in(folder):
    return {clip.path.stem: labels for clip in read_set(folder) for _, labels in clip.frames()}


def pseudo_labelled(frames, is_drone_free=False):
    """Each frame is a list of (left, score, class)."""
    rows = (np.array([(x, 40, x + 8, 48, *rest) for x, *rest in found], np.float32).reshape(-1, 6) for found in frames)
    pipeline = Pipeline(bright_box_model(labels=("drone", "bird")))
    results = (pipeline.update(frame_of(DARK, number), Detections(found)) for number, found in enumerate(rows))
    return list(PseudoLabeller(pipeline, 0.5, is_drone_free).label_frames(results))


@pytest.mark.parametrize("form", DatasetFormat)
def test_a_round_reads_back_with_the_doubtful_frames_outside_it(site, tmp_path, form):
    summary = harvest(site, tmp_path / "set", set_format=form)
    labels = labels_in(tmp_path / "set")
    assert labels.pop("001-quiet-000000") == labels.pop("001-quiet-000010") == ()
    assert list(labels) == [f"000-flight-{n:06d}" for n in range(0, 20, 3)]  # one for each body length flown
    for stem, (label,) in labels.items():
        left = 16 + 6 * int(stem[-6:])
        assert (label[:4], label.name) == (pytest.approx((left, 40, left + 16, 56), abs=1.5), "drone")
        pixels = np.asarray(Image.open(tmp_path / f"set/images/{stem}.jpg"))
        assert pixels[42:54, left + 2 : left + 14].min() > 230
    assert min(labels_in(tmp_path / "set/doubtful")) == "000-flight-000020"
    figures = {"site_frames": 30, "usable": 20, "doubtful": 10, "confidence": pytest.approx(0.8, abs=0.03)}
    assert summary.figures.model_dump() == figures | {"drone_free_frames": 20, "false_alarms": 10, "false_alerts": 1}
    assert summary.duplicates + sum(summary.written.values()) == 50
    assert read_summary(tmp_path / "set") == summary
    assert "model-labelled" in (tmp_path / "set" / {"coco": "labels.json", "yolo": "data.yaml"}[form]).read_text()
    assert Image.open(tmp_path / "set/doubtful.jpg").convert("L").getpixel((80, 80)) == pytest.approx(100, abs=10)


def test_the_cap_keeps_the_false_alarm_before_the_quiet_frame(site, tmp_path):
    summary = harvest(site, tmp_path / "set", max_frames=1)
    assert summary.written == {"usable": 1, "false-alarms": 1, "background": 0, "doubtful": 1}
    assert max(labels_in(tmp_path / "set")) == "001-quiet-000010"


def test_the_cap_spreads_over_the_footage_and_keeps_the_worst_alarms():
    selector, thumbnail = FrameSelector(20), make_thumbnail(ImageBuffer.from_array(DARK))
    for n in range(200):
        label = CandidateLabel((10 * n, 0, 10 * n + 8, 8), "drone", n * 7 % 200 / 200)
        selector.offer(0, CandidateFrame(n, (label,), thumbnail, False))
        selector.offer(1, CandidateFrame(n, (label._replace(is_false_alarm=True),), thumbnail, True))
    assert {frame.candidate.number // 50 for frame in selector.selected(FrameCategory.USABLE)} == {0, 1, 2, 3}
    scores = [frame.false_alarm_score for frame in selector.selected(FrameCategory.FALSE_ALARM)]
    assert scores == [n / 200 for n in range(199, 179, -1)]


STEADY = [[(50, 0.9, DRONE)]] * 6


@pytest.mark.parametrize(
    ("frames", "doubt"),
    [
        (STEADY, None),
        ([*STEADY, [(50, 0.9, DRONE), (51, 0.3, DRONE)]], None),  # two boxes on one drone
        ([*STEADY, [(50, 0.4, DRONE)]], DoubtReason.WEAK),
        ([*STEADY, [(50, 0.9, DRONE), (250, 0.9, DRONE)]], DoubtReason.UNTRACKED),
        ([*STEADY, [(50, 0.9, DRONE), (51, 0.4, BIRD)]], DoubtReason.DISPUTED),
        (STEADY + [[(50, 0.9, BIRD)]] * 10, DoubtReason.DISPUTED),
        ([[(50, 0.9, DRONE), (250, 0.9, DRONE)]] * 6 + STEADY, DoubtReason.MISSED),
        ([[(50, 0.9, DRONE), (250, 0.3, DRONE)]] * 6 + STEADY, None),  # clutter that went away
    ],
)
def test_one_doubt_sets_the_frame_aside(frames, doubt):
    last = pseudo_labelled(frames)[-1]
    assert (last.category, last.main_object.doubt) == (FrameCategory.DOUBTFUL if doubt else FrameCategory.USABLE, doubt)


@pytest.mark.parametrize("frames", [9, 10])
def test_a_predicted_box_is_never_a_label(command, swarm, tmp_path, frames):
    command("harvest", *swarm(frames, is_one_lost=True), "-o", tmp_path / "set")
    figures = read_summary(tmp_path / "set").figures
    assert (figures.usable, figures.doubtful) == (frames - 1, 1)


def test_an_empty_frame_is_background_only_if_declared():
    assert pseudo_labelled([[]])[0].category is None
    assert pseudo_labelled([[]], is_drone_free=True)[0].category == FrameCategory.BACKGROUND
    flies_out_of_view = [[(270 + 10 * n, 0.9, DRONE)] for n in range(5)] + [[]] * 2
    assert pseudo_labelled(flies_out_of_view)[-1].category is None


@pytest.mark.parametrize(
    ("frames", "category", "names"),
    [
        ([[(50, 0.9, BIRD)]] * 6, FrameCategory.BACKGROUND, ["bird"]),
        ([[(50, 0.3, BIRD)]] * 6, FrameCategory.DOUBTFUL, ["bird"]),
        (STEADY, FrameCategory.FALSE_ALARM, []),
        ([[(50, 0.9, BIRD)]] * 6 + STEADY, FrameCategory.FALSE_ALARM, ["bird"]),
        ([[(50, 0.9, DRONE), (150, 0.9, BIRD), (250, 0.3, BIRD)]] * 6, FrameCategory.FALSE_ALARM, ["bird"]),
    ],
)
def test_birds_in_drone_free_footage_keep_their_labels(frames, category, names):
    last = pseudo_labelled(frames, is_drone_free=True)[-1]
    assert (last.category, [label.name for label in last.labels]) == (category, names)


def test_duplicates_go_by_where_the_drone_is_and_by_the_scene():
    duplicates, noise = DuplicateFilter(), np.random.default_rng(0)

    def is_new(x, sky=150):
        thumbnail = make_thumbnail(ImageBuffer.from_array(noise.normal(sky, 8, (180, 320, 3)).astype(np.uint8)))
        return duplicates.add_if_new(thumbnail, (Label(x, 50, x + 4, 53, "drone"),))

    assert sum(is_new(100 + noise.uniform(-1.5, 1.5)) for _ in range(30)) == 1
    assert [is_new(200), is_new(100), is_new(100, sky=90)] == [True, False, True]


def test_the_command_compares_with_a_stored_round(site, tmp_path):
    (tmp_path / "summary.json").write_text(SUMMARY_V1)
    inputs = site / "flight.webm", "--background", site / "quiet.webm", "--model", site / "model.onnx"
    result = drone_edge("harvest", *inputs, "-o", tmp_path / "set", "--previous", tmp_path)
    lines = {" ".join(line.split()) for line in result.stdout.splitlines()}
    assert lines >= {"round 4 round 3 change", "usable frames 20 12 +8", "false-alarm frames 10 15 -5"}
    assert "the rounds differ in footage, so" in result.stderr
    assert json.loads((tmp_path / "set/summary.json").read_text())["previous"]["doubtful"] == 18


def test_a_round_with_other_alert_options_gets_a_warning(command, site, tmp_path, caplog):
    inputs = "harvest", "--background", site / "quiet.webm", "--model", site / "model.onnx"
    command(*inputs, "-o", tmp_path / "first")
    command(*inputs, "-o", tmp_path / "second", "--previous", tmp_path / "first", "--sensitivity", "low")
    assert "the rounds differ in --sensitivity, so" in caplog.text


def test_bad_input_leaves_nothing(site, tmp_path):
    (tmp_path / "broken.mp4").write_text("not a video")
    (tmp_path / "summary.json").write_text(SUMMARY_V1.replace('"format_version": 1', '"format_version": 2'))
    square(16, 255).save(tmp_path / "still.png")
    before = set(tmp_path.iterdir())
    for message, changes in {
        "name site video": {"footage": [], "background": []},
        "only stills": {"footage": [tmp_path / "still.png"]},
        "cannot read .*broken.mp4": {"background": [tmp_path / "broken.mp4"]},
        "not a harvest summary.*format_version": {"previous": tmp_path},
        "from 0 to 1": {"confident_score": float("nan")},
    }.items():
        with pytest.raises(InputError, match=message):
            harvest(site, tmp_path / "set", **changes)
    with pytest.raises(InputError, match="already exists"):
        harvest(site, tmp_path)
    assert set(tmp_path.iterdir()) == before


def test_ctrl_c_leaves_nothing(site, tmp_path):
    for number in range(200):
        (tmp_path / f"{number}.webm").write_bytes((site / "flight.webm").read_bytes())
    output = tmp_path / "out/set"
    with started(COMMAND, "harvest", tmp_path, "--model", site / "model.onnx", "-o", output) as process:
        # Not before its second video: Python drops an interrupt that lands in some imports.
        opened, descriptors = set(), Path(f"/proc/{process.pid}/fd")

        def is_under_way():
            with suppress(FileNotFoundError):
                opened.update(file for link in descriptors.iterdir() if (file := link.readlink()).suffix == ".webm")
            return len(opened) > 1

        wait_until(lambda: any(output.parent.glob(".partial.*")) and is_under_way())
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
    assert not any(output.parent.iterdir())
