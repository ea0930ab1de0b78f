import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from drone_edge import Pipeline
from drone_edge.calibration.data.clip import Clip
from drone_edge.camera.recording import read_frames
from drone_edge.core.gain import AutoGain
from tests.support.media import record
from tests.support.models import bright_box_model

SCENE = np.linspace(7000, 7500, 120)[:, None].repeat(160, 1)


def deep(number, scene=SCENE):
    """A sky that is warmer towards the ground, with a warm speck that moves."""
    pixels = scene + np.random.default_rng(number).normal(0, 3, scene.shape)
    pixels[20:24, 10 + number % 100 :][:, :4] += 200
    return pixels.round().astype(np.uint16)


def contrast(levels, number):
    x = 10 + number % 100
    return levels[20:24, x : x + 4].mean() - levels[20:24, x + 8 : x + 20].mean()


@given(st.integers(-6000, 20000), st.sampled_from([1, 2, 5]))
def test_the_levels_do_not_depend_on_the_sensors_offset_or_gain(offset, gain):
    plain = AutoGain().apply(deep(0))
    other = AutoGain().apply((gain * (deep(0) - 6500.0) + 6500 + offset).astype(np.uint16))
    assert np.abs(plain.astype(int) - other).max() <= 1
    assert contrast(plain, 0) > 80


def test_a_hot_object_and_a_step_of_the_offset_upset_nothing():
    gain, heated = AutoGain(), SCENE.copy()
    heated[70:, :80] = 30000
    before = gain.apply(deep(0))
    for number in range(1, 300):
        levels = gain.apply(deep(number, heated + 900 * (number > 150)))
        assert abs(levels[40:60].mean() - before[40:60].mean()) < 12
        assert contrast(levels, number) > 0.85 * contrast(before, 0)


def test_a_speck_shows_beside_a_hot_object_or_telemetry_that_is_there_from_the_start():
    scene = SCENE.copy()
    scene[100:, :40] = 60000
    scene[-2:, ::2] = 20
    assert contrast(AutoGain().apply(deep(0, scene)), 0) > 8


def test_an_empty_sky_does_not_become_noise_and_another_scene_is_taken_up_at_once():
    gain = AutoGain()
    assert gain.apply(deep(0, np.full_like(SCENE, 7200)))[40:].std() < 12
    assert gain.apply(np.full((9, 9), 5, np.uint16)).std() == 0


@pytest.mark.parametrize(("order", "encoder"), [("le", "avenc_ffv1 ! matroskamux"), ("be", "pngenc ! qtmux")])
def test_videos_images_folders_and_arrays_get_the_same_gain(tmp_path, order, encoder):
    frames = [deep(number) for number in range(4)]
    gain = AutoGain()
    expected = [gain.apply(pixels) for pixels in frames]
    (tmp_path / "raw").write_bytes(np.array(frames, ">u2" if order == "be" else "<u2").tobytes())
    raw = f"filesrc location={tmp_path}/raw ! rawvideoparse format=gray16-{order} width=160 height=120"
    video = record(f"{raw} ! {encoder}", tmp_path / "deep.mkv")
    (tmp_path / "frames").mkdir()
    for number, pixels in enumerate(frames):
        Image.fromarray(pixels).save(tmp_path / f"frames/{number}.png")
    with Pipeline() as pipeline:
        from_arrays = [pipeline.process(pixels, number).frame for number, pixels in enumerate(frames)]
    for read in (read_frames(video), (frame for frame, _ in Clip(tmp_path / "frames", {}).frames()), from_arrays):
        np.testing.assert_array_equal([frame.image.brightness() for frame in read], expected)


def test_a_warm_object_alerts_in_500_counts_of_16_bits_as_it_does_in_8():
    def first_alert(remap):
        with Pipeline(bright_box_model()) as pipeline:
            for number in range(45):
                levels = np.random.default_rng(number).integers(20, 24, (96, 320), np.uint8)
                levels[40:56, 16 + 2 * number :][:, :16] = 255
                if pipeline.process(remap(levels), number / 30).open_alerts:
                    return number
        pytest.fail("no alert")

    assert first_alert(lambda levels: 7000 + 2 * levels.astype(np.uint16)) == first_alert(lambda levels: levels)


def test_a_file_of_temperatures_is_read_too(tmp_path):
    Image.fromarray((deep(0) / 100 - 80).astype(np.float32)).save(tmp_path / "celsius.tif")
    (frame,) = read_frames(tmp_path / "celsius.tif")
    assert contrast(frame.image.brightness(), 0) > 80
