"""The kinds of engine that can be built from one network."""

from dataclasses import dataclass
from typing import Literal

# In `int8+fp16`, the layers that are not quantised run in FP16. In `int8`, they run in FP32.
EnginePrecision = Literal["fp32", "fp16", "int8", "int8+fp16"]


@dataclass(frozen=True)
class Variant:
    """One kind of engine: its precision, and whether it uses the plugins."""

    precision: EnginePrecision
    plugins: bool

    def __str__(self) -> str:
        return f"{self.precision.upper()} {'with' if self.plugins else 'without'} plugins"

    @property
    def is_int8(self) -> bool:
        return self.precision.startswith("int8")


def has_weak_typing(tensorrt_version: str) -> bool:
    """Return whether this TensorRT can choose each layer's precision itself. Version 11 dropped that."""
    return tensorrt_version.startswith("10.")
