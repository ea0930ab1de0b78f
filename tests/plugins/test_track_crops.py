from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from drone_edge.core.image import FORMATS, ImageBuffer
from drone_edge.plugins.track_crops import (
    BLOB_VALUES,
    CROP_PX,
    ROW_VALUES,
    launch_track_crops,
    track_crops,
)
from tests.support.device import from_device, poisoned, to_device
from tests.support.guarded import guarded, tight_noise, watching

# Those round 32, 96 and 192 are where the filter's radius or its step changes, and where most samples are read.
SIDES = [24, 31.9, 32, 47.3, 96, 96.1, 192, 193, 700.7, 3000, 12_000]
BAD_SQUARES = [(np.nan, 5, 24), (5, -np.inf, 24), (5, 5, 0), (5, 5, -24), (5, 5, np.nan), (5, 5, 1e30)]


def on_device(gpu, image, squares):
    out = poisoned(gpu, 4 * len(squares) * ROW_VALUES)
    image = replace(image, device=to_device(gpu, image.data))
    launch_track_crops(image, to_device(gpu, squares), len(squares), out, gpu.stream)
    return from_device(gpu, out, (len(squares), ROW_VALUES))


def any_squares(rng, size):
    return np.column_stack([rng.uniform(-4, np.add(size, 4), (len(SIDES), 2)), SIDES]).astype(np.float32)


def assert_agree(found, expected, squares):
    scales = squares[:, 2:] / CROP_PX
    np.testing.assert_allclose(found[:, :3] / scales, expected[:, :3] / scales, atol=2e-3)
    np.testing.assert_allclose(found[:, 3], expected[:, 3], atol=2e-3)
    np.testing.assert_allclose(found[:, BLOB_VALUES:], expected[:, BLOB_VALUES:], atol=0.1)


@pytest.mark.parametrize("name", ["NV12", "YUY2", "RGBA", "GRAY8"])
def test_kernel_equals_reference(gpu, name):
    rng = np.random.default_rng(0)
    image = tight_noise(name, 901, 603, rng, spare_bytes=3)
    squares = any_squares(rng, image.size)
    assert_agree(on_device(gpu, image, squares), track_crops(image, squares), squares)


def test_a_dot_is_found_and_centred(gpu):
    ys, xs = np.indices((90, 120)) + 0.5
    levels = 100 + 80 * np.exp(-((xs - 70.3) ** 2 + (ys - 40.8) ** 2) / 4)
    image, squares = ImageBuffer.from_array(levels.round().astype(np.uint8)), np.float32([(73, 38, 28), (66, 45, 50)])
    for rows in (track_crops(image, squares), on_device(gpu, image, squares)):
        np.testing.assert_allclose(rows[:, :2], [(70.3, 40.8)] * 2, atol=0.3)
        assert rows[:, 2] == pytest.approx(5, abs=1.5)
        assert rows[:, 3] == pytest.approx(55, abs=15)
        assert rows[:, BLOB_VALUES:].reshape(2, CROP_PX, CROP_PX)[:, 15:17, 15:17].min() > 140


def test_a_batch_gives_what_single_squares_give():
    rng = np.random.default_rng(1)
    image = tight_noise("NV12", 640, 360, rng)
    squares = any_squares(rng, image.size)
    expected = [track_crops(image, square[None])[0] for square in squares]
    rows = track_crops(image, squares)
    assert rows.dtype == np.float32
    assert_agree(rows, np.array(expected), squares)


@pytest.mark.parametrize("side", [24, 50.5, 96])
def test_a_crop_is_resampled_as_pillow_does(side):
    levels = np.random.default_rng(0).integers(0, 256, (150, 200), np.uint8)
    (row,) = track_crops(ImageBuffer.from_array(levels), np.array([(90.25, 70.5, side)], np.float32))
    box = np.add(np.tile(row[:2], 2), np.multiply((-0.5, -0.5, 0.5, 0.5), side))
    expected = Image.fromarray(levels).convert("F").resize((CROP_PX, CROP_PX), Image.Resampling.BILINEAR, tuple(box))
    np.testing.assert_allclose(row[BLOB_VALUES:].reshape(CROP_PX, CROP_PX), expected, atol=0.01)


@pytest.mark.parametrize(
    ("name", "size"), list(zip(sorted(FORMATS), [(1, 1), (3, 200), (200, 2), (131, 77)] * 2, strict=True))
)
def test_the_kernel_stays_inside_its_buffers(monkeypatch, name, size):
    image = tight_noise(name, *size, np.random.default_rng(0))
    image.brightness()[:] = 77
    squares = guarded(np.float32([(0, 0, 24), (*size, 96), (-500, 1e9, 0.01), (9, 9, 12_000), (-1e9, 0, 1e9)]))
    out = guarded(np.full((len(squares), ROW_VALUES), np.nan, np.float32))
    with watching(monkeypatch, image):
        launch_track_crops(image, squares.ctypes.data, len(squares), out.ctypes.data, 0)
    for rows in (out, track_crops(image, squares)):
        assert np.isfinite(rows).all()
        np.testing.assert_allclose(rows[:, BLOB_VALUES:], 77, atol=0.01)


def test_bad_squares_are_refused_by_the_reference_and_marked_by_the_kernel(gpu):
    image = tight_noise("NV12", 40, 30, np.random.default_rng(0))
    squares = np.float32([*BAD_SQUARES, (20, 15, 24)])
    for square in squares[:-1]:
        with pytest.raises(ValueError, match="positive side"):
            track_crops(image, square[None])
    with pytest.raises(ValueError, match=r"\(n, 3\)"):
        track_crops(image, squares[-1])
    rows = on_device(gpu, image, squares)
    assert np.isnan(rows[:-1]).all()
    assert_agree(rows[-1:], track_crops(image, squares[-1:]), squares[-1:])


def test_no_squares_give_no_rows(gpu):
    image, out = tight_noise("NV12", 40, 30, np.random.default_rng(0)), poisoned(gpu, 4 * ROW_VALUES)
    assert track_crops(image, np.empty((0, 3), np.float32)).shape == (0, ROW_VALUES)
    launch_track_crops(image, 0, 0, out, gpu.stream)
    assert np.isnan(from_device(gpu, out, ROW_VALUES)).all()
