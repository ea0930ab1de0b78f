import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from drone_edge.inference.cpu.backend import open_session
from drone_edge.model.file import load_model
from drone_edge.model.precision import fp32_tensors, remove_quantisation, to_fp16
from tests.support.models import quantised

RNG = np.random.default_rng(0)
FEED = {name: RNG.random(shape, np.float32) for name, shape in load_model().spec.input_shapes((96, 64)).items()}


def features(graph):
    onnx.checker.check_model(graph, full_check=True)
    return open_session(graph.SerializeToString()).run(["features"], FEED)[0]


def error(graph):
    exact = features(load_model().graph())
    return np.linalg.norm(features(graph) - exact) / np.linalg.norm(exact)


def test_fp16_halves_the_weights_and_keeps_the_result():
    graph = load_model().graph()
    to_fp16(graph)
    assert graph.ByteSize() < 0.55 * len(load_model().data)
    assert 0 < error(graph) < 0.01


def test_fp16_leaves_box_decoding_in_fp32():
    graph = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 17]>
        g (float[1, 1, 1, 1] image) => (float[1, 1, 1, 1] boxes) <float[1, 1, 1, 1] w = {0.5}, float far = {3800}> {
            offset = Conv (image, w)
            boxes = Add (offset, far)
        }""")
    to_fp16(graph)
    assert [node.op_type for node in graph.graph.node] == ["Cast", "Conv", "Cast", "Add"]
    (boxes,) = open_session(graph.SerializeToString()).run(None, {"image": np.full((1, 1, 1, 1), 0.5, np.float32)})
    assert boxes.item() == 3800.25


def test_removing_quantisation_leaves_only_the_rounding_of_the_weights():
    graph = quantised(load_model(), activation_step=5).graph()
    assert error(graph) > 0.3
    remove_quantisation(graph)
    assert not any("Linear" in node.op_type for node in graph.graph.node)
    assert error(graph) < 0.05


@pytest.mark.parametrize(
    "layer",
    [
        "mixed = LayerNormalization (wide, gains)",
        "squares = Mul (wide, wide) mean = ReduceMean (squares) root = Sqrt (mean) mixed = Div (wide, root)",
        "keys = Transpose (wide) dots = MatMul (wide, keys) shares = Softmax (dots) mixed = MatMul (shares, wide)",
    ],
    ids=["layer norm", "norm in parts", "attention"],
)
def test_fp16_leaves_attention_and_layer_norms_in_fp32(layer):
    graph = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 17]>
        g (float[2, 2] image) => (float[2, 2] scores)
        <float[2, 2] up = {{500, 0, 0, 500}}, float[2, 2] down = {{1, 2, 3, 4}}, float[2] gains = {{1, 1}}> {{
            wide = MatMul (image, up)
            {layer}
            scores = MatMul (mixed, down)
        }}""")
    feed = {"image": np.array([(1, 2), (4, 3)], np.float32)}
    (exact,) = ReferenceEvaluator(graph).run(None, feed)
    assert "mixed" in fp32_tensors(graph)
    to_fp16(graph)
    assert {tensor.name for tensor in graph.graph.initializer} >= {"up/fp16", "down/fp16"}
    # ONNX Runtime would hide an overflow, as it computes in FP32 on a CPU.
    assert ReferenceEvaluator(graph).run(None, feed)[0] == pytest.approx(exact, rel=0.01)
