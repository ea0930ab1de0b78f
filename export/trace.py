"""Trace a torch network into a model file."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx
import torch
from torch import nn

from drone_edge.export.simplify import simplify
from drone_edge.model.file import Model
from drone_edge.model.spec import ModelSpec
from drone_edge.plugins.detection_nms import detection_nms
from drone_edge.plugins.head import Limits, SizedHead

OPSET = 18


def trace(network: nn.Module, spec: ModelSpec) -> Model:
    """Export a torch network as a model.

    `network` takes the image and then each state. It returns boxes, scores and then each state.
    """
    # The example is large enough that no feature map shrinks to one cell, which torch would take for a constant.
    shapes = spec.input_shapes(spec.padded((640, 512)))
    examples = {name: torch.zeros(shape) for name, shape in shapes.items()}
    return Model.from_graph(trace_graph(network, examples, spec.outputs, (2, 3) if spec.size_step else ()), spec)


def trace_graph(
    network: nn.Module, examples: Mapping[str, torch.Tensor], outputs: Sequence[str], dynamic_axes: Sequence[int]
) -> onnx.ModelProto:
    """Export any torch network as a simplified graph. `examples` has a value for each input, by name."""
    sizes = torch.export.ShapesCollection()
    for example in examples.values() if dynamic_axes else ():
        sizes[example] = dict.fromkeys(dynamic_axes, torch.export.Dim.DYNAMIC)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they concern torch's own internals
        program = torch.export.export(network.eval(), tuple(examples.values()), dynamic_shapes=sizes)
        names = {"input_names": list(examples), "output_names": list(outputs)}
        exported = torch.onnx.export(program, **names, opset_version=OPSET, dynamo=True, verbose=False)
    assert exported is not None
    return simplify(exported.model_proto)


def torch_detector(
    pair: Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, ...]], spec: ModelSpec
) -> Callable[[np.ndarray, np.ndarray, Limits], np.ndarray]:
    """Return a function that detects with torch itself. `pair` maps two frames to boxes and scores."""

    def detect(image: np.ndarray, earlier: np.ndarray, limits: Limits) -> np.ndarray:
        with torch.no_grad():
            boxes, scores = (tensor.numpy() for tensor in pair(torch.from_numpy(image), torch.from_numpy(earlier)))
        sized = SizedHead.of_outputs(spec.head, (image.shape[3], image.shape[2]), boxes.shape, scores.shape)
        return detection_nms(boxes[0], scores[0], limits, sized)[0]

    return detect
