"""A centre-point detector on grey frames, with a feature difference against an earlier frame."""

import torch
from torch import nn

from drone_edge.export.feature_diff import FeatureDiff
from drone_edge.starter.detector.loss import centre_point_loss

LABELS = ("drone", "bird", "airplane", "helicopter")
FEATURES = 32
ACTIVATION_LIMITS = (1.5, 1.5, 0.75)  # for each block of the backbone
GREY_MEAN = 128.0
GREY_STD = 32.0


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    """Return a convolution, followed by batch norm and a ReLU."""
    padding = (size - stride + 1) // 2
    layer = nn.Conv2d(inputs, outputs, size, stride, padding, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class ClippedReLU(nn.Module):
    """A ReLU with an upper limit. In training it also rounds to INT8's steps (quantisation-aware training).

    Without the limit, rare large values would make those steps too coarse.
    """

    def __init__(self, limit: float) -> None:
        super().__init__()
        self.limit = limit

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        """Clip the values, and in training round them."""
        values = nn.functional.hardtanh(values, 0.0, self.limit)
        if self.training:
            step = self.limit / 127
            values.detach().div_(step).round_().mul_(step)  # the gradient passes straight through the rounding
        return values


class StarterNetwork(nn.Module):
    """The starter detector. Its plain convolutions have multiples of 16 channels, which suit CPUs and tensor cores."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(conv(1, 32, 8, 4), conv(32, 32, 3, 2), conv(32, FEATURES))
        for block, limit in zip(self.backbone, ACTIVATION_LIMITS, strict=True):
            nn.init.constant_(block[1].weight, limit / 3)
            block[-1] = ClippedReLU(limit)
        self.difference = FeatureDiff()
        self.fine = conv(2 * FEATURES, 32, 1)
        self.middle = nn.Sequential(conv(32, 64, 3, 2), conv(64, 64))
        self.coarse = nn.Sequential(conv(64, 96, 3, 2), conv(96, 96), conv(96, 96), conv(96, 64, 1))
        self.merge = nn.Sequential(conv(64, 64), conv(64, 32, 1))
        self.enlarge = nn.Upsample(scale_factor=2.0)
        last = nn.Conv2d(32, 4 + 1 + len(LABELS), 1)
        nn.init.constant_(last.bias[4:5], -4.0)  # nearly every cell is empty
        self.head = nn.Sequential(conv(32, 32), last)

    def maps(self, features: torch.Tensor, earlier: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return box deltas, an object logit and class logits for each cell."""
        fine = self.fine(self.difference(features, earlier))
        middle = self.middle(fine)
        context = self.merge(middle + self.enlarge(self.coarse(middle)))
        return self.head(fine + self.enlarge(context)).split([4, 1, len(LABELS)], dim=1)

    def loss(self, pairs: torch.Tensor, objects: torch.Tensor) -> torch.Tensor:
        """Return the terms of the loss on a batch of examples."""
        images = (pairs.transpose(0, 1).flatten(0, 1)[:, None] - GREY_MEAN) / GREY_STD
        with torch.autocast(
            images.device.type, torch.bfloat16, images.is_cuda or torch.cpu._is_avx512_bf16_supported()
        ):
            maps = self.maps(*self.backbone(images).chunk(2))
        return centre_point_loss(maps, objects)

    def forward(self, image: torch.Tensor, earlier: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return box deltas, class scores, and the features that a later frame takes as `earlier`."""
        features = self.backbone(image)
        deltas, objects, classes = (part.flatten(2) for part in self.maps(features, earlier))
        return deltas, objects.sigmoid() * classes.softmax(dim=1), features
