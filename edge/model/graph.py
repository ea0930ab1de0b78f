"""Small edits to ONNX graphs."""

from collections.abc import Iterable, Iterator, Mapping
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from drone_edge.core.errors import InputError
from drone_edge.model.spec import ModelSpec, Size
from drone_edge.plugins import PLUGIN_NAMESPACE


class NodeBuilder(list[onnx.NodeProto]):
    """A list of new nodes, whose outputs get unique names."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def add(self, operator: str, *inputs: str | np.ndarray | list[int], **attributes: Any) -> str:
        """Append a node, and return the name of its output. An input that is not a name becomes a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.append(helper.make_node(operator, names, [f"{self._prefix}/{len(self)}"], **attributes))
        return self[-1].output[0]

    def alias(self, tensor: str, name: str) -> None:
        """Make a tensor available under another name."""
        self.append(helper.make_node("Identity", [tensor], [name]))

    def constant(self, value: np.ndarray | list[int]) -> str:
        """Append a constant, and return its name."""
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(value)))


def metadata_of(model: onnx.ModelProto) -> dict[str, str]:
    """Return the file's metadata by key."""
    return {entry.key: entry.value for entry in model.metadata_props}


def has_operator(graph: onnx.GraphProto, *operators: str) -> bool:
    """Return whether the graph has a node of any of these types."""
    return any(node.op_type in operators for node in graph.node)


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs that the caller must give. Old files also list their weights as inputs."""
    weights = {tensor.name for tensor in graph.initializer}
    return [tensor for tensor in graph.input if tensor.name not in weights]


def element_type(tensor: onnx.ValueInfoProto) -> np.dtype:
    """Return the type of a tensor's numbers."""
    return helper.tensor_dtype_to_np_dtype(tensor.type.tensor_type.elem_type)


def constants(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """Return the weight or constant behind each tensor that has a stored value, looking through casts and copies."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            tensors[node.output[0]] = node.attribute[0].t
        elif node.op_type in ("Cast", "Identity") and node.input[0] in tensors:
            tensors[node.output[0]] = tensors[node.input[0]]
    return tensors


def nms_setting(graph: onnx.GraphProto, name: str) -> float:
    """Return the stored number that a graph's NMS reads from this tensor."""
    tensor = constants(graph).get(name)
    if tensor is None:
        raise InputError("the settings of its NMS cannot be read; export it without NMS")
    return round(numpy_helper.to_array(tensor).item(), 6)


def descendants(graph: onnx.GraphProto, operator: str) -> set[str]:
    """Return the outputs of the nodes of one type, and every tensor that is computed from them."""
    found: set[str] = set()
    for node in graph.node:
        if node.op_type == operator or found.intersection(node.input):
            found.update(node.output)
    return found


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
