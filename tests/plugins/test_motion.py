import itertools
from dataclasses import replace

import numpy as np
import pytest

from drone_edge.core.image import FORMATS, ImageBuffer
from drone_edge.plugins.motion import CELL_PX, cell_changes, launch_cell_changes
from tests.support.device import from_device, poisoned, to_device
from tests.support.guarded import guarded, tight_noise, watching


def noise(name, width, height, rng, levels):
    stride = 4 * width + 5
    data = rng.integers(0, levels, 3 * stride * height, np.uint8)
    return ImageBuffer(data, name, width, height, (0, stride * height, 2 * stride * height), (stride,) * 3)


@pytest.mark.parametrize("name", ["NV12", "YUY2", "RGBA", "GRAY8"])
@pytest.mark.parametrize(("size", "levels"), [((1, 1), 256), ((130, 33), 256), ((160, 144), 60), ((47, 150), 9)])
def test_the_kernel_and_the_reference_give_each_cells_spread(gpu, name, size, levels):
    rng = np.random.default_rng(0)
    images = [noise(name, *size, rng, levels) for _ in range(2)]
    now, earlier = (image.components()[name == "RGBA"][1].astype(int) for image in images)
    expected = [
        [min(np.ptp((now - earlier)[y : y + CELL_PX, x : x + CELL_PX]), 255) for x in range(0, size[0], CELL_PX)]
        for y in range(0, size[1], CELL_PX)
    ]
    np.testing.assert_array_equal(cell_changes(*images), expected)
    out = poisoned(gpu, np.size(expected))
    launch_cell_changes(*(replace(p, device=to_device(gpu, p.data)) for p in images), out, gpu.stream)
    np.testing.assert_array_equal(from_device(gpu, out, np.shape(expected), np.uint8), expected)


def watched_loads(monkeypatch, images):
    for image in images:
        image.data[:] //= 2  # or nearly every cell would reach 255
    expected = cell_changes(*images)
    out = guarded(~expected)
    with watching(monkeypatch, *images) as loads:
        launch_cell_changes(*images, out.ctypes.data, 0)
    np.testing.assert_array_equal(out, expected)
    return loads


@pytest.mark.parametrize("name", sorted(FORMATS))
def test_the_kernel_stays_inside_images_of_any_alignment(monkeypatch, name):
    rng = np.random.default_rng(0)
    for width, skew, spare_bytes in itertools.product((1, 2, 3, 4, 17, 34, 51), range(4), range(4)):
        image = tight_noise(name, width, 19, rng, spare_bytes, skew)
        watched_loads(monkeypatch, [image, tight_noise("GRAY8", width, 19, rng, skew, spare_bytes)])


@pytest.mark.parametrize("name", ["NV12", "I420", "GRAY8"])
def test_planar_images_are_read_in_words(monkeypatch, name):
    rng = np.random.default_rng(0)
    loads = watched_loads(monkeypatch, [tight_noise(name, 640, 48, rng) for _ in range(2)])
    assert (loads.bytes, loads.words) == (0, 2 * 640 * 48 // 4)
    for skew in range(4):
        loads = watched_loads(monkeypatch, [tight_noise(name, 641, 48, rng, 2, skew) for _ in range(2)])
        assert loads.bytes <= 2 * 3 * 4 * CELL_PX  # of each image, only the first strip and the last two


def test_images_of_two_sizes_are_refused():
    images = [ImageBuffer.from_array(np.zeros(shape, np.uint8)) for shape in ((32, 32), (16, 32))]
    with pytest.raises(ValueError, match="two sizes"):
        launch_cell_changes(*images, 0, 0)


def test_a_change_of_exposure_cancels():
    earlier = np.random.default_rng(0).integers(0, 200, (64, 64), np.uint8)
    assert not cell_changes(ImageBuffer.from_array(earlier + 30), ImageBuffer.from_array(earlier)).any()
