import numpy as np
import onnx
import pytest

from drone_edge.model.batch import to_single_batch
from drone_edge.model.graph import has_operator
from drone_edge.model.runtime import try_run

_GRAPH = """<ir_version: 9, opset_import: ["" : 17]>
g (float[3, 1, 2, 2] image) => (float[3, 4] rows)
<int64[2] flat = {3, 4}, float[3, 4] each = {1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 3, 4}> {
    pixels = Reshape (image, flat)
    rows = Mul (pixels, %s)
}"""


@pytest.mark.parametrize("is_shape_stated", [True, False])
@pytest.mark.parametrize(("factor", "is_repeated"), [("pixels", False), ("each", True)])
def test_a_fixed_batch_becomes_one_image(caplog, factor, is_repeated, is_shape_stated):
    source = onnx.parser.parse_model(_GRAPH % factor)
    if not is_shape_stated:  # as after NMS has been cut off
        source.graph.output[0].type.tensor_type.ClearField("shape")
    single = to_single_batch(source)
    (rows,) = try_run(single, {"image": np.arange(1, 5, dtype=np.float32).reshape(1, 1, 2, 2)})
    assert rows.tolist() == [[1, 4, 9, 16]]
    assert has_operator(single.graph, "Concat") == ("3 times over" in caplog.text) == is_repeated
