"""Trace a torch network into a model file."""

import logging
import warnings
from collections.abc import Callable

import numpy as np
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
    any_size = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    examples = tuple(torch.zeros(shape) for shape in shapes.values())
    sizes = torch.export.ShapesCollection()
    for example in examples if spec.size_step else ():
        sizes[example] = any_size
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they concern torch's own internals
        program = torch.export.export(network.eval(), examples, dynamic_shapes=sizes)
        names = {"input_names": list(shapes), "output_names": spec.outputs}
        exported = torch.onnx.export(program, **names, opset_version=OPSET, dynamo=True, verbose=False)
    assert exported is not None
    return Model.from_graph(simplify(exported.model_proto), spec)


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
