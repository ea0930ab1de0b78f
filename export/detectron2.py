"""Read Detectron2's RetinaNet configs and weight names, without Detectron2."""

import ast
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, Field, PositiveFloat, ValidationError

from drone_edge.core.errors import InputError, describe
from drone_edge.export.checkpoint import Weights
from drone_edge.files import read_text
from drone_edge.plugins.head import Head, Level
from drone_edge.plugins.preprocess import Normalisation

_MAX_BASES = 10
# The one expression in Detectron2's own RetinaNet configs, without its spaces.
_THREE_OCTAVE_STEPS = re.compile(r"\[\[x,x\*2\*\*\(1\.0/3\),x\*2\*\*\(2\.0/3\)\]forxin(\[[0-9.,]+\])\]")
_NOT_WEIGHTS = ("pixel_mean", "pixel_std", "anchor_generator.", "loss_normalizer")

# YAML has no tuples, so configs write them as text.
_Tuple = BeforeValidator(lambda value: ast.literal_eval(value) if isinstance(value, str) else value)
_Table = Annotated[list[list[PositiveFloat]], _Tuple]
_Triple = Annotated[tuple[float, float, float], _Tuple]


def _key(path: str, default: object) -> Any:
    return Field(default=default, validation_alias=path)


class Detectron2Config(BaseModel):
    """The settings that inference depends on, with Detectron2's defaults. A `Literal` lists all that we support."""

    architecture: Literal["RetinaNet"] = Field(validation_alias="MODEL.META_ARCHITECTURE")
    fusion: Literal["sum"] = _key("MODEL.FPN.FUSE_TYPE", "sum")
    dilation: Literal[1] = _key("MODEL.RESNETS.RES5_DILATION", 1)
    stride_in_1x1: bool = _key("MODEL.RESNETS.STRIDE_IN_1X1", True)
    colours: Literal["BGR", "RGB"] = _key("INPUT.FORMAT", "BGR")
    mean: _Triple = _key("MODEL.PIXEL_MEAN", (103.53, 116.28, 123.675))
    std: _Triple = _key("MODEL.PIXEL_STD", (1.0, 1.0, 1.0))
    short_side: int = _key("INPUT.MIN_SIZE_TEST", 800)
    long_side: int = _key("INPUT.MAX_SIZE_TEST", 1333)
    features: Annotated[list[Annotated[str, Field(pattern="^p[2-7]$")]], _Tuple] = _key(
        "MODEL.RETINANET.IN_FEATURES", ["p3", "p4", "p5", "p6", "p7"]
    )
    anchor_sizes: _Table = _key("MODEL.ANCHOR_GENERATOR.SIZES", [[32, 64, 128, 256, 512]])
    aspect_ratios: _Table = _key("MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS", [[0.5, 1.0, 2.0]])
    anchor_offset: float = _key("MODEL.ANCHOR_GENERATOR.OFFSET", 0.0)
    delta_weights: Annotated[tuple[float, float, float, float], _Tuple] = _key(
        "MODEL.RETINANET.BBOX_REG_WEIGHTS", (1.0, 1.0, 1.0, 1.0)
    )
    min_score: float = _key("MODEL.RETINANET.SCORE_THRESH_TEST", 0.05)
    top_k: int = _key("MODEL.RETINANET.TOPK_CANDIDATES_TEST", 1000)
    iou: float = _key("MODEL.RETINANET.NMS_THRESH_TEST", 0.5)
    max_detections: int = _key("TEST.DETECTIONS_PER_IMAGE", 100)

    @property
    def levels(self) -> tuple[int, ...]:
        """The pyramid levels that the head reads, such as 3 for P3."""
        return tuple(int(name[1]) for name in self.features)

    def level(self, stride: int, sizes: Sequence[float], ratios: Sequence[float]) -> Level:
        """Return one pyramid level's anchors, in Detectron2's order."""
        centre = self.anchor_offset * stride
        half_sizes = [(size / math.sqrt(ratio) / 2, size * math.sqrt(ratio) / 2) for size in sizes for ratio in ratios]
        return Level(stride, tuple((centre - x, centre - y, centre + x, centre + y) for x, y in half_sizes))

    def spec_fields(self, head: Head) -> dict[str, Any]:
        """Return the fields of `ModelSpec` that the config sets. `head` gains the config's settings."""
        colours: Literal["bgr", "rgb"] = "bgr" if self.colours == "BGR" else "rgb"
        fields = {
            "normalisation": Normalisation(colours, self.mean, self.std, padding=self.mean),
            "head": replace(head, **self.model_dump(include={"delta_weights", "top_k", "iou", "max_detections"})),
            "min_score": self.min_score,
        }
        if not self.short_side:  # Detectron2 then leaves frames unscaled
            return fields
        return fields | {"size": (self.long_side, min(self.short_side, self.long_side)), "unscaled": False}


class _ConfigLoader(yaml.SafeLoader):
    """A YAML loader that reads Detectron2's Python tags without running any code."""


def _sequence(loader: _ConfigLoader, node: yaml.SequenceNode) -> list[Any]:
    return loader.construct_sequence(node)


def _anchor_expression(loader: _ConfigLoader, node: yaml.SequenceNode) -> list[list[float]]:
    match = _THREE_OCTAVE_STEPS.fullmatch("".join(loader.construct_sequence(node)[0].split()))
    if not match:
        raise ValueError("it holds Python code; write the values out, or use the config.yaml that training saved")
    return [[size * 2 ** (step / 3) for step in range(3)] for size in ast.literal_eval(match[1])]


_ConfigLoader.add_constructor("tag:yaml.org,2002:python/object/apply:eval", _anchor_expression)
_ConfigLoader.add_constructor("tag:yaml.org,2002:python/tuple", _sequence)


def read_config(path: Path) -> Detectron2Config:
    """Read a config, and the `_BASE_` files that it inherits from."""
    settings: dict[str, Any] = {}
    try:
        for _ in range(_MAX_BASES):
            layer = _flatten(yaml.load(read_text(path), _ConfigLoader))
            settings = layer | settings
            if "_BASE_" not in layer:
                return Detectron2Config.model_validate(settings)
            path = path.parent / layer["_BASE_"]
        raise ValueError("its _BASE_ files form a loop")
    except ValidationError as error:
        raise InputError(f"cannot use {path}: {describe(error)}") from None
    except (yaml.YAMLError, ValueError, SyntaxError) as error:
        raise InputError(f"cannot use {path}: {' '.join(str(error).split())}") from None


def _flatten(tree: object, prefix: str = "", depth: int = 3) -> dict[str, Any]:
    """Turn nested tables into one, with keys such as `MODEL.FPN.FUSE_TYPE`."""
    if not isinstance(tree, dict) or not depth:
        return {prefix.removesuffix("."): tree}
    return {
        key: value
        for name, branch in tree.items()
        for key, value in _flatten(branch, f"{prefix}{name}.", depth - 1).items()
    }


def is_detectron2(weights: Weights) -> bool:
    """Return whether the weights have Detectron2's names."""
    return any(name.startswith("backbone.bottom_up.") for name in weights)


def to_torchvision_names(weights: Weights) -> Weights:
    """Return the weights under torchvision's names, without the entries that are not weights."""
    first_level = 2 if "backbone.fpn_lateral2.weight" in weights else 3
    layers_per_conv = 3 if "head.cls_subnet.1.weight" in weights else 2  # with a norm, and the ReLU
    branches = {"cls": "classification", "bbox": "regression"}
    rules: dict[str, Any] = {
        r"bottom_up\.stem\.": "body.",
        r"bottom_up\.res(\d)": lambda m: f"body.layer{int(m[1]) - 1}",
        r"conv(\d)\.norm": r"bn\1",
        r"shortcut\.norm": "downsample.1",
        r"shortcut": "downsample.0",
        r"fpn_lateral(\d)": lambda m: f"fpn.inner_blocks.{int(m[1]) - first_level}.0",
        r"fpn_output(\d)": lambda m: f"fpn.layer_blocks.{int(m[1]) - first_level}.0",
        r"top_block": "fpn.extra_blocks",
        r"(cls|bbox)_subnet\.(\d+)": lambda m: "{}_head.conv.{}.{}".format(
            branches[m[1]], *divmod(int(m[2]), layers_per_conv)
        ),
        r"cls_score": "classification_head.cls_logits",
        r"bbox_pred": "regression_head.bbox_reg",
    }

    def rename(name: str) -> str:
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        return name

    return {rename(name): tensor for name, tensor in weights.items() if not name.startswith(_NOT_WEIGHTS)}
