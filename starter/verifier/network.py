"""The whole verifier, as it is exported."""

import onnx
import torch
from torch import nn

from drone_edge.export.trace import trace_graph
from drone_edge.starter.verifier.appearance import AppearanceClassifier
from drone_edge.starter.verifier.decision import Decision, named_facts
from drone_edge.starter.verifier.flight import FlightClassifier
from drone_edge.verification.evidence import INPUT_SHAPES, MEMORY_SAMPLES, OUTPUT

# Over how many samples each cue is averaged. A path already spans several seconds.
_MEMORY_SAMPLES = (MEMORY_SAMPLES, MEMORY_SAMPLES, 10)


class VerifierModule(nn.Module):
    """Classifies a track's latest samples, averages the result into its memory, and decides."""

    def __init__(self, *, is_pretrained: bool = False) -> None:
        super().__init__()
        self.appearance = AppearanceClassifier(is_pretrained=is_pretrained)
        self.flight = FlightClassifier()
        self.decision = Decision()

    def forward(
        self,
        crops: torch.Tensor,
        views: torch.Tensor,
        path: torch.Tensor,
        facts: torch.Tensor,
        scores: torch.Tensor,
        memory: torch.Tensor,
    ) -> torch.Tensor:
        """Return a row of log-probabilities for each of `CUES` and `DECISIONS`."""
        known = named_facts(facts)
        # Every second run sees a mirror image, so that the networks' errors partly cancel in the average.
        is_mirrored = (known.samples / known.new_samples).floor() % 2 < 1
        looks = self.appearance(_mirrored(crops, is_mirrored), _mirrored(views, is_mirrored))
        latest = torch.cat([looks, self.flight(path)[:, None]], dim=1).log_softmax(dim=2)
        fractions = known.new_samples / torch.minimum(known.samples, facts.new_tensor(_MEMORY_SAMPLES))
        cues = (memory + fractions.clamp(max=1)[..., None] * (latest - memory)).log_softmax(dim=2)
        return torch.cat([cues, self.decision(cues, facts, scores)], dim=1)

    def graph(self) -> onnx.ModelProto:
        """Export the network, for any number of tracks."""
        examples = {name: torch.ones(3, *shape) for name, shape in INPUT_SHAPES.items()}
        return trace_graph(self, examples, [OUTPUT], dynamic_axes=[0])


def _mirrored(images: torch.Tensor, is_chosen: torch.Tensor) -> torch.Tensor:
    """Mirror the images of the chosen tracks."""
    return torch.where(is_chosen.reshape(-1, *[1] * (images.dim() - 1)), images.flip(-1), images)
