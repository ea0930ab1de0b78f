"""`FeatureDiff` as a torch module."""

from typing import Literal

import torch
from torch import nn

from drone_edge.plugins import PLUGIN_NAMESPACE


class FeatureDiff(nn.Module):
    """Join a frame's features with an earlier frame's: `concat(f, f - earlier)`, or their mean."""

    def __init__(self, mode: Literal["concat", "mean"] = "concat") -> None:
        super().__init__()
        self.mode = mode

    def forward(self, features: torch.Tensor, earlier: torch.Tensor) -> torch.Tensor:
        """Join the two maps. An ONNX export records this as one node, which becomes the TensorRT plugin."""
        if torch.compiler.is_exporting():
            batch, channels, *area = features.shape
            shape = (batch, channels if self.mode == "mean" else 2 * channels, *area)
            name = f"{PLUGIN_NAMESPACE}::FeatureDiff"
            settings = {"settings": self.mode}
            return torch.onnx.ops.symbolic(
                name, (features, earlier), settings, dtype=features.dtype, shape=shape, version=1
            )
        if self.mode == "mean":
            return (features + earlier) / 2
        return torch.cat([features, features - earlier], dim=1)
