"""Recognise the ONNX files that Ultralytics and YOLOv5 write, and describe them."""

import ast
from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from drone_edge.core.errors import InputError
from drone_edge.model.description import BoxSlice, Description, OutputSlice, ScoreSlice, TensorLayout
from drone_edge.model.graph import prune, refill, stated_shape
from drone_edge.plugins.head import MAX_TOP_K, Head
from drone_edge.plugins.preprocess import Normalisation

_GREY = Normalisation("grey", (0.0,), (255.0,), (114.0,))


def is_yolo(model: onnx.ModelProto) -> bool:
    """Return whether the file has the metadata that Ultralytics and YOLOv5 write."""
    return {"names", "stride"} <= {entry.key for entry in model.metadata_props}


def describe_yolo(model: onnx.ModelProto, labels: Sequence[str] = ()) -> Description:
    """Return a YOLO's description, with upstream's default settings for prediction.

    If the graph holds NMS or top-k, that part is removed from `model`, so that our own kernel does it.
    """
    metadata = {entry.key: _literal(entry.value) for entry in model.metadata_props}
    if metadata.get("task", "detect") != "detect" or metadata.get("head") == "RTDETRDecoder":
        raise InputError(f"it is not a YOLO detector ({metadata.get('head') or metadata['task']})")
    own_labels = _labels(metadata.get("names")) if "names" in metadata or not labels else labels
    labels = labels or own_labels
    if len(labels) != len(own_labels):
        raise InputError(
            f"it has {len(own_labels)} classes ({', '.join(own_labels)}), but {len(labels)} labels are given"
        )
    input_shape = stated_shape(model.graph.input[0])
    output_shape = stated_shape(model.graph.output[0])
    if len(input_shape) != 4 or len(output_shape) != 3:
        raise InputError("its input and output are not a YOLO's; describe them with `drone-edge export --describe`")
    _, channels, height, width = input_shape
    is_dynamic = not (height and width)
    trained_height, trained_width = metadata.get("imgsz", (640, 640))

    is_ultralytics = "task" in metadata or 0 < output_shape[1] == 4 + len(labels)
    if is_ultralytics:
        head, min_score = _cut_to_raw_head(model.graph)
        name = model.graph.output[0].name
        boxes = BoxSlice(output=name, column=0)
        tensors = TensorLayout(anchors_last=True, boxes=boxes, scores=ScoreSlice(output=name, column=4))
    else:
        head = Head("centre_size", top_k=MAX_TOP_K, iou=0.45, max_detections=1000)
        min_score = 0.25
        name = model.graph.output[0].name
        boxes = BoxSlice(output=name, column=0)
        objectness = OutputSlice(output=name, column=4)
        tensors = TensorLayout(boxes=boxes, objectness=objectness, scores=ScoreSlice(output=name, column=5))
    return Description(
        labels=tuple(labels),
        normalisation=_GREY if channels == 1 else Normalisation(),
        size=(trained_width, trained_height) if is_dynamic else (width, height),
        size_step=metadata.get("stride", 32) if is_dynamic else None,
        unscaled=is_dynamic,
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
        return [str(names[class_id]) for class_id in sorted(names)]
    if isinstance(names, list):
        return list(map(str, names))
    raise InputError("it does not name its classes; give them with `drone-edge export --labels`")


def _cut_to_raw_head(graph: onnx.GraphProto) -> tuple[Head, float]:
    """Remove any NMS or top-k from an Ultralytics graph. Return the equivalent head and minimum score."""
    producers = {name: node for node in graph.node for name in node.output}
    nms = next((node for node in graph.node if node.op_type == "NonMaxSuppression"), None)
    if nms is None and not any(node.op_type == "TopK" for node in graph.node):
        return Head("centre_size", top_k=MAX_TOP_K, iou=0.7), 0.25

    def producer_type(name: str) -> str:
        node = producers.get(name)
        if node is None:
            return ""
        return producer_type(node.input[0]) if node.op_type == "Cast" else node.op_type

    concats = [node for node in graph.node if node.op_type == "Concat" and producer_type(node.input[-1]) == "Sigmoid"]
    if not concats:
        raise InputError("its raw head cannot be found; export it without NMS")
    max_detections = stated_shape(graph.output[0])[1] or 300
    refill(graph.output, [helper.make_tensor_value_info(concats[-1].output[0], onnx.TensorProto.FLOAT, None)])
    # The metadata does not say whether the export is class-agnostic. What the graph does with the best class does.
    after_best_class = {node.output[0] for node in graph.node if node.op_type == "ArgMax"}
    for node in graph.node:
        if after_best_class.intersection(node.input):
            after_best_class.update(node.output)
    if nms is None:
        head = Head(
            "corners", every_class=not after_best_class, top_k=max_detections, iou=1, max_detections=max_detections
        )
    else:
        is_agnostic = nms.input[0] not in after_best_class
        iou = _constant(graph, nms.input[3])
        head = Head("corners", top_k=MAX_TOP_K, iou=iou, across_classes=is_agnostic, max_detections=max_detections)
    filters = [node.input[1] for node in graph.node if nms and node.op_type == "Greater"]
    min_score = _constant(graph, filters[0]) if filters else 0.25
    prune(graph)
    return head, min_score


def stored_constant(graph: onnx.GraphProto, name: str) -> onnx.TensorProto:
    """Return the weight or constant that gives a tensor its value, looking through casts."""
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
