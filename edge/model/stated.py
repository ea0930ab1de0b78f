"""Describe another project's ONNX file, if what its exporter recorded leaves only one way to read it."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from drone_edge.model.description import Description
from drone_edge.model.detr import RF_DETR_KEY, describe_hugging_face, describe_rf_detr
from drone_edge.model.graph import has_operator, metadata_of
from drone_edge.model.yolo import describe_yolo, is_yolo


def stated_description(model: onnx.ModelProto, path: Path, labels: Sequence[str] = ()) -> Description | None:
    """Return the file's description, or None if it would be a guess. `labels` replace the file's class names.

    NMS or top-k may be removed from `model`, so that our own kernel does it.
    """
    description: Description | None
    if is_yolo(model):
        description = describe_yolo(model, labels)
    elif RF_DETR_KEY in metadata_of(model):
        description = describe_rf_detr(model, labels)
    else:
        description = describe_hugging_face(model, path.absolute().parent, labels)
    if description and has_operator(model.graph, "QuantizeLinear"):
        return description.model_copy(update={"precision": "int8"})
    return description
