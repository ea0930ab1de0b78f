from dataclasses import replace

import numpy as np
import pytest

from drone_edge.core.image import ImageBuffer
from drone_edge.plugins.motion import CELL_PX, cell_changes, launch_cell_changes
from tests.support.device import from_device, poisoned, to_device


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


def test_a_change_of_exposure_cancels():
    earlier = np.random.default_rng(0).integers(0, 200, (64, 64), np.uint8)
    assert not cell_changes(ImageBuffer.from_array(earlier + 30), ImageBuffer.from_array(earlier)).any()
