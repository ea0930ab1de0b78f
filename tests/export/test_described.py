"""Detectors of other layouts, each with a TOML description."""

import pytest
import torch
from torch import nn
from torchvision.ops import batched_nms

from drone_edge.core.errors import InputError
from drone_edge.export.feature_diff import FeatureDiff
from drone_edge.inference.detector import Detector
from drone_edge.model.file import load_model
from tests.support.int8 import assert_builds_in_fp16_and_int8
from tests.support.models import frame_of
from tests.support.oracles import assert_same, scene, tensor
from tests.support.rtx import rtx_plan_bytes
from tests.support.weights import rescale_weights

pytestmark = pytest.mark.usefixtures("random_weights")
SIZE = (128, 96)
PIXELS = scene(SIZE)
COMMON = """
labels = ["drone", "bird"]
size = [128, 96]
min_score = 0.4
"""


class Grid(nn.Module):
    """Corners in pixels (anchors, 4) and logits (anchors, 3), the first for the background."""

    def __init__(self, channels=3):
        super().__init__()
        self.layer = nn.Conv2d(channels, 7, 8, 8)
        y, x = torch.meshgrid(torch.arange(12) * 8.0, torch.arange(16) * 8.0, indexing="ij")
        self.register_buffer("cells", torch.stack([x, y, x + 8, y + 8], -1).reshape(-1, 4))

    def grid(self, image):
        raw = self.layer(image).flatten(2)[0].T
        return self.cells + raw[:, :4].sigmoid() * torch.tensor([-9, -9, 9, 9]), raw[:, 4:]

    def expected(self, image):
        boxes, logits = self.grid(image)
        scores, classes = logits.softmax(1)[:, 1:].max(1)
        rows = torch.cat([boxes, scores[:, None], classes[:, None].float()], 1)[scores > 0.4]
        return rows[batched_nms(rows[:, :4], rows[:, 4], rows[:, 5], 0.5)]


class TensorFlowLike(Grid):
    description = """
    normalisation = { mean = [0, 0, 0], std = [1, 1, 1] }
    head.coding = "corners"
    [tensors]
    channels_last = true
    boxes = { output = "boxes", relative = true, yx = true }
    scores = { output = "scores", softmax = true, background = true }
    """
    example, outputs = torch.from_numpy(PIXELS)[None], ("boxes", "scores")

    def forward(self, image):
        boxes, logits = self.grid(image.permute(0, 3, 1, 2) / 255)
        return (boxes / torch.tensor(SIZE * 2))[None, :, [1, 0, 3, 2]], logits[None]


class Finished(Grid):
    description = """
    head = { coding = "corners", iou = 1 }
    [tensors]
    boxes.output = "boxes"
    scores.output = "scores"
    classes.output = "labels"
    """
    example, outputs = tensor(PIXELS)[0], ("boxes", "scores", "labels")

    def forward(self, image):
        rows = self.expected(image[None])
        return rows[:, :4], rows[:, 4], rows[:, 5].long()


class TemporalFusion(Grid):
    description = """
    lag = 2
    states = [{ input = "before", output = "now", channels = 4, stride = 1 }]
    head.coding = "corners"
    [tensors]
    anchors_last = true
    boxes = { output = "all", column = 0 }
    scores = { output = "all", column = 4 }
    """

    def __init__(self):
        super().__init__(channels=8)
        self.backbone, self.join = nn.Conv2d(3, 4, 1), FeatureDiff()

    def forward(self, image, before):
        now = self.backbone(image)
        boxes, logits = self.grid(self.join(now, before))
        return torch.cat([boxes, logits.softmax(1)[:, 1:]], 1).T[None], now


def written(network, tmp_path, description=None):
    rescale_weights(network, lambda: network.grid(tensor(PIXELS)), {"layer": (0, 1)})
    names = {"input_names": ["image"], "output_names": network.outputs}
    torch.onnx.export(network, (network.example,), tmp_path / "own.onnx", dynamo=False, **names)
    (tmp_path / "own.toml").write_text(COMMON + (description or network.description))
    return tmp_path / "own.onnx", "--describe", tmp_path / "own.toml"


def clipped(rows):
    return rows.detach().clamp(torch.zeros(6), torch.tensor([*SIZE, *SIZE, 1, 1]))


@pytest.mark.parametrize("kind", [TensorFlowLike, Finished])
def test_layouts(tmp_path, export, detect, kind):
    network = kind()
    model = export(*written(network, tmp_path))
    assert_same(detect(model, PIXELS), clipped(network.expected(tensor(PIXELS))))
    assert kind is Finished or rtx_plan_bytes(model)  # TensorRT-RTX has no NonMaxSuppression


def test_a_users_temporal_model_keeps_its_feature_diff(tmp_path, export):
    frames, network = [scene(SIZE, 5 + number) for number in range(4)], TemporalFusion()
    example = tensor(frames[0]), torch.zeros(1, 4, 96, 128)
    rescale_weights(network, lambda: network(*example), {"layer": (0, 1)})
    names = {"input_names": ["image", "before"], "output_names": ["all", "now"]}
    torch.onnx.export(network, example, tmp_path / "own.onnx", **names)
    (tmp_path / "own.toml").write_text(COMMON + network.description)
    path = export(tmp_path / "own.onnx", "--describe", tmp_path / "own.toml")
    assert "FeatureDiff" in [node.op_type for node in load_model(path).graph().graph.node]
    detector = Detector(load_model(path), device="cpu")
    rows = [detector.detect(frame_of(frame, number)).rows for number, frame in enumerate(frames)][-1]
    joined = network.join(*(network.backbone(tensor(frames[number])) for number in (3, 1)))
    assert_same(rows, clipped(network.expected(joined)))
    assert_builds_in_fp16_and_int8(path, frames[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (('output = "boxes"', 'output = "box"'), "no tensor box, only boxes, scores"),
        ((", background = true", ""), "3 columns, but 2 labels make 2"),
        (("channels_last = true", ""), "the other channels_last"),
        (("head.coding", "head.logits = true\nhead.coding"), "softmax or objectness"),
        (("std = [1, 1, 1]", "std = [0.229, 0.224, 0.225]"), "levels of 0 to 255"),
        (("yx", "xy"), "tensors.boxes.xy: Extra inputs"),
        (('"corners"', '"xyxy"'), "head.coding"),
        (("head.coding", "head.ioy = 1\nhead.coding"), "head.ioy"),
    ],
)
def test_a_wrong_description_is_named(tmp_path, export, change, message):
    with pytest.raises(InputError, match=message):
        export(*written(TensorFlowLike(), tmp_path, TensorFlowLike.description.replace(*change)))


def test_a_description_that_is_nested_too_deeply_is_named(tmp_path, export):
    with pytest.raises(InputError, match=r"own\.toml: it is nested too deeply"):
        export(*written(TensorFlowLike(), tmp_path, f"head = {'[' * 5000}{']' * 5000}"))
