"""Change the number types in a graph."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from drone_edge.model.graph import fed_inputs, prune, refill, rename_tensors

_WEIGHTED_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
# A layer norm squares its input, whether it is one node or several. The others handle positions in the image.
_FRAGILE_OPERATORS = {"LayerNormalization", "Sqrt", "GridSample", "Log"}
_FP16_MAX = float(np.finfo(np.float16).max)


def to_fp16(model: onnx.ModelProto) -> None:
    """Run the network in FP16 as far as its last convolutions.

    What follows them decodes boxes, and stays in FP32: above 1024, FP16 moves in steps of a whole pixel.
    So do attention and layer norms, which overflow.
    """
    graph = model.graph
    floats = _float_tensors(model)
    weights = {tensor.name: tensor for tensor in graph.initializer}
    fp16_nodes = _network_nodes(graph, floats) - _fragile_nodes(graph, floats)
    nodes: list[onnx.NodeProto] = []
    fp16_names: dict[str, str] = {}

    def as_fp16(name: str) -> str:
        if name not in fp16_names:
            fp16_names[name] = f"{name}/fp16"
            if name in weights:
                values = numpy_helper.to_array(weights[name]).clip(-_FP16_MAX, _FP16_MAX).astype(np.float16)
                graph.initializer.append(numpy_helper.from_array(np.asarray(values), fp16_names[name]))
            else:
                nodes.append(helper.make_node("Cast", [name], [fp16_names[name]], to=TensorProto.FLOAT16))
        return fp16_names[name]

    for index, node in enumerate(graph.node):
        if index not in fp16_nodes:
            nodes.append(node)
            continue
        # Resize's other inputs are FP32 by definition.
        for slot, name in enumerate(node.input[: 1 if node.op_type == "Resize" else None]):
            if name in floats:
                node.input[slot] = as_fp16(name)
        nodes.append(node)
        for slot, name in enumerate(node.output):
            if name in floats:
                fp16_names[name] = f"{name}/fp16"
                node.output[slot] = fp16_names[name]
                nodes.append(helper.make_node("Cast", [fp16_names[name]], [name], to=TensorProto.FLOAT))
    refill(graph.node, nodes)
    prune(graph)


def _float_tensors(model: onnx.ModelProto) -> set[str]:
    typed = onnx.shape_inference.infer_shapes(model).graph
    tensors = (*typed.input, *typed.value_info, *typed.output)
    floats = {tensor.name for tensor in tensors if tensor.type.tensor_type.elem_type == TensorProto.FLOAT}
    return floats | {tensor.name for tensor in typed.initializer if tensor.data_type == TensorProto.FLOAT}


def _activations(graph: onnx.GraphProto, floats: set[str]) -> set[str]:
    """Return the tensors on a floating-point path from an input."""
    found = {tensor.name for tensor in fed_inputs(graph)}
    for node in graph.node:
        if found.intersection(node.input):
            found.update(floats.intersection(node.output))
    return found


def _fragile_nodes(graph: onnx.GraphProto, floats: set[str]) -> set[int]:
    """Return the nodes of attention and layer norms, and all those joined to them with no stored weights between."""
    activations = _activations(graph, floats)
    pending = []
    nodes_at = defaultdict(list)
    for index, node in enumerate(graph.node):
        is_attention = node.op_type in ("MatMul", "Einsum") and activations.issuperset(node.input)
        if node.op_type in _WEIGHTED_LAYERS and not is_attention:
            continue
        for name in activations.intersection([*node.input, *node.output]):
            nodes_at[name].append(index)
        if is_attention or (node.op_type in _FRAGILE_OPERATORS and activations.intersection(node.input)):
            pending.append(index)
    found = set()
    while pending:
        found.add(index := pending.pop())
        for name in (*graph.node[index].input, *graph.node[index].output):
            pending += nodes_at.pop(name, [])
    return found


def _network_nodes(graph: onnx.GraphProto, floats: set[str]) -> set[int]:
    """Return the nodes on a floating-point path from an input to a weighted layer. Shape arithmetic is left out."""
    from_input = _activations(graph, floats)
    to_layer: set[str] = set()
    found = set()
    for index, node in reversed(list(enumerate(graph.node))):
        leads_to_layer = node.op_type in _WEIGHTED_LAYERS or to_layer.intersection(node.output)
        if leads_to_layer and from_input.intersection(node.input):
            to_layer.update(from_input.intersection(node.input))
            if node.op_type != "Cast":
                found.add(index)
    return found


def remove_quantisation(model: onnx.ModelProto) -> None:
    """Take the Q/DQ nodes out, leaving a floating-point network."""
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in weights:
            quantised, scale = (numpy_helper.to_array(weights[name]) for name in node.input[:2])
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 1)
            values = (quantised.swapaxes(axis, -1) * scale).swapaxes(axis, -1) if scale.size > 1 else quantised * scale
            graph.initializer.append(numpy_helper.from_array(np.asarray(values, scale.dtype), node.output[0]))
        elif node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            nodes.append(helper.make_node("Identity", node.input[:1], node.output))
        else:
            nodes.append(node)
    refill(graph.node, nodes)
    prune(graph)


def set_fp16_interface(model: onnx.ModelProto, kept_fp32: Collection[str]) -> None:
    """Make a graph's FP32 inputs and outputs FP16, apart from those named. Inside, each keeps its type."""
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs, outputs = (
        [tensor for tensor in tensors if _is_fp32(tensor) and tensor.name not in (*kept_fp32, *weights)]
        for tensors in (graph.input, graph.output)
    )
    inner = {tensor.name: f"{tensor.name}/fp32" for tensor in (*inputs, *outputs)}
    rename_tensors(graph, inner)
    for tensor in (*inputs, *outputs):
        tensor.type.tensor_type.elem_type = TensorProto.FLOAT16
    to_inner = [helper.make_node("Cast", [each.name], [inner[each.name]], to=TensorProto.FLOAT) for each in inputs]
    to_outer = [helper.make_node("Cast", [inner[each.name]], [each.name], to=TensorProto.FLOAT16) for each in outputs]
    # What would be cast straight back to FP16 reads the input itself.
    sources = {inner[tensor.name]: tensor.name for tensor in inputs}
    for node in graph.node:
        if node.op_type == "Cast" and helper.get_node_attr_value(node, "to") == TensorProto.FLOAT16:
            node.input[0] = sources.get(node.input[0], node.input[0])
    refill(graph.node, [*to_inner, *graph.node, *to_outer])
    prune(graph)


def _is_fp32(tensor: onnx.ValueInfoProto) -> bool:
    return tensor.type.tensor_type.elem_type == TensorProto.FLOAT


def fp32_tensors(model: onnx.ModelProto) -> set[str]:
    """Return the tensors that FP16 would spoil: those of box decoding, attention and layer norms."""
    fragile = _fragile_nodes(model.graph, _float_tensors(model))
    return decoding_tensors(model).union(*(model.graph.node[index].output for index in fragile))


def decoding_tensors(model: onnx.ModelProto) -> set[str]:
    """Return the tensors that are made after the last heavy layers, where boxes are decoded."""
    feeding: set[str] = set()
    decoding: set[str] = set()
    for node in reversed(model.graph.node):
        if node.op_type in _WEIGHTED_LAYERS or feeding.intersection(node.output):
            feeding.update(filter(None, node.input))
        else:
            decoding.update(node.output)
    return decoding
