"""The model that weighs a track's evidence. It has 274 parameters, so held-out footage is enough for it."""

from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional

from drone_edge.starter.classes import CLUTTER, FIXED_WING
from drone_edge.verification.classes import VERIFIER_CLASSES
from drone_edge.verification.evidence import CUES, DECISIONS, Facts

_LOWEST_CUE = -7.0
# For each of `DECISIONS`: whether it may use the outline, the appearance, the flight and the detector's classes.
_USED_CUES = ((1, 1, 1, 1), (1, 1, 0, 0), (1, 1, 0, 1))
# And whether it may use each row of the context: four of one image, and five of the object's motion.
_USED_CONTEXT = ((1,) * 9, (0,) * 9, (1,) * 4 + (0,) * 5)


def named_facts(facts: torch.Tensor) -> SimpleNamespace:
    """Return each column of a batch under its name in `Facts`."""
    return SimpleNamespace(**dict(zip(Facts._fields, facts.split(1, dim=1), strict=True)))


def _movement(facts: torch.Tensor) -> torch.Tensor:
    """Return a column that rises from 0 to 1 as each object moves away from where it was first seen.

    A small object must move twice its own width. For a large one, a part of its width is enough.
    """
    known = named_facts(facts)
    return (known.reach_px / torch.minimum(2 * known.span_px, 16 + 0.4 * known.span_px)).clamp(max=1)


class Decision(nn.Module):
    """A multinomial logistic regression, once for each of `DECISIONS`.

    A class's logit is a sum of its cues. Each has a positive weight, which depends on the track's size and age.
    The context counts only for or against clutter. So no size or speed is itself a sign of a bird or an airliner.
    In a track, it counts against a drone that the object has never moved.
    """

    def __init__(self) -> None:
        super().__init__()
        cues = len(CUES) + 1
        self.weights = nn.Parameter(torch.full((len(DECISIONS), cues, 1), -0.5))
        self.class_weights = nn.Parameter(torch.zeros(len(DECISIONS), cues, len(VERIFIER_CLASSES)))
        self.slopes = nn.Parameter(torch.zeros(2, self.class_weights.numel()))
        self.context = nn.Parameter(torch.zeros(len(DECISIONS), len(_USED_CONTEXT[0])))
        self.stillness = nn.Parameter(torch.zeros(()))
        self.priors = nn.Parameter(torch.zeros(len(DECISIONS), len(VERIFIER_CLASSES)))

    def forward(self, cues: torch.Tensor, facts: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """Return the log-probability of each class by each decision."""
        known = named_facts(facts)
        age = known.samples.clamp(max=60).log() - 2.5
        size = known.span_px.clamp(2, 40).log() - 2
        score = scores[:, 1:].sum(dim=1, keepdim=True)  # the first two columns are both the score of a drone
        class_ids = torch.arange(len(VERIFIER_CLASSES), device=cues.device)
        is_clutter = (class_ids == CLUTTER).float()
        detected = (scores / (score + 1e-3) + 0.1).log() * (1 - is_clutter)
        all_cues = torch.cat([cues.clamp(min=_LOWEST_CUE), detected[:, None]], dim=1)

        changes = (torch.cat([age, size], dim=1) @ self.slopes).reshape(-1, *self.class_weights.shape)
        weights = functional.softplus(self.weights + self.class_weights + changes)
        logits = (weights * cues.new_tensor(_USED_CUES)[..., None] * all_cues[:, None]).sum(dim=2)

        backdrop = (known.backdrop + 1).log() - 1
        speed = (known.speed_px_s / known.span_px).clamp(max=30).log1p() - 1
        reach = (known.reach_px / known.span_px).clamp(max=3).log1p() - 1
        still = [4 * score - 2, size, (known.contrast + 1).log() - 3, backdrop]
        context = torch.cat([*still, speed, speed * backdrop, reach, reach * age, age], dim=1)
        clutter = context @ (self.context * cues.new_tensor(_USED_CONTEXT)).T
        logits = logits + clutter[..., None] * is_clutter + self.priors
        stillness = self.stillness * (1 - _movement(facts)) * cues.new_tensor([name == "track" for name in DECISIONS])
        return (logits + stillness[..., None] * (class_ids <= FIXED_WING).float()).log_softmax(dim=2)

    def penalty(self) -> torch.Tensor:
        """Return the sum of squares of the parameters that are better kept small."""
        return sum((each.square().sum() for each in (self.class_weights, self.slopes, self.context)), torch.zeros(()))
