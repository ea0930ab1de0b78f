import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from drone_edge.core.detections import overlapping_pairs, overlaps
from drone_edge.tracking.association import find_duplicates


@given(st.lists(st.tuples(*[st.integers(0, 12)] * 2, *[st.integers(1, 6)] * 2), max_size=25))
def test_the_sweep_finds_the_pairs_that_comparing_all_boxes_finds(rects):
    boxes = [(x, y, x + width, y + height) for x, y, width, height in rects]
    array = np.reshape(boxes, (-1, 4))
    assert overlapping_pairs(boxes) == list(map(tuple, np.argwhere(np.triu(overlaps(array, array), 1))))


def test_a_box_on_an_earlier_ones_centre_is_a_duplicate_and_its_neighbour_is_not():
    assert find_duplicates([(50, 0, 60, 10), (0, 0, 10, 10), (46, -4, 66, 16), (4, 0, 14, 10)]) == {2}
