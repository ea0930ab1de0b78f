"""Two small classifiers: one of how an object looks, and one of how it flies."""

import torch
from torch import nn

from drone_edge.verification.logits import VERIFIER_CLASSES
from drone_edge.verification.sampler import CROPS, PATH_SAMPLES
from starter.network import conv
from starter.verifier.paths import KIND_SHARES

_SPANS = (1, 3, 8, 18)  # in looks, over which speed and its change are measured


class Appearance(nn.Module):
    """Takes (n, `CROPS`, 32, 32) grey levels. Brightness and contrast are taken out, as they belong to the scene.

    `daylight` is 1 or 0. By daylight a far bird is seldom brighter than the sky; to a thermal camera it always is.
    """

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(conv(CROPS + 2, 32, 4, 2), conv(32, 32), conv(32, 64, 3, 2), conv(64, 64), conv(64, 96, 3, 2)),
            *(conv(96, 128, 4, 4), nn.Flatten(), nn.Linear(128, len(VERIFIER_CLASSES))),
        )

    def forward(self, crops: torch.Tensor, daylight: torch.Tensor) -> torch.Tensor:
        contrast = crops - crops.mean(dim=(2, 3), keepdim=True)
        contrast = 3 * contrast / (contrast[:, :, 6:-6, 6:-6].abs().amax(dim=(1, 2, 3), keepdim=True) + 2)
        steady = contrast.mean(dim=1, keepdim=True)
        planes = torch.cat([steady, steady * daylight[:, None, None, None], 2 * (contrast - steady)], dim=1)
        return self.layers(planes.contiguous(memory_format=torch.channels_last) if self.training else planes)


class Flight(nn.Module):
    """Takes (n, `PATH_SAMPLES`, 5) waypoints. Distances count in the object's widths, so that range and zoom cancel."""

    def __init__(self) -> None:
        super().__init__()
        self.steps = nn.Sequential(
            *(nn.Linear(3 + 4 * len(_SPANS), 48), nn.ReLU(), nn.Linear(48, 48), nn.ReLU()),
        )
        self.verdict = nn.Sequential(nn.Linear(2 * 48 + 1, 48), nn.ReLU(), nn.Linear(48, len(VERIFIER_CLASSES)))

    def forward(self, path: torch.Tensor) -> torch.Tensor:
        time, place, blind, widths = path[..., :5].split([1, 2, 1, 1], dim=2)
        is_new = (_change(time, 1) > 0).float()  # a short trail starts with repeats
        count = is_new.sum(dim=1, keepdim=True)
        width = ((widths * is_new).sum(dim=1, keepdim=True) / count.clamp(min=1)).clamp(min=2.5)
        # A dot's width is the lens's, and its own is less.
        signals = [_change(blind, 1).clamp(max=1), _change(time, 1).clamp(max=1), (4 - width).relu() * is_new]
        for looks in _SPANS:
            seconds = _change(time, looks).clamp(min=0.05)
            velocity = _change(place / width, looks) / seconds
            has_before = (_earlier(_change(time, looks), looks) > 0).float()
            swerve = looks * _change(velocity, looks) / seconds * has_before
            # Left and right are alike, so only whether it speeds up or slows down counts.
            signals += [_squashed(3 * velocity.abs()), _squashed(swerve * velocity.sign())]
        steps = self.steps(torch.cat(signals, dim=2)) * is_new
        pooled = [steps.sum(dim=1) / count[:, 0].clamp(min=1), steps.amax(dim=1), count[:, 0].log1p() - 2]
        return self.verdict(torch.cat(pooled, dim=1))


class Verifier(nn.Module):
    """What ships: for each track, the log-likelihood of each kind by its looks and by its flight."""

    def __init__(self) -> None:
        super().__init__()
        self.appearance, self.flight = Appearance(), Flight()

    def forward(self, crops: torch.Tensor, daylight: torch.Tensor, path: torch.Tensor) -> torch.Tensor:
        flight = self.flight(path) - torch.tensor(KIND_SHARES).log()  # the looks already hold the kinds' shares
        return torch.stack([self.appearance(crops, daylight), flight], dim=1).log_softmax(dim=2)


def _earlier(series: torch.Tensor, looks: int) -> torch.Tensor:
    return series[:, (torch.arange(PATH_SAMPLES) - looks).clamp(min=0)]


def _change(series: torch.Tensor, looks: int) -> torch.Tensor:
    return series - _earlier(series, looks)


def _squashed(values: torch.Tensor) -> torch.Tensor:
    return values.sign() * values.abs().log1p() / 2
