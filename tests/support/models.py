"""Small models whose right answers are known."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from drone_edge.core.frame import Frame, Timestamp
from drone_edge.core.image import ImageBuffer
from drone_edge.model.file import Model
from drone_edge.model.graph import refill
from drone_edge.model.spec import ModelSpec
from drone_edge.plugins.head import Head, Level
from drone_edge.plugins.preprocess import Normalisation

_BRIGHT_BOX = """
<ir_version: 9, opset_import: ["" : 17]>
bright_box (float[1, 1, H, W] image) => (float[1, 4, 1] boxes, float[1, 1, 1] scores) {
    last = Constant <value = int64 {2}> ()
    axes = Constant <value = int64[1] {2}> ()
    tiny = Constant <value = float {1e-9}> ()
    two = Constant <value = float {2}> ()
    columns = ReduceMax <axes = [2], keepdims = 0> (image)
    rows = ReduceMax <axes = [3], keepdims = 0> (image)
    scores = ReduceMax <axes = [2]> (rows)
    %s
    boxes = Concat <axis = 1> (columns_centre, rows_centre, columns_extent, rows_extent)
}
"""
_EXTENT = """
    @_extent = ReduceSum (@, axes)
    @_zeros = Sub (@, @)
    @_ones = Exp (@_zeros)
    @_ends = CumSum (@_ones, last)
    @_half = Div (@_ones, two)
    @_middles = Sub (@_ends, @_half)
    @_moments = Mul (@, @_middles)
    @_moment = ReduceSum (@_moments, axes)
    @_mass = Add (@_extent, tiny)
    @_centre = Div (@_moment, @_mass)
"""


def bright_box_model(*, any_size=True, labels=("drone",)):
    """Finds the one bright rectangle in a dark image."""
    graph = onnx.parser.parse_model(_BRIGHT_BOX % "".join(_EXTENT.replace("@", name) for name in ("columns", "rows")))
    spec = ModelSpec(
        labels=labels,
        normalisation=Normalisation("grey", (0,), (255,), (0,)),
        size=(640, 640),
        size_step=32 if any_size else None,
        unscaled=any_size,
        head=Head("centre_size"),
    )
    return Model.from_graph(graph, spec)


_CONTRAST = """
<ir_version: 9, opset_import: ["" : 17]>
contrast (float[1, 1, H, W] image) => (float[1, 4, A] boxes, float[1, 1, A] scores) {
    zero = Constant <value = float {0}> ()
    low = Constant <value = float {-1}> ()
    flat = Constant <value = int64[3] {1, 1, -1}> ()
    is_padding = Equal (image, zero)
    negative = Neg (image)
    inverted = Where (is_padding, low, negative)
    brightest = MaxPool <kernel_shape = [10, 10], strides = [8, 8], pads = [1, 1, 1, 1]> (image)
    darkest = MaxPool <kernel_shape = [10, 10], strides = [8, 8], pads = [1, 1, 1, 1]> (inverted)
    spread = Add (brightest, darkest)
    scores = Reshape (spread, flat)
    none = Mul (scores, zero)
    boxes = Concat <axis = 1> (none, none, none, none)
}
"""


def contrast_model(*, any_size=True):
    """Puts a 24 px box on any spot or edge of over 64 levels, as it would on a seam. Level 0 is padding."""
    spec = ModelSpec(
        labels=("drone",),
        normalisation=Normalisation("grey", (0,), (255,), (0,)),
        size=(640, 640),
        size_step=32 if any_size else None,
        unscaled=any_size,
        head=Head("deltas", (Level(8, ((-8, -8, 16, 16),)),), iou=0.2),
    )
    return Model.from_graph(onnx.parser.parse_model(_CONTRAST), spec)


def quantised(model, activation_step=0.1):
    """Q/DQ nodes on every convolution, as TensorRT wants them."""
    proto = model.graph()
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    added = {"step": np.float32(activation_step), "zero": np.int8(0)}
    nodes = []
    for number, node in enumerate(proto.graph.node):
        if node.op_type == "Conv":
            kernel, name = weights.pop(node.input[1]), f"q{number}"
            steps = np.maximum(np.abs(kernel).max(axis=(1, 2, 3)) / 127, 1e-6).astype(np.float32)
            added |= {f"{name}w": (kernel / steps[:, None, None, None]).round().astype(np.int8), f"{name}s": steps}
            nodes += [
                helper.make_node("QuantizeLinear", [node.input[0], "step", "zero"], [f"{name}q"]),
                helper.make_node("DequantizeLinear", [f"{name}q", "step", "zero"], [f"{name}x"]),
                helper.make_node("DequantizeLinear", [f"{name}w", f"{name}s"], [f"{name}k"], axis=0),
            ]
            node.input[:2] = f"{name}x", f"{name}k"
        nodes.append(node)
    refill(proto.graph.node, nodes)
    tensors = (numpy_helper.from_array(np.asarray(array), name) for name, array in (weights | added).items())
    refill(proto.graph.initializer, tensors)
    return Model.from_graph(proto, model.spec.model_copy(update={"precision": "int8"}))


def frame_of(pixels, number=0, fps=30):
    return Frame(ImageBuffer.from_array(pixels), number, Timestamp(number / fps, 1.8e9 + number / fps))
