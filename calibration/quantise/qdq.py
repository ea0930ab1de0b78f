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

_LAYERS = ("Conv", "ConvTranspose")
_SMALLEST_LIMIT = 127 * 2.0**-14  # gives a scale that FP16 still holds as a normal number
_TAP = "/int8"


class Layers:
    """A model's convolutions, each known by its output's name."""

    def __init__(self, model: Model) -> None:
        self._model, graph = model, model.graph().graph
        weights = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
        softened = {node.output[0] for node in graph.node if node.op_type == "Softmax"}
        softened |= {n.output[0] for n in graph.node if n.op_type == "Transpose" and n.input[0] in softened}
        # A convolution straight after a softmax decodes YOLO's boxes, and decoding stays in floating point.
        nodes = [n for n in graph.node if n.op_type in _LAYERS and n.input[1] in weights and n.input[0] not in softened]
        if not nodes:
            raise InputError("the model has no convolution with stored weights to quantise")
        self.inputs = {node.output[0]: node.input[0] for node in nodes}
        cells = self._cells({n.output[0] if n.op_type == "Conv" else n.input[0] for n in nodes})
        work = {
            n.output[0]: weights[n.input[1]] * cells[n.output[0] if n.op_type == "Conv" else n.input[0]] for n in nodes
        }
        self.shares = {layer: amount / sum(work.values()) for layer, amount in work.items()}
        # Tensors that a Concat or a MaxPool relates share a scale, so that TensorRT need not requantise between them.
        self._kin = [{*node.input, *node.output} for node in graph.node if node.op_type in ("Concat", "MaxPool")]

    def _cells(self, tensors: set[str]) -> dict[str, int]:
        model, spec = self._model.graph(), self._model.spec
        refill(model.graph.output, map(helper.make_empty_tensor_value_info, sorted(tensors)))
        feed = {name: np.zeros(shape, np.float32) for name, shape in spec.input_shapes(spec.padded((256, 256))).items()}
        arrays = open_session(model.SerializeToString()).run(None, feed)
        return {name: math.prod(array.shape[2:]) for name, array in zip(sorted(tensors), arrays, strict=True)}

    def quantised(self, limits: Mapping[str, float], chosen: Collection[str]) -> Model:
        """With the chosen layers in INT8. `limits` has each input tensor's largest magnitude."""
        model = self._model.graph()
        tapped = {self.inputs[layer] for layer in chosen}
        shared = {name: max(limits[name], _SMALLEST_LIMIT) for name in tapped}
        for kin in (*self._kin, *reversed(self._kin)):
            shared |= dict.fromkeys(kin & tapped, max((shared[name] for name in kin & tapped), default=0))
        self._tap(model.graph, chosen, tapped)
        model = _write_qdq(onnx.shape_inference.infer_shapes(model), chosen, shared)
        _untap(model.graph)
        define_feature_diff(model)
        return Model.from_graph(model, self._model.spec.model_copy(update={"precision": "int8"}))

    @staticmethod
    def _tap(graph: onnx.GraphProto, chosen: Collection[str], tapped: set[str]) -> None:
        """The quantiser reroutes all of a tensor's readers, so those that are meant get a copy of their own.

        They are the chosen layers, and the skip input of a residual Add, which TensorRT then fuses.
        """
        nodes = [helper.make_node("Identity", [t.name], [t.name + _TAP]) for t in graph.input if t.name in tapped]
        for node in graph.node:
            node.name = node.output[0]
            for slot, name in enumerate(node.input):
                if name in tapped and (node.op_type == "Add" or (slot == 0 and node.name in chosen)):
                    node.input[slot] = name + _TAP
            nodes += [
                node,
                *(helper.make_node("Identity", [name], [name + _TAP]) for name in node.output if name in tapped),
            ]
        refill(graph.node, nodes)


def _write_qdq(model: onnx.ModelProto, chosen: Collection[str], limits: Mapping[str, float]) -> onnx.ModelProto:
    ranges = {
        name + _TAP: (np.array(-limit, np.float32), np.array(limit, np.float32)) for name, limit in limits.items()
    }
    options = {
        "ActivationSymmetric": True,
        "WeightSymmetric": True,
        "QuantizeBias": False,
        "OpTypesToExcludeOutputQuantization": list(_LAYERS),
        "MinimumRealRange": 2 * _SMALLEST_LIMIT,
    }
    opsets = list(model.opset_import)
    logging.disable(logging.WARNING)  # it remarks on every node that it leaves alone
    try:
        quantiser = QDQQuantizer(
            model,
            per_channel=True,
            reduce_range=False,
            weight_qType=QuantType.QInt8,
            activation_qType=QuantType.QInt8,
            tensors_range=TensorsData(CalibrationMethod.MinMax, ranges),
            nodes_to_quantize=list(chosen),
            nodes_to_exclude=[],
            op_types_to_quantize=list(_LAYERS),
            extra_options=options,
        )
        quantiser.quantize_model()
        quantiser.model.topological_sort()
    finally:
        logging.disable(logging.NOTSET)
    refill(quantiser.model.model.opset_import, opsets)
    return quantiser.model.model


def _untap(graph: onnx.GraphProto) -> None:
    for node in graph.node:
        if node.op_type == "QuantizeLinear":
            node.input[0] = node.input[0].removesuffix(_TAP)
    prune(graph)
