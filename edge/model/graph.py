"""Small edits to ONNX graphs."""

from collections.abc import Iterable, Iterator, Mapping
from graphlib import TopologicalSorter
from typing import Any

import onnx
from onnx import helper

from drone_edge.core.errors import InputError
from drone_edge.model.spec import ModelSpec, Size
from drone_edge.plugins import PLUGIN_NAMESPACE


def plugin_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Return the nodes that TensorRT runs with one of our plugins."""
    return [node for node in model.graph.node if node.domain == PLUGIN_NAMESPACE]


def define_feature_diff(model: onnx.ModelProto) -> None:
    """Give the graph's `FeatureDiff` nodes a body of standard operators, for every tool that lacks the plugin."""
    modes = {helper.get_node_attr_value(node, "settings") for node in plugin_nodes(model)}
    if len(modes) > 1:
        raise InputError("its FeatureDiff layers must all have the same mode")
    if not modes or any(function.domain == PLUGIN_NAMESPACE for function in model.functions):
        return
    inputs = ["features", "earlier"]
    body = [helper.make_node("Mean", inputs, ["joined"])]
    if modes == {b"concat"}:
        difference = helper.make_node("Sub", inputs, ["difference"])
        body = [difference, helper.make_node("Concat", ["features", "difference"], ["joined"], axis=1)]
    opsets = [opset for opset in model.opset_import if not opset.domain]
    function = helper.make_function(PLUGIN_NAMESPACE, "FeatureDiff", inputs, ["joined"], body, opsets, ["settings"])
    model.functions.append(function)


def fix_size(model: onnx.ModelProto, spec: ModelSpec, size: Size) -> None:
    """Give the graph's inputs fixed shapes, for an image of this size."""
    shapes = spec.input_shapes(size)
    for tensor in model.graph.input:
        if tensor.name in shapes:
            tensor.CopyFrom(helper.make_tensor_value_info(tensor.name, onnx.TensorProto.FLOAT, shapes[tensor.name]))


def stated_shape(tensor: onnx.ValueInfoProto) -> list[int]:
    """Return the shape that the graph declares for a tensor, with 0 for a side that may vary."""
    return [side.dim_value for side in tensor.type.tensor_type.shape.dim]


def refill(field: Any, items: Iterable[Any]) -> None:
    """Replace the contents of a repeated protobuf field, which `items` may be drawn from."""
    kept = list(items)
    del field[:]
    field.extend(kept)


def inputs_of(node: onnx.NodeProto) -> Iterator[str]:
    """Yield the node's inputs, and those of the graphs nested in it."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from inputs_of(inner)


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Put each node after those that it reads. FP16 converters leave them out of order."""
    producers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    dependencies = {
        index: {producers[name] for name in inputs_of(node) if name in producers}
        for index, node in enumerate(graph.node)
    }
    if any(producer > index for index, needed in dependencies.items() for producer in needed):
        refill(graph.node, (graph.node[index] for index in TopologicalSorter(dependencies).static_order()))


def prune(graph: onnx.GraphProto) -> None:
    """Drop the nodes and weights that no output needs, and the stale `value_info`."""
    needed = {tensor.name for tensor in graph.output}
    nodes = []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(filter(None, inputs_of(node)))
            nodes.append(node)
    refill(graph.node, reversed(nodes))
    refill(graph.initializer, (tensor for tensor in graph.initializer if tensor.name in needed))
    del graph.value_info[:]


def rename_tensors(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """Rename tensors where nodes read or write them, nested graphs included."""
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for attribute in node.attribute:
            rename_tensors(attribute.g, names)
