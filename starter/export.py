"""Write trained weights as the package's starter model: python -m starter.export WEIGHTS.pt"""

import argparse
from pathlib import Path

import torch

from drone_edge.export.trace import trace
from drone_edge.model.spec import ModelSpec, State
from drone_edge.plugins.head import Head, Level
from drone_edge.plugins.preprocess import Normalisation
from starter.network import ANCHOR_PX, FEATURES, GREY_MEAN, GREY_STD, LABELS, STRIDE, StarterNetwork

# One square anchor, centred in its cell.
_LOW = (STRIDE - ANCHOR_PX) / 2
_HIGH = (STRIDE + ANCHOR_PX) / 2
SPEC = ModelSpec(
    labels=LABELS,
    normalisation=Normalisation("grey", (GREY_MEAN,), (GREY_STD,), (GREY_MEAN,)),
    size=(640, 640),
    size_step=32,
    unscaled=True,
    largest_px=140,
    head=Head("deltas", (Level(STRIDE, ((_LOW, _LOW, _HIGH, _HIGH),)),), iou=0.2, across_classes=True),
    states=(State(input="earlier", output="features", channels=FEATURES, stride=STRIDE),),
    lag=4,
    alert_confidence=0.75,
    defers_to_verifier=True,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "edge/model/starter.onnx")
    args = parser.parse_args()
    network = StarterNetwork().clip_activations()
    network.load_state_dict(torch.load(args.weights, map_location="cpu", weights_only=True))
    trace(network, SPEC).save(args.output)


if __name__ == "__main__":
    main()
