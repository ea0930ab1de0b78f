"""The network that classifies an object by how it flies."""

import torch
from torch import nn
from torch.nn import functional

from drone_edge.verification.classes import VERIFIER_CLASSES

_LAGS = (1, 3, 8, 18)  # in samples, over which velocity and acceleration are measured


class FlightClassifier(nn.Module):
    """Classifies (n, `PATH_SAMPLES`, 5) waypoints. Distances are in the object's spans, so range and zoom cancel."""

    def __init__(self) -> None:
        super().__init__()
        self.steps = nn.Sequential(nn.Linear(3 + 4 * len(_LAGS), 48), nn.ReLU(), nn.Linear(48, 48), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(2 * 48 + 1, 48), nn.ReLU(), nn.Linear(48, len(VERIFIER_CLASSES)))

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
        return self.head(torch.cat(pooled, dim=1))

    def loss(self, paths: torch.Tensor, class_ids: torch.Tensor) -> torch.Tensor:
        """Return the loss on a batch of examples."""
        return functional.cross_entropy(self(paths), class_ids)[None]


def _delayed(series: torch.Tensor, lag: int) -> torch.Tensor:
    return torch.cat([series[:, :1]] * lag + [series[:, :-lag]], dim=1)


def _difference(series: torch.Tensor, lag: int) -> torch.Tensor:
    return series - _delayed(series, lag)


def _signed_log(values: torch.Tensor) -> torch.Tensor:
    return values.sign() * values.abs().log1p() / 2
