import numpy as np
import onnx

from drone_edge.inference.cpu.backend import open_session
from drone_edge.model.file import load_model
from drone_edge.model.precision import remove_quantisation, to_fp16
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
