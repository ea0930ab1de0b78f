"""Give a foreign ONNX detector the inputs and outputs of a model file."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper, version_converter

from drone_edge.core.errors import InputError
from drone_edge.model.description import Description, Part
from drone_edge.model.graph import define_feature_diff, prune, refill, stated_shape
from drone_edge.model.spec import BOXES, IMAGE, SCORES

MIN_OPSET = 13
_PREFIX = "source/"  # keeps the foreign names apart from ours


class _Nodes(list[onnx.NodeProto]):
    """Nodes to add, under names of their own."""

    def __init__(self, name: str) -> None:
        self._name = name

    def add(self, operator: str, *inputs: str | np.ndarray | list[int], **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.append(helper.make_node(operator, names, [f"{self._name}/{len(self)}"], **attributes))
        return self[-1].output[0]

    def name(self, tensor: str, name: str) -> None:
        self.append(helper.make_node("Identity", [tensor], [name]))

    def _constant(self, value: np.ndarray | list[int]) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(value)))


def adapt(source: onnx.ModelProto, description: Description) -> onnx.ModelProto:
    model = compose.add_prefix(_upgraded(source), _PREFIX, rename_functions=False)
    define_feature_diff(model)
    graph, before, after = model.graph, _Nodes("input"), _Nodes("output")
    _feed(graph, description, before)
    _read(graph, description, after)
    for state in description.states:
        after.name(after.add("Cast", _find(graph.output, state.output).name, to=TensorProto.FLOAT), state.output)

    sides = ("height", "width") if description.size_step else description.size[::-1]
    inputs = {IMAGE: (1, description.normalisation.channels, *sides)}
    inputs |= {state.input: (1, state.channels, None, None) for state in description.states}
    outputs = {BOXES: (1, 4, None), SCORES: (1, len(description.labels), None)}
    outputs |= {state.output: inputs[state.input] for state in description.states}
    for field, shapes in ((graph.input, inputs), (graph.output, outputs)):
        refill(field, (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()))
    refill(graph.node, [*before, *graph.node, *after])
    prune(graph)
    return model


def image_input(graph: onnx.GraphProto, description: Description, prefix: str = "") -> onnx.ValueInfoProto:
    taken = {tensor.name for tensor in graph.initializer} | {prefix + state.input for state in description.states}
    free = [tensor for tensor in graph.input if tensor.name not in taken]
    if len(free) != 1:
        names = ", ".join(tensor.name.removeprefix(prefix) for tensor in free)
        raise InputError(f"besides its states it must take one input, the image, but it takes: {names}")
    return free[0]


def _upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    if next(opset.version for opset in model.opset_import if not opset.domain) >= MIN_OPSET:
        return model
    try:
        return version_converter.convert_version(model, MIN_OPSET)
    except (RuntimeError, version_converter.ConvertError):
        raise InputError(f"its opset is too old to convert; export it with opset {MIN_OPSET} or later") from None


def _find(tensors: Iterable[onnx.ValueInfoProto], name: str) -> onnx.ValueInfoProto:
    by_name = {tensor.name.removeprefix(_PREFIX): tensor for tensor in tensors}
    if name not in by_name:
        raise InputError(f"it has no tensor {name}, only {', '.join(by_name)}")
    return by_name[name]


def _feed(graph: onnx.GraphProto, description: Description, nodes: _Nodes) -> None:
    foreign, image = image_input(graph, description, _PREFIX), IMAGE
    kind, dims = foreign.type.tensor_type.elem_type, stated_shape(foreign)
    if len(dims) == 4 and dims[0] > 1:
        raise InputError(f"it takes batches of {dims[0]}; export it with a batch of 1")
    sides = dims[-3:-1] if description.tensors.channels_last else dims[-2:]
    if len(sides) == 2 and all(sides) and (description.size_step or tuple(sides[::-1]) != description.size):
        raise InputError(
            f"its input is {dims}, so it needs size = {sides[::-1]} and no size_step, or the other channels_last"
        )
    if description.tensors.channels_last:
        image = nodes.add("Transpose", image, perm=(0, 2, 3, 1))
    if len(dims) == 3:
        image = nodes.add("Squeeze", image, [0])
    # TensorRT allows no 8-bit tensor inside a network. Such an input is only ever cast, so whole numbers serve.
    nodes.name(
        nodes.add("Round", image) if kind == TensorProto.UINT8 else nodes.add("Cast", image, to=kind), foreign.name
    )
    for state in description.states:
        earlier = _find(graph.input, state.input)
        nodes.name(nodes.add("Cast", state.input, to=earlier.type.tensor_type.elem_type), earlier.name)


def _read(graph: onnx.GraphProto, description: Description, nodes: _Nodes) -> None:
    tensors, classes = description.tensors, len(description.labels)

    def columns(part: Part, count: int) -> str:
        """As (1, count, anchors)."""
        name = nodes.add("Cast", _find(graph.output, part.output).name, to=TensorProto.FLOAT)
        if part.column is not None:
            name = nodes.add("Slice", name, [part.column], [part.column + count], [-2 if tensors.anchors_last else -1])
        if tensors.anchors_last:
            return nodes.add("Reshape", name, [1, count, -1])
        return nodes.add("Transpose", nodes.add("Reshape", name, [1, -1, count]), perm=(0, 2, 1))

    check_width(stated_shape(_find(graph.output, tensors.scores.output)), description)
    boxes = columns(tensors.boxes, 4)
    if tensors.boxes.yx:
        boxes = nodes.add("Gather", boxes, [1, 0, 3, 2], axis=1)
    if tensors.boxes.relative:
        sides = nodes.add("Gather", nodes.add("Shape", IMAGE), np.array([[3], [2], [3], [2]]))
        boxes = nodes.add("Mul", boxes, nodes.add("Cast", sides, to=TensorProto.FLOAT))

    scores = columns(tensors.scores, score_columns(description))
    if tensors.scores.softmax:
        scores = nodes.add("Softmax", scores, axis=1)
    if tensors.scores.background:
        scores = nodes.add("Slice", scores, [1], [1 + classes], [1])
    if tensors.objectness:
        scores = nodes.add("Mul", scores, columns(tensors.objectness, 1))
    if tensors.classes:
        numbers = nodes.add("Cast", columns(tensors.classes, 1), to=TensorProto.INT32)
        is_class = nodes.add("Equal", numbers, np.arange(classes, dtype=np.int32)[:, None])
        scores = nodes.add("Where", is_class, scores, np.array(0, np.float32))
        # The number of detections varies, and a model file's outputs do not.
        most = description.head.max_detections
        boxes, scores = (
            nodes.add("Slice", nodes.add("Pad", name, [0, 0, 0, 0, 0, most]), [0], [most], [2])
            for name in (boxes, scores)
        )
    nodes.name(boxes, BOXES)
    nodes.name(scores, SCORES)


def score_columns(description: Description) -> int:
    tensors = description.tensors
    return 1 if tensors.classes else len(description.labels) + tensors.scores.background


def check_width(shape: Sequence[int], description: Description) -> None:
    """Given the shape of the scores' output, 0 where unknown. Too few labels would cut a class off without a word."""
    tensors = description.tensors
    if tensors.classes or len(shape) < 2:
        return
    parts = (tensors.boxes, 4), (tensors.scores, score_columns(description)), (tensors.objectness, 1)
    name = tensors.scores.output
    described = max((part.column or 0) + count for part, count in parts if part and part.output == name)
    if (width := shape[-2 if tensors.anchors_last else -1]) not in (0, described):
        raise InputError(
            f"its output {name} has {width} columns, but {len(description.labels)} labels make {described}"
        )
