"""Import the state dict of `networks.mddpe.MDDPE`."""

from drone_edge.export.checkpoint import Weights, count_weights, load_strict, shape_of
from drone_edge.export.networks.mddpe import DELTA_WEIGHTS, LEVELS, MDDPE, SIZE_PX
from drone_edge.export.normalisations import IMAGENET
from drone_edge.export.request import ExportRequest, ImportedModel
from drone_edge.export.trace import torch_detector, trace
from drone_edge.model.spec import ModelSpec
from drone_edge.plugins.head import Head

_HEAD = Head("deltas", LEVELS, delta_weights=DELTA_WEIGHTS, every_class=True, top_k=400, iou=0.45, max_detections=200)


def is_mddpe(weights: Weights) -> bool:
    """Return whether the weights have MDDPE's names."""
    return any(name.startswith("submaps.") for name in weights)


def import_mddpe(request: ExportRequest, weights: Weights) -> ImportedModel:
    """Build the MDDPE that fits the weights, and trace it."""
    request.reject_options("MDDPE", "config", "size", "anchor_sizes", "aspect_ratios", "temporal", "norm_eps")
    classes = shape_of(weights, "classify.0.weight")[0] // len(LEVELS[0].anchors) - 1
    blocks = tuple(count_weights(weights, f"encoder.layer{stage}.{{}}.conv1.weight") for stage in (1, 2, 3))
    network = MDDPE(classes, shape_of(weights, "encoder.conv1.weight")[0], blocks).eval()
    load_strict(network, weights)
    spec = ModelSpec(labels=request.labels_for(classes), normalisation=IMAGENET, size=(SIZE_PX, SIZE_PX), head=_HEAD)
    spec = request.apply_overrides(spec)
    return ImportedModel(trace(network, spec), torch_detector(lambda image, _: network(image), spec))
