"""Read a verifier: the one that the package holds, or one that a model file brings."""

import base64
import binascii
import hashlib
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Literal

import onnx
import onnxruntime
from google.protobuf.message import DecodeError
from pydantic import ValidationError

from drone_edge.core.errors import InputError, describe
from drone_edge.core.options import Sensitivity
from drone_edge.inference.cpu.backend import open_session
from drone_edge.model.file import METADATA_KEY, STARTER, Model
from drone_edge.model.spec import Strict
from drone_edge.verification.evidence import INPUT_SHAPES, OUTPUT, OUTPUT_SHAPE

SHIPPED = STARTER.with_name("verifier.onnx")
_EMBEDDED_KEY = "drone_edge.verifier"


class Thresholds(Strict):
    """The log-odds of a drone at which a track alerts, and under which a detector is vetoed."""

    alert: float
    veto: float


class VerifierSpec(Strict):
    """A verifier's metadata."""

    format_version: Literal[1] = 1
    low: Thresholds
    medium: Thresholds
    high: Thresholds

    def thresholds(self, sensitivity: Sensitivity) -> Thresholds:
        return getattr(self, sensitivity.value)


@dataclass(frozen=True)
class VerifierFile:
    """A verifier's ONNX file in memory, whose metadata includes `spec`."""

    data: bytes = field(repr=False)
    spec: VerifierSpec

    @classmethod
    def from_graph(cls, graph: onnx.ModelProto, spec: VerifierSpec) -> "VerifierFile":
        onnx.helper.set_model_props(graph, {METADATA_KEY: spec.model_dump_json()})
        return cls(graph.SerializeToString(), spec)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()[:16]

    @cached_property
    def session(self) -> onnxruntime.InferenceSession:
        """The network on the CPU. Every camera shares it."""
        return open_session(self.data, threads=1)

    def embedded_in(self, model: Model) -> Model:
        """Return a copy of a model that brings this verifier."""
        graph = model.graph()
        onnx.helper.set_model_props(graph, _metadata(graph) | {_EMBEDDED_KEY: base64.b64encode(self.data).decode()})
        return Model.from_graph(graph, model.spec)


def load_verifier(model: Model) -> VerifierFile:
    """Return the verifier that a model brings, or else the package's. Raise `InputError` if it is unusable."""
    text = _metadata(model.graph()).get(_EMBEDDED_KEY) if _EMBEDDED_KEY.encode() in model.data else None
    try:
        return _shipped() if text is None else _parse(base64.b64decode(text, validate=True))
    except (binascii.Error, DecodeError):
        raise InputError("the model's verifier is not an ONNX file in Base64") from None
    except ValidationError as error:
        raise InputError(f"the metadata of the model's verifier is wrong: {describe(error)}") from None


@cache
def _shipped() -> VerifierFile:
    return _parse(SHIPPED.read_bytes())


def _parse(data: bytes) -> VerifierFile:
    graph = onnx.load_from_string(data)
    spec = VerifierSpec.model_validate_json(_metadata(graph).get(METADATA_KEY, "{}"))
    tensors = *graph.graph.input, *graph.graph.output
    shapes = {each.name: tuple(dim.dim_value for dim in each.type.tensor_type.shape.dim[1:]) for each in tensors}
    if shapes != INPUT_SHAPES | {OUTPUT: OUTPUT_SHAPE}:
        raise InputError(f"the model's verifier has the tensors {shapes}; docs/model-file.md lists those that it needs")
    return VerifierFile(data, spec)


def _metadata(graph: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in graph.metadata_props}
