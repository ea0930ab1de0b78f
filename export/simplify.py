"""Simplify an ONNX graph. This is the last step of every export."""

import onnx
import onnxsim

from drone_edge.model.graph import define_feature_diff, prune, refill
from drone_edge.plugins import PLUGIN_NAMESPACE

_IR_VERSION = 9  # later ones add only metadata and number types that no detector here needs, and ONNX Runtime lags them


def simplify(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the graph simplified by onnxsim and checked. Each `FeatureDiff` stays one node."""
    refill(model.functions, (function for function in model.functions if function.domain != PLUGIN_NAMESPACE))
    model, _ = onnxsim.simplify(model)
    define_feature_diff(model)
    prune(model.graph)
    # torch records stack traces, with the exporting machine's paths, throughout the graph.
    graph = model.graph
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        item.ClearField("metadata_props")
        item.ClearField("doc_string")
    model.ir_version = _IR_VERSION
    onnx.checker.check_model(model)
    return model
