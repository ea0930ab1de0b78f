"""Import a YOLO's ONNX file, or any other that a TOML file describes."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from drone_edge.core.errors import InputError
from drone_edge.export.request import Imported, Request
from drone_edge.export.simplify import simplified
from drone_edge.files import read_toml
from drone_edge.inference.cpu.backend import open_session
from drone_edge.model.adapt import adapt, check_width, image_input, score_columns
from drone_edge.model.description import Description, Part
from drone_edge.model.file import METADATA_KEY, Model, parse_onnx
from drone_edge.model.graph import define_feature_diff
from drone_edge.model.yolo import describe_yolo, is_yolo, stored_constant
from drone_edge.plugins.detection_nms import detection_nms
from drone_edge.plugins.head import Limits, SizedHead


def import_onnx(request: Request) -> Imported:
    request.refuse("an ONNX file", "config", "anchor_sizes", "aspect_ratios", "temporal", "norm_eps")
    graph = parse_onnx(request.source)
    define_feature_diff(graph)
    if any(entry.key == METADATA_KEY for entry in graph.metadata_props):
        raise InputError("it is already a model file; export its source again")
    source = _Source(graph)
    if request.describe:
        fields = read_toml(request.describe) | ({"labels": request.labels} if request.labels else {})
        description = Description.model_validate(fields)
    elif is_yolo(graph) or request.arch:
        description = describe_yolo(graph, request.labels or ())
    else:
        raise InputError("its layout is unknown; give --arch yolo for a YOLO, or describe it with --describe")
    has_lost_its_tail = description.tensors.scores.output not in source.outputs
    if has_lost_its_tail:
        request.refuse("a model with NMS inside; export it without", "top_k", "iou", "max_detections")
        source = _Source(_unfiltered(parse_onnx(request.source)))
    if request.size:
        if not description.size_step:
            raise InputError("--size cannot change a model that was exported for one size")
        description = Description.model_validate(dict(description) | {"size": request.size, "unscaled": False})
    description = request.applied_to(description)
    model = Model.from_graph(simplified(adapt(graph, description)), description.spec())

    def detect(image: np.ndarray, earlier: np.ndarray, limits: Limits) -> np.ndarray:
        outputs = source.run(description, image, source.run(description, earlier, {}) if description.states else {})
        if has_lost_its_tail:
            rows = outputs[source.outputs[0]][0].astype(np.float32)
            return rows[rows[:, 4] > limits.threshold]
        return _decode(outputs, description, (image.shape[3], image.shape[2]), limits)

    return Imported(model, detect)


def _unfiltered(model: onnx.ModelProto) -> onnx.ModelProto:
    """A YOLO with NMS inside, made to report faint detections too, so that the test frames give it some."""
    for node in model.graph.node:
        if node.op_type == "Greater":
            threshold = stored_constant(model.graph, node.input[1])
            threshold.CopyFrom(numpy_helper.from_array(np.zeros_like(numpy_helper.to_array(threshold)), threshold.name))
    return model


class _Source:
    """The file as it came, run by ONNX Runtime."""

    def __init__(self, model: onnx.ModelProto) -> None:
        try:
            self._session = open_session(model.SerializeToString())
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise InputError(f"ONNX Runtime cannot load it: {error}") from None
        self._graph = onnx.GraphProto(input=model.graph.input)
        self._graph.initializer.extend(onnx.TensorProto(name=tensor.name) for tensor in model.graph.initializer)
        self.outputs = [tensor.name for tensor in model.graph.output]

    def run(self, description: Description, image: np.ndarray, earlier: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        size, wanted = (image.shape[3], image.shape[2]), image_input(self._graph, description)
        image = image.transpose(0, 2, 3, 1) if description.tensors.channels_last else image
        image = image.round() if wanted.type.tensor_type.elem_type == onnx.TensorProto.UINT8 else image
        feed = {wanted.name: image[0] if len(wanted.type.tensor_type.shape.dim) == 3 else image}
        feed |= {state.input: earlier.get(state.output, np.zeros(state.shape(size))) for state in description.states}
        types = {t.name: helper.tensor_dtype_to_np_dtype(t.type.tensor_type.elem_type) for t in self._graph.input}
        results = self._session.run(None, {name: array.astype(types[name]) for name, array in feed.items()})
        return dict(zip(self.outputs, results, strict=True))


def _decode(
    outputs: dict[str, np.ndarray], description: Description, size: tuple[int, int], limits: Limits
) -> np.ndarray:
    """Reads the outputs in NumPy, as a check on the nodes that `adapt` adds."""
    tensors = description.tensors
    check_width(outputs[tensors.scores.output].shape, description)

    def columns(part: Part, count: int) -> np.ndarray:
        array = outputs[part.output].astype(np.float32)
        array = array.swapaxes(-1, -2) if tensors.anchors_last and array.ndim > 1 else array
        return (array if part.column is None else array[..., part.column : part.column + count]).reshape(-1, count).T

    boxes = columns(tensors.boxes, 4)[[1, 0, 3, 2] if tensors.boxes.yx else slice(None)]
    boxes = boxes * np.array(size * 2, np.float32)[:, None] if tensors.boxes.relative else boxes
    scores = columns(tensors.scores, score_columns(description))
    if tensors.scores.softmax:
        scores = np.exp(scores - np.logaddexp.reduce(scores))
    scores = scores[int(tensors.scores.background) :] * (columns(tensors.objectness, 1) if tensors.objectness else 1)
    if tensors.classes:
        numbers = columns(tensors.classes, 1)
        if numbers.max(initial=0) >= len(description.labels):
            raise InputError(f"it reports class {numbers.max():.0f}, which has no label; the first label is class 0")
        scores = scores * (numbers == np.arange(len(description.labels))[:, None])
    return detection_nms(boxes, scores, limits, SizedHead(description.head, size, *scores.shape[::-1]))[0]
