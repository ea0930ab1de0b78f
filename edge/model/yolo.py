"""Recognise the ONNX files that Ultralytics and YOLOv5 write, and describe them."""

import ast
from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper

from drone_edge.core.errors import InputError
from drone_edge.model.description import BoxSlice, Description, OutputSlice, ScoreSlice, TensorLayout, choose_labels
from drone_edge.model.detr import describe_rt_detr
from drone_edge.model.graph import descendants, has_operator, metadata_of, nms_setting, prune, refill, stated_shape
from drone_edge.plugins.head import MAX_TOP_K, Head
from drone_edge.plugins.preprocess import Normalisation

GREY = Normalisation("grey", (0.0,), (255.0,), (114.0,))
ULTRALYTICS_HEAD = Head("centre_size", top_k=MAX_TOP_K, iou=0.7)
YOLOV5_HEAD = Head("centre_size", top_k=MAX_TOP_K, iou=0.45, max_detections=1000)


def is_yolo(model: onnx.ModelProto) -> bool:
    """Return whether the file has the metadata that Ultralytics and YOLOv5 write, and a graph that they could have."""
    if not {"names", "stride"} <= metadata_of(model).keys():
        return False
    # Other exporters copy these keys. YOLOX and finished rows can have YOLOv5's shape, but only it squares its sizes.
    return _is_ultralytics(model) or (has_operator(model.graph, "Pow") and not has_operator(model.graph, "ArgMax"))


def _is_ultralytics(model: onnx.ModelProto) -> bool:
    """Return whether the file is from Ultralytics, whose first releases did not record the task."""
    return "task" in metadata_of(model) or stated_shape(model.graph.output[0])[1:2] == [4 + len(stated_labels(model))]


def describe_yolo(model: onnx.ModelProto, labels: Sequence[str] = ()) -> Description:
    """Return a YOLO's description, with upstream's default settings for prediction.

    If the graph holds NMS or top-k, that part is removed from `model`, so that our own kernel does it.
    """
    metadata = {key: _literal(value) for key, value in metadata_of(model).items()}
    if metadata.get("task", "detect") != "detect":
        raise InputError(f"it is not a detector ({metadata.get('head') or metadata['task']})")
    labels = choose_labels(labels, stated_labels(model))
    input_shape = stated_shape(model.graph.input[0])
    output_shape = stated_shape(model.graph.output[0])
    if len(input_shape) != 4 or len(output_shape) != 3:
        raise InputError("its input and output are not a YOLO's; describe them with `drone-edge export --describe`")
    _, channels, height, width = input_shape
    is_dynamic = not (height and width)
    trained_height, trained_width = metadata.get("imgsz", (640, 640))
    size = (trained_width, trained_height) if is_dynamic else (width, height)
    # Older releases do not name the head. No YOLO has deformable attention.
    if metadata.get("head") == "RTDETRDecoder" or has_operator(model.graph, "GridSample"):
        return describe_rt_detr(model, labels, size)

    if _is_ultralytics(model):
        head, min_score = _cut_to_raw_head(model.graph)
        name = model.graph.output[0].name
        boxes = BoxSlice(output=name, column=0)
        tensors = TensorLayout(anchors_last=True, boxes=boxes, scores=ScoreSlice(output=name, column=4))
    else:
        head = YOLOV5_HEAD
        min_score = 0.25
        tensors = objectness_layout(model.graph.output[0].name)
    return Description(
        labels=labels,
        normalisation=GREY if channels == 1 else Normalisation(),
        size=size,
        size_step=metadata.get("stride", 32) if is_dynamic else None,
        unscaled=is_dynamic,
        head=head,
        min_score=min_score,
        tensors=tensors,
    )


def objectness_layout(output: str) -> TensorLayout:
    """Return the layout of an output whose rows hold a box, its objectness and a score for each class."""
    return TensorLayout(
        boxes=BoxSlice(output=output, column=0),
        objectness=OutputSlice(output=output, column=4),
        scores=ScoreSlice(output=output, column=5),
    )


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return text


def stated_labels(model: onnx.ModelProto) -> tuple[str, ...]:
    """Return the class names in the file's metadata, if it has any."""
    names = _literal(metadata_of(model).get("names", "[]"))
    if isinstance(names, dict):
        return tuple(str(names[class_id]) for class_id in sorted(names))
    if isinstance(names, list):
        return tuple(map(str, names))
    raise InputError("the class names in its metadata cannot be read")


def _cut_to_raw_head(graph: onnx.GraphProto) -> tuple[Head, float]:
    """Remove any NMS or top-k from an Ultralytics graph. Return the equivalent head and minimum score."""
    producers = {name: node for node in graph.node for name in node.output}
    nms = next((node for node in graph.node if node.op_type == "NonMaxSuppression"), None)
    if nms is None and not has_operator(graph, "TopK"):
        return ULTRALYTICS_HEAD, 0.25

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
    after_best_class = descendants(graph, "ArgMax")
    if nms is None:
        head = Head(
            "corners", every_class=not after_best_class, top_k=max_detections, iou=1, max_detections=max_detections
        )
    else:
        is_agnostic = nms.input[0] not in after_best_class
        iou = nms_setting(graph, nms.input[3])
        head = Head("corners", top_k=MAX_TOP_K, iou=iou, across_classes=is_agnostic, max_detections=max_detections)
    filters = [node.input[1] for node in graph.node if nms and node.op_type == "Greater"]
    min_score = nms_setting(graph, filters[0]) if filters else 0.25
    prune(graph)
    return head, min_score
