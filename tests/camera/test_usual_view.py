import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drone_edge.camera.sight import store
from drone_edge.camera.sight.check import SightCheck
from drone_edge.camera.sight.store import ViewFile
from drone_edge.core.pose import Pose
from tests.support.models import frame_of
from tests.support.views import blurred, clouds, filmed, sky, town, veiled

TOWN = town()
GREY = TOWN[..., 1:2].repeat(3, 2)
FAULTS = {
    "covered": veiled(TOWN, 48),
    "dazzled": veiled(TOWN, 235),
    "fogged": veiled(TOWN, 180, 0.2),
    "blurred": blurred(TOWN, 4),
    "moved": np.roll(TOWN, 20, 1),
}


class Camera:
    """Shows a check one frame for each of its judgements."""

    def __init__(self, usual=None, **options):
        self.check = SightCheck(**options)
        self.check.usual = usual or self.check.usual
        self._number = 0

    def show(self, image, seconds, noise=1):
        """Returns the views. `image` may be a function of the seconds."""
        found = []
        for second in range(0, seconds, 2):
            self._number += 1
            pixels = filmed(image(second) if callable(image) else image, self._number, noise)
            self.check.update(frame_of(pixels, self._number, 0.5), is_encoded=False)
            found.append(self.check.view)
        return found


def camera_that_knows(image, hours=0):
    camera = Camera()
    assert set(camera.show(image, 30)) == {"ok"}
    camera.check.usual.in_colour.age_s += 3600 * hours
    return camera


def restarted(camera, tmp_path, monkeypatch, after_s):
    ViewFile(tmp_path, "cam0").save(camera.check.usual)
    later_s = time.time() + after_s
    with monkeypatch.context() as patch:
        patch.setattr(store.time, "time", lambda: later_s)
        return Camera(ViewFile(tmp_path, "cam0").load())


@pytest.mark.parametrize("hours", [0, 5])
@pytest.mark.parametrize(
    ("image", "noise", "view"),
    [
        *((image, 1, view) for view, image in FAULTS.items()),
        (veiled(TOWN, (170, 20, 20)), 1, "covered"),
        (veiled(TOWN, 20), 4, "dark"),
        (town(1), 1, "moved"),
    ],
)
def test_a_fault_is_named_for_as_long_as_it_lasts(image, noise, view, hours):
    camera = camera_that_knows(TOWN, hours)
    assert set(camera.show(image, 200, noise)[5:]) == {view}
    assert camera.show(TOWN, 4)[-1] == "ok"
    assert camera.check.judgement.is_aimed


def test_a_caption_does_not_hide_a_bag():
    def captioned(image):
        return np.concatenate([town(2)[-16:], image[16:]])

    assert camera_that_knows(captioned(TOWN)).show(captioned(FAULTS["covered"]), 12)[-1] == "covered"


@pytest.mark.parametrize(
    ("image", "view"),
    [(veiled(TOWN, 48), "covered"), (veiled(TOWN, (170, 20, 20)), "covered"), (veiled(TOWN, 235), "dazzled")],
)
def test_a_camera_that_sees_only_sky_is_checked_too(image, view):
    camera = camera_that_knows(sky())
    assert set(camera.show(image, 200)[5:]) == {view}
    assert camera.show(sky((150, 150, 150), (170, 170, 170)), 4)[-1] == "ok"


def snowed(second):
    return np.where(town(3) > 255 - second, 235, TOWN)


@pytest.mark.parametrize("hours", [0, 5])
@pytest.mark.parametrize(
    "change",
    [
        lambda second: TOWN * 0.25 ** (second / 200),
        lambda second: np.roll(TOWN, second % 7 - 3, 1),
        lambda _: GREY,
        lambda _: 255 - 0.8 * GREY,
        lambda second: FAULTS["covered"] if second % 20 < 6 else TOWN,
        lambda second: TOWN * (1, 0.65)[second // 20 % 2],
        snowed,
    ],
    ids=["dusk", "sway", "infrared", "inverted", "lorry", "shadow", "snow"],
)
def test_an_ordinary_change_is_no_fault(change, hours):
    assert set(camera_that_knows(TOWN, hours).show(change, 200)) == {"ok"}


@pytest.mark.parametrize("view", ["covered", "fogged", "blurred"])
def test_a_scene_in_which_nothing_stays_is_checked_too(view):
    alter = {
        "covered": lambda x: veiled(x, 80),
        "fogged": lambda x: veiled(x, 170, 0.2),
        "blurred": lambda x: blurred(x, 4),
    }
    camera = Camera()
    assert set(camera.show(lambda second: town(second), 40)) == {"ok"}
    assert camera.show(lambda second: alter[view](town(second)), 20)[-1] == view
    assert camera.show(TOWN, 4)[-1] == "ok"


def test_a_smear_shows_on_soft_cloud_that_never_stays():
    def cloud(second):
        return veiled(blurred(town(second)[108:].repeat(2, 0), 2), 150, 0.3)

    camera = Camera()
    assert set(camera.show(cloud, 30, noise=2)) == {"ok"}
    assert camera.show(lambda second: blurred(cloud(second), 4), 20, noise=2)[-1] == "blurred"
    assert camera.show(cloud, 4, noise=2)[-1] == "ok"


def test_the_blotches_that_an_encoder_leaves_of_a_black_night_are_not_taken_for_cloud():
    def night(second):
        blotches = np.random.default_rng(second).normal(0, 1.5, (72, 128, 1)).repeat(3, 0).repeat(3, 1)
        return 27 + blotches.repeat(3, 2)

    camera = Camera()
    assert set(camera.show(lambda second: clouds(500 + 200 * second, cover=0.4), 30)) == {"ok"}
    assert set(camera.show(night, 40)[5:]) == {"dark"}
    assert camera.show(clouds(0), 4)[-1] == "ok"


def test_clouds_that_drift_on_behind_a_bag_are_no_move():
    camera = Camera()
    camera.show(lambda second: clouds(500 + 200 * second), 60)
    camera.check.usual.in_colour.age_s += 3600
    assert set(camera.show(clouds(0), 120)) == {"ok"}
    assert camera.show(FAULTS["covered"], 20)[-1] == "covered"
    assert camera.show(clouds(30), 4)[-1] == "ok"


def test_a_trace_of_the_scene_in_glare_is_not_taken_for_a_move():
    camera = camera_that_knows(TOWN)
    assert camera.show(veiled(FAULTS["moved"], 235, 0.05), 12)[-1] == "dazzled"
    assert camera.show(TOWN, 4)[-1] == "ok"


@pytest.mark.parametrize(("tilt_px", "view"), [(3, "ok"), (6, "moved")])
def test_a_tilt_is_measured_against_the_width_of_a_picture_of_any_shape(tilt_px, view):
    upright = np.concatenate([TOWN[108:, :162], town(1)[108:, :162]])
    assert camera_that_knows(upright).show(np.roll(upright, tilt_px, 0), 12)[-1] == view


def test_sharp_clouds_that_dissolve_in_place_are_no_fault():
    assert set(camera_that_knows(TOWN).show(lambda second: veiled(TOWN, sky(), max(1 - second / 250, 0)), 400)) == {
        "ok"
    }


@pytest.mark.parametrize("px_per_s", [0.02, 0.3, 1, 3, 20])
def test_clouds_that_drift_and_dissolve_are_no_fault(px_per_s):
    assert set(Camera().show(lambda second: clouds(px_per_s * second, min(max(2 - second / 250, 0), 1)), 600)) == {"ok"}


def test_fog_that_comes_slowly_shrinks_the_range_and_is_then_named():
    camera = camera_that_knows(TOWN, hours=5)
    sizes_px = []
    for transmission in np.geomspace(1, 0.12, 60):
        view = camera.show(veiled(TOWN, 180, transmission), 10)[-1]
        sizes_px.append(camera.check.judgement.smallest_drone_px or np.inf)
    assert view == "fogged"
    assert sizes_px[0] < sizes_px[30] < sizes_px[50]


def test_a_bracket_that_slips_slowly_is_a_move():
    camera = camera_that_knows(TOWN, hours=5)
    assert camera.show(lambda second: np.roll(TOWN, second // 30, 1), 600)[-1] == "moved"


@pytest.mark.parametrize(("hours", "stopped_s"), [(0, 5), (5, 86400)])
@pytest.mark.parametrize("view", FAULTS)
def test_what_happened_while_the_service_was_stopped_is_named(tmp_path, monkeypatch, view, hours, stopped_s):
    camera = restarted(camera_that_knows(TOWN, hours), tmp_path, monkeypatch, stopped_s)
    assert camera.show(FAULTS[view], 12)[-1] == view
    camera = restarted(camera, tmp_path, monkeypatch, 86400)
    assert camera.show(FAULTS[view], 2) == [view]
    assert camera.show(TOWN, 4)[-1] == "ok"


def test_other_clouds_after_a_long_stop_are_no_fault(tmp_path, monkeypatch):
    camera = restarted(camera_that_knows(clouds(0)), tmp_path, monkeypatch, 3600)
    assert set(camera.show(clouds(5000), 30)) == {"ok"}


def test_a_move_ends_the_bearings_at_once_until_the_view_is_accepted():
    camera = camera_that_knows(TOWN)
    assert (camera.show(FAULTS["moved"], 2), camera.check.judgement.is_aimed) == (["ok"], False)
    camera.show(FAULTS["moved"], 20)
    camera.check.accept_view()
    assert (set(camera.show(FAULTS["moved"], 20)), camera.check.judgement.is_aimed) == ({"ok"}, True)


def test_a_turn_along_a_tree_line_is_not_forgotten_while_a_shift_fits_better():
    trees = sky().copy()
    for x, top in enumerate(np.random.default_rng(0).integers(170, 180, 48)):
        trees[top:195, 8 * x : 8 * x + 8] = 50
    trees[195:] = 110
    turned = np.roll(trees, 39, 1)
    ambiguous = np.hstack([trees[:, :90], turned[:, 90:]])
    camera = camera_that_knows(trees)
    camera.show(turned, 2)
    assert set(camera.show(ambiguous, 30)[4:]) == {"moved"}
    assert camera.show(trees, 2) == ["ok"]


def test_a_camera_that_is_not_fixed_may_turn():
    camera = Camera(is_fixed=False)
    assert set(camera.show(TOWN, 30) + camera.show(town(1), 30)) == {"ok"}
    assert camera.show(veiled(TOWN, 20), 12, noise=4)[-1] == "dark"


def test_a_stored_view_is_dropped_for_another_pose_or_if_it_is_damaged(tmp_path):
    pose = Pose(latitude_deg=1, longitude_deg=2, altitude_m=3, heading_deg=4, tilt_deg=5, field_of_view_deg=60)
    file = ViewFile(tmp_path, "cam0", "/dev/video0", pose)
    file.save(camera_that_knows(TOWN).check.usual)
    assert file.load().recent.age_s > 0
    assert not ViewFile(tmp_path, "cam0", "/dev/video0", pose.model_copy(update={"heading_deg": 9})).load().recent.age_s
    file.path.write_bytes(file.path.read_bytes()[:5000])
    assert not file.load().recent.age_s


@given(st.integers(1, 70), st.integers(1, 70), st.integers(0, 255))
def test_an_image_of_any_size_and_level_can_be_judged(height, width, level):
    check = SightCheck()
    for number in range(12):
        pixels = np.random.default_rng(number // 9).integers(0, level + 1, (height, width + number // 11), np.uint8)
        check.update(frame_of(pixels, number, 1), is_encoded=False)
    assert (check.judgement.smallest_drone_px or 1) > 0
