"""RetinaNet as Karlsson and Rosin (2020) vary it, from torchvision's parts and under torchvision's weight names."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from torch import Tensor, nn
from torchvision.models import ResNet
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.retinanet import RetinaNetHead
from torchvision.models.resnet import BasicBlock, Bottleneck
from torchvision.ops import Conv2dNormActivation
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from drone_edge.core.options import TemporalFusion
from drone_edge.export.feature_diff import FeatureDiff

RESNET_50 = (3, 4, 6, 3)
RESNET_101 = (3, 4, 23, 3)

Maps = list[Tensor]


@dataclass(frozen=True)
class Design:
    """The choices that define a RetinaNet's architecture."""

    classes: int
    blocks: tuple[int, ...] = RESNET_50
    bottleneck: bool = True
    stride_in_1x1: bool = False  # as in Detectron2's MSRA backbones
    p2: bool = False
    p6_from: Literal["p5", "res5"] | None = "p5"  # None prunes P6 and P7
    levels: tuple[int, ...] | None = None  # those that the head reads; by default all
    channels: int = 256
    anchors: int = 9  # in each cell
    head_convs: int = 4
    head_channels: int | None = None  # by default `channels`
    group_norm: bool = False
    temporal: TemporalFusion | None = None

    @property
    def pyramid(self) -> range:
        """The levels that the FPN makes, such as 3 for P3."""
        return range(2 if self.p2 else 3, 8 if self.p6_from else 6)

    @property
    def head_levels(self) -> tuple[int, ...]:
        """The levels that the head reads."""
        return self.levels or tuple(self.pyramid)

    @property
    def merge_stage(self) -> int | None:
        """The Res stage after which a Siamese form joins its two frames."""
        return int(self.temporal[-1]) if self.temporal and self.temporal != "pyramid" else None


class RetinaNet(nn.Module):
    """A RetinaNet, for one frame or in one of the temporal forms.

    `forward` takes an earlier frame's features, for streaming. `pair` takes two frames, as the thesis does.
    """

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        resnet = ResNet(Bottleneck if design.bottleneck else BasicBlock, list(design.blocks))
        if design.stride_in_1x1:
            for stage in (resnet.layer2, resnet.layer3, resnet.layer4):
                stage[0].conv1.stride = (2, 2)
                stage[0].conv2.stride = (1, 1)
        widths = {stage: resnet.inplanes >> (5 - stage) for stage in range(design.pyramid.start, 6)}
        top = None
        if design.p6_from:
            top = LastLevelP6P7(design.channels if design.p6_from == "p5" else widths[5], design.channels)
            top.use_P5 = design.p6_from == "p5"
        names = {f"layer{stage - 1}": str(stage) for stage in widths}
        self.backbone = BackboneWithFPN(resnet, names, list(widths.values()), design.channels, top)
        self.head = _head(design)
        self.state_shapes: list[tuple[int, int]] = []  # channels and stride
        if design.temporal:
            self.join = FeatureDiff("mean" if design.temporal == "mean-res3" else "concat")
            self.state_shapes = [(design.channels, 2**level) for level in design.head_levels]
        if stage := design.merge_stage:
            self.state_shapes = [(widths[stage], 2**stage)]
            self.merge = nn.Identity() if self.join.mode == "mean" else nn.Conv2d(2 * widths[stage], widths[stage], 1)

    def forward(self, image: Tensor, *earlier: Tensor) -> tuple[Tensor, ...]:
        """Return box deltas (N, 4, anchors), logits (N, classes, anchors), then the features for a later frame."""
        stages = self._early_stages(image)
        states = self._state_maps(stages)
        outputs = self.head(self._head_inputs(stages, states, list(earlier)))
        return outputs["bbox_regression"].transpose(1, 2), outputs["cls_logits"].transpose(1, 2), *states

    def pair(self, image: Tensor, earlier_image: Tensor) -> tuple[Tensor, ...]:
        """Return box deltas and logits, with both frames passed through the shared layers."""
        earlier = self._state_maps(self._early_stages(earlier_image)) if self.design.temporal else []
        return self(image, *earlier)[:2]

    def _early_stages(self, image: Tensor) -> dict[int, Tensor]:
        body = self.backbone.body
        stem = body.maxpool(body.relu(body.bn1(body.conv1(image))))
        return self._run_stages({1: stem}, self.design.merge_stage or 5)

    def _run_stages(self, stages: dict[int, Tensor], last: int) -> dict[int, Tensor]:
        for stage in range(max(stages) + 1, last + 1):
            stages[stage] = self.backbone.body[f"layer{stage - 1}"](stages[stage - 1])
        return stages

    def _pyramid(self, stages: dict[int, Tensor]) -> Maps:
        design = self.design
        maps = self.backbone.fpn({str(stage): stages[stage] for stage in range(design.pyramid.start, 6)})
        by_level = dict(zip(design.pyramid, maps.values(), strict=False))
        return [by_level[level] for level in design.head_levels]

    def _state_maps(self, stages: dict[int, Tensor]) -> Maps:
        if stage := self.design.merge_stage:
            return [stages[stage]]
        return self._pyramid(stages) if self.design.temporal else []

    def _head_inputs(self, stages: dict[int, Tensor], now: Maps, earlier: Maps) -> Maps:
        joined = [self.join(*pair) for pair in zip(now, earlier, strict=True)]
        if stage := self.design.merge_stage:
            return self._pyramid(self._run_stages(stages | {stage: self.merge(joined[0])}, 5))
        return joined or self._pyramid(stages)


def _head(design: Design) -> RetinaNetHead:
    width = design.head_channels or design.channels
    norm = partial(nn.GroupNorm, 32) if design.group_norm else None
    head = RetinaNetHead(width, design.anchors, design.classes, norm)
    inputs = [design.channels * (2 if design.temporal == "pyramid" else 1), *[width] * (design.head_convs - 1)]
    for branch in (head.classification_head, head.regression_head):
        branch.conv = nn.Sequential(*(Conv2dNormActivation(n, width, norm_layer=norm) for n in inputs))
        for layer in branch.conv:
            nn.init.normal_(layer[0].weight, std=0.01)
    return head
