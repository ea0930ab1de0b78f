"""Describe the DETRs whose files say how to read them: Ultralytics' RT-DETR, RF-DETR and Hugging Face's."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import onnx
from pydantic import BaseModel, Field, PositiveInt, ValidationError

from drone_edge.core.errors import InputError, describe
from drone_edge.files import read_text
from drone_edge.model.description import BoxSlice, Description, OutputSlice, ScoreSlice, TensorLayout, choose_labels
from drone_edge.model.graph import fed_inputs, metadata_of, stated_shape
from drone_edge.model.spec import Size
from drone_edge.plugins.head import MAX_DETECTIONS, Head
from drone_edge.plugins.preprocess import Normalisation

RF_DETR_KEY = "rfdetr_inference"
DETR_MIN_SCORE = 0.5
_UNNAMED = "N/A"  # as COCO's unused class ids are called
_SOFTMAX_TYPES = {"detr", "table-transformer", "yolos"}
_SIGMOID_TYPES = {"conditional_detr", "d_fine", "dab-detr", "deformable_detr", "rf_detr", "rt_detr", "rt_detr_v2"}

Settings = TypeVar("Settings", bound=BaseModel)
ClassNames = Annotated[dict[Annotated[int, Field(ge=0, lt=100_000)], str], Field(min_length=1)]


class _RfDetrMetadata(BaseModel):
    schema_version: Literal[1]
    task: Literal["detect", "segment"]
    input_shape: tuple[int, int, int, int]
    means: list[float]
    stds: list[float]
    class_id_to_name: ClassNames
    num_classes: int
    num_select: PositiveInt


class _HuggingFaceConfig(BaseModel):
    kind: str = Field(alias="model_type")
    id2label: ClassNames = {0: "LABEL_0", 1: "LABEL_1"}  # a default is left out of the file
    num_queries: PositiveInt = 300


class _HuggingFaceProcessor(BaseModel):
    size: dict[str, int | None] | int
    max_size: int = 1333
    do_rescale: bool = True
    rescale_factor: Annotated[float, Field(gt=0)] = 1 / 255
    do_normalize: bool = True
    image_mean: list[float] = [0.485, 0.456, 0.406]
    image_std: list[float] = [0.229, 0.224, 0.225]


def query_head(*, every_class: bool, limit: int = 300) -> Head:
    """Return the head of a DETR, whose queries each find another object, so that nothing is suppressed."""
    limit = min(limit, MAX_DETECTIONS)
    return Head("centre_size", every_class=every_class, logits=every_class, top_k=limit, iou=1, max_detections=limit)


def padded_black(normalisation: Normalisation) -> Normalisation:
    """Return the normalisation with black padding. A DETR takes grey for the image's end, and scales boxes to that."""
    return replace(normalisation, padding=(0.0,) * normalisation.channels)


def describe_rt_detr(model: onnx.ModelProto, labels: tuple[str, ...], size: Size) -> Description:
    """Return the description of Ultralytics' RT-DETR."""
    name = model.graph.output[0].name
    # Later releases end in rows of a box, a score and a class. With two classes, only the graph tells the forms apart.
    last_concat = next((node for node in reversed(model.graph.node) if node.op_type == "Concat"), None)
    has_class_column = last_concat is not None and len(last_concat.input) == 3
    tensors = TensorLayout(
        boxes=BoxSlice(output=name, column=0, relative=True),
        scores=ScoreSlice(output=name, column=4),
        classes=OutputSlice(output=name, column=5) if has_class_column else None,
    )
    return Description(labels=labels, size=size, stretched=True, head=query_head(every_class=False), tensors=tensors)


def describe_rf_detr(model: onnx.ModelProto, labels: Sequence[str]) -> Description:
    """Return the description of an RF-DETR, from its metadata."""
    metadata = _parse(_RfDetrMetadata, metadata_of(model)[RF_DETR_KEY], "its RF-DETR metadata")
    own_labels = _by_class_id(metadata.class_id_to_name)
    scores = ScoreSlice(output="labels", background="last" if len(own_labels) == metadata.num_classes else False)
    return Description(
        labels=choose_labels(labels, own_labels),
        normalisation=_normalisation(metadata.means, metadata.stds, 255),
        size=(metadata.input_shape[3], metadata.input_shape[2]),
        stretched=True,
        head=query_head(every_class=True, limit=metadata.num_select),
        min_score=DETR_MIN_SCORE,
        tensors=TensorLayout(boxes=BoxSlice(output="dets", relative=True), scores=scores),
    )


def describe_hugging_face(model: onnx.ModelProto, folder: Path, labels: Sequence[str]) -> Description | None:
    """Return a description from the settings that Optimum writes beside the file, or None if there are none."""
    inputs = {tensor.name: stated_shape(tensor) for tensor in fed_inputs(model.graph)}
    outputs = {tensor.name for tensor in model.graph.output}
    if folder.name == "onnx" and not (folder / "config.json").exists():  # as models on the Hub are laid out
        folder = folder.parent
    paths = folder / "config.json", folder / "preprocessor_config.json"
    if not ("pixel_values" in inputs and {"logits", "pred_boxes"} <= outputs and all(map(Path.is_file, paths))):
        return None
    config = _parse(_HuggingFaceConfig, read_text(paths[0]), str(paths[0]))
    if config.kind not in _SOFTMAX_TYPES | _SIGMOID_TYPES:
        return None
    processor = _parse(_HuggingFaceProcessor, read_text(paths[1]), str(paths[1]))
    is_softmax = config.kind in _SOFTMAX_TYPES
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0.0] * 3, [1.0] * 3)
    return Description(
        labels=choose_labels(labels, _by_class_id(config.id2label)),
        normalisation=_normalisation(mean, std, 1 / processor.rescale_factor if processor.do_rescale else 1),
        centred=False,
        head=query_head(every_class=not is_softmax, limit=config.num_queries),
        min_score=DETR_MIN_SCORE,
        tensors=TensorLayout(
            boxes=BoxSlice(output="pred_boxes", relative=True),
            scores=ScoreSlice(output="logits", softmax=is_softmax, background="last" if is_softmax else False),
            mask_input="pixel_mask" if "pixel_mask" in inputs else None,
        ),
        **_size_fields(processor, inputs["pixel_values"]),
    )


def _size_fields(processor: _HuggingFaceProcessor, input_shape: list[int]) -> dict[str, Any]:
    """Return how the processor sizes a frame: it stretches it to one size, or scales it to fit a box."""
    size = processor.size
    if isinstance(size, int):
        size = {"shortest_edge": size, "longest_edge": processor.max_size}
    is_stretched = bool(size.get("height"))
    if len(input_shape) == 4 and all(input_shape[2:]):
        return {"size": (input_shape[3], input_shape[2]), "stretched": is_stretched}
    if is_stretched:
        return {"size": (size.get("width"), size["height"]), "stretched": True}
    if size.get("max_height"):
        return {"size": (size.get("max_width"), size["max_height"])}
    return {"size": (size.get("longest_edge") or processor.max_size, size.get("shortest_edge")), "size_step": 1}


def _parse(kind: type[Settings], text: str, what: str) -> Settings:
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        raise InputError(f"{what} cannot be used: {describe(error)}") from None


def _by_class_id(names: dict[int, str]) -> list[str]:
    return [names.get(class_id, _UNNAMED) for class_id in range(max(names) + 1)]


def _normalisation(mean: list[float], std: list[float], levels_per_unit: float) -> Normalisation:
    mean_levels, std_levels = (tuple(round(value * levels_per_unit, 6) for value in each) for each in (mean, std))
    try:
        return padded_black(Normalisation("grey" if len(mean) == 1 else "rgb", mean_levels, std_levels, mean_levels))
    except ValueError as error:
        raise InputError(f"its normalisation cannot be used: {error}") from None
