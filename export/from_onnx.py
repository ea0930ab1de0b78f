"""Import a YOLO's ONNX file, or any other that a TOML file describes."""

import logging

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import InferenceSession

from drone_edge.core.errors import InputError
from drone_edge.export.request import ExportRequest, ImportedModel
from drone_edge.export.simplify import simplify
from drone_edge.files import read_toml
from drone_edge.inference.cpu.backend import open_session
from drone_edge.model.adapt import adapt, check_column_count, image_input, score_columns
from drone_edge.model.description import Description, OutputSlice
from drone_edge.model.file import METADATA_KEY, Model, parse_onnx
from drone_edge.model.graph import define_feature_diff
from drone_edge.model.opset import lower_opset, needs_lowering
from drone_edge.model.yolo import describe_yolo, is_yolo, stored_constant
from drone_edge.plugins.detection_nms import detection_nms
from drone_edge.plugins.head import Limits, SizedHead

log = logging.getLogger(__name__)


def import_onnx(request: ExportRequest) -> ImportedModel:
    """Give an ONNX file the inputs, outputs and metadata of a model file."""
    request.reject_options("an ONNX file", "config", "anchor_sizes", "aspect_ratios", "temporal", "norm_eps")
    graph = parse_onnx(request.source)
    define_feature_diff(graph)
    if any(entry.key == METADATA_KEY for entry in graph.metadata_props):
        raise InputError("it is already a model file; export its source again")
    source = _SourceRunner(graph)
    if request.describe:
        fields = read_toml(request.describe) | ({"labels": request.labels} if request.labels else {})
        description = Description.model_validate(fields)
    elif is_yolo(graph) or request.arch:
        description = describe_yolo(graph, request.labels or ())
    else:
        raise InputError("its layout is unknown; give --arch yolo for a YOLO, or describe it with --describe")
    is_nms_removed = description.tensors.scores.output not in source.outputs
    if is_nms_removed:
        request.reject_options("a model with NMS inside; export it without", "top_k", "iou", "max_detections")
        source = _SourceRunner(_zero_score_threshold(parse_onnx(request.source)))
    if request.size:
        if not description.size_step:
            raise InputError("--size cannot change a model that was exported for one size")
        description = Description.model_validate(dict(description) | {"size": request.size, "unscaled": False})
    description = request.apply_overrides(description)
    model = Model.from_graph(simplify(lower_opset(adapt(graph, description))), description.spec())

    def detect(image: np.ndarray, earlier: np.ndarray, limits: Limits) -> np.ndarray:
        earlier_outputs = source.run(description, earlier, {}) if description.states else {}
        outputs = source.run(description, image, earlier_outputs)
        if is_nms_removed:
            rows = outputs[source.outputs[0]][0].astype(np.float32)
            return rows[rows[:, 4] > limits.threshold]
        return _decode(outputs, description, (image.shape[3], image.shape[2]), limits)

    return ImportedModel(model, detect)


def _zero_score_threshold(model: onnx.ModelProto) -> onnx.ModelProto:
    """Make a YOLO with NMS inside report faint detections too, so that the test frames give it some."""
    for node in model.graph.node:
        if node.op_type == "Greater":
            threshold = stored_constant(model.graph, node.input[1])
            threshold.CopyFrom(numpy_helper.from_array(np.zeros_like(numpy_helper.to_array(threshold)), threshold.name))
    return model


def _open_source(model: onnx.ModelProto) -> InferenceSession:
    """Open the source unchanged, or lowered if it is too new for this ONNX Runtime."""
    try:
        return open_session(model.SerializeToString())
    except Exception as error:  # ONNX Runtime's errors share no other base
        if not needs_lowering(model):
            raise InputError(f"ONNX Runtime cannot load it: {error}") from None
    session = _open_source(lower_opset(model))
    log.warning("ONNX Runtime cannot load the source as it is, so the export is compared with a lowered copy of it")
    return session


class _SourceRunner:
    """Runs the source file with ONNX Runtime."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._session = _open_source(model)
        self._graph = onnx.GraphProto(input=model.graph.input)
        self._graph.initializer.extend(onnx.TensorProto(name=tensor.name) for tensor in model.graph.initializer)
        self.outputs = [tensor.name for tensor in model.graph.output]

    def run(self, description: Description, image: np.ndarray, earlier: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the outputs by name. `earlier` holds the outputs for an earlier frame, or is empty."""
        size = (image.shape[3], image.shape[2])
        image_info = image_input(self._graph, description)
        image = image.transpose(0, 2, 3, 1) if description.tensors.channels_last else image
        image = image.round() if image_info.type.tensor_type.elem_type == onnx.TensorProto.UINT8 else image
        feed = {image_info.name: image[0] if len(image_info.type.tensor_type.shape.dim) == 3 else image}
        feed |= {state.input: earlier.get(state.output, np.zeros(state.shape(size))) for state in description.states}
        types = {
            tensor.name: helper.tensor_dtype_to_np_dtype(tensor.type.tensor_type.elem_type)
            for tensor in self._graph.input
        }
        results = self._session.run(None, {name: array.astype(types[name]) for name, array in feed.items()})
        return dict(zip(self.outputs, results, strict=True))


def _decode(
    outputs: dict[str, np.ndarray], description: Description, size: tuple[int, int], limits: Limits
) -> np.ndarray:
    """Decode the source's outputs in NumPy, as a check on the nodes that `adapt` adds."""
    tensors = description.tensors
    check_column_count(outputs[tensors.scores.output].shape, description)

    def columns(part: OutputSlice, count: int) -> np.ndarray:
        array = outputs[part.output].astype(np.float32)
        array = array.swapaxes(-1, -2) if tensors.anchors_last and array.ndim > 1 else array
        return (array if part.column is None else array[..., part.column : part.column + count]).reshape(-1, count).T

    boxes = columns(tensors.boxes, 4)
    if tensors.boxes.yx:
        boxes = boxes[[1, 0, 3, 2]]
    if tensors.boxes.relative:
        boxes = boxes * np.array(size * 2, np.float32)[:, None]
    scores = columns(tensors.scores, score_columns(description))
    if tensors.scores.softmax:
        scores = np.exp(scores - np.logaddexp.reduce(scores))
    if tensors.scores.background:
        scores = scores[1:]
    scores = scores * (columns(tensors.objectness, 1) if tensors.objectness else 1)
    if tensors.classes:
        class_ids = columns(tensors.classes, 1)
        if class_ids.max(initial=0) >= len(description.labels):
            raise InputError(f"it reports class {class_ids.max():.0f}, which has no label; the first label is class 0")
        scores = scores * (class_ids == np.arange(len(description.labels))[:, None])
    return detection_nms(boxes, scores, limits, SizedHead(description.head, size, *scores.shape[::-1]))[0]
