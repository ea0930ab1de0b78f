"""Turn the trained detector into a model file."""

from drone_edge.export.trace import trace
from drone_edge.model.file import Model
from drone_edge.model.spec import ModelSpec, State
from drone_edge.plugins.head import Head, Level
from drone_edge.plugins.preprocess import Normalisation
from drone_edge.starter.detector.loss import ANCHOR_PX, STRIDE
from drone_edge.starter.detector.network import FEATURES, GREY_MEAN, GREY_STD, LABELS, StarterNetwork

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


def export_detector(network: StarterNetwork) -> Model:
    """Return the network as a model, with the starter's metadata."""
    return trace(network, SPEC)
