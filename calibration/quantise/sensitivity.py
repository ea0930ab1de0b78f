"""Sensitivity analysis: find the layers that INT8 harms most."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from drone_edge.calibration.progress import progress
from drone_edge.calibration.quantise.qdq import activation_qdq, weight_qdq
from drone_edge.calibration.quantise.score_probe import ScoreProbe
from drone_edge.inference.cpu.backend import open_session
from drone_edge.model.file import Model
from drone_edge.model.graph import inputs_of, prune, refill

_WORK_OFFSET = 0.002  # added to each layer's fraction of the work, so that the tiniest layers do not all rank first
_GROUP_SIZE = 12  # layers that share a session; raising it opens fewer sessions, and repeats more work in each


def rank_layers_by_sensitivity(
    model: Model, amaxes: Mapping[str, float], work_fractions: Mapping[str, float], probe: ScoreProbe
) -> list[str]:
    """Return the layers, with those first that cause the most error for their fraction of the work.

    A layer's error is the change in the scores when only that layer is in INT8.
    """
    layers = list(work_fractions)
    errors = dict(zip(progress(layers, "trying each layer"), _layer_errors(model, amaxes, layers, probe), strict=True))
    return sorted(work_fractions, key=lambda layer: -errors[layer] / (work_fractions[layer] + _WORK_OFFSET))


def _layer_errors(
    model: Model, amaxes: Mapping[str, float], layers: Sequence[str], probe: ScoreProbe
) -> Iterator[float]:
    """Yield each layer's error.

    Successive layers share a session, because opening one takes longer than running the probe.
    The layers that they cannot affect are run only once, and their outputs become inputs of that session.
    """
    fp32 = _open_with_outputs(model, layers)
    for start in range(0, len(layers), _GROUP_SIZE):
        group = layers[start : start + _GROUP_SIZE]
        proto = model.graph()
        cached = _cut_off(proto.graph, set(layers) - _downstream(proto.graph, group))
        _add_switches(proto.graph, group, amaxes)
        session = open_session(proto.SerializeToString())
        feeds = probe.feeds
        if cached:
            feeds = [feed | dict(zip(cached, fp32.run(cached, feed), strict=True)) for feed in feeds]
        for layer in group:
            switches = {_switch(other): np.array(other == layer) for other in group}
            yield probe.error(session, [feed | switches for feed in feeds])


def _open_with_outputs(model: Model, tensors: Sequence[str]) -> onnxruntime.InferenceSession:
    proto = model.graph()
    refill(proto.graph.output, map(helper.make_empty_tensor_value_info, tensors))
    prune(proto.graph)
    return open_session(proto.SerializeToString())


def _downstream(graph: onnx.GraphProto, tensors: Collection[str]) -> set[str]:
    """Return these tensors, and all that are computed from them."""
    found = set(tensors)
    for node in graph.node:
        if not found.isdisjoint(inputs_of(node)):
            found.update(filter(None, node.output))
    return found


def _cut_off(graph: onnx.GraphProto, layers: set[str]) -> list[str]:
    """Remove these layers and all that only they need. Return those that are still read, which become inputs."""
    refill(graph.node, (node for node in graph.node if node.output[0] not in layers))
    prune(graph)
    read = {name for node in graph.node for name in inputs_of(node)} | {tensor.name for tensor in graph.output}
    inputs = sorted(layers & read)
    graph.input.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in inputs)
    return inputs


def _switch(layer: str) -> str:
    return f"{layer}/is_int8"


def _add_switches(graph: onnx.GraphProto, layers: Collection[str], amaxes: Mapping[str, float]) -> None:
    """Add a Boolean input for each layer, which makes it round its input and weights as INT8 does."""
    graph.input.extend(helper.make_tensor_value_info(_switch(layer), TensorProto.BOOL, []) for layer in layers)
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if (layer := node.output[0]) in layers:
            int8 = _int8_branch(node, weights[node.input[1]], amaxes[node.input[0]])
            switch = helper.make_node("If", [_switch(layer)], [layer], then_branch=int8, else_branch=_branch(node, []))
            node.CopyFrom(switch)


def _int8_branch(convolution: onnx.NodeProto, weights: onnx.TensorProto, amax: float) -> onnx.GraphProto:
    data = activation_qdq(convolution.input[0], amax)
    kernel = weight_qdq(convolution, weights)
    branch = _branch(convolution, data.nodes + kernel.nodes)
    branch.node[-1].input[:2] = data.nodes[-1].output[0], kernel.nodes[-1].output[0]
    branch.initializer.extend(data.constants + kernel.constants)
    return branch


def _branch(convolution: onnx.NodeProto, before: list[onnx.NodeProto]) -> onnx.GraphProto:
    """Return a graph of some nodes and then a copy of a convolution."""
    name = f"{convolution.output[0]}/branch"
    output = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
    branch = helper.make_graph([*before, convolution], name, [], [output])
    branch.node[-1].output[0] = name
    return branch
