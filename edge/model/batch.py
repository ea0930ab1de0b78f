"""Make a graph that was exported for a fixed batch take one image."""

import logging

import numpy as np
import onnx
from onnx import helper, numpy_helper

from drone_edge.model.graph import (
    NodeBuilder,
    constants,
    element_type,
    fed_inputs,
    refill,
    rename_tensors,
    stated_shape,
)
from drone_edge.model.runtime import try_run

log = logging.getLogger(__name__)


def fixed_batch(graph: onnx.GraphProto) -> int:
    """Return how many images the graph must be given at once."""
    shapes = [stated_shape(tensor) for tensor in fed_inputs(graph)]
    return next((shape[0] for shape in shapes if len(shape) == 4), 1) or 1


def to_single_batch(source: onnx.ModelProto) -> onnx.ModelProto:
    """Return a graph that takes a batch of 1, and gives the source's outputs for that image."""
    batch = fixed_batch(source.graph)
    if batch == 1:
        return source
    repeating = _repeat_inputs(source, batch)
    reshaped = _rewrite_reshapes(source, batch)
    if _agree(repeating, reshaped):
        return reshaped
    log.warning("the model runs each image %d times over; export it with a batch of 1 to make it faster", batch)
    return repeating


def _copy_for_one_image(source: onnx.ModelProto, batch: int) -> onnx.ModelProto:
    """Return a copy whose inputs and outputs state a batch of 1."""
    model = onnx.ModelProto()
    model.CopyFrom(source)
    del model.graph.value_info[:]
    for tensor in (*fed_inputs(model.graph), *model.graph.output):
        if stated_shape(tensor)[:1] == [batch]:
            tensor.type.tensor_type.shape.dim[0].dim_value = 1
    return model


def _rewrite_reshapes(source: onnx.ModelProto, batch: int) -> onnx.ModelProto:
    """Take the batch out of the stored shapes. That is all it takes for most convolutional networks."""
    model = _copy_for_one_image(source, batch)
    stored = constants(model.graph)
    for node in model.graph.node:
        if node.op_type == "Reshape" and node.input[1] in stored:
            shape = numpy_helper.to_array(stored[node.input[1]]).copy()
            if len(shape) and shape[0] > 0 and shape[0] % batch == 0:
                shape[0] //= batch
                node.input[1] = f"{node.output[0]}/shape"
                model.graph.initializer.append(numpy_helper.from_array(shape, node.input[1]))
    return model


def _repeat_inputs(source: onnx.ModelProto, batch: int) -> onnx.ModelProto:
    """Fill the batch with copies of the image, and keep the first of each output."""
    model = _copy_for_one_image(source, batch)
    graph = model.graph
    inputs = fed_inputs(graph)
    outputs = [tensor for tensor in graph.output if stated_shape(tensor)[:1] in ([], [0], [1])]
    inner = {tensor.name: f"{tensor.name}/batch" for tensor in (*inputs, *outputs)}
    rename_tensors(graph, inner)
    before = NodeBuilder("repeat")
    after = NodeBuilder("first")
    for tensor in inputs:
        before.alias(before.add("Concat", *[tensor.name] * batch, axis=0), inner[tensor.name])
    for tensor in outputs:
        after.append(helper.make_node("Gather", [inner[tensor.name], after.constant([0])], [tensor.name]))
    refill(graph.node, [*before, *graph.node, *after])
    return model


def _agree(first: onnx.ModelProto, second: onnx.ModelProto) -> bool:
    """Return whether both graphs run on noise, and give the same outputs."""
    rng = np.random.default_rng(0)
    feed = {
        tensor.name: (1 + rng.random([side or 256 for side in stated_shape(tensor)])).astype(element_type(tensor))
        for tensor in fed_inputs(first.graph)
    }
    found = try_run(second, feed)
    expected = found and try_run(first, feed)
    if not (found and expected):
        return False
    pairs = zip(found, expected, strict=True)
    return all(a.shape == b.shape and np.allclose(a, b, rtol=1e-3, atol=1e-3) for a, b in pairs)
