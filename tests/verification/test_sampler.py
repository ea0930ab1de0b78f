import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from drone_edge.core.image import ImageBuffer
from drone_edge.plugins.track_crops import CROP_PX, crop, find_blob
from drone_edge.tracking.ego_motion import EgoMotion
from drone_edge.verification.crops import has_colour
from drone_edge.verification.logits import interpolate
from drone_edge.verification.sampler import CropSampler, TrackHistory, network_inputs

_GRAIN = np.random.default_rng(0).integers(255, size=(60, 110), dtype=np.uint8)
GROUND = np.asarray(Image.fromarray(_GRAIN).resize((880, 480), Image.Resampling.BICUBIC))


def with_dot(levels, centre, contrast=80):
    ys, xs = np.indices(levels.shape) + 0.5
    return (levels + contrast * np.exp(-(np.abs(xs + 1j * ys - centre) ** 2) / 4)).round().astype(np.uint8)


@settings(max_examples=40)
@given(st.complex_numbers(max_magnitude=4), st.complex_numbers(max_magnitude=9), st.sampled_from([-60, 25, 90]))
def test_a_dot_is_placed_to_a_fraction_of_a_pixel(miss, place, contrast):
    centre = 40 + 40j + place
    sky = np.linspace(100, 120, 80)[:, None].repeat(80, axis=1)
    assert abs(find_blob(with_dot(sky, centre, contrast), centre + miss, 28).centre - centre) < 0.3


@given(st.integers(1, 90), st.integers(1, 90), st.complex_numbers(max_magnitude=300), st.floats(24, 12_000))
def test_a_crop_may_reach_beyond_any_picture(width, height, centre, side_px):
    close_up = crop(np.full((height, width), 77, np.uint8), centre, side_px)
    assert close_up == pytest.approx(np.full((CROP_PX, CROP_PX), 77), abs=0.01)


@pytest.mark.parametrize(("x", "y"), [(0, 0), (3, 0), (-7, 5), (12, -1)])
def test_a_pan_is_measured(x, y):
    ego_motion = EgoMotion()
    assert ego_motion.shift(ImageBuffer.from_array(GROUND[20:380, 20:660])) is None
    assert ego_motion.shift(ImageBuffer.from_array(GROUND[20 - y :, 20 - x :][:360, :640])) == pytest.approx(
        x + 1j * y, rel=0.1, abs=0.05
    )


def test_a_pan_is_measured_after_a_rest_and_after_the_view_has_changed():
    ego_motion = EgoMotion()
    left, right = GROUND[:360, :680].copy(), GROUND[:360, :680].copy()
    left[:, 300:] = right[:, :340] = 120
    for scene in left, right:
        at_rest = [ego_motion.shift(ImageBuffer.from_array(scene[:, 20:660])) for _ in range(13)]
        assert at_rest[1:] == pytest.approx([0] * 12, abs=0.05)
        assert ego_motion.shift(ImageBuffer.from_array(scene[:, 12:652])) == pytest.approx(8, rel=0.15)


@pytest.mark.parametrize("size", [(200, 300), (8, 8)])
def test_a_blank_sky_tells_nothing_of_the_cameras_motion(size):
    ego_motion, sky = EgoMotion(), ImageBuffer.from_array(np.full(size, 150, np.uint8))
    assert [ego_motion.shift(sky), ego_motion.shift(sky)] == [None, None]


@pytest.mark.parametrize(
    ("step_px", "is_static"), [(-4, True), (0, True), (3, False)], ids=["mast", "overlay", "flier"]
)
def test_a_pan_makes_neither_a_mast_nor_an_overlay_fly(step_px, is_static):
    sampler, samples = CropSampler(), []
    for number in range(10):
        levels, x = GROUND[:256, 4 * number :][:, :320].copy(), 150 + step_px * number
        levels[:128] = 120
        samples += sampler.sample(
            [(x - 9, 51, x + 9, 69)], ImageBuffer.from_array(with_dot(levels, x + 60j)), 1e7 + number / 10
        )
    history = TrackHistory(samples[0])
    for sample in samples[1:]:
        history.add(sample)
    assert history.is_static == is_static
    assert network_inputs([history])[2][0, 0, :3] == pytest.approx([-0.9, -9 * (step_px + 4), 0], abs=3)


def test_grey_stored_as_colour_is_not_colour():
    images = GROUND, np.dstack([GROUND] * 3), np.full((5, 7, 3), (90, 140, 210), np.uint8)
    assert [has_colour(ImageBuffer.from_array(pixels)) for pixels in images] == [False, False, True]


@given(st.floats(-5, 20))
def test_interpolation_agrees_with_numpy(value):
    points = (2, 5, 14), (0, 0.8, -1.2)
    assert interpolate(value, *points) == pytest.approx(np.interp(value, *points))
