"""ONNX files of any opset, whether or not the installed onnx knows it."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

GROUP_NORM = "y = GroupNormalization <num_groups = 1> (x, gains, gains)"
_YOLO = """
<ir_version: 8, opset_import: ["" : 17]>
yolo (float[1, 3, 64, 64] x) => (float[1, 5, 64] output0)
<float step = {0.01}, int8 zero = {0}, float[3] gains = {1, 2, 3}, int64[3] flat = {1, 5, -1},
 float[5, 1] ranges = {64, 64, 16, 16, 1}> {
    %s
    features = Conv <strides = [8, 8]> (y, kernel)
    pooled = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (features)
    mixed = Sub (features, pooled)
    columns = Reshape (mixed, flat)
    fractions = Sigmoid (columns)
    output0 = Mul (fractions, ranges)
}
"""


def small_yolo(opset, ir_version, layer="y = Identity (x)"):
    """Return a file with Ultralytics' layout and metadata, whose first `layer` turns x into y."""
    model = onnx.parser.parse_model(_YOLO % layer)
    kernel = np.random.default_rng(0).normal(0, 0.2, (5, 3, 8, 8)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(kernel, "kernel"))
    helper.set_model_props(model, {"task": "detect", "stride": "8", "names": "{0: 'drone'}"})
    return restamp(model, opset, ir_version)


def restamp(model, opset, ir_version):
    """Change the versions that the model states, and return it."""
    model.ir_version = ir_version
    for item in _standard_opsets(model):
        item.version = opset
    return model


def versions(model):
    """Return the opsets of the model and its functions, and its IR version."""
    return {item.version for item in _standard_opsets(model)}, model.ir_version


def _standard_opsets(model):
    return [item for owner in (model, *model.functions) for item in owner.opset_import if not item.domain]
