"""Import an ONNX file: one that states its layout, one of a known family, or one that a TOML file describes."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import numpy_helper

from drone_edge.core.errors import InputError
from drone_edge.export.families import possible_readings
from drone_edge.export.proof.judge import Judge, Proof
from drone_edge.export.proof.reading import Reading
from drone_edge.export.remove_nms import remove_nms
from drone_edge.export.request import ExportRequest, ImportedModel
from drone_edge.export.simplify import simplify
from drone_edge.export.source import SourceRunner, sized_head
from drone_edge.files import read_toml
from drone_edge.model.adapt import adapt, image_input
from drone_edge.model.description import Description
from drone_edge.model.file import METADATA_KEY, Model, parse_onnx
from drone_edge.model.graph import constants, define_feature_diff, metadata_of, stated_shape
from drone_edge.model.opset import lower_opset
from drone_edge.model.stated import stated_description
from drone_edge.model.yolo import stated_labels
from drone_edge.plugins.detection_nms import detection_nms
from drone_edge.plugins.head import Limits


def import_onnx(request: ExportRequest) -> tuple[ImportedModel, Proof]:
    """Give an ONNX file the inputs, outputs and metadata of a model file, and show that it is read rightly."""
    request.reject_options("an ONNX file", "config", "anchor_sizes", "aspect_ratios", "temporal", "norm_eps")
    graph = parse_onnx(request.source)
    define_feature_diff(graph)
    if METADATA_KEY in metadata_of(graph):
        raise InputError("it is already a model file; export its source again")
    if request.describe:
        fields = read_toml(request.describe) | ({"labels": request.labels} if request.labels else {})
        return _import_described(request, graph, Description.model_validate(fields))
    outputs = [tensor.name for tensor in graph.graph.output]
    if description := stated_description(graph, request.source, request.labels or ()):
        return _import_stated(
            request, graph, description, is_nms_removed=description.tensors.scores.output not in outputs
        )
    return _import_by_behaviour(request, graph)


def _import_described(
    request: ExportRequest, graph: onnx.ModelProto, description: Description
) -> tuple[ImportedModel, Proof]:
    description = _apply_options(request, graph, description)
    model = _convert(graph, description)  # first, because it names a tensor that is described wrongly
    source = SourceRunner(graph)
    reading = Reading("described", description, has_given_anchors=description.head.coding == "deltas")
    proof = Judge(source, description, request.check).prove_description(reading)
    return _paired(model, source, description), proof


def _import_stated(
    request: ExportRequest, graph: onnx.ModelProto, description: Description, *, is_nms_removed: bool
) -> tuple[ImportedModel, Proof]:
    if is_nms_removed:
        request.reject_options("a model with NMS inside; export it without", "top_k", "iou", "max_detections")
    description = _apply_options(request, graph, description)
    model = _convert(graph, description)
    source = SourceRunner(graph)
    proof = Judge(source, description, request.check).observe(Reading("its exporter states", description))
    if not is_nms_removed:
        return _paired(model, source, description), proof
    whole_source = SourceRunner(_zero_score_threshold(parse_onnx(request.source)))

    def detect(image: np.ndarray, _earlier: np.ndarray, limits: Limits) -> np.ndarray:
        rows = whole_source.run(description.tensors, image)[whole_source.outputs[0]][0].astype(np.float32)
        return rows[rows[:, 4] > limits.threshold]

    return ImportedModel(model, detect), proof


def _import_by_behaviour(request: ExportRequest, graph: onnx.ModelProto) -> tuple[ImportedModel, Proof]:
    labels = request.labels or stated_labels(graph)
    if not labels:
        raise InputError("it does not name its classes; give them, in order, with --labels")
    nms = remove_nms(graph)
    source = SourceRunner(graph)
    readings = [
        replace(reading, description=_apply_options(request, graph, reading.description))
        for reading in possible_readings(graph.graph, source, labels, nms)
    ]
    proof = Judge(source, readings[0].description, request.check).choose(readings)
    description = proof.evidence.reading.description
    return _paired(_convert(graph, description), source, description), proof


def _apply_options(request: ExportRequest, graph: onnx.ModelProto, description: Description) -> Description:
    if request.size:
        shape = stated_shape(image_input(graph.graph, description.tensors, description.states))
        if not description.size_step and all(shape[-3:-1] if description.tensors.channels_last else shape[-2:]):
            raise InputError("--size cannot change a model that was exported for one size")
        description = Description.model_validate(dict(description) | {"size": request.size, "unscaled": False})
    return request.apply_overrides(description)


def _convert(graph: onnx.ModelProto, description: Description) -> Model:
    return Model.from_graph(simplify(lower_opset(adapt(graph, description))), description.spec())


def _paired(model: Model, source: SourceRunner, description: Description) -> ImportedModel:
    """Return the model with a function that runs its source."""

    def detect(image: np.ndarray, earlier: np.ndarray, limits: Limits) -> np.ndarray:
        heads = source.heads(description, image, earlier)
        return detection_nms(*heads, limits, sized_head(description.head, (image.shape[3], image.shape[2]), heads))[0]

    return ImportedModel(model, detect)


def _zero_score_threshold(model: onnx.ModelProto) -> onnx.ModelProto:
    """Make a YOLO with NMS inside report faint detections too, so that the test frames give it some."""
    stored = constants(model.graph)
    for node in model.graph.node:
        if node.op_type == "Greater" and (threshold := stored.get(node.input[1])):
            threshold.CopyFrom(numpy_helper.from_array(np.zeros_like(numpy_helper.to_array(threshold)), threshold.name))
    return model
