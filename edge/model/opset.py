"""Lower a graph's opset and IR version to those that a Jetson reads.

onnx's version converter is not used for this. It knows no opset newer than itself, so the result would depend on the
installed release. It also drops functions such as `FeatureDiff`, and passes pooling whose meaning has changed.
"""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from drone_edge.core.errors import InputError
from drone_edge.model.graph import refill
from drone_edge.model.runtime import try_run
from drone_edge.model.spec import ModelSpec

log = logging.getLogger(__name__)

MAX_OPSET = 20  # the last that TensorRT 10 parses
MAX_IR_VERSION = 10  # the last that ONNX Runtime 1.20 reads
_STANDARD_DOMAINS = ("", "ai.onnx")
# The attributes that opsets 21 to 29 added, each with the value that keeps the earlier meaning.
# None stands for any value: the attribute applies only to number types that the checker refuses.
_NEW_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "Cast": {"round_mode": None},
    "CastLike": {"round_mode": None},
    "DequantizeLinear": {"block_size": 0, "output_dtype": 0},
    "QuantizeLinear": {"block_size": 0, "output_dtype": 0, "precision": 0},
    "Range": {"stash_type": None},
    "SpaceToDepth": {"mode": b"DCR"},
}


class LoweringError(InputError):
    """The graph cannot be given the same meaning in `MAX_OPSET`."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"a Jetson runs opsets up to {MAX_OPSET}, and it cannot be lowered to that: {cause}; "
            f"export it from its framework again with opset {MAX_OPSET}, or replace that layer"
        )


def needs_lowering(model: onnx.ModelProto) -> bool:
    """Return whether the opset or the IR version is too new for a Jetson."""
    return model.ir_version > MAX_IR_VERSION or any(map(_newer_opsets, _opset_owners(model)))


def lower_opset(source: onnx.ModelProto) -> onnx.ModelProto:
    """Return a checked copy of the graph that a Jetson reads, or the graph itself if it needs no lowering.

    Raise `LoweringError`, which names the operator, if there is none.
    """
    if not needs_lowering(source):
        return source
    model = onnx.ModelProto()
    model.CopyFrom(source)
    model.ir_version = min(model.ir_version, MAX_IR_VERSION)
    for owner in _opset_owners(model):
        if opsets := _newer_opsets(owner):
            _lower_nodes(owner.graph if isinstance(owner, onnx.ModelProto) else owner)
            for opset in opsets:
                opset.version = MAX_OPSET
    # ONNX Runtime refuses a new version of any domain, even an unused one.
    used = {node.domain for node in _all_nodes(model)}
    refill(model.opset_import, (opset for opset in model.opset_import if opset.domain in {*used, *_STANDARD_DOMAINS}))
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        raise LoweringError(" ".join(str(error).split())) from None
    return model


def compare_outputs(source: onnx.ModelProto, lowered: onnx.ModelProto, spec: ModelSpec) -> None:
    """Run both graphs on noise, and raise `LoweringError` if their outputs differ.

    Only warn if this ONNX Runtime cannot run the source, as on a Jetson.
    """
    expected = run_on_noise(source, spec)
    if expected is None:
        log.warning(
            "the model was lowered to opset %d, but ONNX Runtime %s cannot run the original to compare their outputs",
            MAX_OPSET,
            onnxruntime.__version__,
        )
        return
    found = run_on_noise(lowered, spec)
    if found is None:
        raise LoweringError(f"it no longer runs, because of one of {_revised_operators(source)}")
    for name, before, after in zip(spec.outputs, expected, found, strict=True):
        if before.shape != after.shape or not np.allclose(before, after, rtol=1e-4, atol=1e-5, equal_nan=True):
            raise LoweringError(f"its output {name} changes, because of one of {_revised_operators(source)}")


def run_on_noise(model: onnx.ModelProto, spec: ModelSpec) -> list[np.ndarray] | None:
    """Return a model file's outputs for fixed random inputs, or None if this ONNX Runtime cannot run it."""
    rng = np.random.default_rng(0)
    feed = {name: rng.random(shape, np.float32) for name, shape in spec.input_shapes(spec.padded(spec.size)).items()}
    return try_run(model, feed, spec.outputs)


def _opset_owners(model: onnx.ModelProto) -> list[onnx.ModelProto | onnx.FunctionProto]:
    return [model, *model.functions]


def _newer_opsets(owner: onnx.ModelProto | onnx.FunctionProto) -> list[onnx.OperatorSetIdProto]:
    return [opset for opset in owner.opset_import if opset.domain in _STANDARD_DOMAINS and opset.version > MAX_OPSET]


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    pending = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    while pending:
        yield (node := pending.pop())
        pending += (inner for graph in _subgraphs(node) for inner in graph.node)


def _revised_operators(model: onnx.ModelProto) -> str:
    """Return the names of the graph's operators that have a version after `MAX_OPSET`."""
    revised = {schema.name for schema in onnx.defs.get_all_schemas() if schema.since_version > MAX_OPSET}
    used = {node.op_type for node in _all_nodes(model)}
    return ", ".join(sorted(used & revised or used))


def _lower_nodes(body: onnx.GraphProto | onnx.FunctionProto) -> None:
    nodes = []
    for node in body.node:
        for graph in _subgraphs(node):
            _lower_nodes(graph)
        nodes += _lower_node(node) if node.domain in _STANDARD_DOMAINS else [node]
    refill(body.node, nodes)


def _lower_node(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Return the nodes that do the same in `MAX_OPSET`. Most operators have only gained number types since."""
    operator = node.op_type
    values = {attribute.name: _value(attribute) for attribute in node.attribute}
    if operator == "Swish" and values.get("alpha", 1) == 1:
        gate = f"{node.output[0]}/sigmoid"
        return [
            helper.make_node("Sigmoid", node.input, [gate]),
            helper.make_node("Mul", [*node.input, gate], node.output),
        ]
    if not onnx.defs.has(operator, MAX_OPSET):
        raise LoweringError(f"the operator {operator} is newer")
    if operator == "GroupNormalization":
        raise LoweringError(f"{operator} scales each channel, where it used to scale each group")
    if operator in ("AveragePool", "LpPool", "MaxPool") and _may_start_in_padding(values):
        raise LoweringError(f"{operator} with ceil_mode skips a last window that it used to keep")
    added = _NEW_ATTRIBUTES.get(operator, {})
    if operator == "QuantizeLinear" and any(node.input[2:]):
        added = added | {"output_dtype": None}  # the zero point has the same type
    for name, neutral in added.items():
        if neutral is not None and values.get(name, neutral) != neutral:
            raise LoweringError(f"the attribute {name} of {operator} is newer")
    refill(node.attribute, (attribute for attribute in node.attribute if attribute.name not in added))
    return [node]


def _value(attribute: onnx.AttributeProto) -> Any:
    """Return an attribute's value. In a function, that may be the name of one of the function's own attributes."""
    return attribute.ref_attr_name or helper.get_attribute_value(attribute)


def _may_start_in_padding(pooling: dict[str, Any]) -> bool:
    """Return whether, for some size of input, a pooling's last window would start past the input's end."""
    if not pooling.get("ceil_mode"):
        return False
    if any(isinstance(value, str) for value in pooling.values()):
        return True  # the function's caller decides
    kernel = np.array(pooling.get("kernel_shape", [1]))
    extent = (kernel - 1) * pooling.get("dilations", 1) + 1
    end_pads = np.array(pooling["pads"][len(kernel) :] if "pads" in pooling else 0)
    return bool((end_pads + pooling.get("strides", 1) > extent).any())
