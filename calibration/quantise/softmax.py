"""Rewrite a model's softmaxes so that ONNX Runtime computes the same values sooner."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from drone_edge.model.file import Model
from drone_edge.model.graph import refill

_SINGLE_AXIS_OPSET = 13  # before it, a Softmax covers its axis and all that follow
_AXES_INPUT_OPSET = 18  # from it, ReduceMax takes its axes as an input


def expand_softmaxes(model: Model) -> Model:
    """Return the model with each Softmax over an inner axis replaced by the operators that define it.

    ONNX Runtime transposes such a tensor and works row by row, which is five times as slow for YOLO's box decoding.
    The result is only for measuring, and is never written.
    """
    proto = model.graph()
    opset = next(entry.version for entry in proto.opset_import if not entry.domain)
    if opset < _SINGLE_AXIS_OPSET or not any(map(_inner_axis, proto.graph.node)):
        return model
    nodes = []
    for node in proto.graph.node:
        axis = _inner_axis(node)
        nodes += _definition(node, axis, opset) if axis else [node]
    refill(proto.graph.node, nodes)
    return Model.from_graph(proto, model.spec)


def _inner_axis(node: onnx.NodeProto) -> int | None:
    """Return the axis of a Softmax, unless it is the default of -1."""
    if node.op_type != "Softmax":
        return None
    return next((attribute.i for attribute in node.attribute if attribute.i != -1), None)


def _definition(softmax: onnx.NodeProto, axis: int, opset: int) -> list[onnx.NodeProto]:
    logits = softmax.input[0]
    result = softmax.output[0]
    axes, peak, shifted, powers, total = (f"{result}/{part}" for part in ("axes", "peak", "shifted", "exp", "sum"))
    if opset < _AXES_INPUT_OPSET:
        reduce_max = helper.make_node("ReduceMax", [logits], [peak], axes=[axis])
    else:
        reduce_max = helper.make_node("ReduceMax", [logits, axes], [peak])
    return [
        helper.make_node("Constant", [], [axes], value=numpy_helper.from_array(np.array([axis], np.int64))),
        reduce_max,
        helper.make_node("Sub", [logits, peak], [shifted]),
        helper.make_node("Exp", [shifted], [powers]),
        helper.make_node("ReduceSum", [powers, axes], [total]),
        helper.make_node("Div", [powers, total], [result]),
    ]
