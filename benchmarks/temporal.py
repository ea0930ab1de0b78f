"""Time streaming with cached features beside the paper's two-frame network: python -m benchmarks.temporal"""

import statistics
import time

import numpy as np
import torch

from drone_edge.core.options import TemporalFusion
from drone_edge.export.networks.retinanet import RESNET_101, Design, RetinaNet
from drone_edge.export.trace import trace
from drone_edge.inference.cpu.backend import open_session
from drone_edge.model.spec import ModelSpec, State
from drone_edge.plugins.head import Head

SIZE = (1344, 768)  # a 1080p frame scaled to 800x1333, and padded
ROUNDS = 5


class TwoFrameNetwork(torch.nn.Module):
    """Runs both frames through the backbone. Its state is the earlier image itself."""

    def __init__(self, network: RetinaNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: torch.Tensor, earlier_image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return box deltas, logits, and the image as the next state."""
        return *self.network.pair(image, earlier_image), image.clone()


def _spec_with_states(shapes: list[tuple[int, int]]) -> ModelSpec:
    states = (
        State(input=f"in{index}", output=f"out{index}", channels=channels, stride=stride)
        for index, (channels, stride) in enumerate(shapes)
    )
    return ModelSpec(labels=("drone",), size=SIZE, head=Head("corners"), states=tuple(states))


def main() -> None:
    print("| Form | Two frames, ms | Streaming, ms | Saving |\n|---|---|---|---|")
    rng = np.random.default_rng(0)
    for form in TemporalFusion:
        network = RetinaNet(Design(1, RESNET_101, temporal=form))
        two_frame = trace(TwoFrameNetwork(network), _spec_with_states([(3, 1)]))
        streaming = trace(network, _spec_with_states(network.state_shapes))
        models = (two_frame, streaming)
        sessions = [open_session(model.data) for model in models]
        feeds = [
            {name: rng.random(shape, np.float32) for name, shape in model.spec.input_shapes(SIZE).items()}
            for model in models
        ]
        times: tuple[list[float], ...] = [], []
        for _ in range(1 + ROUNDS):  # the first round is a warm-up
            for session, feed, seconds in zip(sessions, feeds, times, strict=True):
                started = time.perf_counter()
                session.run(None, feed)
                seconds.append(time.perf_counter() - started)
        pair_ms, stream_ms = (1000 * statistics.median(seconds[1:]) for seconds in times)
        print(f"| {form.value} | {pair_ms:.0f} | {stream_ms:.0f} | {pair_ms / stream_ms:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
