from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from drone_edge.core.image import BT601, BT709, FORMATS, ImageBuffer
from drone_edge.plugins.preprocess import Normalisation, PreprocessKernel, Rect, Region, preprocess
from tests.support.device import from_device, poisoned, to_device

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


def on_device(gpu, image, regions, normalisation, size):
    shape = (normalisation.channels, size[1], size[0])
    out = poisoned(gpu, 4 * int(np.prod(shape)))
    kernel = PreprocessKernel(replace(image, device=to_device(gpu, image.data)), normalisation)
    kernel.launch(to_device(gpu, np.array(regions, np.int32)), len(regions), out, size, gpu.stream)
    return from_device(gpu, out, shape)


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
