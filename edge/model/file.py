"""Read and write model files."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, EncodeError
from pydantic import ValidationError

from drone_edge.core.errors import InputError, describe, prefixing_errors
from drone_edge.files import replacing, user_path
from drone_edge.model.adapt import adapt
from drone_edge.model.checkpoints import conversion_advice, export_command, is_checkpoint
from drone_edge.model.graph import metadata_of, sort_nodes
from drone_edge.model.opset import LoweringError, compare_outputs, lower_opset, needs_lowering, run_on_noise
from drone_edge.model.spec import FORMAT_VERSION, ModelSpec
from drone_edge.model.stated import stated_description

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
        # The first release refuses a field that it does not know, so only a model that needs the field has it.
        text = spec.model_dump_json(exclude=None if spec.stretched else {"stretched"})
        onnx.helper.set_model_props(graph, metadata_of(graph) | {METADATA_KEY: text})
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
    """Open a model file or an ONNX file that states its layout, by default the starter model, or raise `InputError`.

    An opset that is too new for a Jetson is lowered. If it cannot be, the model is kept as it is, provided that it runs
    here and is not `for_jetson`.
    """
    path = STARTER if path is None else user_path(path)
    with naming_failures(f"cannot use the model {path}"):
        refuse_impostor(path)
        graph = parse_onnx(path)
        if text := metadata_of(graph).get(METADATA_KEY):
            spec = _read_spec(graph, text)
            return Model(_lower(graph, spec, for_jetson).SerializeToString(), spec)
        description = stated_description(graph, path)
        if description is None:
            command = export_command(path, "--labels", "NAMES")
            raise InputError(f"it is an ONNX file of an unknown layout; convert it with `{command}`")
        spec = description.spec()
        return Model.from_graph(_lower(adapt(graph, description), spec, for_jetson), spec)


@contextmanager
def naming_failures(action: str) -> Iterator[None]:
    """Turn whatever a bad or oversized model raises into one `InputError`, whose message starts with `action`."""
    with prefixing_errors(action):
        try:
            yield
        except OSError as error:
            raise InputError(error.strerror) from None
        except (MemoryError, DecodeError, EncodeError):  # protobuf's errors here are failed allocations
            raise InputError("there is not enough memory for it") from None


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
    with path.open("rb") as file:
        if is_checkpoint(file.read(16)):
            raise InputError(conversion_advice(path))
    try:
        graph = onnx.load_from_string(path.read_bytes())
        onnx.load_external_data_for_model(graph, str(path.parent))
        sort_nodes(graph.graph)
    except (DecodeError, CycleError) as error:
        if "alloc" in str(error):
            raise MemoryError from None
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
