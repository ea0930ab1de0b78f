import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drone_edge import Pipeline
from drone_edge.core.detections import Detections, centres, overlaps
from drone_edge.core.options import Scan
from drone_edge.core.zones import Zoning
from drone_edge.inference.cpu.backend import open_session
from drone_edge.inference.detector import Detector
from drone_edge.inference.focus.crops import MIN_WIDTH_PX, CropChooser
from drone_edge.inference.focus.planner import Planner
from drone_edge.inference.scan import choose_scan, plan_scan
from drone_edge.model.file import load_model
from drone_edge.plugins.motion import grid_shape
from drone_edge.plugins.preprocess import preprocess
from drone_edge.synthetic.sky import SkyScene, backdrop
from drone_edge.tracking.tracker import Tracker
from tests.support import scenes
from tests.support.models import bright_box_model, contrast_model, frame_of

MODEL, FIXED = contrast_model(), contrast_model(any_size=False)
HD = (1920, 1080)


def sky(spots=(), size=HD, level=100, contrast=120):
    pixels = np.full(size[::-1], level, np.uint8)
    for x, y in np.round(spots).astype(int).reshape(-1, 2).tolist():
        pixels[y : y + 4, x : x + 4] = level + contrast
    return pixels


def watch(images, model=MODEL, **options):
    """Each frame's detected centres, and the detector."""
    detector = Detector(model, device="cpu", **options)
    return [centres(detector.detect(frame_of(pixels, n)).boxes) for n, pixels in enumerate(images)], detector


def is_exactly(found, spots):
    distances = np.abs(found[:, None] - np.reshape(spots, (-1, 2)) - 2).max(axis=2)
    return len(found) == len(spots) and (distances < 10).any(axis=0).all()


def corners(rects):
    return np.array([(r.x, r.y, r.x + r.width, r.y + r.height) for r in rects]).reshape(-1, 4)


@pytest.mark.parametrize(
    ("model", "size", "expected"),
    [
        (MODEL, (640, 512), "whole"),
        (MODEL, (1280, 720), "focus"),
        (FIXED, (640, 480), "whole"),
        (FIXED, (320, 256), "whole"),
        (FIXED, (800, 600), "focus"),
        (FIXED, (3840, 2160), "focus"),
    ],
)
def test_auto_is_the_cheapest_scan_that_shrinks_nothing(model, size, expected):
    assert choose_scan(Scan.AUTO, size, model.spec) == expected


@settings(max_examples=15)
@given(
    size=st.sampled_from([HD, (1080, 1920), (1279, 719), (900, 100), (3840, 2160)]),
    model=st.sampled_from([MODEL, FIXED]),
    fps=st.sampled_from([2, 7, 25, 30]),
    objects=st.sampled_from([0, 5, 40]),
    mask=st.sampled_from([[], [[(0, 0.6), (0.7, 0.4), (0.7, 1), (0, 1)]], [[(0, 0), (1, 0), (1, 1), (0, 1)]]]),
    seed=st.integers(0, 99),
)
def test_every_unmasked_pixel_is_seen_unscaled_within_the_period(size, model, fps, objects, mask, seed):
    """Whatever comes and goes meanwhile, and with crops that neither overlap nor leave the canvas or the frame."""
    rng, masked, period_s = np.random.default_rng(seed), Zoning(masks=mask).masked(size), 2 if size[0] > 2000 else 1
    tiles = plan_scan(Scan.FOCUS, size, model.spec)
    planner, last_seen = Planner(tiles, masked, None), np.where(masked[::3, ::3], 999, -999).astype(np.int16)
    tracker = Tracker()
    for number in range(round(2.2 * period_s * fps)):
        changes = (rng.random(grid_shape(size)) < rng.choice([0, 0.002, 0.3])) * np.uint8(99)
        plan = planner.plan(number / fps, tracker.tracks, changes if number else None)
        for canvas in plan.canvases:
            sources, targets = (corners(region[side] for region in canvas) for side in (0, 1))
            assert (sources >= 0).all() and (sources <= size * 2).all() and (targets <= plan.size * 2).all()
            assert not np.triu(overlaps(targets, targets), 1).any()
            for (x, y, width, height), target in canvas:
                if target[2:] == (width, height):
                    window = last_seen[-(-y // 3) : -(-(y + height) // 3), -(-x // 3) : -(-(x + width) // 3)]
                    np.maximum(window, number, out=window)
        assert number + 1 - last_seen.min() <= period_s * fps
        lows = rng.uniform(0, size, (objects * (number % 9 < 2), 2))
        rows = np.c_[lows, np.minimum(lows + rng.uniform(4, 60, lows.shape), size), np.ones((len(lows), 2))]
        tracker.update(Detections(rows.astype(np.float32)), number / fps)


@pytest.mark.parametrize(("canvas_s", "sweep_s", "step_at_last"), [(0.025, 1, 1), (0.06, 3, 2)])
def test_frames_dropped_behind_a_tiled_frame_do_not_keep_the_scan_tiling(canvas_s, sweep_s, step_at_last):
    """A camera at 30 fps, and a detector that needs over half a second, or over a whole one, for the tiles."""
    planner = Planner(plan_scan(Scan.FOCUS, HD, MODEL.spec), Zoning().masked(HD), sweep_s)
    number = step = 0
    while number < 150:
        plan = planner.plan(number / 30, [], np.zeros(grid_shape(HD), np.uint8) if 0 < step <= 30 else None, step)
        assert plan.is_packed == (number > 0)
        step = math.ceil(30 * canvas_s * len(plan.canvases))
        number += step
    assert step == step_at_last


def test_a_gap_inside_the_sweeps_period_is_not_tiled_but_a_reconnect_is():
    detector, packed = Detector(MODEL, device="cpu", sweep=3), []
    for number in (0, 40, 42, 0):
        detector.detect(frame_of(sky(), number))
        packed.append(detector.last_plan.is_packed)
    assert packed == [False, True, True, False]


@given(x=st.floats(-9, 1929), y=st.floats(-9, 1089), width=st.floats(1, 2500), height=st.floats(1, 1500))
def test_a_crop_holds_its_box_and_fits_its_slot(x, y, width, height):
    box = np.array([[x - width / 2, y - height / 2, x + width / 2, y + height / 2]])
    ((source, target, slot),) = CropChooser(HD).crops_around(box.tolist())
    inside = box[0].clip(0, HD * 2)
    assert (corners([source])[0, :2] <= inside[:2]).all() and (corners([source])[0, 2:] >= inside[2:]).all()
    assert (corners([target])[0, 2:] <= slot).all() and slot[0] <= 512 and slot[1] <= 384


@pytest.mark.parametrize("model", [MODEL, FIXED], ids=["any size", "fixed size"])
def test_what_hovers_from_the_start_is_found_once_on_every_frame(model):
    spots = [(0, 0), (1916, 1076), (700, 0), (0, 500), (510, 382), (960, 540), (1000, 560)]
    found, _ = watch([sky(spots)] * 35, model)
    assert all(is_exactly(frame, spots) for frame in found)


def test_what_fades_in_without_moving_is_found_by_the_sweep():
    spots = np.random.default_rng(0).uniform(0, (1900, 1060), (6, 2))
    found, _ = watch(sky(spots, contrast=min(2 * n, 80)) for n in range(66))
    assert not len(found[31])  # 64 levels are reached on the next frame
    assert is_exactly(found[33 + 30 + 1], spots)


def test_a_fast_object_is_found_on_the_frame_that_it_enters_and_never_lost():
    paths = [[(30 * n, 900 - 14 * n)] if n > 4 else [] for n in range(40)]
    found, _ = watch(map(sky, paths))
    assert all(map(is_exactly, found, paths))


@pytest.mark.parametrize("width", [90, 150])
@pytest.mark.parametrize("swerve_px", [0, 120], ids=["straight", "swerving"])
def test_a_near_fast_drone_is_found_on_nearly_every_frame(width, swerve_px):
    def place(time_s):
        return 900 * time_s - 150, 300 + swerve_px * math.sin(10 * time_s)

    scene = backdrop((1280, 720), np.random.default_rng(1))
    found, _ = watch(scenes.arrays(scenes.drone, 1.5, place=place, side=width, scene=scene), model=None)
    hits = [(np.abs(each - place(n / 30)).max(axis=1) < width / 4).any() for n, each in enumerate(found)]
    assert np.mean(hits[10:]) > 0.9


def test_nothing_is_detected_on_a_seam():
    rows, columns = np.mgrid[:1080, :1920]
    slope = (130 + 60 * np.sin(columns / 150) + 60 * np.cos(rows / 110)).astype(np.uint8)
    found, detector = watch([slope] * 35)
    heads = []
    detector.detect(frame_of(slope, 35), heads)
    assert max(scores.max() for _, scores in heads) > 0.25, "the seams must tempt the model"
    assert not any(map(len, found))


def test_a_near_object_is_found_whole():
    pixels = np.zeros(HD[::-1], np.uint8)
    pixels[300:800, 600:1500] = 255
    detector = Detector(bright_box_model(), device="cpu")
    assert np.allclose(detector.detect(frame_of(pixels)).boxes, [(600, 300, 1500, 800)], atol=6)
    wholes = 0
    for number in range(1, 31):
        detector.detect(frame_of(pixels, number))
        wholes += sum(region.source == (0, 0, *HD) for canvas in detector.last_plan.canvases for region in canvas)
    assert wholes >= 3


def weather(kind, number):
    rng = np.random.default_rng(number)
    if kind == "gain":
        return sky(level=40 + 35 * (number % 3))
    if kind == "pan":
        return np.roll(TEXTURE, 7 * number, axis=1)
    pixels = sky()
    if kind == "wind":
        pixels[700:] = rng.integers(85, 120, (380, 1920), np.uint8)
    elif kind == "rain":
        for x, y in rng.integers(0, HD, (300, 2)).tolist():
            pixels[y : y + 20, x] = 135
    return pixels


TEXTURE = np.random.default_rng(0).integers(85, 120, (135, 240), np.uint8).repeat(8, axis=0).repeat(8, axis=1)


@pytest.mark.parametrize(("kind", "most"), [("quiet", 1.1), ("gain", 1.1), ("pan", 1.6), ("wind", 1.6), ("rain", 2)])
def test_weather_starves_no_track_and_costs_little(kind, most):
    paths = [[(200 + 3 * n, 300), (1500, 900)] for n in range(25)]
    found, detector = watch(
        np.maximum(weather(kind, n), sky(path, level=0, contrast=250)) for n, path in enumerate(paths)
    )
    assert all(map(is_exactly, found, paths))
    assert 1 <= detector.canvases_per_frame <= most
    assert not detector.is_busy


@pytest.mark.parametrize("spacing", [220, 70])
def test_a_flock_is_followed_whole_at_a_cost_that_is_reported_and_capped(spacing):
    flock = np.mgrid[40:1800:spacing, 40:1000:spacing].reshape(2, -1).T
    paths = [flock + 2 * n for n in range(16)]
    found, detector = watch(map(sky, paths))
    assert all(map(is_exactly, found, paths))
    assert 2 < detector.canvases_per_frame <= len(detector.plan(HD).canvases)
    assert detector.is_busy == (spacing == 70)


def test_a_mask_shortens_the_sweep_and_holds_no_track():
    size, ground = (3840, 2160), Zoning(masks=[[(0, 0.4), (1, 0.4), (1, 1), (0, 1)]])
    images = [sky([(x, 1500) for x in range(100, 3000, 300)], size)] * 12
    assert watch(images, zoning=ground)[1].canvases_per_frame == 1 < watch(images)[1].canvases_per_frame


def test_a_temporal_model_pairs_a_canvas_with_the_same_regions_of_the_earlier_frame():
    model, scene = load_model(), SkyScene((1280, 720))
    frames = [frame_of(scene.render(4 + number / 30), number) for number in range(model.spec.lag + 3)]
    detector, session = Detector(model, device="cpu"), open_session(model.data)
    for frame in frames:
        found = centres(detector.detect(frame, heads := []).boxes)
    assert np.abs(found - scene.drone_centre(4 + frame.number / 30)).max(axis=1).min() < 4

    plan = detector.last_plan
    feed = {name: np.zeros(shape, np.float32) for name, shape in model.spec.input_shapes(plan.size).items()}
    for frame in (frames[-1 - model.spec.lag], frames[-1]):
        preprocess(frame.image, plan.canvases[0], model.spec.normalisation, feed["image"][0])
        scores, feed["earlier"] = session.run(["scores", "features"], feed)
    assert plan.is_packed
    np.testing.assert_array_equal(heads[0][1], scores[0])


def flock(number, count):
    """The places of some spots that fly straight, each at its own speed."""
    index = np.arange(count)
    return np.stack([150 + index % 8 * 200 + number * (1 + index % 3), 150 + index // 8 * 250 + number], axis=1)


@pytest.mark.parametrize(("count", "fps", "fraction"), [(24, 30, 0.5), (24, 10, 1), (4, 30, 1)])
def test_among_many_tracks_the_steady_ones_get_a_crop_on_every_second_frame(count, fps, fraction):
    detector = Detector(MODEL, device="cpu")
    has_crop = []
    for number in range(20):
        spots = flock(number, count)
        assert is_exactly(centres(detector.detect(frame_of(sky(spots), number, fps)).boxes), spots)
        regions = [region for canvas in detector.last_plan.canvases for region in canvas]
        crops = corners(region.source for region in regions if region.target.width == MIN_WIDTH_PX)
        has_crop.append(overlaps(crops, np.c_[spots, spots + 4]).any(axis=0))
    assert np.mean(has_crop[10:]) == pytest.approx(fraction, abs=0.1)
    assert np.logical_or(has_crop[10:-1], has_crop[11:]).all()


@pytest.mark.parametrize("last", [11, 12])
def test_a_track_is_predicted_for_only_one_frame_after_its_object_has_gone(last):
    found, _ = watch(sky(flock(number, 24 if number <= last else 0)) for number in range(last + 3))
    before, predicted, after = map(len, found[last:])
    assert before == 24 > predicted > after == 0


def test_eval_decodes_the_predicted_boxes_too():
    # Imported here, because `scripts/gpu-check` collects this file without the libraries of `eval`.
    from drone_edge.calibration.scoring.threshold_search import decode_heads

    detector = Detector(MODEL, device="cpu")
    for number in range(9):
        heads = []
        found = detector.detect(frame_of(sky(flock(number, 8)), number), heads)
        decoded = decode_heads(heads, MODEL.spec.head, detector.min_score, detector.last_plan, HD)
        np.testing.assert_array_equal(decoded, found.rows)


@pytest.mark.parametrize("turn", [14, 15])
def test_a_drone_that_turns_while_its_box_is_predicted_keeps_its_alert(turn):
    kinds = []
    with Pipeline(MODEL, device="cpu", verifier="off") as pipeline:
        for number in range(turn + 12):
            spots = flock(number, 6)
            spots[0, 1] += 45 * (number >= turn)
            kinds += [alert.kind for alert in pipeline.process(sky(spots, (1280, 720), 20, 230), number / 30).alerts]
    assert kinds == ["new"] * 6


@pytest.mark.parametrize("first", [8, 9])
def test_a_predicted_box_never_confirms_a_track(first):
    with Pipeline(MODEL, device="cpu", verifier="off", min_score=0.5) as pipeline:
        for number in range(first + 6):
            contrast = 150 if first <= number < first + 2 else 100  # clear in two frames, and otherwise faint
            assert not pipeline.process(sky(flock(number, 6), (1280, 720), 50, contrast), number / 30).tracks
