import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from drone_edge.core.image import ImageBuffer
from drone_edge.plugins.track_crops import BLOB_VALUES, track_crops
from drone_edge.tracking.ego_motion import EgoMotion
from drone_edge.verification.crops import PADDING_LEVEL, VIEW_PX, CpuCropper, cut_views
from drone_edge.verification.sampler import CropSampler, TrackHistory, relative

_GRAIN = np.random.default_rng(0).integers(255, size=(60, 110), dtype=np.uint8)
GROUND = np.asarray(Image.fromarray(_GRAIN).resize((880, 480), Image.Resampling.BICUBIC))


def with_dot(levels, centre, contrast=80):
    ys, xs = np.indices(levels.shape) + 0.5
    return (levels + contrast * np.exp(-(np.abs(xs + 1j * ys - centre) ** 2) / 4)).round().astype(np.uint8)


def cut(levels, centre, side_px):
    return track_crops(ImageBuffer.from_array(levels), np.array([[centre.real, centre.imag, side_px]], np.float32))[0]


def history_of(images, boxes):
    sampler = CropSampler()
    samples = []
    for number, (pixels, box) in enumerate(zip(images, boxes, strict=True)):
        image = ImageBuffer.from_array(pixels)
        samples += sampler.sample([box], image, 1e7 + number / 10, CpuCropper(image))
    history = TrackHistory(samples[0])
    for sample in samples[1:]:
        history.add(sample)
    return history


@settings(max_examples=40)
@given(st.complex_numbers(max_magnitude=4), st.complex_numbers(max_magnitude=9), st.sampled_from([-60, 25, 90]))
def test_a_dot_is_placed_to_a_fraction_of_a_pixel(miss, place, contrast):
    centre = 40 + 40j + place
    sky = np.linspace(100, 120, 80)[:, None].repeat(80, axis=1)
    x, y, *_ = cut(with_dot(sky, centre, contrast), centre + miss, 28)
    assert abs(complex(x, y) - centre) < 0.3


@given(st.integers(1, 90), st.integers(1, 90), st.complex_numbers(max_magnitude=300), st.floats(24, 12_000))
def test_a_crop_may_reach_beyond_any_picture(width, height, centre, side_px):
    assert cut(np.full((height, width), 77, np.uint8), centre, side_px)[BLOB_VALUES:] == pytest.approx(77, abs=0.01)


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
    images, boxes = [], []
    for number in range(10):
        levels, x = GROUND[:256, 4 * number :][:, :320].copy(), 150 + step_px * number
        levels[:128] = 120
        images.append(with_dot(levels, x + 60j))
        boxes.append((x - 9, 51, x + 9, 69))
    history = history_of(images, boxes)
    assert history.is_static == is_static
    assert history.reach_px == pytest.approx(0 if is_static else 27, abs=3)
    assert relative(history.path)[0, :3] == pytest.approx([-0.9, -9 * (step_px + 4), 0], abs=3)


def test_an_object_that_comes_straight_at_the_camera_is_not_static():
    distances = np.abs(np.indices((80, 80)) - 39.5).max(axis=0)
    radii = np.linspace(3, 9, 30)
    images = [np.where(distances < radius, 40, 160).astype(np.uint8) for radius in radii]
    assert not history_of(images, [(32 - radius, 32 - radius, 48 + radius, 48 + radius) for radius in radii]).is_static


def views_of(pixels, box):
    image = ImageBuffer.from_array(pixels)
    return cut_views([box], image.size, CpuCropper(image))[0]


@settings(max_examples=60)
@given(st.integers(1, 300), st.integers(1, 300), st.floats(-0.2, 1.2), st.floats(-0.2, 1.2), st.floats(0, 3000))
def test_a_view_holds_only_the_frame_and_its_padding(width, height, x, y, half):
    box = x * width - half, y * height - half, x * width + half, y * height + half
    for view in views_of(np.full((height, width, 3), (200, 90, 30), np.uint8), box):
        colours = set(map(tuple, view.round().reshape(3, -1).T.tolist()))
        assert colours - {(PADDING_LEVEL,) * 3} == {(200, 90, 30)}


@pytest.mark.parametrize("centre", [150 + 100j, 6 + 100j, 295 + 4j])
def test_an_object_stays_in_the_middle_of_its_views_at_the_edge_of_the_frame(centre):
    box = centre.real - 9, centre.imag - 9, centre.real + 9, centre.imag + 9
    for view in views_of(with_dot(np.full((200, 300), 120.0), centre), box):
        assert np.unravel_index(view[0].argmax(), view[0].shape) == pytest.approx((VIEW_PX / 2,) * 2, abs=2.1)
