"""What the engine manager and the builder need to know of a network."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

import onnx

from drone_edge.inference.tensorrt.variant import Variant

if TYPE_CHECKING:
    from drone_edge.inference.tensorrt.worker import BoundEngine, EngineWorker

# Groups of variants that stand in for each other. A group is built only if all of those before it have failed.
Alternatives = Sequence[Sequence[Variant]]


class Network(Protocol):
    """A model at one input size. It is pickled for the builder's process."""

    @property
    def digest(self) -> str:
        """Identifies the weights."""

    @property
    def name(self) -> str:
        """Tells it from other networks of the same weights."""

    def variants(self, tensorrt_version: str) -> list[Alternatives]:
        """Return what is worth building, the likeliest to work first."""

    def graph(self, variant: Variant) -> onnx.ModelProto:
        """Return the ONNX graph to build."""

    def bind(self, plan: bytes, variant: Variant) -> "BoundEngine":
        """Load a plan, and give it its buffers."""

    def check(self, engine: "EngineWorker") -> None:
        """Raise unless an engine agrees with ONNX Runtime."""
