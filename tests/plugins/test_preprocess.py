import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from drone_edge.core.image import BT601, BT709, FORMATS, ImageBuffer
from drone_edge.plugins.preprocess import Normalisation, PreprocessKernel, Rect, Region, preprocess
from tests.support.device import from_device, poisoned, to_device
from tests.support.guarded import guarded, tight_noise, watching

LEVELS = Normalisation(std=(1, 1, 1))
NORMALISATIONS = [
    Normalisation(),
    Normalisation("bgr", (103.5, 116.3, 123.7), (57.4, 57.1, 58.4), (0, 10, 20)),
    Normalisation("grey", (128,), (32,), (128,)),
]


def reference(image, regions, normalisation, size):
    out = np.full((normalisation.channels, size[1], size[0]), np.nan, np.float32)
    preprocess(image, regions, normalisation, out)
    return out


def on_device(gpu, image, regions, normalisation, size, dtype=np.float32):
    shape = (normalisation.channels, size[1], size[0])
    out = poisoned(gpu, np.dtype(dtype).itemsize * int(np.prod(shape)))
    kernel = PreprocessKernel(replace(image, device=to_device(gpu, image.data)), normalisation, dtype)
    kernel.launch(to_device(gpu, np.array(regions, np.int32)), len(regions), out, size, gpu.stream)
    return from_device(gpu, out, shape, dtype)


def watched_loads(monkeypatch, image, regions, size):
    out = guarded(np.full((3, size[1], size[0]), np.nan, np.float32))
    rows = guarded(np.array(regions, np.int32))
    with watching(monkeypatch, image) as loads:
        PreprocessKernel(image, Normalisation()).launch(rows.ctypes.data, len(regions), out.ctypes.data, size, 0)
    np.testing.assert_allclose(out, reference(image, regions, Normalisation(), size), atol=2e-5)
    return loads


def noise(name, width, height, rng, spare_bytes=0, spare_rows=0):
    stride = (width + 1) * max(part.step for part in FORMATS[name]) + spare_bytes
    plane, planes = stride * (height + spare_rows), FORMATS[name][-1].plane + 1
    data = rng.integers(0, 256, planes * plane, np.uint8)
    colours = [BT601, BT709][rng.integers(2)], bool(rng.integers(2))
    return ImageBuffer(data, name, width, height, tuple(range(0, data.size, plane)), (stride,) * planes, *colours)


def any_rect(rng, width, height):
    x, y = int(rng.integers(width)), int(rng.integers(height))
    return Rect(x, y, int(rng.integers(1, width - x + 1)), int(rng.integers(1, height - y + 1)))


@pytest.mark.parametrize("normalisation", NORMALISATIONS, ids=lambda n: n.colours)
@given(name=st.sampled_from(sorted(FORMATS)), seed=st.integers(0, 2**32))
def test_kernel_equals_reference(gpu, normalisation, name, seed):
    rng = np.random.default_rng(seed)
    image = noise(name, *rng.integers(40, 90, 2).tolist(), rng, *rng.integers(0, 9, 2).tolist())
    size = int(rng.choice([120, 121])), int(rng.integers(37, 41))
    regions = []
    for left in (0, 40, 80):
        target = any_rect(rng, 40, size[1])
        unscaled = Rect(*rng.integers(0, np.subtract(image.size, target[2:]) + 1).tolist(), *target[2:])
        source = unscaled if rng.random() < 0.6 else any_rect(rng, *image.size)
        regions.append(Region(source, target._replace(x=target.x + left)))
    arguments = image, regions, normalisation, size
    np.testing.assert_allclose(on_device(gpu, *arguments), reference(*arguments), atol=2e-5)


@pytest.mark.parametrize("normalisation", NORMALISATIONS, ids=lambda n: n.colours)
def test_kernel_equals_reference_on_1080_rows_padded_to_1088(gpu, normalisation):
    image, whole = noise("NV12", 1920, 1080, np.random.default_rng(1), 62, 8), Rect(0, 0, 1920, 1080)
    arguments = image, [Region(whole, whole)], normalisation, (1920, 1088)
    np.testing.assert_allclose(on_device(gpu, *arguments), reference(*arguments), atol=2e-5)


@pytest.mark.parametrize("width", [64, 61])
def test_halves_are_the_rounded_floats(gpu, width):
    image = noise("NV12", 70, 50, np.random.default_rng(0))
    regions = [Region(Rect(3, 1, 33, 30), Rect(0, 0, 33, 30)), Region(Rect(0, 0, 70, 50), Rect(36, 2, 21, 15))]
    arguments = gpu, image, regions, NORMALISATIONS[1], (width, 34)
    np.testing.assert_array_equal(on_device(*arguments, np.float16), on_device(*arguments).astype(np.float16))


def test_other_types_are_refused():
    with pytest.raises(ValueError, match="float32 or float16, not int8"):
        PreprocessKernel(noise("NV12", 4, 4, np.random.default_rng(0)), Normalisation(), np.int8)


@pytest.mark.parametrize("name", sorted(FORMATS))
def test_the_kernel_stays_inside_images_of_any_alignment(monkeypatch, name):
    rng = np.random.default_rng(0)
    for width, skew, spare_bytes in itertools.product(range(4, 12), range(4), range(4)):
        image = tight_noise(name, width, 5, rng, spare_bytes, skew)
        sources = Rect(0, 0, 4, 4), Rect(width - 4, 1, 4, 4), Rect(0, 0, width, 5)
        regions = [Region(source, Rect(4 * n, 0, 4, 4)) for n, source in enumerate(sources)]
        watched_loads(monkeypatch, image, regions, (12 + skew, 4))


@pytest.mark.parametrize("name", ["NV12", "I420", "Y42B", "Y444", "GRAY8"])
def test_unscaled_regions_are_read_in_words_at_any_offset_and_stride(monkeypatch, name):
    rng = np.random.default_rng(0)
    for x, y, spare_bytes in itertools.product(range(8), (2, 3), range(4)):
        region = Region(Rect(x, y, 16, 8), Rect(0, 0, 16, 8))
        assert (
            watched_loads(monkeypatch, tight_noise(name, 30, 16, rng, spare_bytes), [region], (16 + y * 2, 8)).bytes
            == 0
        )


def test_each_word_of_an_aligned_nv12_image_is_read_once(monkeypatch):
    image, whole = tight_noise("NV12", 160, 40, np.random.default_rng(0)), Rect(0, 0, 160, 40)
    loads = watched_loads(monkeypatch, image, [Region(whole, whole)], image.size)
    assert (loads.bytes, loads.words) == (0, image.data.size // 4)


@pytest.mark.parametrize("count", [0, 128, 129, 300])
def test_any_number_of_regions_is_drawn(gpu, count):
    image = noise("NV12", 40, 40, np.random.default_rng(0))
    regions = [Region(Rect(n % 31, n % 29, 7, 5), Rect(n % 20 * 7, n // 20 * 5, 7, 5)) for n in range(300)]
    out, rows = poisoned(gpu, 4 * 3 * 80 * 144), to_device(gpu, np.array(regions, np.int32))
    kernel = PreprocessKernel(replace(image, device=to_device(gpu, image.data)), LEVELS)
    kernel.launch(rows, count, out, (144, 80), gpu.stream)
    expected = reference(image, regions[:count], LEVELS, (144, 80))
    np.testing.assert_allclose(from_device(gpu, out, expected.shape), expected, atol=1e-3)


def test_frames_share_coefficients_only_if_their_colours_are_alike(gpu, monkeypatch):
    computed, coefficients = [], Normalisation.coefficients
    monkeypatch.setattr(Normalisation, "coefficients", lambda *given: computed.append(1) or coefficients(*given))
    image = replace(noise("NV12", 8, 8, np.random.default_rng(0)), luma_weights=BT601, full_range=False)
    images = (
        image,
        replace(image, data=~image.data),
        replace(image, luma_weights=BT709),
        replace(image, full_range=True),
    )
    whole = Rect(0, 0, 8, 8)
    arguments = [Region(whole, whole)], Normalisation(mean=[1, 2, 3]), (8, 8)
    found = [on_device(gpu, image, *arguments) for image in images]
    assert len(computed) <= 3
    assert len({planes.tobytes() for planes in found}) == 4
    np.testing.assert_allclose(found, [reference(image, *arguments) for image in images], atol=2e-5)


def test_reference_copies_a_region_and_pads_the_rest():
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    out = reference(ImageBuffer.from_array(pixels), [Region(Rect(3, 5, 10, 8), Rect(1, 2, 10, 8))], LEVELS, (16, 12))
    expected = np.full((12, 16, 3), 114)
    expected[2:10, 1:11] = pixels[5:13, 3:13]
    np.testing.assert_array_equal(out.transpose(1, 2, 0), expected)


def test_reference_enlarges_as_pillow_does():
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    out = reference(ImageBuffer.from_array(pixels), [Region(Rect(0, 0, 30, 20), Rect(0, 0, 70, 50))], LEVELS, (70, 50))
    expected = Image.fromarray(pixels).resize((70, 50), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(out.transpose(1, 2, 0), expected, atol=1.01)


@pytest.mark.parametrize(
    ("weights", "full_range", "red", "green", "blue"),
    [
        (BT601, False, (81, 90, 240), (145, 54, 34), (41, 240, 110)),
        (BT709, False, (63, 102, 240), (173, 42, 26), (32, 240, 118)),
        (BT601, True, (76, 85, 255), (150, 44, 21), (29, 255, 107)),
        (BT709, True, (54, 99, 255), (182, 30, 12), (18, 255, 116)),
    ],
)
def test_colour_bars_are_within_two_levels(weights, full_range, red, green, blue):
    data = np.array([red, green, blue], np.uint8).T.ravel()
    image, whole = ImageBuffer(data, "Y444", 3, 1, (0, 3, 6), (3, 3, 3), weights, full_range), Rect(0, 0, 3, 1)
    np.testing.assert_allclose(reference(image, [Region(whole, whole)], LEVELS, (3, 1))[:, 0], 255 * np.eye(3), atol=2)


@pytest.mark.parametrize("pixels", [np.zeros((4, 4, 3)), np.zeros((4, 4, 2), np.uint8), np.zeros((0, 4), np.uint8)])
def test_other_arrays_are_refused(pixels):
    with pytest.raises(ValueError, match="8-bit grey, RGB or RGBA"):
        ImageBuffer.from_array(pixels)
