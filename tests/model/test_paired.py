import numpy as np
import onnx
import pytest

from drone_edge.inference.cpu.backend import open_session
from drone_edge.model.file import load_model
from drone_edge.model.paired import EARLIER_IMAGE, pair_frames
from drone_edge.model.precision import decoding_tensors, set_fp16_interface, to_fp16
from drone_edge.model.spec import State
from tests.support.models import quantised

NOW, EARLIER = np.random.default_rng(0).normal(size=(2, 1, 1, 64, 96)).astype(np.float32)


@pytest.mark.parametrize("model", [load_model(), quantised(load_model())], ids=["fp32", "int8"])
def test_the_earlier_image_passes_only_the_feature_layers_and_gives_the_same_outputs(model):
    streaming = open_session(model.data)
    (features,) = streaming.run(["features"], {"image": EARLIER, "earlier": np.zeros((1, 32, 8, 12), np.float32)})
    expected = streaming.run(["boxes", "scores"], {"image": NOW, "earlier": features})
    pair_frames(graph := model.graph(), model.spec)
    onnx.checker.check_model(graph)
    assert sum(node.op_type == "Conv" for node in graph.graph.node) == 14 + 3
    found = open_session(graph.SerializeToString()).run(None, {"image": NOW, EARLIER_IMAGE: EARLIER})
    for array, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(array, wanted, atol=1e-5)


def test_features_that_depend_on_the_state_keep_that_input():
    graph = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 17]>
        recurrent (float[1] image, float[1] before) => (float[1] boxes, float[1] scores, float[1] after) {
            after = Add (image, before)
            boxes = Mul (after, before)
            scores = Neg (before)
        }""")
    state = State(input="before", output="after", channels=1, stride=1)
    pair_frames(graph, load_model().spec.model_copy(update={"states": (state,)}))
    feed = {"image": np.float32([5]), EARLIER_IMAGE: np.float32([2]), "before": np.float32([0])}
    assert np.ravel(open_session(graph.SerializeToString()).run(None, feed)).tolist() == [14, -2]


def test_an_fp16_interface_keeps_the_named_tensors_and_the_results():
    model = load_model()
    pair_frames(graph := model.graph(), model.spec)
    feed = {"image": NOW, EARLIER_IMAGE: EARLIER}
    expected = open_session(graph.SerializeToString()).run(None, feed)
    assert {"boxes", "scores", "sigmoid"} < decoding_tensors(graph) and "conv2d_12" not in decoding_tensors(graph)
    to_fp16(graph)
    set_fp16_interface(graph, kept_fp32=["boxes"])
    assert not any(name.endswith("image/fp32") for node in graph.graph.node for name in node.input)
    halves = {name: array.astype(np.float16) for name, array in feed.items()}
    boxes, scores = open_session(graph.SerializeToString()).run(None, halves)
    assert (boxes.dtype, scores.dtype) == (np.float32, np.float16)
    np.testing.assert_allclose(scores, expected[1], atol=0.02)
