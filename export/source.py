"""Run a source's ONNX graph as it is, and decode its outputs in NumPy."""

import hashlib
import logging
from collections.abc import Sequence

import numpy as np
import onnx
from onnxruntime import InferenceSession

from drone_edge.core.errors import InputError
from drone_edge.inference.backend import Heads
from drone_edge.inference.cpu.backend import open_session
from drone_edge.model.adapt import check_column_count, image_input, score_columns
from drone_edge.model.batch import fixed_batch
from drone_edge.model.description import Description, InputLayout, OutputSlice
from drone_edge.model.graph import element_type, fed_inputs, stated_shape
from drone_edge.model.opset import lower_opset, needs_lowering
from drone_edge.model.spec import Size, State
from drone_edge.plugins.head import Head, SizedHead

log = logging.getLogger(__name__)

Outputs = dict[str, np.ndarray]
_CACHED_RUNS = 16  # readings that differ only in their outputs' layout share runs


class SourceRunner:
    """Runs a graph with ONNX Runtime, on NCHW images."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._session = _open(model)
        self._graph = onnx.GraphProto(input=fed_inputs(model.graph))
        self._batch = fixed_batch(model.graph)
        self._cache: dict[bytes, Outputs] = {}
        self.outputs = [tensor.name for tensor in model.graph.output]

    def heads(self, description: Description, image: np.ndarray, earlier: np.ndarray) -> Heads:
        """Return the boxes and scores that a model file with this description would give."""
        key = hashlib.sha256(image.tobytes() + earlier.tobytes()).digest()
        if key not in self._cache:
            states = description.states
            earlier_outputs = self.run(description.tensors, earlier, states) if states else None
            self._cache[key] = self.run(description.tensors, image, states, earlier_outputs)
        outputs = self._cache[key]
        if len(self._cache) > _CACHED_RUNS:
            del self._cache[next(iter(self._cache))]
        return _decode(outputs, description, (image.shape[3], image.shape[2]))

    def run(
        self, layout: InputLayout, image: np.ndarray, states: Sequence[State] = (), earlier: Outputs | None = None
    ) -> Outputs:
        """Return the outputs by name. `earlier` holds the outputs for an earlier frame."""
        size = (image.shape[3], image.shape[2])
        inputs = {tensor.name: tensor for tensor in self._graph.input}
        image_info = image_input(self._graph, layout, states)
        image = image.transpose(0, 2, 3, 1) if layout.channels_last else image
        image = image.round() if element_type(image_info) == np.uint8 else image
        feed = {image_info.name: image[0] if len(stated_shape(image_info)) == 3 else image}
        feed |= {state.input: earlier[state.output] if earlier else np.zeros(state.shape(size)) for state in states}
        if layout.size_input:
            feed[layout.size_input] = np.array([size])
        if layout.mask_input:
            stated = stated_shape(inputs[layout.mask_input])[1:]
            feed[layout.mask_input] = np.ones((1, *(stated if all(stated) else size[::-1])))
        feed = {name: array.astype(element_type(inputs[name])).repeat(self._batch, 0) for name, array in feed.items()}
        try:
            results = self._session.run(None, feed)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise InputError(f"it cannot run at {size[0]}x{size[1]}: {' '.join(str(error).split())}") from None
        if self._batch > 1:
            results = [array[:1] if len(array) == self._batch else array for array in results]
        return dict(zip(self.outputs, results, strict=True))


def sized_head(head: Head, size: Size, heads: Heads) -> SizedHead:
    """Return the head for these outputs, or raise `InputError` if they do not fit it."""
    boxes, scores = heads
    try:
        return SizedHead.of_outputs(head, size, (1, *boxes.shape), (1, *scores.shape))
    except ValueError as error:
        raise InputError(str(error)) from None


def _open(model: onnx.ModelProto) -> InferenceSession:
    """Open the source unchanged, or lowered if it is too new for this ONNX Runtime."""
    try:
        return open_session(model.SerializeToString())
    except MemoryError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no other base
        if not needs_lowering(model):
            raise InputError(f"ONNX Runtime cannot load it: {error}") from None
    session = _open(lower_opset(model))
    log.warning("ONNX Runtime cannot load the source as it is, so the export is compared with a lowered copy of it")
    return session


def _decode(outputs: Outputs, description: Description, size: Size) -> Heads:
    """Do in NumPy what the nodes from `adapt` do, so that each is a check on the other."""
    tensors = description.tensors
    check_column_count(outputs[tensors.scores.output].shape, description)

    def columns(part: OutputSlice, count: int) -> np.ndarray:
        array = outputs[part.output].astype(np.float32)
        array = array.swapaxes(-1, -2) if tensors.anchors_last and array.ndim > 1 else array
        if part.column is not None and part.column + count > array.shape[-1]:
            raise InputError(f"its output {part.output} has only {array.shape[-1]} columns")
        if part.column is None and array.size % count:
            raise InputError(f"its output {part.output} is {array.shape}, which does not hold {count} columns")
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
        scores = scores[tensors.scores.first_class :][: len(description.labels)]
    factors = [columns(part, 1) for part in (tensors.objectness, tensors.classes) if part]
    if any(factor.shape[1] != scores.shape[1] for factor in factors):
        raise InputError("its scores, objectness and classes are not of one length")
    if tensors.objectness:
        scores = scores * factors[0]
    if tensors.classes:
        scores = np.where(_is_class(factors[-1], len(description.labels)), scores, 0)
    return boxes, scores


def _is_class(class_ids: np.ndarray, classes: int) -> np.ndarray:
    """Return whether each row has each class, shaped (classes, rows)."""
    if (class_ids % 1 > 0).any():
        raise InputError("what is described as its classes holds fractions")
    if class_ids.max(initial=0) >= classes:
        raise InputError(f"it reports class {class_ids.max():.0f}, which has no label; the first label is class 0")
    return class_ids == np.arange(classes)[:, None]
