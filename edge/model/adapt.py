"""Give a third-party ONNX detector the inputs and outputs of a model file."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, version_converter

from drone_edge.core.errors import InputError
from drone_edge.model.batch import to_single_batch
from drone_edge.model.description import Description, InputLayout, OutputSlice
from drone_edge.model.graph import (
    NodeBuilder,
    define_feature_diff,
    fed_inputs,
    has_operator,
    prune,
    refill,
    stated_shape,
)
from drone_edge.model.spec import BOXES, IMAGE, SCORES, State

MIN_OPSET = 13
_PREFIX = "source/"  # keeps the source's tensor names apart from ours
_FILTERS = ("NonMaxSuppression", "NonZero", "Compress", "Loop")  # the size of their outputs depends on the image


def adapt(source: onnx.ModelProto, description: Description) -> onnx.ModelProto:
    """Return `source` with nodes added before and after it, so that it has a model file's tensors."""
    model = compose.add_prefix(to_single_batch(_upgrade_opset(source)), _PREFIX, rename_functions=False)
    define_feature_diff(model)
    graph = model.graph
    before = NodeBuilder("input")
    after = NodeBuilder("output")
    _connect_inputs(graph, description, before)
    _connect_outputs(graph, description, after)
    for state in description.states:
        after.alias(after.add("Cast", _find(graph.output, state.output).name, to=TensorProto.FLOAT), state.output)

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


def image_input(
    graph: onnx.GraphProto, layout: InputLayout, states: Sequence[State], prefix: str = ""
) -> onnx.ValueInfoProto:
    """Return the graph's image input: the only input to which the description gives no other role."""
    others = [layout.size_input, layout.mask_input, *(state.input for state in states)]
    images = [tensor for tensor in fed_inputs(graph) if tensor.name.removeprefix(prefix) not in others]
    if len(images) != 1:
        names = ", ".join(tensor.name.removeprefix(prefix) for tensor in images)
        raise InputError(f"it must take one image besides any states, size_input and mask_input, but it takes: {names}")
    return images[0]


def _upgrade_opset(model: onnx.ModelProto) -> onnx.ModelProto:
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


def _connect_inputs(graph: onnx.GraphProto, description: Description, nodes: NodeBuilder) -> None:
    """Add the nodes that convert a model file's inputs to the source's layout and type."""
    source_input = image_input(graph, description.tensors, description.states, _PREFIX)
    element_type = source_input.type.tensor_type.elem_type
    dims = stated_shape(source_input)
    sides = dims[-3:-1] if description.tensors.channels_last else dims[-2:]
    if len(sides) == 2 and all(sides) and (description.size_step or tuple(sides[::-1]) != description.size):
        raise InputError(
            f"its input is {dims}, so it needs size = {sides[::-1]} and no size_step, or the other channels_last"
        )
    image = IMAGE
    if description.tensors.channels_last:
        image = nodes.add("Transpose", image, perm=(0, 2, 3, 1))
    if len(dims) == 3:
        image = nodes.add("Squeeze", image, [0])
    # TensorRT allows no 8-bit tensor inside a network. Such an input is only ever cast, so whole numbers serve.
    is_uint8 = element_type == TensorProto.UINT8
    image = nodes.add("Round", image) if is_uint8 else nodes.add("Cast", image, to=element_type)
    nodes.alias(image, source_input.name)

    values = {state.input: state.input for state in description.states}
    if name := description.tensors.size_input:
        values[name] = nodes.add("Gather", nodes.add("Shape", IMAGE), np.array([[3, 2]]))
    if name := description.tensors.mask_input:
        stated = stated_shape(_find(graph.input, name))[1:]
        shape = (
            nodes.constant([1, *stated]) if all(stated) else nodes.add("Gather", nodes.add("Shape", IMAGE), [0, 2, 3])
        )
        values[name] = nodes.add("Expand", np.array(1, np.float32), shape)
    for name, value in values.items():
        tensor = _find(graph.input, name)
        nodes.alias(nodes.add("Cast", value, to=tensor.type.tensor_type.elem_type), tensor.name)


def _connect_outputs(graph: onnx.GraphProto, description: Description, nodes: NodeBuilder) -> None:
    """Add the nodes that convert the source's outputs to a model file's boxes and scores."""
    tensors = description.tensors
    classes = len(description.labels)

    def columns(part: OutputSlice, count: int) -> str:
        """Return the name of a tensor that holds these columns, shaped (1, count, anchors)."""
        name = nodes.add("Cast", _find(graph.output, part.output).name, to=TensorProto.FLOAT)
        if part.column is not None:
            name = nodes.add("Slice", name, [part.column], [part.column + count], [-2 if tensors.anchors_last else -1])
        if tensors.anchors_last:
            return nodes.add("Reshape", name, [1, count, -1])
        return nodes.add("Transpose", nodes.add("Reshape", name, [1, -1, count]), perm=(0, 2, 1))

    check_column_count(stated_shape(_find(graph.output, tensors.scores.output)), description)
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
        first = tensors.scores.first_class
        scores = nodes.add("Slice", scores, [first], [first + classes], [1])
    if tensors.objectness:
        scores = nodes.add("Mul", scores, columns(tensors.objectness, 1))
    if tensors.classes:
        class_ids = nodes.add("Cast", columns(tensors.classes, 1), to=TensorProto.INT32)
        is_class = nodes.add("Equal", class_ids, np.arange(classes, dtype=np.int32)[:, None])
        scores = nodes.add("Where", is_class, scores, np.array(0, np.float32))
    if tensors.classes and has_operator(graph, *_FILTERS):
        # The number of detections varies, and a model file's outputs do not.
        max_detections = description.head.max_detections
        boxes, scores = (
            nodes.add("Slice", nodes.add("Pad", name, [0, 0, 0, 0, 0, max_detections]), [0], [max_detections], [2])
            for name in (boxes, scores)
        )
    nodes.alias(boxes, BOXES)
    nodes.alias(scores, SCORES)


def score_columns(description: Description) -> int:
    """Return how many columns of scores the source gives for each anchor."""
    tensors = description.tensors
    return 1 if tensors.classes else len(description.labels) + bool(tensors.scores.background)


def check_column_count(shape: Sequence[int], description: Description) -> None:
    """Raise `InputError` if the scores' output has more or fewer columns than the description implies.

    `shape` is that output's, with 0 for an unknown side. Too few labels would otherwise drop a class silently.
    """
    tensors = description.tensors
    if tensors.classes or len(shape) < 2:
        return
    parts = (tensors.boxes, 4), (tensors.scores, score_columns(description)), (tensors.objectness, 1)
    name = tensors.scores.output
    described = max((part.column or 0) + count for part, count in parts if part and part.output == name)
    described += tensors.unused_columns
    width = shape[-2 if tensors.anchors_last else -1]
    if width not in (0, described):
        raise InputError(
            f"its output {name} has {width} columns, but {len(description.labels)} labels make {described}"
        )
