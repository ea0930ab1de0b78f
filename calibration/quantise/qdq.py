"""Place Q/DQ nodes by TensorRT's rules, and have ONNX Runtime's quantiser write them."""

import logging
import math
from collections.abc import Collection, Mapping

import numpy as np
import onnx
from onnx import helper
from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType
from onnxruntime.quantization.calibrate import TensorsData

from drone_edge.core.errors import InputError
from drone_edge.inference.cpu.backend import open_session
from drone_edge.model.file import Model
from drone_edge.model.graph import define_feature_diff, prune, refill

_CONVOLUTIONS = ("Conv", "ConvTranspose")
MIN_AMAX = 127 * 2.0**-14  # gives a scale that FP16 still holds as a normal number
_COPY_SUFFIX = "/int8"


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
        used_amaxes = {name: max(amaxes[name], MIN_AMAX) for name in tensors}
        for group in (*self._scale_groups, *reversed(self._scale_groups)):  # both ways, since groups overlap
            members = group & tensors
            used_amaxes |= dict.fromkeys(members, max((used_amaxes[name] for name in members), default=0))
        _insert_copies(model.graph, layers, tensors)
        model = _write_qdq(onnx.shape_inference.infer_shapes(model), layers, used_amaxes)
        _remove_copies(model.graph)
        define_feature_diff(model)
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


def _insert_copies(graph: onnx.GraphProto, layers: Collection[str], tensors: set[str]) -> None:
    """Give the nodes that should read a tensor in INT8 a copy of it, made by an Identity node.

    ONNX Runtime would otherwise reroute all of the tensor's consumers.
    The copy goes to the chosen layers, and to the skip input of a residual Add, which TensorRT then fuses.
    """

    def copy_of(name: str) -> onnx.NodeProto:
        return helper.make_node("Identity", [name], [name + _COPY_SUFFIX])

    nodes = [copy_of(tensor.name) for tensor in graph.input if tensor.name in tensors]
    for node in graph.node:
        node.name = node.output[0]
        for index, name in enumerate(node.input):
            if name in tensors and (node.op_type == "Add" or (index == 0 and node.name in layers)):
                node.input[index] = name + _COPY_SUFFIX
        nodes.append(node)
        nodes += [copy_of(name) for name in node.output if name in tensors]
    refill(graph.node, nodes)


def _write_qdq(model: onnx.ModelProto, layers: Collection[str], amaxes: Mapping[str, float]) -> onnx.ModelProto:
    ranges = {
        name + _COPY_SUFFIX: (np.array(-amax, np.float32), np.array(amax, np.float32)) for name, amax in amaxes.items()
    }
    options = {
        "ActivationSymmetric": True,
        "WeightSymmetric": True,
        "QuantizeBias": False,
        "OpTypesToExcludeOutputQuantization": list(_CONVOLUTIONS),
        "MinimumRealRange": 2 * MIN_AMAX,
    }
    opsets = list(model.opset_import)
    logging.disable(logging.WARNING)  # it warns of every node that it leaves alone
    try:
        quantiser = QDQQuantizer(
            model,
            per_channel=True,
            reduce_range=False,
            weight_qType=QuantType.QInt8,
            activation_qType=QuantType.QInt8,
            tensors_range=TensorsData(CalibrationMethod.MinMax, ranges),
            nodes_to_quantize=list(layers),
            nodes_to_exclude=[],
            op_types_to_quantize=list(_CONVOLUTIONS),
            extra_options=options,
        )
        quantiser.quantize_model()
        quantiser.model.topological_sort()
    finally:
        logging.disable(logging.NOTSET)
    refill(quantiser.model.model.opset_import, opsets)
    return quantiser.model.model


def _remove_copies(graph: onnx.GraphProto) -> None:
    for node in graph.node:
        if node.op_type == "QuantizeLinear":
            node.input[0] = node.input[0].removesuffix(_COPY_SUFFIX)
    prune(graph)
