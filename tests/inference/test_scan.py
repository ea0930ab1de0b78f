import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drone_edge.core.options import Scan
from drone_edge.inference.detector import Detector
from drone_edge.inference.merging import merge_canvases
from drone_edge.inference.scan import Plan, plan_scan
from drone_edge.plugins.preprocess import Rect, Region
from tests.support.models import bright_box_model, frame_of

FIXED, ANY_SIZE = bright_box_model(any_size=False), bright_box_model()


def find(model, scan, size, box):
    pixels = np.zeros(size[::-1], np.uint8)
    pixels[box[1] : box[3], box[0] : box[2]] = 255
    with Detector(model, scan=scan, device="cpu") as detector:
        return detector.detect(frame_of(pixels)).boxes


@pytest.mark.parametrize("size", [(1920, 1080), (1080, 1920), (1279, 719)])
@pytest.mark.parametrize(
    ("model", "scan"), [(ANY_SIZE, "auto"), (ANY_SIZE, "tiles"), (FIXED, "auto"), (FIXED, "whole")]
)
@pytest.mark.parametrize("place", [(0, 0), (0.37, 0.61), (1, 1)])
def test_squares_come_back_within_a_pixel(size, model, scan, place):
    x, y = (round(fraction * (side - 24)) for fraction, side in zip(place, size, strict=True))
    box = (x, y, x + 24, y + 24)
    np.testing.assert_allclose(find(model, scan, size, box), [box], atol=1.001)


@given(x=st.integers(380, 680), y=st.integers(400, 660), side=st.sampled_from([4, 12, 60, 300]))
def test_an_object_across_a_seam_is_reported_once(x, y, side):
    box = (x, y, x + side, y + side)
    np.testing.assert_allclose(find(FIXED, "tiles", (1920, 1080), box), [box], atol=1.6)


def test_a_box_reaching_into_the_padding_is_clipped_and_one_wholly_in_it_dropped():
    plan = plan_scan(Scan.WHOLE, (1920, 1080), FIXED.spec)
    rows = np.array([[10, 139.6, 20, 150, 0.9, 0], [10, 100, 20, 110, 0.8, 0]], np.float32)
    np.testing.assert_allclose(merge_canvases([rows], plan, (1920, 1080)).found, [[30, 0, 60, 30, 0.9, 0]])


def test_a_box_on_a_crops_edge_is_only_a_candidate_and_not_even_that_if_another_crop_shows_it():
    crops = [Region(Rect(x, 200, 96, 128), Rect(96 * index, 0, 96, 128)) for index, x in enumerate((300, 340, 900))]
    rows = [[84, 60, 94, 70, 0.9, 0], [140, 60, 150, 70, 0.5, 0], [194, 60, 204, 70, 0.7, 0]]
    found, candidates = merge_canvases([np.array(rows, np.float32)], Plan((512, 384), (crops,), True), (1920, 1080))
    assert found.tolist() == [[384, 260, 394, 270, 0.5, 0]]
    assert candidates == [(897, 255, 917, 275)], "twice its size, as it may be a part"


@given(width=st.integers(1, 4000), height=st.integers(1, 2500), any_size=st.booleans())
def test_auto_shows_every_pixel_at_full_resolution(width, height, any_size):
    plan = plan_scan(Scan.AUTO, (width, height), (ANY_SIZE if any_size else FIXED).spec)
    shown = np.zeros((height, width), bool)
    for source, target in (region for canvas in plan.canvases for region in canvas):
        assert target.x + target.width <= plan.size[0]
        assert target.y + target.height <= plan.size[1]
        if target.width >= source.width and target.height >= source.height:
            shown[source.y : source.y + source.height, source.x : source.x + source.width] = True
    assert shown.all()
