"""Cut the NMS from the end of a graph, so that our kernel does it. TensorRT runs such a node slowly, or not at all."""

from dataclasses import dataclass

import onnx
from onnx import helper

from drone_edge.model.graph import descendants, has_operator, nms_setting, prune, refill
from drone_edge.plugins.head import MAX_DETECTIONS, MAX_TOP_K, Head

RAW_BOXES = "raw_boxes"  # (batch, anchors, 4)
RAW_SCORES = "raw_scores"  # (batch, anchors, classes)


@dataclass(frozen=True)
class RemovedNms:
    """The settings of an NMS that was cut."""

    head: Head
    min_score: float


def remove_nms(model: onnx.ModelProto) -> RemovedNms | None:
    """Make the inputs of the graph's one NMS its outputs. Return None, and change nothing, if that is not possible."""
    graph = model.graph
    found = [node for node in graph.node if node.op_type in ("NonMaxSuppression", "EfficientNMS_TRT")]
    # After a filter, the number of boxes depends on the image.
    if len(found) != 1 or has_operator(graph, "NonZero", "Compress"):
        return None
    (nms,) = found
    removed = _cut_plugin(graph, nms) if nms.op_type == "EfficientNMS_TRT" else _cut_operator(graph, nms)
    refill(graph.output, map(helper.make_empty_tensor_value_info, (RAW_BOXES, RAW_SCORES)))
    prune(graph)
    domains = {"", *(node.domain for node in graph.node)}
    refill(model.opset_import, (opset for opset in model.opset_import if opset.domain in domains))
    return removed


def _cut_plugin(graph: onnx.GraphProto, nms: onnx.NodeProto) -> RemovedNms:
    settings = {attribute.name: _single(helper.get_attribute_value(attribute)) for attribute in nms.attribute}
    graph.node.append(helper.make_node("Identity", nms.input[:1], [RAW_BOXES]))
    graph.node.append(helper.make_node("Identity", nms.input[1:2], [RAW_SCORES]))
    head = Head(
        "centre_size" if settings.get("box_coding") else "corners",
        logits=bool(settings.get("score_activation")),
        every_class=True,
        iou=round(settings.get("iou_threshold", 0.5), 6),
        across_classes=bool(settings.get("class_agnostic")),
        max_detections=min(int(settings.get("max_output_boxes", 100)), MAX_DETECTIONS),
    )
    return RemovedNms(head, round(settings.get("score_threshold", 0.25), 6))


def _cut_operator(graph: onnx.GraphProto, nms: onnx.NodeProto) -> RemovedNms:
    producers = {name: node for node in graph.node for name in node.output}
    boxes, scores, *names = nms.input
    limit, iou, min_score = (nms_setting(graph, name) if name else None for name in [*names, "", "", ""][:3])
    best_class = next((node for node in graph.node if node.op_type == "ArgMax"), None)
    is_agnostic = best_class is not None
    if best_class is None:
        graph.node.append(helper.make_node("Transpose", [scores], [RAW_SCORES], perm=(0, 2, 1)))
    else:
        # YOLOv7 scores each box by its best class, and keeps the classes apart by adding an offset to the box.
        graph.node.append(helper.make_node("Identity", best_class.input, [RAW_SCORES]))
        by_class = descendants(graph, "ArgMax")
        if boxes in by_class:
            boxes, offset = sorted(producers[boxes].input[:2], key=by_class.__contains__)
            steps = [name for name in producers[offset].input if name not in by_class]
            is_agnostic = bool(steps) and nms_setting(graph, steps[0]) == 0
    graph.node.append(helper.make_node("Identity", [boxes], [RAW_BOXES]))
    is_centred = any(attribute.name == "center_point_box" and attribute.i for attribute in nms.attribute)
    head = Head(
        "centre_size" if is_centred else "corners",
        every_class=best_class is None,
        top_k=MAX_TOP_K,
        iou=iou or 0,
        across_classes=is_agnostic,
        max_detections=int(min(limit or 300, MAX_DETECTIONS)),
    )
    return RemovedNms(head, min_score or 0.25)


def _single(value: object) -> float:
    """Return an attribute's number. YOLOv7 writes some as lists of one."""
    value = value[0] if isinstance(value, list) else value
    return value if isinstance(value, int | float) else 0
