"""Choices and limits that users meet. Kept apart, so that the command line lists them without loading anything."""

from enum import Enum

DEFAULT_BROKER = "mqtt://localhost:1883"
MAX_SIDE_PX = 8192


class Scan(str, Enum):
    AUTO = "auto"
    WHOLE = "whole"
    TILES = "tiles"
    FOCUS = "focus"


class Device(str, Enum):
    AUTO = "auto"
    GPU = "gpu"
    CPU = "cpu"


class Sensitivity(str, Enum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


class Arch(str, Enum):
    RETINANET = "retinanet"
    MDDPE = "mddpe"
    YOLO = "yolo"


class Temporal(str, Enum):
    PYRAMID = "pyramid"
    MEAN_RES3 = "mean-res3"
    CONCAT_RES3 = "concat-res3"
    CONCAT_RES4 = "concat-res4"


class SetFormat(str, Enum):
    COCO = "coco"
    YOLO = "yolo"


class Recipe(str, Enum):
    BLENDING = "blending"
    BLURRING = "blurring"
    GEOMETRIC = "geometric"
    GRID_3X4 = "grid-3x4"
    GRID_3X5 = "grid-3x5"
    GRID_BLURRED = "grid-blurred"
    GRID_MIXED = "grid-mixed"
    MDDPE = "mddpe"


class Method(str, Enum):
    MIN_MAX = "minmax"
    PERCENTILE = "percentile"
    ENTROPY = "entropy"


class Reduced(str, Enum):
    FP16 = "fp16"
    INT8 = "int8"
