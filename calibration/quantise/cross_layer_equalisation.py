"""Cross-layer equalisation: give a tensor's channels similar ranges, so that one INT8 scale suits them all."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import onnx
from onnx import numpy_helper

from drone_edge.calibration.quantise.observers import RangeCollector
from drone_edge.calibration.samples import Sample
from drone_edge.inference.detector import Detector
from drone_edge.model.file import Model

MAX_GAIN = 8.0  # raising it moves more of the imbalance into the next layer's weights


def equalise_across_layers(fp32: Detector, samples: Iterable[Sample]) -> Model:
    """Return the model with the channels of each Conv, ReLU, Conv chain rescaled.

    The first Conv multiplies each channel by a gain, and the second divides by it.
    A positive gain passes through ReLU exactly, so the model computes the same function.
    """
    model = fp32.model.graph()
    if not (chains := _find_chains(model.graph)):
        return fp32.model
    collector = RangeCollector(fp32, chains, per_channel=True)
    for sample in samples:
        collector.add(sample)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}

    def scale(name: str, gains: np.ndarray, axis: int) -> None:
        values = (numpy_helper.to_array(weights[name]).swapaxes(axis, -1) * gains).swapaxes(axis, -1)
        weights[name].CopyFrom(numpy_helper.from_array(values.astype(np.float32), name))

    for tensor, (first, second) in chains.items():
        peaks = collector.observers[tensor].channel_peaks + 1e-12
        gains = np.minimum(peaks.max() / peaks, MAX_GAIN)
        for name in first.input[1:]:  # the weights and the bias
            scale(name, gains, axis=0)
        scale(second.input[1], 1 / gains, axis=1)
    return Model.from_graph(model, fp32.model.spec)


def _find_chains(graph: onnx.GraphProto) -> dict[str, tuple[onnx.NodeProto, onnx.NodeProto]]:
    """Return the two convolutions of each chain that nothing else reads from, by the name of its ReLU's output."""
    consumers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            consumers[name].append(node)
    outputs = {tensor.name for tensor in graph.output}
    weights = {tensor.name for tensor in graph.initializer}

    def only_consumer(name: str, operator: str) -> onnx.NodeProto | None:
        found = consumers[name]
        return found[0] if len(found) == 1 and found[0].op_type == operator and name not in outputs else None

    chains = {}
    for first in (node for node in graph.node if node.op_type == "Conv"):
        if (relu := only_consumer(first.output[0], "Relu")) and (second := only_consumer(relu.output[0], "Conv")):
            is_ungrouped = all(attribute.i == 1 for attribute in second.attribute if attribute.name == "group")
            to_scale = (*first.input[1:], second.input[1])
            owns_weights = all(name in weights and len(consumers[name]) == 1 for name in to_scale)
            if is_ungrouped and owns_weights:
                chains[relu.output[0]] = first, second
    return chains
