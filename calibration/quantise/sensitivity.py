"""Sensitivity analysis: find the layers that INT8 harms most."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from drone_edge.calibration.progress import progress
from drone_edge.calibration.quantise.qdq import MIN_AMAX
from drone_edge.calibration.quantise.score_probe import ScoreProbe
from drone_edge.inference.cpu.backend import open_session
from drone_edge.model.file import Model
from drone_edge.model.graph import refill

_WORK_OFFSET = 0.002  # added to each layer's fraction of the work, so that the tiniest layers do not all rank first


def rank_layers_by_sensitivity(
    model: Model, amaxes: Mapping[str, float], work_fractions: Mapping[str, float], probe: ScoreProbe
) -> list[str]:
    """Return the layers, with those first that cause the most error for their fraction of the work.

    A layer's error is the change in the scores when only that layer is in INT8.
    """
    # One session serves every layer, because opening one takes longer than running the probe.
    session = open_session(_with_switches(model, amaxes, work_fractions).SerializeToString())
    errors = {
        layer: probe.error(session, {_switch(other): np.array(other == layer) for other in work_fractions})
        for layer in progress(work_fractions, "trying each layer")
    }
    return sorted(work_fractions, key=lambda layer: -errors[layer] / (work_fractions[layer] + _WORK_OFFSET))


def _switch(layer: str) -> str:
    return f"{layer}/is_int8"


def _with_switches(model: Model, amaxes: Mapping[str, float], layers: Mapping[str, float]) -> onnx.ModelProto:
    """Return the graph with a Boolean input for each layer, which makes it round its input and weights as INT8 does."""
    proto = model.graph()
    graph = proto.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if (layer := node.output[0]) not in layers:
            nodes.append(node)
            continue
        graph.input.append(helper.make_tensor_value_info(_switch(layer), TensorProto.BOOL, []))
        kernel = numpy_helper.to_array(weights[node.input[1]])
        rounding = _int8_branch(node, kernel, amaxes[node.input[0]])
        nodes.append(
            helper.make_node("If", [_switch(layer)], [layer], then_branch=rounding, else_branch=_branch(node, []))
        )
    refill(graph.node, nodes)
    return proto


def _int8_branch(convolution: onnx.NodeProto, kernel: np.ndarray, amax: float) -> onnx.GraphProto:
    names = {part: f"{convolution.output[0]}/{part}" for part in ("scale", "zero", "kernel", "quantised", "rounded")}
    output_axis = int(convolution.op_type == "ConvTranspose")
    other_axes = tuple(axis for axis in range(kernel.ndim) if axis != output_axis)
    steps = np.maximum(np.abs(kernel).max(axis=other_axes, keepdims=True), MIN_AMAX) / 127
    constants = {
        "scale": np.array(max(amax, MIN_AMAX) / 127, np.float32),
        "zero": np.array(0, np.int8),
        "kernel": ((kernel / steps).round() * steps).astype(np.float32),
    }
    rounding = [
        helper.make_node("QuantizeLinear", [convolution.input[0], names["scale"], names["zero"]], [names["quantised"]]),
        helper.make_node("DequantizeLinear", [names["quantised"], names["scale"], names["zero"]], [names["rounded"]]),
    ]
    branch = _branch(convolution, rounding)
    branch.node[-1].input[:2] = names["rounded"], names["kernel"]
    branch.initializer.extend(numpy_helper.from_array(value, names[part]) for part, value in constants.items())
    return branch


def _branch(convolution: onnx.NodeProto, before: list[onnx.NodeProto]) -> onnx.GraphProto:
    """Return a graph of some nodes and then a copy of a convolution."""
    name = f"{convolution.output[0]}/branch"
    output = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
    branch = helper.make_graph([*before, convolution], name, [], [output])
    branch.node[-1].output[0] = name
    return branch
