"""Quantise a model on one image, and hold the result to TensorRT's rules."""

import numpy as np
import onnx
from onnx import numpy_helper

from drone_edge.calibration.quantise.observers import RangeCollector
from drone_edge.calibration.quantise.qdq import QdqQuantiser
from drone_edge.calibration.samples import Sample
from drone_edge.core.image import ImageBuffer
from drone_edge.inference.detector import Detector
from drone_edge.model.file import load_model
from tests.support.rtx import rtx_plan_bytes


def assert_follows_tensorrt_rules(model):
    onnx.checker.check_model(model.data)
    graph = model.graph().graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    makers = {name: node for node in graph.node for name in node.output}
    for node in (node for node in graph.node if node.op_type in ("QuantizeLinear", "DequantizeLinear")):
        scale, zero = stored[node.input[1]], stored[node.input[2]]
        assert zero.dtype == np.int8
        assert not zero.any()
        assert (scale.astype(np.float16) > 0).all()
        assert scale.size == 1 or node.input[0] in stored
    for node in graph.node:
        if node.op_type in ("Conv", "ConvTranspose") and node.input[1] in makers:
            data, weights = makers[node.input[0]], makers[node.input[1]]
            axis = int(node.op_type == "ConvTranspose")
            assert data.op_type == weights.op_type == "DequantizeLinear"
            assert stored[weights.input[1]].size == stored[weights.input[0]].shape[axis]
            assert onnx.helper.get_node_attr_value(weights, "axis") == axis
            assert all(stored[bias].dtype == np.float32 for bias in node.input[2:])
        if node.op_type in ("Sigmoid", "Mul", "Mish"):
            assert all(makers[name].op_type != "DequantizeLinear" for name in node.input if name in makers)


def quantised_on(model, pixels):
    """Return the model wholly in INT8, and assert that its scores still follow FP32's."""
    source = Detector(model, device="cpu", scan="whole")
    quantiser = QdqQuantiser(model)
    sample = Sample(ImageBuffer.from_array(pixels), None, ())
    collector = RangeCollector(source, quantiser.layer_inputs.values())
    collector.add(sample)
    amaxes = {name: observer.peak for name, observer in collector.observers.items()}
    reduced = quantiser.quantise(amaxes, list(quantiser.work_fractions))
    assert_follows_tensorrt_rules(reduced)
    heads = []
    for detector in (source, Detector(reduced, device="cpu", scan="whole")):
        sample.detect(detector, heads)
    assert 0.5 < np.corrcoef(heads[0][1].ravel(), heads[1][1].ravel())[0, 1] < 1
    return reduced


def assert_builds_in_fp16_and_int8(path, pixels):
    size = pixels.shape[1::-1]
    assert rtx_plan_bytes(path, size)
    quantised_on(load_model(path), pixels).save(reduced := path.with_name("int8.onnx"))
    assert rtx_plan_bytes(reduced, size, "int8")
