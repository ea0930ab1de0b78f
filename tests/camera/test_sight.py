from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drone_edge.camera.gst import has_element
from drone_edge.camera.recording import read_frames
from drone_edge.camera.sight import frozen
from drone_edge.camera.sight.check import SightCheck
from drone_edge.core.detections import Detection
from drone_edge.core.frame import Frame, Timestamp
from drone_edge.core.image import ImageBuffer
from drone_edge.core.zones import Zoning
from tests.support.media import record
from tests.support.models import frame_of
from tests.support.views import filmed, town

SKY = np.linspace(120, 200, 180).astype(np.uint8)[:, None].repeat(320, 1)
SCENE = np.random.default_rng(0).integers(40, 200, SKY.shape, np.uint8)
LIGHT = Detection("drone", 0.9, (10, 10, 20, 20), "t-1")


def sights(draw, seconds=5, fps=30, is_encoded=False, is_tracking=False):
    check, found = SightCheck(), []
    for number in range(seconds * fps):
        check.update(frame_of(draw(number), number, fps), [LIGHT] * is_tracking, is_encoded=is_encoded)
        found.append(check.view)
    return found


def noisy(level, spread=2):
    noise = np.random.default_rng(0).integers(-spread, spread + 1, SKY.shape, np.int16)
    return lambda number: np.clip(level + np.roll(noise, number), 0, 255).astype(np.uint8)


def with_caption(number):
    pixels = noisy(3)(number).copy()
    pixels[4:14, 4:80] = 255
    return pixels


@pytest.mark.parametrize("fps", [2, 30])
@pytest.mark.parametrize(
    ("draw", "fault"),
    [
        (noisy(0, 0), "black"),
        (noisy(6), "black"),
        (with_caption, "black"),
        (noisy(253), "washed out"),
        (lambda _: SCENE, "frozen"),
        (lambda _: np.full((90, 160, 3), (0, 0, 255), np.uint8), "frozen"),
    ],
)
def test_a_fault_is_named_within_five_seconds_and_clears_at_once(draw, fault, fps):
    found = sights(lambda n: draw(n) if fps <= n < 7 * fps else noisy(SKY)(n), seconds=8, fps=fps)
    assert set(found) == {"ok", fault}
    assert found[6 * fps - 1] == fault
    assert found[-1] == "ok"


@pytest.mark.parametrize("level", [SKY, 30, 230])
def test_a_still_empty_sky_is_no_fault(level):
    assert set(sights(noisy(level, 1), seconds=10)) == {"ok"}


@given(st.integers(0, 179), st.integers(0, 299))
def test_one_changing_pixel_shows_that_the_image_is_live(row, column):
    def draw(number):
        pixels = SKY.copy()
        pixels[row, column + number] = 0
        return pixels

    assert set(sights(draw, fps=4)) == {"ok"}


def test_an_encoder_may_repeat_a_featureless_sky_until_its_next_key_frame():
    assert set(sights(lambda number: SKY + number // 40, seconds=40, fps=4, is_encoded=True)) == {"ok"}
    assert sights(lambda _: SKY, seconds=19, fps=4, is_encoded=True)[-1] == "frozen"
    assert sights(lambda _: SCENE, seconds=6, is_encoded=True)[-1] == "frozen"


def test_whole_frames_are_not_read_while_each_key_frame_brings_new_noise(monkeypatch):
    monkeypatch.setattr(frozen, "_checksums", checksums := Mock(wraps=frozen._checksums))
    assert set(sights(lambda number: noisy(SCENE)(number // 16), seconds=10, fps=8, is_encoded=True)) == {"ok"}
    assert not checksums.called


def freeze_states(check, changes, fps, first=0, is_encoded=True):
    """Feeds a still scene, whose noise is the same in frames with the same number in `changes`."""
    draw = noisy(SCENE)
    for number, change in enumerate(changes, first):
        check.update(frame_of(draw(change), number, fps).image, number / fps, (), is_encoded=is_encoded)
        yield check.is_frozen


@pytest.mark.parametrize(("interval", "fps"), [(3 * 15, 15), (61, 15), (7 * 4, 4), (10 * 15, 15)])
def test_a_long_key_frame_interval_is_learnt_and_a_freeze_is_still_noticed(monkeypatch, interval, fps):
    check, learnt = frozen.FreezeCheck(), 2 * interval + fps
    list(freeze_states(check, [number // interval for number in range(learnt)], fps))
    monkeypatch.setattr(frozen, "_checksums", checksums := Mock(wraps=frozen._checksums))
    later = [*range(100, 100 + fps), *(200 + number // interval for number in range(2 * interval))]
    assert not any(freeze_states(check, later, fps, learnt))
    assert not checksums.called
    assert list(freeze_states(check, [300] * (interval + 5 * fps), fps, learnt + len(later)))[-1]


@pytest.mark.parametrize(("frozen_s", "live_s", "is_encoded"), [(8, 1, True), (12, 0, True), (5, 0, False)])
def test_freezes_that_recur_are_not_taken_for_key_frames(frozen_s, live_s, is_encoded):
    period = 4 * (frozen_s + live_s)
    changes = [min(number, number // period * period + 4 * live_s) for number in range(4 * period)]
    found = list(freeze_states(frozen.FreezeCheck(), changes, 4, is_encoded=is_encoded))
    assert found[period - 1 :: period] == [True] * 4


def test_a_camera_that_fills_its_frame_rate_with_repeats_is_not_frozen():
    assert set(sights(lambda number: noisy(SKY)(number // 30), seconds=10)) == {"ok"}


def test_a_frozen_image_is_noticed_through_an_encoder(tmp_path):
    still = "videotestsrc pattern=circular num-buffers=1 ! video/x-raw,format=I420,width=160,height=120"
    encoded = "imagefreeze num-buffers=300 ! video/x-raw,framerate=30/1 ! avenc_mpeg4 pass=quant quantizer=4 ! avimux"
    check, images = SightCheck(), set()
    for frame in read_frames(record(f"{still} ! {encoded}", tmp_path / "frozen.avi")):
        check.update(frame, is_encoded=True)
        images.add(frame.image.data.tobytes())
    assert (len(images) > 1, check.view) == (True, "frozen")


def test_neither_a_flash_nor_a_light_that_is_tracked_at_night_is_a_fault():
    assert set(sights(lambda number: noisy(255 if 30 < number < 60 else SKY)(number))) == {"ok"}
    assert set(sights(noisy(4), is_tracking=True)) == {"ok"}


@pytest.mark.parametrize(("luma", "fault"), [(20, "black"), (233, "washed out")])
def test_levels_follow_the_range_of_the_video(luma, fault):
    data = np.repeat(np.uint8([luma, 128, 128]), 64 * 48)
    check, image = SightCheck(), ImageBuffer(data, "NV12", 64, 48, (0, 64 * 48), (64, 64))
    for number in range(4):
        check.update(Frame(image, number, Timestamp(number, 0)), is_encoded=False)
    assert check.view == fault


def test_padding_that_changes_does_not_hide_a_frozen_picture():
    check, rng = SightCheck(), np.random.default_rng(0)
    for number in range(120):
        rows = np.hstack([SCENE[:, :317], rng.integers(0, 255, (180, 35), np.uint8)])
        image = ImageBuffer(rows.ravel(), "GRAY8", 317, 180, (0,), (352,))
        check.update(Frame(image, number, Timestamp(number / 30, 0)), is_encoded=False)
    assert check.view == "frozen"


def with_clock(scene):
    def draw(number):
        pixels = scene.copy()
        pixels[4:14, 4:80] = np.random.default_rng(number // 4).integers(0, 2, (10, 76)) * 255
        return pixels

    return draw


def test_a_frozen_picture_is_noticed_under_a_running_clock():
    found = sights(with_clock(SCENE), seconds=12, fps=4, is_tracking=True)
    assert (found[36], found[-1]) == ("ok", "frozen")


def test_a_still_sky_over_moving_traffic_is_not_frozen():
    assert set(sights(with_clock(SKY), seconds=30, fps=4, is_encoded=True)) == {"ok"}


def test_a_track_that_flies_beside_the_clock_shows_that_the_picture_is_live():
    check = SightCheck()
    for number in range(80):
        flying = LIGHT._replace(box=(3 * number, 10, 3 * number + 10, 20))
        check.update(frame_of(with_clock(SCENE)(number), number, 4), [flying], is_encoded=True)
        assert check.view == "ok"


@pytest.mark.parametrize(
    "encoder",
    [
        "openh264enc gop-size=30 rate-control=bitrate bitrate=2000000 ! h264parse",
        "avenc_mpeg4 bitrate=500000",
        "jpegenc",
    ],
)
@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_frozen_picture_under_a_clock_is_told_from_a_still_one_through_an_encoder(tmp_path, encoder, is_frozen):
    if not has_element(encoder.split()[0]):
        pytest.skip(f"needs {encoder}")
    frames = np.array([filmed(town(), 0 if is_frozen else number) for number in range(20 * 15)])
    for number, pixels in enumerate(frames):
        # At the top, H.264's prediction can carry the clock's changes into the whole picture.
        pixels[-14:-4, 4:80] = np.random.default_rng(number // 15).integers(0, 2, (10, 76, 1)) * 255
    frames.tofile(tmp_path / "raw")
    raw = f"filesrc location={tmp_path}/raw ! rawvideoparse format=rgb width=384 height=216 framerate=15/1"
    check = SightCheck()
    for frame in read_frames(record(f"{raw} ! videoconvert ! {encoder} ! matroskamux", tmp_path / "clip.mkv")):
        check.update(frame, is_encoded=True)
    assert check.view == ("frozen" if is_frozen else "ok")


def test_a_mask_over_the_whole_frame_is_a_fault():
    for corners, view in [([[0, 0], [1, 0], [1, 1], [0, 1]], "masked"), ([[0, 0.1], [1, 0.1], [1, 1], [0, 1]], "ok")]:
        check = SightCheck()
        check.masked_fraction = Zoning(masks=[corners]).masked_fraction
        check.update(frame_of(SKY, 0, 30), is_encoded=False)
        assert check.view == view
