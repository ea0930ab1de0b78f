"""Read and write model files."""

import hashlib
import json
import logging
import os
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from pydantic import ValidationError

from drone_edge.core.errors import InputError, describe
from drone_edge.files import replacing, user_path
from drone_edge.model.adapt import adapt
from drone_edge.model.graph import sort_nodes
from drone_edge.model.opset import LoweringError, compare_outputs, lower_opset, needs_lowering, run_on_noise
from drone_edge.model.spec import FORMAT_VERSION, ModelSpec
from drone_edge.model.yolo import describe_yolo, is_yolo

log = logging.getLogger(__name__)

STARTER = Path(__file__).with_name("starter.onnx")
MAX_BYTES = 2**31 - 1  # protobuf's own limit
METADATA_KEY = "drone_edge"


@dataclass(frozen=True, eq=False)
class Model:
    """A model file in memory. `data` is the whole ONNX file, whose metadata includes `spec`."""

    data: bytes
    spec: ModelSpec

    @classmethod
    def from_graph(cls, graph: onnx.ModelProto, spec: ModelSpec) -> "Model":
        """Write `spec` into the graph's metadata, and return the two as a model."""
        metadata = {entry.key: entry.value for entry in graph.metadata_props}
        onnx.helper.set_model_props(graph, metadata | {METADATA_KEY: spec.model_dump_json()})
        return cls(graph.SerializeToString(), spec)

    @cached_property
    def digest(self) -> str:
        """A short hash of the file, which identifies the model."""
        return hashlib.sha256(self.data).hexdigest()[:16]

    def graph(self) -> onnx.ModelProto:
        """Return a new copy of the ONNX graph, which the caller may change."""
        return onnx.load_from_string(self.data)

    def save(self, path: Path) -> None:
        """Write the file atomically."""
        with replacing(path) as partial:
            partial.write_bytes(self.data)


def load_model(path: str | os.PathLike[str] | None = None, *, for_jetson: bool = False) -> Model:
    """Open a model file or a YOLO's ONNX file, by default the starter model. Raise `InputError` if it is unusable.

    An opset that is too new for a Jetson is lowered. If it cannot be, the model is kept as it is, provided that it runs
    here and is not `for_jetson`.
    """
    path = STARTER if path is None else user_path(path)
    try:
        refuse_impostor(path)
        graph = parse_onnx(path)
        metadata = {entry.key: entry.value for entry in graph.metadata_props}
        if METADATA_KEY in metadata:
            spec = _read_spec(graph, metadata[METADATA_KEY])
            return Model(_lower(graph, spec, for_jetson).SerializeToString(), spec)
        if not is_yolo(graph):
            raise InputError("it is an ONNX file of an unknown layout; convert it with `drone-edge export`")
        description = describe_yolo(graph)
        spec = description.spec()
        return Model.from_graph(_lower(adapt(graph, description), spec, for_jetson), spec)
    except ValidationError as error:
        raise InputError(f"cannot use the model {path}: {describe(error)}") from None
    except (InputError, OSError) as error:
        raise InputError(f"cannot use the model {path}: {getattr(error, 'strerror', error)}") from None


def refuse_impostor(path: Path) -> None:
    """Raise `InputError` for a Git LFS pointer, a TensorRT engine, or a file that is too large for ONNX."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError("it is over the limit of 2 GB")
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise InputError("it is a Git LFS pointer; fetch the file with `git lfs pull`")
    if start.startswith((b"ftrt", b"ptrt")) or start[2:6] == b'\0\0{"':
        raise InputError("it is a TensorRT engine; give the ONNX file, and the engine is built on this device")


def parse_onnx(path: Path) -> onnx.ModelProto:
    """Read an ONNX file, with any weights that are stored beside it, and sort its nodes."""
    data = path.read_bytes()
    if data.startswith((b"PK\x03\x04", b"\x80\x02", b"\x80\x04")) or data[8:10] == b'{"':
        raise InputError("it is a PyTorch checkpoint; convert it with `drone-edge export`")
    try:
        graph = onnx.load_from_string(data)
        onnx.load_external_data_for_model(graph, str(path.parent))
        sort_nodes(graph.graph)
    except (DecodeError, CycleError):
        raise InputError("it is not an ONNX file, or it is cut short") from None
    except (onnx.checker.ValidationError, ValueError) as error:
        raise InputError(f"its external weights cannot be read: {error}") from None
    if not graph.graph.output:
        raise InputError("it holds no network")
    return graph


def _lower(graph: onnx.ModelProto, spec: ModelSpec, for_jetson: bool) -> onnx.ModelProto:
    if not needs_lowering(graph):
        return graph
    try:
        lowered = lower_opset(graph)
        compare_outputs(graph, lowered, spec)
    except LoweringError as error:
        if for_jetson or run_on_noise(graph, spec) is None:
            raise
        log.warning("the model runs on this machine's CPU, but %s", error)
        return graph
    return lowered


def _read_spec(graph: onnx.ModelProto, text: str) -> ModelSpec:
    try:
        spec = ModelSpec.model_validate_json(text)
    except ValidationError as error:
        if any(item["loc"] == ("format_version",) for item in error.errors()):
            version = json.loads(text)["format_version"]
            raise InputError(f"it has format {version} and this release reads {FORMAT_VERSION}; upgrade") from None
        raise InputError(f"its metadata is wrong: {describe(error)}") from None
    present = {tensor.name for tensor in (*graph.graph.input, *graph.graph.output)}
    if missing := sorted({*spec.input_shapes(spec.size), *spec.outputs} - present):
        raise InputError(f"its network lacks the tensors {', '.join(missing)}")
    return spec
