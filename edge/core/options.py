"""Choices and limits for users. This module imports nothing heavy, so that `--help` can list them at once."""

from enum import Enum

DEFAULT_BROKER = "mqtt://localhost:1883"
VIEW_CLIPS_MB = 2000  # the default of clips_mb when a centre may view clips
MAX_SIDE_PX = 8192
MASK_GRID = (96, 54)  # the columns and rows in which a node tells the centre of its masks
UNIDENTIFIED = "unidentified"  # the label of something that flies, and that the verifier cannot name


class Scan(str, Enum):
    """How a frame is divided into model inputs."""

    AUTO = "auto"
    WHOLE = "whole"
    TILES = "tiles"
    FOCUS = "focus"


class Device(str, Enum):
    """Where the model runs."""

    AUTO = "auto"
    GPU = "gpu"
    CPU = "cpu"


class Sensitivity(str, Enum):
    """How little evidence is enough for an alert."""

    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


class Switch(str, Enum):
    """Whether a part is used."""

    ON = "on"
    OFF = "off"


class Arch(str, Enum):
    """The architecture of a model to export."""

    RETINANET = "retinanet"
    MDDPE = "mddpe"
    YOLO = "yolo"


class TemporalFusion(str, Enum):
    """Where and how a model joins a frame's features with an earlier frame's."""

    PYRAMID = "pyramid"
    MEAN_RES3 = "mean-res3"
    CONCAT_RES3 = "concat-res3"
    CONCAT_RES4 = "concat-res4"


class DatasetFormat(str, Enum):
    """The label format of a data set."""

    COCO = "coco"
    YOLO = "yolo"


class Recipe(str, Enum):
    """A named set of augmentations."""

    BLENDING = "blending"
    BLURRING = "blurring"
    GEOMETRIC = "geometric"
    GRID_3X4 = "grid-3x4"
    GRID_3X5 = "grid-3x5"
    GRID_BLURRED = "grid-blurred"
    GRID_MIXED = "grid-mixed"
    MDDPE = "mddpe"


class CalibrationMethod(str, Enum):
    """How INT8 calibration chooses the range of an activation."""

    MIN_MAX = "minmax"
    PERCENTILE = "percentile"
    ENTROPY = "entropy"


class ReducedPrecision(str, Enum):
    """A precision below FP32."""

    FP16 = "fp16"
    INT8 = "int8"


class Remote(str, Enum):
    """What a node does for the network, besides sending its alerts again."""

    OFF = "off"
    VIEW = "view"
    SETUP = "setup"
