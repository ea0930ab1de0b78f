"""An engine may return a DETR's queries in another order, since rounding decides between near scores."""

import numpy as np
import pytest

from drone_edge.inference.tensorrt.agreement import _errors, _in_order_of
from drone_edge.model.detr import query_head
from drone_edge.plugins.head import SizedHead


@pytest.mark.parametrize(("shift_px", "agrees"), [(0, True), (20, False)])
def test_reordered_queries_agree_and_wrong_ones_do_not(shift_px, agrees):
    rng = np.random.default_rng(0)
    sized = SizedHead(query_head(every_class=True), (256, 256), 100, 2)
    expected = rng.uniform(20, 200, (4, 100)), rng.normal(-2, 1, (2, 100))
    order = rng.permutation(100)
    heads = expected[0][:, order] + shift_px, expected[1][:, order]
    assert (max(_errors(_in_order_of(expected, heads, sized), expected, sized).values()) < 0.05) == agrees
