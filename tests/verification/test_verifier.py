"""The shipped models on generated scenes. That shows the parts working together, and is no measure of accuracy."""

import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from drone_edge.core.detections import Detections
from drone_edge.core.options import Sensitivity
from drone_edge.model.file import STARTER
from drone_edge.pipeline import Pipeline
from drone_edge.synthetic import shapes
from drone_edge.synthetic.sky import paste
from drone_edge.tracking.kalman import KalmanFilter
from drone_edge.tracking.track import Track
from drone_edge.verification import file, network, verifier
from drone_edge.verification.crops import CpuCropper
from tests.support.models import bright_box_model, frame_of
from tests.support.scenes import SIZE, SKY, arrays, bird, crossing, drone, film

AIRPLANE = shapes.draw(shapes.airplane(np.random.default_rng(0)), shapes.View(0.6, 0.6))


def by_starter(frames, alert_on=()):
    with Pipeline(device="cpu", alert_on=alert_on) as pipeline:
        return [pipeline.process_frame(frame) for frame in frames]


def by_own_detector(frames, score, half_px=10, pipeline=None, place=crossing):
    """A user's detector, whose only class is the drone, gives this score to the object on every frame."""
    pipeline = pipeline or Pipeline(bright_box_model())
    for frame in frames:
        x, y = place(frame.captured.monotonic_s)
        row = x - half_px, y - half_px, x + half_px, y + half_px, score, 0
        yield pipeline.update(frame, Detections(np.array([row], np.float32)))


def clear_then_faint(pipeline, subject, clear_frames):
    """Return the last result with a clear box, and the next, in which the object and a far spot are faint."""
    *frames, last = list(film(subject, 3))[: clear_frames + 1]
    *_, clear = by_own_detector(frames, 0.6, pipeline=pipeline)
    x, y = crossing(last.captured.monotonic_s)
    rows = np.array([(300, 10, 320, 30, 0.21, 0), (x - 10, y - 10, x + 10, y + 10, 0.2, 0)], np.float32)
    return clear, pipeline.update(last, Detections(rows[:0], faint_rows=rows))


def raised(results):
    return [alert for result in results for alert in result.alerts if alert.kind != "update"]


def test_the_shipped_models_and_their_checkpoints_are_under_15_mb_together():
    checkpoints = list((Path(__file__).parents[2] / "starter/weights").iterdir())
    assert len(checkpoints) == 2
    assert sum(path.stat().st_size for path in (STARTER, file.SHIPPED, *checkpoints)) < 15_000_000


@pytest.mark.parametrize(("fps", "side"), [(30, 26), (10, 26), (30, 14), (5, 70)])
def test_a_clear_drone_alerts_once_and_soon(fps, side):
    (alert,) = raised(by_starter(film(drone, 3, fps=fps, side=side)))
    assert (alert.kind, alert.label) == ("new", "drone")
    assert alert.captured.monotonic_s <= 1
    assert math.dist(np.reshape(alert.box, (2, 2)).mean(axis=0), crossing(alert.captured.monotonic_s)) < side / 2


def test_a_bird_is_named_and_alerts_only_those_who_ask():
    results = by_starter(film(bird, 3))
    assert (raised(results), results[-1].detections.classes.tolist()) == ([], [1])
    assert [alert.label for alert in raised(by_starter(film(bird, 3), ["bird"]))] == ["bird"]


@pytest.mark.parametrize(("arrives_s", "side"), [(2, 26), (0, 26), (0, 60)])
def test_a_drone_that_hovers_for_a_minute_is_one_alert(arrives_s, side):
    frames = film(drone, 60, fps=5, side=side, place=lambda time_s: crossing(min(time_s, arrives_s)))
    results = by_starter(frames)
    assert [alert.kind for alert in raised(results)] == ["new"]
    assert results[-1].detections.rows[:, 4:].tolist() == [[pytest.approx(1, abs=0.15), 0]]


@pytest.mark.parametrize(("side", "x", "samples"), [(30, 200, 1), (8, 200, 6), (30, 70, 6)])
def test_a_track_that_jumps_to_a_larger_object_is_judged_anew(side, x, samples):
    track = Track("test", 1, (0, 0, 0, 0), KalmanFilter(0j, 0), class_scores={0: 1.0})
    with Pipeline(device="cpu") as pipeline:
        judge = verifier.Verifier(pipeline.policy, pipeline.verifier_network)
        for number, (side_px, x_px) in enumerate([(8, 60)] * 5 + [(side, x)]):
            (pixels,) = arrays(drone, 1, fps=1, place=lambda _, x_px=x_px: (x_px, 90), side=side_px)
            track.box = x_px - side_px, 90 - side_px, x_px + side_px, 90 + side_px
            frame = frame_of(pixels, number, fps=10)
            judge.observe([track], frame, CpuCropper(frame.image))
    assert judge.classify(track).evidence.facts.samples == samples


def test_an_alert_ends_when_its_track_proves_to_be_a_bird():
    frames = film(lambda time_s: (drone if time_s < 1.5 else bird)(time_s), 8, fps=10)
    assert [alert.kind for alert in raised(by_starter(frames))] == ["new", "end"]


def test_text_masts_lamps_and_dead_pixels_raise_nothing():
    scene = SKY.copy()
    pen = ImageDraw.Draw(scene)
    pen.text((8, 6), "CAM 3 + 2031-04-05 12:00 x H", "white", font_size=13)
    for line in ((60, 224, 60, 80), (48, 84, 72, 84), (250, 20, 250, 70), (235, 70, 265, 70)):
        pen.line(line, "#333", 3)
    pen.pieslice((150, 60, 180, 84), 180, 360, "#222")
    for x, y, colour in ((110, 120, "white"), (200, 130, "black"), (290, 140, "white")):
        pen.rectangle((x, y, x + (x > 150), y + (x > 150)), colour)
    assert raised(by_starter(film(None, 10, fps=10, scene=scene))) == []


@pytest.mark.parametrize("half_px", [9, 25], ids=["tight", "loose"])
def test_behind_a_users_detector_a_doubtful_bird_is_vetoed_and_a_drone_is_not(half_px):
    birds = list(by_own_detector(film(bird, 3), 0.6, half_px))
    assert (raised(birds), len(birds[0].detections), len(birds[-1].detections)) == ([], 1, 0)
    (alert,) = raised(by_own_detector(film(drone, 3), 0.4, half_px))
    assert alert.confidence == pytest.approx(0.4)


@pytest.mark.parametrize(("score", "side"), [(0.9, 26), (0.7, 150)], ids=["clear", "large"])
def test_a_users_detector_has_the_last_word_on_an_unfamiliar_drone(score, side):
    (alert,) = raised(by_own_detector(film(lambda _: AIRPLANE, 1, side=side), score, 0.4 * side))
    assert alert.captured.monotonic_s < 0.5


def test_a_doubtful_drone_that_looks_like_an_airplane_is_vetoed():
    results = list(by_own_detector(film(lambda _: AIRPLANE, 1), 0.5))
    assert (raised(results), [track.label for track in results[-1].tracks]) == ([], ["airplane"])


@pytest.mark.parametrize(
    ("options", "subject", "clear_frames", "is_reported"),
    [
        ({"model": bright_box_model()}, drone, 60, True),
        ({"model": bright_box_model(), "min_score": 0.25}, drone, 60, False),
        ({"model": bright_box_model()}, drone, 2, False),
        ({"model": bright_box_model()}, bird, 60, False),
    ],
    ids=["confirmed", "own minimum", "tentative", "vetoed"],
)
def test_a_faint_box_is_reported_if_it_continues_a_confirmed_track(options, subject, clear_frames, is_reported):
    clear, faint = clear_then_faint(Pipeline(**options), subject, clear_frames)
    expected = [(pytest.approx(0.2), clear.raw_detections[0].track_id)] * is_reported
    assert [(found.score, found.track_id) for found in faint.detections] == expected


@pytest.mark.parametrize(("subject", "labels"), [(drone, ["drone"]), (bird, ["bird"]), (None, [])])
def test_the_starters_faint_box_is_reported_as_the_verifier_named_its_track(subject, labels):
    clear, faint = clear_then_faint(Pipeline(device="cpu"), subject, 60)
    assert [found.label for found in faint.detections] == labels
    assert faint.detections.rows[:, 4].tolist() == clear.detections.rows[:, 4].tolist()


def test_a_vetoed_track_is_listed_with_its_reason():
    result = list(by_own_detector(film(bird, 3), 0.6))[-1]
    (track,) = result.tracks
    assert (track.label, result.classifications[track.track_id].withheld) == ("bird", "vetoed")


@pytest.mark.parametrize(
    ("label", "score", "is_mast", "is_reported"),
    [("Bird", 0.4, True, False), ("Bird", 0.6, True, True), ("Bird", 0.4, False, True), ("person", 0.4, True, True)],
    ids=["mast", "sure detector", "real bird", "unknown class"],
)
def test_a_doubtful_bird_that_looks_like_clutter_is_vetoed(label, score, is_mast, is_reported):
    scene = SKY.copy()
    for line in ((60, 224, 60, 80), (48, 84, 72, 84)):
        ImageDraw.Draw(scene).line(line, "#333", 3)
    place = (lambda _: (60, 86)) if is_mast else crossing
    frames = film(None, 2, scene=scene) if is_mast else film(bird, 2)
    pipeline = Pipeline(bright_box_model(labels=(label, "drone")))
    *_, result = by_own_detector(frames, score, pipeline=pipeline, place=place)
    assert [found.label for found in result.detections] == [label] * is_reported
    assert [track.label for track in result.tracks] == [label if is_reported else "clutter"]


def test_with_the_verifier_off_the_detector_alone_decides():
    pipeline = Pipeline(bright_box_model(), verifier="off")
    assert [alert.label for alert in raised(by_own_detector(film(bird, 2), 0.6, pipeline=pipeline))] == ["drone"]


@pytest.mark.parametrize("speed_px_s", [0, 20])
def test_a_dot_that_hovers_or_flies_straight_is_never_vetoed(speed_px_s):
    def place(time_s):
        return 60 + speed_px_s * time_s, 90

    results = by_own_detector(film(drone, 10, fps=10, side=5, place=place), 0.4, place=place)
    assert [alert.kind for alert in raised(results)] == ["new"]


def test_a_bright_speck_is_not_vetoed_for_looking_like_a_lamp():
    def frames():
        for number in range(20):
            pixels = np.full(SIZE[::-1], 40, np.uint8)
            pixels[88:92, 58 + 2 * number : 62 + 2 * number] = 240
            yield frame_of(pixels, number, fps=10)

    results = by_own_detector(frames(), 0.5, place=lambda time_s: (60 + 20 * time_s, 90))
    assert [alert.kind for alert in raised(results)] == ["new"]


def test_a_dot_that_flies_straight_is_unidentified_and_alerts_those_who_ask():
    def frames():
        return film(lambda _: AIRPLANE, 5, fps=10, side=4, place=lambda time_s: (60 + 9 * time_s, 70))

    results = by_starter(frames())
    assert (raised(results), [track.label for track in results[-1].tracks]) == ([], ["unidentified"])
    assert [alert.label for alert in raised(by_starter(frames(), "unidentified"))] == ["unidentified"]
    assert [alert.label for alert in raised(by_starter(film(drone, 2), "unidentified"))] == ["drone"]


@pytest.mark.parametrize("shape", [drone, bird])
def test_a_photo_is_verified_too(shape):
    (result,) = by_starter(film(shape, 1, fps=1, side=40))
    assert [found.label == "drone" for found in result.detections] == [shape is drone]
    assert [each.evidence.facts.samples for each in result.classifications.values()] == [1]


def test_a_class_that_the_verifier_does_not_know_is_left_to_the_detector():
    pipeline = Pipeline(bright_box_model(labels=("kite", "drone")), alert_on="kite")
    assert [alert.label for alert in raised(by_own_detector(film(bird, 2), 0.5, pipeline=pipeline))] == ["kite"]


def test_a_higher_sensitivity_alerts_sooner():
    times_s = []
    for sensitivity in Sensitivity:
        alerts = raised(by_own_detector(film(drone, 4, side=8), 0.5, pipeline=Pipeline(sensitivity=sensitivity)))
        times_s.append(alerts[0].captured.monotonic_s if alerts else math.inf)
    assert times_s[0] >= times_s[1] >= times_s[2] < times_s[0]


@pytest.mark.parametrize(("size", "most"), [((1920, 1080), 8), ((2560, 1440), 16), ((3840, 2160), 32)])
def test_a_larger_frame_has_more_tracks_verified_at_once(size, most):
    corners = 20 * np.indices((8, 5)).reshape(2, -1).T + 9
    rows = np.column_stack([corners, corners + 8, np.full(40, 0.6), np.zeros(40)]).astype(np.float32)
    pixels = np.random.default_rng(0).integers(200, size=size[::-1], dtype=np.uint8)
    pipeline = Pipeline(bright_box_model())
    *_, result = (pipeline.update(frame_of(pixels, number, fps=10), Detections(rows)) for number in range(3))
    assert sum(each.evidence is not None for each in result.classifications.values()) == most


def test_drones_that_have_alerted_keep_no_new_track_waiting():
    corners = 30 * np.indices((3, 3)).reshape(2, -1).T + 20
    scene = SKY.copy()
    for corner in corners:
        paste(scene, drone(0), corner + 12, 26)
    rows = np.column_stack([corners, corners + 24, [0.95] * 8 + [0.4], np.zeros(9)]).astype(np.float32)
    pipeline = Pipeline(bright_box_model())
    frames = film(None, 2.2, fps=10, scene=scene)
    results = [pipeline.update(frame, Detections(rows[: 8 + (frame.number >= 10)])) for frame in frames]
    assert len(results[9].open_alerts) == 8
    assert [each.evidence is not None for each in results[-1].classifications.values()] == [True] * 9


def test_a_crowd_costs_a_bounded_number_of_samples_and_every_track_has_its_turn(monkeypatch):
    batches, sample = [], verifier.CropSampler.sample
    monkeypatch.setattr(verifier.CropSampler, "sample", lambda *given: batches.append(given[1]) or sample(*given))
    corners = 20 * np.indices((10, 6)).reshape(2, -1).T + 9
    rows = np.column_stack([corners, corners + 8, np.linspace(0.8, 0.3, 60), np.zeros(60)]).astype(np.float32)
    texture = Image.fromarray(np.random.default_rng(0).integers(200, size=(*SIZE[::-1], 3), dtype=np.uint8))
    pipeline = Pipeline(bright_box_model())
    for frame in film(None, 9, fps=10, scene=texture):
        pipeline.update(frame, Detections(rows))
    assert max(map(len, batches)) == network.BATCH
    assert len({box for batch in batches for box in batch}) == 60
