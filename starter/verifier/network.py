"""The verifier's network: one small classifier of how an object looks, and one of how it flies."""

import torch
from torch import nn

from drone_edge.verification.classes import VERIFIER_CLASSES
from drone_edge.verification.sampler import CROPS, PATH_SAMPLES
from starter.network import conv
from starter.verifier.paths import CLASS_FRACTIONS

_LAGS = (1, 3, 8, 18)  # in samples, over which velocity and acceleration are measured


class AppearanceClassifier(nn.Module):
    """Classifies (n, `CROPS`, 32, 32) grey crops. It removes brightness and contrast, which belong to the scene.

    `daylight` is 1 or 0. By daylight a far bird is seldom brighter than the sky. To a thermal camera it always is.
    """

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            conv(CROPS + 2, 32, 4, 2),
            conv(32, 32),
            conv(32, 64, 3, 2),
            conv(64, 64),
            conv(64, 96, 3, 2),
            conv(96, 128, 4, 4),
            nn.Flatten(),
            nn.Linear(128, len(VERIFIER_CLASSES)),
        )

    def forward(self, crops: torch.Tensor, daylight: torch.Tensor) -> torch.Tensor:
        """Return a logit for each class."""
        contrast = crops - crops.mean(dim=(2, 3), keepdim=True)
        contrast = 3 * contrast / (contrast[:, :, 6:-6, 6:-6].abs().amax(dim=(1, 2, 3), keepdim=True) + 2)
        mean = contrast.mean(dim=1, keepdim=True)
        planes = torch.cat([mean, mean * daylight[:, None, None, None], 2 * (contrast - mean)], dim=1)
        return self.layers(planes.contiguous(memory_format=torch.channels_last) if self.training else planes)


class FlightClassifier(nn.Module):
    """Classifies (n, `PATH_SAMPLES`, 5) waypoints. Distances are in the object's spans, so range and zoom cancel."""

    def __init__(self) -> None:
        super().__init__()
        # These two names are part of the tensor names in verifier.onnx.
        self.steps = nn.Sequential(nn.Linear(3 + 4 * len(_LAGS), 48), nn.ReLU(), nn.Linear(48, 48), nn.ReLU())
        self.verdict = nn.Sequential(nn.Linear(2 * 48 + 1, 48), nn.ReLU(), nn.Linear(48, len(VERIFIER_CLASSES)))

    def forward(self, path: torch.Tensor) -> torch.Tensor:
        """Return a logit for each class."""
        times_s, positions, unknown_shifts, spans_px = path[..., :5].split([1, 2, 1, 1], dim=2)
        is_new = (_difference(times_s, 1) > 0).float()  # a short path starts with repeats
        count = is_new.sum(dim=1, keepdim=True)
        span_px = ((spans_px * is_new).sum(dim=1, keepdim=True) / count.clamp(min=1)).clamp(min=2.5)
        features = [
            _difference(unknown_shifts, 1).clamp(max=1),
            _difference(times_s, 1).clamp(max=1),
            (4 - span_px).relu() * is_new,  # a dot's span is the lens's blur, and the object itself is smaller
        ]
        for lag in _LAGS:
            seconds = _difference(times_s, lag).clamp(min=0.05)
            velocity = _difference(positions / span_px, lag) / seconds
            has_earlier_velocity = (_delayed(_difference(times_s, lag), lag) > 0).float()
            acceleration = lag * _difference(velocity, lag) / seconds * has_earlier_velocity
            # Left and right are alike, so only whether it speeds up or slows down counts.
            features += [_signed_log(3 * velocity.abs()), _signed_log(acceleration * velocity.sign())]
        steps = self.steps(torch.cat(features, dim=2)) * is_new
        pooled = [steps.sum(dim=1) / count[:, 0].clamp(min=1), steps.amax(dim=1), count[:, 0].log1p() - 2]
        return self.verdict(torch.cat(pooled, dim=1))


class VerifierModule(nn.Module):
    """Both classifiers, as they are exported to verifier.onnx."""

    def __init__(self) -> None:
        super().__init__()
        self.appearance = AppearanceClassifier()
        self.flight = FlightClassifier()

    def forward(self, crops: torch.Tensor, daylight: torch.Tensor, path: torch.Tensor) -> torch.Tensor:
        """Return two rows of log-likelihoods for each track: by its appearance, and by its flight."""
        # The appearance logits already include the class priors, which must count only once.
        flight = self.flight(path) - torch.tensor(CLASS_FRACTIONS).log()
        return torch.stack([self.appearance(crops, daylight), flight], dim=1).log_softmax(dim=2)


def _delayed(series: torch.Tensor, lag: int) -> torch.Tensor:
    return series[:, (torch.arange(PATH_SAMPLES) - lag).clamp(min=0)]


def _difference(series: torch.Tensor, lag: int) -> torch.Tensor:
    return series - _delayed(series, lag)


def _signed_log(values: torch.Tensor) -> torch.Tensor:
    return values.sign() * values.abs().log1p() / 2
