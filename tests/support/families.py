"""Stand-ins for each family's ONNX file: a detector that works, behind that family's inputs and outputs."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn
from torch.nn import functional
from torchvision.ops import batched_nms, box_convert

SIDE = 256
LABELS = "drone,bird"
COLOURS = ((45, 48, 56), (200, 40, 30))  # of each class. The first is that of the generated silhouettes
OBJECTS = ((41, 50, 65, 64, 0), (150, 37, 166, 63, 1), (117, 170, 147, 188, 0))  # x1, y1, x2, y2, class
IMAGENET = torch.tensor([(123.675, 116.28, 103.53), (58.395, 57.12, 57.375)])[..., None, None]
# From what a family's network is given, to RGB over 255.
INPUTS = {
    "rgb": lambda image: image,
    "bgr levels": lambda image: image[:, [2, 1, 0]] / 255,
    "imagenet": lambda image: (image * IMAGENET[1] + IMAGENET[0]) / 255,
}


def picture(objects=OBJECTS, size=(SIDE, SIDE)):
    """Return rectangles on a blue sky."""
    image = Image.new("RGB", size, (130, 170, 220))
    for x1, y1, x2, y2, class_id in objects:
        ImageDraw.Draw(image).rectangle((x1, y1, x2 - 1, y2 - 1), COLOURS[class_id])
    return np.asarray(image)


def cells(side, strides=(8, 16, 32)):
    """Return the column, the row and the stride of each cell, in the order of YOLOX and Ultralytics."""
    found = [(x, y, stride) for stride in strides for y in range(side // stride) for x in range(side // stride)]
    return torch.tensor(found, dtype=torch.float32)


class BlobDetector(nn.Module):
    """Finds lone blobs of `COLOURS`, up to 40 px wide, from their moments. It is laid out as Ultralytics' networks."""

    def __init__(self, classes=2):
        super().__init__()
        # Each class must pass two tests: dark and bluish, or dark and reddish.
        weights = torch.tensor([(0, -6, 0), (0, -50, 50), (0, -6, 0), (5, 0, -5)], dtype=torch.float32)
        self.tests = nn.Conv2d(3, 2 * classes, 1)
        self.tests.weight.data = weights[: 2 * classes, :, None, None]
        self.tests.bias.data = torch.tensor([2.4, 0, 2.4, -1])[: 2 * classes]
        places = torch.arange(SIDE) + 0.5
        y, x = torch.meshgrid(places, places, indexing="ij")
        self.register_buffer("powers", torch.stack([x, y, x * x, y * y]))
        self.register_buffer("middles", ((cells(SIDE)[:, :2] + 0.5) * cells(SIDE)[:, 2:]).T.contiguous())

    def forward(self, image):
        passed = self.tests(image).clamp(0, 1)
        masks = passed[:, ::2] * passed[:, 1::2]
        mask = masks.sum(1, keepdim=True)
        sums = functional.avg_pool2d(torch.cat([mask, mask * self.powers, masks], 1), 8) * 64
        near, far = (functional.avg_pool2d(sums, side, 1, side // 2).flatten(2) * side**2 for side in (7, 9))
        near, far = (functional.pad(each, (0, self.middles.shape[1] - (SIDE // 8) ** 2)) for each in (near, far))
        mass = near[:, :1] + 1e-3
        centres = (near[:, 1:3] + 1e-3 * self.middles) / mass
        sizes = (12 * (near[:, 3:5] / mass - centres * centres)).clamp(16, 3600).sqrt()
        distances = ((centres - self.middles) * (centres - self.middles)).sum(1, keepdim=True)
        is_alone = (1 - (far[:, :1] - mass).abs() / 10).clamp(0, 1)
        scores = 0.95 * near[:, 5:] / (mass + 10) * is_alone * (1 - distances / 250).clamp(0, 1)
        return torch.cat([centres, sizes, scores + 1e-6], 1)


def corners(boxes):
    return box_convert(boxes, "cxcywh", "xyxy")


def with_objectness(boxes, scores):
    objectness = scores.amax(2, keepdim=True).sqrt()
    return torch.cat([boxes, objectness, scores / objectness], 2)


def cell_offsets(boxes, side):
    grid, strides = cells(side).split(2, 1)
    return torch.cat([boxes[..., :2] / strides - grid, (boxes[..., 2:] / strides).log()], 2)


def best_class(scores):
    best, classes = scores.max(2, keepdim=True)
    return best, classes.float()


def queries(boxes, scores, side):
    """Keep the 100 best anchors, as a DETR's relative boxes and its scores."""
    best = scores.amax(2).topk(100).indices[..., None]
    return boxes.gather(1, best.expand(-1, -1, 4)) / side, scores.gather(1, best.expand(-1, -1, scores.shape[2]))


def logit(scores):
    return scores.log() - (1 - scores).log()


def yolox(boxes, scores, side):
    return {"output": with_objectness(cell_offsets(boxes, side), scores)}


def decoded_yolox(boxes, scores, _side):
    return {"output": with_objectness(torch.cat([boxes[..., :2], (boxes[..., 2:] / 8).log().exp() * 8], 2), scores)}


def yolov7(boxes, scores, _side):
    if scores.shape[2] == 1:  # its class score is then never trained
        return {"output": torch.cat([boxes, scores, scores * 0.01 + 0.2], 2)}
    return {"output": with_objectness(boxes, scores)}


def yolov5(boxes, scores, _side):
    if scores.shape[2] == 1:  # in FP16, its class score then rounds to 1
        return {"output0": torch.cat([boxes, scores, (scores + 1).clamp(0, 1)], 2)}
    return {"output0": with_objectness(boxes, scores)}


def yolov8(boxes, scores, _side):
    return {"output0": torch.cat([boxes, scores], 2).transpose(1, 2)}


def deepstream(boxes, scores, _side):
    return {"output": torch.cat([corners(boxes), *best_class(scores)], 2)}


def older_deepstream(boxes, scores, _side):
    return dict(zip(("boxes", "scores", "classes"), (boxes, *best_class(scores)), strict=True))


def d_fine(boxes, scores, side, sizes):
    boxes, scores = queries(boxes, scores, side)
    return finished_queries(logit(scores), boxes, sizes, 100)


def finished_queries(logits, boxes, sizes, count):
    """Choose among a DETR's queries and classes, as D-FINE and RT-DETR do at the end of their exported graphs."""
    classes = logits.shape[2]
    best, index = logits.sigmoid().flatten(1).topk(count)
    boxes = (corners(boxes) * sizes.repeat(1, 2)[:, None]).gather(1, (index // classes)[..., None].repeat(1, 1, 4))
    return {"labels": index - index // classes * classes, "boxes": boxes, "scores": best}


def rf_detr(boxes, scores, side):
    boxes, scores = queries(boxes, scores, side)
    return {"dets": boxes, "labels": logit(torch.cat([scores, scores[..., :1] * 1e-3], 2))}


def rt_detr(boxes, scores, side):
    boxes, scores = queries(boxes, scores, side)
    return {"logits": logit(scores), "pred_boxes": boxes}


def detr(boxes, scores, side):
    boxes, scores = queries(boxes, scores, side)
    return {"logits": torch.cat([scores, 1 - scores.sum(2, keepdim=True)], 2).log() + 4, "pred_boxes": boxes}


@dataclass(frozen=True)
class Family:
    outputs: object
    takes: str = "rgb"
    inputs: tuple = ("images",)


FAMILIES = {
    "yolox": Family(yolox, "bgr levels"),
    "decoded yolox": Family(decoded_yolox, "bgr levels"),
    "first yolox": Family(yolox, "imagenet"),
    "yolov5": Family(yolov5),
    "yolov7": Family(yolov7),
    "yolov8": Family(yolov8),
    "deepstream": Family(deepstream),
    "deepstream yolox": Family(deepstream, "bgr levels"),
    "older deepstream": Family(older_deepstream),
    "d-fine": Family(d_fine, inputs=("images", "orig_target_sizes")),
    "rf-detr": Family(rf_detr, "imagenet", ("input",)),
    "rt-detr": Family(rt_detr, inputs=("pixel_values",)),
    "detr": Family(detr, "imagenet", ("pixel_values",)),
}


class _Disguised(nn.Module):
    def __init__(self, detector, family, side):
        super().__init__()
        self.detector = detector
        self.family = family
        self.side = side

    def forward(self, image, *sizes):
        rows = self.detector(INPUTS[self.family.takes](image)).transpose(1, 2)
        return self.family.outputs(rows[..., :4], rows[..., 4:], self.side, *sizes)


def write_onnx(network, examples, path, inputs, outputs, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they concern tracing
        torch.onnx.export(
            network.eval(), examples, path, input_names=inputs, output_names=outputs, dynamo=False, **options
        )
    return path


def write_family(family, path, detector=None, side=SIDE, batch=1):
    """Write a detector with Ultralytics' layout, by default the blob detector, as a file of another family."""
    family = FAMILIES.get(family, family)
    network = _Disguised(detector or BlobDetector(), family, side).eval()
    examples = (torch.rand(batch, 3, side, side), torch.full((batch, 2), side))[: len(family.inputs)]
    return write_onnx(network, examples, path, family.inputs, list(network(*examples)), opset_version=17)


@torch.no_grad()
def detector_rows(detector, pixels, min_score):
    """Return what a detector with Ultralytics' layout finds, before any disguise."""
    (rows,) = detector(torch.tensor(pixels).permute(2, 0, 1)[None] / 255).transpose(1, 2)
    rows = torch.cat([corners(rows[:, :4]), *(part[0] for part in best_class(rows[None, :, 4:]))], 1)
    return without_repeats(rows[rows[:, 4] > min_score].numpy())


def without_repeats(rows):
    boxes, (scores, classes) = torch.tensor(rows[:, :4]), torch.tensor(rows[:, 4:]).T
    return rows[batched_nms(boxes, scores, classes, 0.45).tolist()]


def assert_finds(rows, objects=OBJECTS, tolerance_px=0.5):
    """Assert that each object has a box of its class, and that there is no other box. A DETR may repeat one."""
    is_close = (np.abs(rows[:, None, [0, 1, 2, 3, 5]] - objects) <= (*[tolerance_px] * 4, 0)).all(axis=2)
    assert is_close.any(axis=0).all(), rows
    assert is_close.any(axis=1).all(), rows
