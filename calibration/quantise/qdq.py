"""Write Q/DQ nodes into a model, by TensorRT's rules."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from drone_edge.core.errors import InputError
from drone_edge.inference.cpu.backend import open_session
from drone_edge.model.file import Model
from drone_edge.model.graph import prune, refill

_CONVOLUTIONS = ("Conv", "ConvTranspose")
_MIN_AMAX = 127 * 2.0**-14  # gives a scale that FP16 still holds as a normal number


class QdqNodes(NamedTuple):
    """The nodes that give one tensor as INT8 rounds it, and their constants. The last node has the result."""

    nodes: list[onnx.NodeProto]
    constants: list[onnx.TensorProto]


class QdqQuantiser:
    """Quantises chosen layers of a model. A layer is a convolution, and is known by the name of its output."""

    def __init__(self, model: Model) -> None:
        self._model = model
        graph = model.graph().graph
        weight_counts = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
        # A convolution straight after a softmax decodes YOLO's boxes, and decoding stays in floating point.
        softmax_outputs = _softmax_outputs(graph)
        layers = [
            node
            for node in graph.node
            if node.op_type in _CONVOLUTIONS and node.input[1] in weight_counts and node.input[0] not in softmax_outputs
        ]
        if not layers:
            raise InputError("the model has no convolution with stored weights to quantise; use --precision fp16")
        self.layer_inputs = {node.output[0]: node.input[0] for node in layers}
        areas = self._feature_map_areas({_kernel_grid(node) for node in layers})
        macs = {node.output[0]: weight_counts[node.input[1]] * areas[_kernel_grid(node)] for node in layers}
        self.work_fractions = {layer: count / sum(macs.values()) for layer, count in macs.items()}
        # The tensors around a Concat or a MaxPool get one scale, so that TensorRT need not requantise between them.
        self._scale_groups = [
            {*node.input, *node.output} for node in graph.node if node.op_type in ("Concat", "MaxPool")
        ]

    def quantise(self, amaxes: Mapping[str, float], layers: Collection[str]) -> Model:
        """Return the model with these layers in INT8. `amaxes` has the magnitude that maps to 127 for each input."""
        model = self._model.graph()
        tensors = {self.layer_inputs[layer] for layer in layers}
        used_amaxes = {name: amaxes[name] for name in tensors}
        for group in (*self._scale_groups, *reversed(self._scale_groups)):  # both ways, since groups overlap
            members = group & tensors
            used_amaxes |= dict.fromkeys(members, max((used_amaxes[name] for name in members), default=0))
        _insert_qdq(model.graph, layers, used_amaxes)
        prune(model.graph)
        return Model.from_graph(model, self._model.spec.model_copy(update={"precision": "int8"}))

    def _feature_map_areas(self, tensors: set[str]) -> dict[str, int]:
        """Return each tensor's height times its width, for an input of about 256x256."""
        model = self._model.graph()
        spec = self._model.spec
        refill(model.graph.output, map(helper.make_empty_tensor_value_info, sorted(tensors)))
        feed = {name: np.zeros(shape, np.float32) for name, shape in spec.input_shapes(spec.padded((256, 256))).items()}
        arrays = open_session(model.SerializeToString()).run(None, feed)
        return {name: math.prod(array.shape[2:]) for name, array in zip(sorted(tensors), arrays, strict=True)}


def _softmax_outputs(graph: onnx.GraphProto) -> set[str]:
    """Return the outputs of the Softmax nodes, and of the Transpose nodes that follow them."""
    direct = {node.output[0] for node in graph.node if node.op_type == "Softmax"}
    return direct | {node.output[0] for node in graph.node if node.op_type == "Transpose" and node.input[0] in direct}


def _kernel_grid(convolution: onnx.NodeProto) -> str:
    """Return the tensor at each of whose positions the kernel is applied once."""
    return convolution.output[0] if convolution.op_type == "Conv" else convolution.input[0]


def _insert_qdq(graph: onnx.GraphProto, layers: Collection[str], amaxes: Mapping[str, float]) -> None:
    """Make these layers read their inputs and weights through Q/DQ nodes. `amaxes` has only their inputs.

    The skip input of a residual Add shares those nodes, so that TensorRT fuses the Add. Other consumers do not.
    """
    weights = {tensor.name: tensor for tensor in graph.initializer}
    nodes: list[onnx.NodeProto] = []
    written = set()

    def read_through(node: onnx.NodeProto, index: int, qdq: QdqNodes) -> None:
        node.input[index] = name = qdq.nodes[-1].output[0]
        if name not in written:
            written.add(name)
            nodes.extend(qdq.nodes)
            graph.initializer.extend(qdq.constants)

    for node in graph.node:
        is_layer = node.output[0] in layers
        for index, name in enumerate(node.input):
            if name in amaxes and (node.op_type == "Add" or (is_layer and index == 0)):
                read_through(node, index, activation_qdq(name, amaxes[name]))
        if is_layer:
            read_through(node, 1, weight_qdq(node, weights[node.input[1]]))
        nodes.append(node)
    refill(graph.node, nodes)


def activation_qdq(name: str, amax: float) -> QdqNodes:
    """Return the nodes that round a tensor to INT8 with one scale, and turn it back into floating point."""
    constants = _scale_and_zero(name, np.array(amax, np.float32))
    parameters = [tensor.name for tensor in constants]
    nodes = [
        helper.make_node("QuantizeLinear", [name, *parameters], [f"{name}/int8"]),
        helper.make_node("DequantizeLinear", [f"{name}/int8", *parameters], [f"{name}/rounded"]),
    ]
    return QdqNodes(nodes, constants)


def weight_qdq(convolution: onnx.NodeProto, weights: onnx.TensorProto) -> QdqNodes:
    """Return a convolution's weights in INT8, with a scale for each output channel, and the node that reads them."""
    kernel = numpy_helper.to_array(weights)
    axis = int(convolution.op_type == "ConvTranspose")
    name = f"{weights.name}/axis{axis}"  # a Conv and a ConvTranspose may share their weights
    other_axes = tuple(other for other in range(kernel.ndim) if other != axis)
    scale, zero = _scale_and_zero(name, np.abs(kernel).max(axis=other_axes))
    levels = (kernel / np.expand_dims(numpy_helper.to_array(scale), other_axes)).round().astype(np.int8)
    constants = [numpy_helper.from_array(levels, f"{name}/int8"), scale, zero]
    node = helper.make_node("DequantizeLinear", [tensor.name for tensor in constants], [f"{name}/rounded"], axis=axis)
    return QdqNodes([node], constants)


def _scale_and_zero(name: str, amax: np.ndarray) -> list[onnx.TensorProto]:
    scale = np.asarray(np.maximum(amax, _MIN_AMAX) / 127, np.float32)
    zero = np.zeros(scale.shape, np.int8)
    return [numpy_helper.from_array(scale, f"{name}/scale"), numpy_helper.from_array(zero, f"{name}/zero")]
