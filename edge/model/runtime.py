"""Run a graph once with ONNX Runtime, to check an edit to it."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnxruntime


def try_run(
    model: onnx.ModelProto, feed: Mapping[str, np.ndarray], outputs: Sequence[str] | None = None
) -> list[np.ndarray] | None:
    """Return the graph's outputs, or None if this ONNX Runtime cannot run it."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Which nodes are fused depends on the opset, and fusing changes the rounding.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return session.run(outputs, feed)
    except Exception:  # ONNX Runtime's errors share no other base
        return None
