"""MDDPE: a modified D-LinkNet with a supplement map, recombination enhancement and eight SSD heads.

The paper gives the structure but few sizes. docs/export.md lists what is chosen here.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torchvision.models.resnet import Bottleneck
from torchvision.ops import Conv2dNormActivation

from drone_edge.plugins.head import Level

SIZE_PX = 512
DILATIONS = (1, 2, 3)
DELTA_WEIGHTS = (10.0, 10.0, 5.0, 5.0)
# Table I: each level's anchor side, the next level's, and its ratios besides 1.
_SIDES = (28, 56, 118, 176, 232, 326, 408, 484, 526)
_RATIOS = ((2,), (2, 3), (2, 3), (2, 3), (2, 3), (2, 3), (2,), (2,))


def _level(index: int) -> Level:
    stride = 4 << index
    side, next_side = _SIDES[index : index + 2]
    extents = [(side, side), (math.sqrt(side * next_side),) * 2]
    for stretch in map(math.sqrt, _RATIOS[index]):
        extents += [(side * stretch, side / stretch), (side / stretch, side * stretch)]
    return Level(
        stride, tuple(((stride - w) / 2, (stride - h) / 2, (stride + w) / 2, (stride + h) / 2) for w, h in extents)
    )


LEVELS = tuple(map(_level, range(8)))


def _conv(inputs: int, outputs: int, size: int = 3, stride: int = 1, dilation: int = 1) -> nn.Module:
    return Conv2dNormActivation(inputs, outputs, size, stride, dilation=dilation, activation_layer=nn.Mish)


class _DilatedCascade(nn.ModuleList):
    """Dilated convolutions in series. Returns the input and each one's result."""

    def __init__(self, channels: int) -> None:
        super().__init__(_conv(channels, channels, dilation=dilation) for dilation in DILATIONS)

    def forward(self, features: Tensor) -> list[Tensor]:
        maps = [features]
        for layer in self:
            maps.append(layer(maps[-1]))
        return maps


class _Submap(nn.Module):
    """Equation 3: a fine map, brought down to a coarse one's size and joined with it."""

    def __init__(self, fine: int) -> None:
        super().__init__()
        self.down = _conv(fine, fine, 3, 2, 2)
        self.reduce = _conv(3 * fine, 2 * fine, 1)
        self.cascade = _DilatedCascade(2 * fine)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        return self.cascade(self.reduce(torch.cat([coarse, self.down(fine)], dim=1)))[-1]


def _stage(inputs: int, width: int, blocks: int, stride: int) -> nn.Sequential:
    shortcut = nn.Sequential(nn.Conv2d(inputs, 4 * width, 1, stride, bias=False), nn.BatchNorm2d(4 * width))
    rest = (Bottleneck(4 * width, width) for _ in range(blocks - 1))
    return nn.Sequential(Bottleneck(inputs, width, stride, shortcut), *rest)


class _Encoder(nn.Module):
    """ResNet as far as its third stage, under torchvision's names so that ImageNet weights load."""

    def __init__(self, width: int, blocks: tuple[int, ...]) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.layer1 = _stage(width, width, blocks[0], 1)
        self.layer2 = _stage(4 * width, 2 * width, blocks[1], 2)
        self.layer3 = _stage(8 * width, 4 * width, blocks[2], 2)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        fine = self.layer1(nn.functional.max_pool2d(self.bn1(self.conv1(image)).relu(), 3, 2, 1))
        middle = self.layer2(fine)
        return fine, middle, self.layer3(middle)


def _decoder(inputs: int) -> nn.Sequential:
    narrow = inputs // 4
    enlarge = nn.ConvTranspose2d(narrow, narrow, 3, 2, 1, output_padding=1, bias=False)
    return nn.Sequential(
        _conv(inputs, narrow, 1), enlarge, nn.BatchNorm2d(narrow), nn.Mish(), _conv(narrow, inputs // 2, 1)
    )


class MDDPE(nn.Module):
    """The MDDPE detector, for 512x512 images. `classes` does not count the background. The defaults are ResNet-50's."""

    def __init__(self, classes: int, width: int = 64, blocks: tuple[int, ...] = (3, 4, 6)) -> None:
        super().__init__()
        self.classes = classes
        channels = 4 * width
        self.encoder = _Encoder(width, blocks)
        self.centre = _DilatedCascade(4 * channels)
        self.decoders = nn.ModuleList([_decoder(4 * channels), _decoder(2 * channels)])
        self.submaps = nn.ModuleList([_Submap(channels), _Submap(channels)])
        steps = range(len(LEVELS) - 1)
        self.extras = nn.ModuleList(
            nn.Sequential(_conv(channels, channels // 2, 1), _conv(channels // 2, channels, 3, 2)) for _ in steps
        )
        self.upward = nn.ModuleList(_conv(channels, channels, 3, 2, 2) for _ in steps)
        self.downward = nn.ModuleList(_DilatedCascade(channels) for _ in steps)
        self.finish = nn.ModuleList(_conv(channels, channels) for _ in LEVELS)
        self.locate, self.classify = (
            nn.ModuleList(nn.Conv2d(channels, len(level.anchors) * columns, 3, padding=1) for level in LEVELS)
            for columns in (4, 1 + classes)
        )

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return box deltas (N, 4, anchors) and class probabilities (N, classes, anchors)."""
        deltas, logits = self.predict(image)
        return deltas.transpose(1, 2), logits.transpose(1, 2).softmax(dim=1)[:, 1:]

    def predict(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return deltas (N, anchors, 4) and logits (N, anchors, 1 + classes) for SSD's loss. Background is first."""
        recombined = self._recombine(self._maps(image))
        maps = [finish(features) for finish, features in zip(self.finish, recombined, strict=True)]

        def gather(heads: nn.ModuleList, columns: int) -> Tensor:
            parts = (head(features).permute(0, 2, 3, 1) for head, features in zip(heads, maps, strict=True))
            return torch.cat([part.reshape(len(image), -1, columns) for part in parts], dim=1)

        return gather(self.locate, 4), gather(self.classify, 1 + self.classes)

    def _maps(self, image: Tensor) -> list[Tensor]:
        fine, middle, coarse = self.encoder(image)
        decoded_middle = self.decoders[0](sum(self.centre(coarse))) + middle
        maps = [self.decoders[1](decoded_middle) + fine]
        for extra in self.extras:
            maps.append(extra(maps[-1]))
        submaps = [self.submaps[0](middle, fine), self.submaps[1](decoded_middle, maps[0])]
        maps[0] = maps[0] + nn.functional.pixel_shuffle(torch.cat(submaps, dim=1), 2)  # equation 2
        return maps

    def _recombine(self, maps: list[Tensor]) -> list[Tensor]:
        steps = list(pairwise(range(len(maps))))
        for lower, upper in steps:  # equation 4
            maps[upper] = maps[upper] + self.upward[lower](maps[lower])
        for lower, upper in reversed(steps):
            enlarged = nn.functional.pixel_shuffle(torch.cat(self.downward[lower](maps[upper]), dim=1), 2)
            maps[lower] = maps[lower] + enlarged
        return maps
