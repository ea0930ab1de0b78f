"""The network that classifies an object by its looks."""

import timm
import torch
from torch import nn
from torch.nn import functional

from drone_edge.starter.detector.network import conv
from drone_edge.verification.classes import VERIFIER_CLASSES
from drone_edge.verification.crops import VIEWS
from drone_edge.verification.sampler import CROPS

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
_BACKBONE_FEATURES = 960
_CROP_FEATURES = 128
_VIEW_FEATURES = 64


class AppearanceClassifier(nn.Module):
    """Classifies an object twice: by its outline in the grey crops alone, and by those with its colour views.

    The outline shows a wing beat. The views go through a backbone that was trained on ImageNet.
    """

    def __init__(self, *, is_pretrained: bool = False) -> None:
        super().__init__()
        self.outline = nn.Sequential(_crop_layers(), nn.Linear(_CROP_FEATURES, len(VERIFIER_CLASSES)))
        self.crop_layers = _crop_layers()
        self.pretrained = timm.create_model(BACKBONE, is_pretrained, features_only=True, out_indices=[-1])
        self.views = nn.ModuleList(nn.Linear(_BACKBONE_FEATURES, _VIEW_FEATURES) for _ in range(VIEWS))
        self.dropout = nn.Dropout(0.15)
        self.head = nn.Sequential(
            nn.ReLU(),
            nn.Linear(_CROP_FEATURES + VIEWS * _VIEW_FEATURES, 128),
            nn.ReLU(),
            nn.Linear(128, len(VERIFIER_CLASSES)),
        )

    def forward(self, crops: torch.Tensor, views: torch.Tensor) -> torch.Tensor:
        """Return two rows of logits for each object."""
        planes = self._laid_out(_outline_planes(crops, _daylight(views)))
        features = self.pretrained(self._laid_out(_normalised(views).flatten(0, 1)))[0].mean(dim=(2, 3))
        features = self.dropout(features).reshape(-1, VIEWS, _BACKBONE_FEATURES)
        close, wide = (layer(features[:, index]) for index, layer in enumerate(self.views))
        if self.training:  # so that the object is still known in surroundings of a new kind
            wide = wide * (torch.rand_like(wide[:, :1]) > 0.25)
        appearance = self.head(torch.cat([self.crop_layers(planes), close, wide], dim=1))
        return torch.stack([self.outline(planes), appearance], dim=1)

    def freeze_outline(self) -> None:
        """Stop training the outline's network. Its errors then stay independent of the appearance's."""
        self.outline.requires_grad_(False).eval()

    def freeze_general_layers(self) -> None:
        """Stop training the backbone's first layers and depthwise filters, whose gradients cost a CPU the most."""
        for name, parameter in self.pretrained.named_parameters():
            is_depthwise = parameter.dim() == 4 and parameter.shape[1] == 1
            parameter.requires_grad_(not (is_depthwise or name.startswith(("conv_stem", "bn1", "blocks.0."))))

    def loss(self, crops: torch.Tensor, views: torch.Tensor, class_ids: torch.Tensor) -> torch.Tensor:
        """Return the loss of each row on a batch of examples. Half of the batches are mirrored."""
        if torch.rand(()) < 0.5:
            crops = crops.flip(-1)
            views = views.flip(-1)
        with torch.autocast(crops.device.type, torch.bfloat16, enabled=crops.is_cuda):
            logits = self(_jittered(crops), _jittered(views))
        rows = logits.float().unbind(1)
        return torch.stack([functional.cross_entropy(row, class_ids, label_smoothing=0.01) for row in rows])

    def _laid_out(self, planes: torch.Tensor) -> torch.Tensor:
        return planes.contiguous(memory_format=torch.channels_last) if self.training else planes


def _crop_layers() -> nn.Sequential:
    return nn.Sequential(
        conv(CROPS + 2, 32, 4, 2),
        conv(32, 32),
        conv(32, 64, 3, 2),
        conv(64, 64),
        conv(64, 96, 3, 2),
        conv(96, _CROP_FEATURES, 4, 4),
        nn.Flatten(),
    )


def _jittered(levels: torch.Tensor) -> torch.Tensor:
    """Give each example a random gamma and a little noise, since each is used several times."""
    gammas, noises = torch.randn(2, len(levels), *[1] * (levels.dim() - 1), device=levels.device)
    jittered = 255 * (levels / 255) ** (0.2 * gammas).exp()
    return jittered + torch.randn_like(jittered) * noises.relu()


def _daylight(views: torch.Tensor) -> torch.Tensor:
    """Return 1 for each object whose surroundings have colour, and 0 in thermal or night video."""
    colours = functional.avg_pool2d(views[:, 1], 16)  # noise is no colour
    tint = (colours - colours[:, 1:2]).abs().mean(dim=(1, 2, 3), keepdim=True)
    return (tint - 2).clamp(0, 1)


def _outline_planes(crops: torch.Tensor, daylight: torch.Tensor) -> torch.Tensor:
    """Return the crops' mean and their differences from it, without the scene's brightness and contrast.

    By daylight a far bird is seldom brighter than the sky. To a thermal camera it always is.
    """
    contrast = crops - crops.mean(dim=(2, 3), keepdim=True)
    contrast = 3 * contrast / (contrast[:, :, 6:-6, 6:-6].abs().amax(dim=(1, 2, 3), keepdim=True) + 2)
    mean = contrast.mean(dim=1, keepdim=True)
    return torch.cat([mean, mean * daylight, 2 * (contrast - mean)], dim=1)


def _normalised(views: torch.Tensor) -> torch.Tensor:
    """Stretch the contrast of the close view, where a far object is faint. The wide view keeps its colours."""
    close = views[:, :1] - views[:, :1].mean(dim=(3, 4), keepdim=True)
    close = close / (close.square().mean(dim=(2, 3, 4), keepdim=True) + 36).sqrt()
    return torch.cat([close, (views[:, 1:] - 114) / 58], dim=1)
