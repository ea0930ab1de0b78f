"""Right descriptions of some files from `families`, and mistakes to seed in them."""

from typing import NamedTuple

IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
LEVELS = {"std": [1, 1, 1]}


def anchors(width=1.0, height=1.0, middle=0.0, strides=(8, 16, 32)):
    """Return YOLOX's anchors, or others. Sizes and the middle are in cells."""
    box = middle - width / 2, middle - height / 2, middle + width / 2, middle + height / 2
    return [{"stride": stride, "anchors": [[side * stride for side in box]]} for stride in strides]


def _columns(output, **columns):
    return {name: {"output": output, "column": column} for name, column in columns.items()}


def description(family, changes=None, side=256, labels=("drone", "bird")):
    """Return the family's description. `changes` replaces values by their dotted keys, and None removes one."""
    fields = {
        "yolox": {
            "normalisation": {"colours": "bgr", **LEVELS},
            "head": {"coding": "deltas", "levels": anchors()},
            "tensors": _columns("output", boxes=0, objectness=4, scores=5),
        },
        "yolov8": {
            "head": {"coding": "centre_size"},
            "tensors": {"anchors_last": True, **_columns("output0", boxes=0, scores=4)},
        },
        "deepstream": {"head": {"coding": "corners"}, "tensors": _columns("output", boxes=0, scores=4, classes=5)},
        "detr": {
            "normalisation": dict(IMAGENET),
            "head": {"coding": "centre_size"},
            "tensors": {
                "boxes": {"output": "pred_boxes", "relative": True},
                "scores": {"output": "logits", "softmax": True, "background": "last"},
            },
        },
    }[family] | {"labels": list(labels), "size": [side, side]}
    for key, value in (changes or {}).items():
        *parents, name = key.split(".")
        table = fields
        for parent in parents:
            table = table[parent]
        if value is None:
            del table[name]
        else:
            table[name] = value
    return fields


class Mistake(NamedTuple):
    name: str
    family: str
    changes: dict


MISTAKES = [
    Mistake("corners for centres", "yolov8", {"head.coding": "corners"}),
    Mistake("centres for corners", "deepstream", {"head.coding": "centre_size"}),
    Mistake("y before x", "yolov8", {"tensors.boxes.yx": True}),
    Mistake("pixels taken for fractions", "yolov8", {"tensors.boxes.relative": True}),
    Mistake("fractions taken for pixels", "detr", {"tensors.boxes.relative": False}),
    Mistake("boxes a column late", "deepstream", {"tensors.boxes.column": 1}),
    Mistake("scores before boxes", "yolov8", {"tensors.scores.column": 0, "tensors.boxes.column": 2}),
    Mistake("score and class swapped", "deepstream", {"tensors.scores.column": 5, "tensors.classes.column": 4}),
    Mistake("a second sigmoid", "yolov8", {"head.logits": True}),
    Mistake("no softmax", "detr", {"tensors.scores.softmax": False}),
    Mistake("background first", "detr", {"tensors.scores.background": True}),
    Mistake("rows for columns", "yolov8", {"tensors.anchors_last": False}),
    Mistake("BGR for RGB", "yolov8", {"normalisation": {"colours": "bgr"}}),
    Mistake("RGB for BGR", "yolox", {"normalisation": LEVELS}),
    Mistake("not divided by 255", "yolov8", {"normalisation": LEVELS}),
    Mistake("divided by 255", "yolox", {"normalisation": {"colours": "bgr"}}),
    Mistake("ImageNet's mean added", "deepstream", {"normalisation": IMAGENET}),
    Mistake("ImageNet's mean left out", "detr", {"normalisation": {}}),
    Mistake("offsets taken for pixels", "yolox", {"head.coding": "centre_size", "head.levels": None}),
    Mistake("anchors twice too large", "yolox", {"head.levels": anchors(2, 2)}),
    Mistake("anchors half the size", "yolox", {"head.levels": anchors(0.5, 0.5)}),
    Mistake("anchors too wide", "yolox", {"head.levels": anchors(1.5, 0.67)}),
    Mistake("anchors off their cells", "yolox", {"head.levels": anchors(middle=1)}),
    Mistake("levels in reverse", "yolox", {"head.levels": anchors(strides=(32, 16, 8))}),
    Mistake("SSD's variances", "yolox", {"head.delta_weights": [10, 10, 5, 5]}),
]
