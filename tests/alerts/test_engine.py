"""The alert rules, with a scripted detector and real pixels, so that the verifier has its say."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

from drone_edge.config.detection import AlertOptions
from drone_edge.core.detections import Detections
from drone_edge.core.errors import InputError
from drone_edge.core.frame import Frame, Timestamp
from drone_edge.core.image import ImageBuffer
from drone_edge.pipeline import Pipeline
from drone_edge.synthetic import shapes
from drone_edge.synthetic.sky import backdrop
from drone_edge.verification.policy import Policy
from tests.support import scenes
from tests.support.models import bright_box_model

LABELS = ("bird", "Drone", "airplane")
BIRD, DRONE, AIRPLANE = range(3)
SIDE_PX = 18
SKY = backdrop((1920, 1080), np.random.default_rng(1)).convert("L")


@cache
def shape(class_id, tenth_s):
    if class_id == AIRPLANE:
        return shapes.draw(shapes.airplane(np.random.default_rng(0)), shapes.View(0.6, 0.6))
    return (scenes.drone if class_id == DRONE else scenes.bird)(tenth_s / 10)


def sky_with(objects, time_s, true_class):
    image = SKY.copy()
    for x, y, class_id, _ in objects:
        drawn = shape(class_id if true_class is None else true_class, round(10 * time_s) % 31)
        opacity = drawn.getchannel("A").resize((SIDE_PX, SIDE_PX), Image.Resampling.BOX)
        image.paste(45, (round(x), round(y)), opacity)
    return ImageBuffer.from_array(np.asarray(image))


def policy(labels, *alert_on):
    return Policy.for_model(bright_box_model(labels=labels).spec, AlertOptions(alert_on=list(alert_on)))


def alerts(objects_at, seconds, fps=30, unix_at=lambda n: 1.8e9, true_class=None, **zoning):
    """Each object is x, y, class and score, and is drawn as its class or as `true_class`. Five empty seconds follow."""
    pipeline = Pipeline(bright_box_model(labels=LABELS), **zoning)
    empty_sky = sky_with([], 0, None)
    raised = []
    for n in range(round((seconds + 5) * fps)):
        objects = objects_at(n) if n < seconds * fps else []
        rows = [(x, y, x + SIDE_PX, y + SIDE_PX, score, class_id) for x, y, class_id, score in objects]
        image = sky_with(objects, n / fps, true_class) if objects else empty_sky
        frame = Frame(image, n, Timestamp(n / fps, unix_at(n)))
        raised += pipeline.update(frame, Detections(np.array(rows, np.float32).reshape(-1, 6))).alerts
    assert pipeline.reset() == []
    return raised


def kinds(raised):
    return [alert.kind for alert in raised]


@pytest.mark.parametrize("missed", range(3))
def test_a_fast_small_object_with_every_third_frame_missed_alerts_once(missed):
    raised = alerts(lambda n: [(17 * n, 300, DRONE, 0.8)] * (n % 3 != missed), 3.5)
    assert kinds(raised) == ["new", "update", "end"]
    assert len({alert.track_id for alert in raised}) == 1


def test_hovering_for_a_minute_gives_one_new_a_few_updates_and_one_end():
    rng = np.random.default_rng(0)
    raised = alerts(lambda n: [(*rng.normal(500, 1, 2), DRONE, 0.7)], 60)
    assert kinds(raised) == ["new", *["update"] * 4, "end"]
    assert (raised[0].label, raised[0].confidence) == ("Drone", pytest.approx(0.7))


@pytest.mark.parametrize("fps", [1, 3, 5, 30, 60])
def test_a_clear_drone_alerts_quickly_at_any_frame_rate(fps):
    raised = alerts(lambda n: [(510 * n / fps, 9, DRONE, 0.9)], 4, fps)
    assert kinds(raised).count("new") == 1
    assert raised[0].time_s <= max(0.5, 2 / fps)


@pytest.mark.parametrize("label", [BIRD, AIRPLANE])
def test_others_raise_nothing_though_sometimes_mistaken(label):
    assert alerts(lambda n: [(3 * n, 9, DRONE if n % 20 > 15 else label, 0.8)], 20, true_class=label) == []


@pytest.mark.parametrize(("true_class", "expected"), [(DRONE, ["new", "update", "end"]), (BIRD, [])])
def test_the_pixels_decide_a_doubtful_drone(true_class, expected):
    assert kinds(alerts(lambda n: [(*scenes.crossing(n / 30), DRONE, 0.5)], 4, true_class=true_class)) == expected


def test_an_end_keeps_the_frame_size_that_its_box_was_seen_in():
    pipeline = Pipeline(bright_box_model())
    results = [pipeline.process(np.pad(np.full((16, 16), 255, np.uint8), 40), n / 30) for n in range(30)]
    results += [pipeline.process(np.zeros((200, 300), np.uint8), n / 30) for n in range(30, 150)]
    ends = [(alert.box, alert.frame_size) for result in results for alert in result.alerts if alert.kind == "end"]
    assert ends == [((40, 40, 56, 56), (96, 96))]


def test_evidence_builds_up_as_a_far_drone_comes_closer():
    assert kinds(alerts(lambda n: [(n, 9, *((BIRD, 0.4) if n < 150 else (DRONE, 0.9)))], 10)).count("new") == 1


def test_an_alert_ends_when_its_track_passes_to_a_bird():
    raised = alerts(lambda n: [(9, 9, DRONE if n < 30 else BIRD, 0.9)], 30)
    assert kinds(raised) == ["new", "update", "end"]
    assert raised[-1].time_s < 6


def test_glimpses_raise_nothing():
    rng = np.random.default_rng(0)
    assert alerts(lambda n: [(*rng.uniform(0, 1080, 2), DRONE, 0.9)], 30) == []


def test_one_object_with_two_classes_alerts_once_and_two_objects_twice():
    assert kinds(alerts(lambda n: [(9, 9, DRONE, 0.9), (9.5, 9, DRONE, 0.8), (9, 9, BIRD, 0.3)], 1)) == ["new", "end"]
    assert kinds(alerts(lambda n: [(9, 9, DRONE, 0.9), (29, 9, DRONE, 0.9)], 1)) == ["new", "new", "end", "end"]


def test_two_seconds_out_of_sight_and_a_jump_of_the_wall_clock_change_nothing():
    raised = alerts(lambda n: [(2 * n, 9, DRONE, 0.9)] * (not 30 < n < 90), 4, unix_at=lambda n: 1.8e9 * (n % 50 < 25))
    assert kinds(raised) == ["new", "update", "end"]


@pytest.mark.parametrize(("jump_px", "count"), [(60, 1), (600, 2)])
def test_a_drone_that_its_track_loses_in_a_sharp_turn_is_still_one_alert(jump_px, count):
    raised = alerts(lambda n: [(9 + n, 9 + jump_px * (n > 30), DRONE, 0.9)], 3)
    assert kinds(raised).count("new") == kinds(raised).count("end") == len({a.track_id for a in raised}) == count


def test_a_faint_detection_never_adds_up_to_an_alert():
    assert alerts(lambda n: [(9, 9, DRONE, 0.15)], 30) == []


def test_entering_and_leaving_a_zone_is_reported_at_once():
    zones = {"runway": [(0.5, 0), (0.75, 0), (0.75, 1), (0.5, 1)]}
    raised = alerts(lambda n: [(4 * n, 9, DRONE, 0.9)], 14, zones=zones)
    changes = [after for before, after in pairwise(raised) if before.zones != after.zones]
    assert [(alert.kind, alert.zones) for alert in changes] == [("update", ("runway",)), ("update", ())]
    assert [alert.time_s for alert in changes] == pytest.approx([8, 12], abs=0.1)


def test_a_mask_hides_what_stays_in_it_and_splits_no_track_that_crosses_it():
    masks = [[(0.1, 0), (0.2, 0), (0.2, 1), (0.1, 1)]]
    raised = alerts(lambda n: [(250, 900, DRONE, 0.9), (5 * n, 9, DRONE, 0.9)], 4, masks=masks)
    assert (kinds(raised), {alert.box[1] for alert in raised}) == (["new", "update", "end"], {9})


def test_a_swarm_loses_no_new_and_no_end_and_floods_nobody():
    grid = np.indices((20, 10)).reshape(2, -1).T * 60
    raised = alerts(lambda n: [(x + n, y, DRONE, 0.9) for x, y in grid], 40, fps=3)
    assert [kinds(raised).count(kind) for kind in ("new", "end")] == [200, 200]
    assert 200 <= kinds(raised).count("update") <= 300
    for track_id in {alert.track_id for alert in raised}:
        assert np.diff([alert.time_s for alert in raised if alert.track_id == track_id]).max() < 35


def test_drone_classes_are_found_by_name_or_named():
    labels = ["bird", "UAV", "Drones", "fixed-wing_uav", "non-drone", "DJI", "us", "ua"]
    assert (policy(labels).drone_classes, policy(labels).problem) == ({1, 2, 3}, None)
    assert policy(labels, "dji", "Bird").drone_classes == {0, 5}
    assert "(person, kite); name one with --alert-on" in policy(["person", "kite"]).problem
    with pytest.raises(InputError, match="no class dron; it has person, kite"):
        policy(["person", "kite"], "kite", "dron")
