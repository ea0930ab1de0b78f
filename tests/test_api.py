"""`drone_edge.Detector` and `drone_edge.Pipeline`, as docs/python.md describes them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import drone_edge
from drone_edge import Detector, InputError, Pipeline
from drone_edge.model.file import Model
from drone_edge.synthetic.sky import backdrop
from tests.support import scenes
from tests.support.media import square_video
from tests.support.models import bright_box_model, contrast_model, frame_of

GREY = np.zeros((60, 90), np.uint8)
GREY[10:26, 40:60] = 255
RGB = np.dstack([GREY] * 3)
BOX = pytest.approx((40, 10, 60, 26), abs=0.01)


def python(script):
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_importing_the_package_loads_no_library():
    assert python("import sys, drone_edge; print({'numpy', 'onnx', 'pydantic', 'PIL'} & set(sys.modules))") == "set()\n"


def test_the_package_lists_its_names_and_its_version():
    assert drone_edge.__version__ == version("drone-edge")
    assert all(getattr(drone_edge, name).__name__ == name for name in drone_edge.__all__)
    assert not hasattr(drone_edge, "Detecter")


def test_arrays_and_image_files_need_neither_gstreamer_nor_mqtt(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "photo.png")
    script = f"""
import sys
sys.modules["gi"] = sys.modules["paho"] = None
import drone_edge, numpy
drone_edge.Detector()(r"{tmp_path}/photo.png")
pipeline = drone_edge.Pipeline()
pipeline.process(numpy.zeros((720, 1280, 3), "uint8"), 0)
print(len(list(pipeline.process_file(r"{tmp_path}/photo.png"))))
try:
    next(pipeline.process_file("clip.mp4"))
except drone_edge.DroneEdgeError as error:
    print(error)
"""
    assert python(script).startswith("1\nGStreamer's Python bindings are missing")


@pytest.mark.parametrize(
    "image",
    [
        GREY,
        GREY[..., None],
        RGB,
        RGB[..., ::-1],
        np.asfortranarray(RGB),
        np.dstack([RGB, GREY * 0]),
        RGB / 255,
        RGB.astype(np.float16) / 255,
        RGB.astype(int),
        GREY.tolist(),
        Image.fromarray(GREY),
        Image.fromarray(RGB).convert("P"),
        Image.fromarray(GREY.astype(np.int32)),
    ],
)
def test_every_form_of_an_image_gives_the_same_object(image):
    (found,) = Detector(bright_box_model())(image)
    assert found == ("drone", pytest.approx(1), BOX, None)


def test_paths_may_be_strings_and_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    bright_box_model().save(tmp_path / "best.onnx")
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "photo.png", exif=exif)
    with Detector("~/best.onnx") as detector, Image.open(tmp_path / "photo.png") as opened:
        assert [detector(image)[0].box for image in ("~/photo.png", tmp_path / "photo.png", opened)] == [BOX] * 3
        assert "Detection(label='drone'" in repr(detector(RGB))
        assert not detector(0 * RGB)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (None, "OpenCV"),
        ("lost.jpg", "cannot read lost.jpg: No such file"),
        (RGB.transpose(2, 0, 1), r"not \(3, 60, 90\)"),
        (RGB[None], r"not \(1, 60, 90, 3\)"),
        (RGB[:0], r"not \(0, 90, 3\)"),
        (b"\xff\xd8", "an image is shaped"),
        (RGB.astype(float), "not float64 from 0 to 255"),
        (RGB.astype(np.uint16) + 7000, "not uint16 from 7000 to 7255"),
        (Image.fromarray(GREY.astype(np.int32) + 7000), "from 7000 to 7255"),
        (GREY * np.nan, "nan"),
        (GREY > 0, "not bool"),
        (np.broadcast_to(0, (10**5, 10**5)), "over the limit of 8192"),
    ],
)
def test_a_bad_image_is_refused_with_its_cause(image, cause):
    with pytest.raises(InputError, match=cause):
        Detector(bright_box_model())(image)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "lost.onnx"}, "cannot use the model lost.onnx"),
        ({"scan": "tile"}, "scan: Input should be 'auto', 'whole', 'tiles' or 'focus'"),
        ({"min_score": 25}, "min_score"),
        ({"sensitivity": "max"}, "sensitivity"),
        ({"alert_on": "kite"}, "no class kite"),
        ({"masks": [[(0, 0), (640, 0), (0, 480)]]}, "fractions"),
        ({"model": bright_box_model(labels=("person",))}, "can never alert"),
    ],
)
def test_a_bad_option_is_refused_with_its_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        Pipeline(**options)


def test_a_drone_in_arrays_has_one_id_in_its_detections_tracks_and_alerts():
    with Pipeline() as pipeline:
        results = [pipeline.process(image, n / 30) for n, image in enumerate(scenes.arrays(scenes.drone, 2.9))]
        ends = pipeline.reset()
    alerts = [alert for result in results for alert in result.alerts] + ends
    assert [(alert.kind, alert.label) for alert in alerts] == [("new", "drone"), ("update", "drone"), ("end", "drone")]
    last = results[-1]
    assert {item.track_id for item in (*alerts, *last.detections, *last.tracks, *last.open_alerts)} == {
        ends[0].track_id
    }
    assert (ends[0].time_s, ends[0].box) == (86 / 30, last.tracks[0].box)


def test_a_callers_array_may_be_reused_for_the_next_frame():
    images = list(scenes.arrays(scenes.drone, 0.4, scene=backdrop((960, 720), np.random.default_rng(1))))
    fresh, reused, buffer = Pipeline(), Pipeline(), np.empty_like(images[0])
    for number, image in enumerate(images):
        buffer[:] = image
        expected = fresh.process(image, number / 30).raw_detections
        assert len(expected)
        np.testing.assert_array_equal(reused.process(buffer, number / 30).raw_detections.rows, expected.rows)


def test_time_must_rise_within_a_video_and_may_be_left_out():
    pipeline = Pipeline(bright_box_model())
    pipeline.process(GREY, 5)
    for time_s, cause in [(5, "must rise"), (0, r"call reset\(\)"), (np.nan, "a number of seconds")]:
        with pytest.raises(InputError, match=cause):
            pipeline.process(GREY, time_s)
    pipeline.reset()
    assert [pipeline.process(GREY).frame.number for _ in range(2)] == [0, 1]


def test_each_file_is_a_new_video_whose_alerts_end_even_if_it_is_cut_short(tmp_path):
    whole = square_video(tmp_path / "whole.webm")
    (tmp_path / "cut.webm").write_bytes(whole.read_bytes()[:-300])
    pipeline, alerts = Pipeline(bright_box_model()), []
    with pytest.raises(InputError, match="cut short"):
        for path in (str(whole), tmp_path / "cut.webm"):
            for result in pipeline.process_file(path):
                alerts += result.alerts
    assert [alert.kind for alert in alerts] == ["new", "end"] * 2
    assert alerts[1].time_s == pytest.approx(44 / 30, abs=0.01)
    assert alerts[0].track_id != alerts[2].track_id


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 200), st.integers(0, 1)), max_size=6), st.integers(0, 99))
def test_each_reported_detection_has_a_track_of_its_own(objects, seed):
    rng, pipeline = np.random.default_rng(seed), Pipeline(bright_box_model(labels=("drone", "bird")), verifier="off")
    for frame in scenes.film(None, 0.3):
        rows = np.array([(x, y, x + 9, y + 9, 0.9, class_id) for x, y, class_id in objects * 2], np.float32)
        rows = rows.reshape(-1, 6)[rng.random(len(rows)) < 0.8]
        result = pipeline.update(frame, drone_edge.Detections(rows))
    boxes = {track.id: track.box for track in pipeline.tracker.tracks if not track.detected.misses}
    assert {found.track_id: found.box for found in result.detections} == boxes
    assert len(result.detections) == len(boxes)


def spots(camera, number):
    pixels = np.full((720, 1280), 100, np.uint8)
    pixels[100 + 200 * camera :, 300 + 9 * number :][:4, :4] = 250
    return frame_of(pixels, number)


def test_the_jobs_of_several_cameras_can_run_together():
    model = contrast_model()
    alone, batched = ([Pipeline(model) for _ in range(3)] for _ in range(2))
    with ThreadPoolExecutor(1) as worker:
        for number in range(15):
            frames = [spots(camera, number) for camera in range(3)]
            jobs = [pipeline.plan(frame) for pipeline, frame in zip(batched, frames, strict=True)]
            outputs = list(worker.map(lambda job: job.run(), reversed(jobs)))[::-1]
            for camera, frame in enumerate(frames):
                result = batched[camera].finish(frame, jobs[camera], outputs[camera])
                assert len(result.raw_detections) == 1
                assert (result.raw_detections.rows == alone[camera].process_frame(frame).raw_detections.rows).all()


def test_settled_clutter_costs_few_crops_until_it_moves():
    def lamps(number):
        image = Image.new("L", (1280, 720), 100)
        for x in range(100, 1200, 140):
            y = 200 + 6 * max(number - 80, 0) * (x == 100)
            ImageDraw.Draw(image).rectangle((x, y, x + 1, y + 1), 190)
        return np.asarray(image)

    model = contrast_model()
    pipeline = Pipeline(Model.from_graph(model.graph(), model.spec.model_copy(update={"defers_to_verifier": True})))
    results = [pipeline.process(lamps(number), number / 10) for number in range(90)]
    found = [len(result.raw_detections) for result in results]
    assert min(found[:30]) == 8
    assert np.mean(found[60:80]) < 4
    assert all(any(box[0] < 110 for box in result.raw_detections.boxes) for result in results[82:])
