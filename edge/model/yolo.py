"""Recognise the ONNX files that Ultralytics and YOLOv5 write, and describe them."""

import ast
from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from drone_edge.core.errors import InputError
from drone_edge.model.description import Boxes, Description, Part, Scores, Tensors
from drone_edge.model.graph import prune, refill, stated_shape
from drone_edge.plugins.head import MAX_TOP_K, Head
from drone_edge.plugins.preprocess import Normalisation

_GREY = Normalisation("grey", (0.0,), (255.0,), (114.0,))


def is_yolo(model: onnx.ModelProto) -> bool:
    return {"names", "stride"} <= {entry.key for entry in model.metadata_props}


def describe_yolo(model: onnx.ModelProto, labels: Sequence[str] = ()) -> Description:
    """The settings are upstream's defaults for prediction. NMS or top-k inside the graph is cut off, to be ours."""
    notes = {entry.key: _literal(entry.value) for entry in model.metadata_props}
    if notes.get("task", "detect") != "detect" or notes.get("head") == "RTDETRDecoder":
        raise InputError(f"it is not a YOLO detector ({notes.get('head') or notes['task']})")
    own_labels = _labels(notes.get("names")) if "names" in notes or not labels else labels
    if len(labels := labels or own_labels) != len(own_labels):
        raise InputError(
            f"it has {len(own_labels)} classes ({', '.join(own_labels)}), but {len(labels)} labels are given"
        )
    input_shape, output_shape = (stated_shape(tensors[0]) for tensors in (model.graph.input, model.graph.output))
    if len(input_shape) != 4 or len(output_shape) != 3:
        raise InputError("its input and output are not a YOLO's; describe them with `drone-edge export --describe`")
    _, channels, height, width = input_shape
    any_size, (trained_height, trained_width) = not (height and width), notes.get("imgsz", (640, 640))

    if "task" in notes or 0 < output_shape[1] == 4 + len(labels):
        head, min_score = _cut_to_raw_head(model.graph)
        name = model.graph.output[0].name
        tensors = Tensors(anchors_last=True, boxes=Boxes(output=name, column=0), scores=Scores(output=name, column=4))
    else:
        head, min_score = Head("centre_size", top_k=MAX_TOP_K, iou=0.45, max_detections=1000), 0.25
        name = model.graph.output[0].name
        boxes, objectness = Boxes(output=name, column=0), Part(output=name, column=4)
        tensors = Tensors(boxes=boxes, objectness=objectness, scores=Scores(output=name, column=5))
    return Description(
        labels=tuple(labels),
        normalisation=_GREY if channels == 1 else Normalisation(),
        size=(trained_width, trained_height) if any_size else (width, height),
        size_step=notes.get("stride", 32) if any_size else None,
        unscaled=any_size,
        head=head,
        min_score=min_score,
        precision="int8" if any(node.op_type == "QuantizeLinear" for node in model.graph.node) else "fp32",
        tensors=tensors,
    )


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, RecursionError):
        return text


def _labels(names: object) -> list[str]:
    if isinstance(names, dict):
        return [str(names[number]) for number in sorted(names)]
    if isinstance(names, list):
        return list(map(str, names))
    raise InputError("it does not name its classes; give them with `drone-edge export --labels`")


def _cut_to_raw_head(graph: onnx.GraphProto) -> tuple[Head, float]:
    makers = {name: node for node in graph.node for name in node.output}
    nms = next((node for node in graph.node if node.op_type == "NonMaxSuppression"), None)
    if nms is None and not any(node.op_type == "TopK" for node in graph.node):
        return Head("centre_size", top_k=MAX_TOP_K, iou=0.7), 0.25

    def maker(name: str) -> str:
        node = makers.get(name)
        return "" if node is None else maker(node.input[0]) if node.op_type == "Cast" else node.op_type

    joins = [node for node in graph.node if node.op_type == "Concat" and maker(node.input[-1]) == "Sigmoid"]
    if not joins:
        raise InputError("its raw head cannot be found; export it without NMS")
    most = stated_shape(graph.output[0])[1] or 300
    refill(graph.output, [helper.make_tensor_value_info(joins[-1].output[0], onnx.TensorProto.FLOAT, None)])
    # The metadata does not say whether the export is class-agnostic. What the graph does with the best class does.
    after_best_class = {node.output[0] for node in graph.node if node.op_type == "ArgMax"}
    for node in graph.node:
        if after_best_class.intersection(node.input):
            after_best_class.update(node.output)
    if nms is None:
        head = Head("corners", every_class=not after_best_class, top_k=most, iou=1, max_detections=most)
    else:
        is_agnostic = nms.input[0] not in after_best_class
        iou = _constant(graph, nms.input[3])
        head = Head("corners", top_k=MAX_TOP_K, iou=iou, across_classes=is_agnostic, max_detections=most)
    filters = [node.input[1] for node in graph.node if nms and node.op_type == "Greater"]
    min_score = _constant(graph, filters[0]) if filters else 0.25
    prune(graph)
    return head, min_score


def stored_constant(graph: onnx.GraphProto, name: str) -> onnx.TensorProto:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            tensors[node.output[0]] = node.attribute[0].t
        elif node.op_type == "Cast" and node.input[0] in tensors:
            tensors[node.output[0]] = tensors[node.input[0]]
    if name not in tensors:
        raise InputError("the settings of its NMS cannot be read; export it without NMS")
    return tensors[name]


def _constant(graph: onnx.GraphProto, name: str) -> float:
    return round(numpy_helper.to_array(stored_constant(graph, name)).item(), 6)
