"""Import a RetinaNet: a torchvision state dict, or a Detectron2 checkpoint with its config."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torchvision.models import detection

from drone_edge.core.errors import InputError
from drone_edge.core.options import TemporalFusion
from drone_edge.export import detectron2
from drone_edge.export.checkpoint import Weights, count_weights, load_strict, shape_of
from drone_edge.export.networks.retinanet import Design, RetinaNet
from drone_edge.export.normalisations import IMAGENET
from drone_edge.export.request import ExportRequest, ImportedModel
from drone_edge.export.trace import torch_detector, trace
from drone_edge.model.spec import ModelSpec, State
from drone_edge.plugins.head import Head, Level, Limits

_TOWER = "head.classification_head.conv.{}.0.weight"
Table = Sequence[Sequence[float]]


def is_retinanet(weights: Weights) -> bool:
    """Return whether the weights have the names of torchvision's or Detectron2's RetinaNet."""
    return any(name.startswith(("backbone.body.", "backbone.bottom_up.")) for name in weights)


def import_retinanet(request: ExportRequest, weights: Weights) -> ImportedModel:
    """Build the RetinaNet that fits the weights, and trace it."""
    is_detectron2 = detectron2.is_detectron2(weights)
    if is_detectron2 and not request.config:
        raise InputError("it is a Detectron2 checkpoint; give its config.yaml with --config")
    if not is_detectron2:
        request.reject_options("a torchvision checkpoint", "config")
    config = detectron2.read_config(request.config) if request.config else None
    weights = detectron2.to_torchvision_names(weights) if config else _to_current_names(weights)
    design = _infer_design(weights, request.temporal)
    if config:
        design = replace(design, stride_in_1x1=config.stride_in_1x1, levels=config.levels)
        if not set(config.levels) <= set(design.pyramid):
            raise InputError("its config names a pyramid level that its weights lack")
    network = RetinaNet(design).eval()
    load_strict(network, weights)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d) and request.norm_eps is not None:
            layer.eps = max(request.norm_eps, 1e-12)  # torch refuses 0

    sizes = request.anchor_sizes or (config.anchor_sizes if config else _torchvision_sizes(design))
    ratios = request.aspect_ratios or (config.aspect_ratios if config else [(0.5, 1, 2)])
    sizes = _per_level(sizes, design)
    ratios = _per_level(ratios, design)
    if {len(s) * len(r) for s, r in zip(sizes, ratios, strict=True)} != {design.anchors}:
        raise InputError(
            f"it has {design.anchors} anchors in each cell, so sizes times ratios must make {design.anchors}"
        )
    strides = [2**level for level in design.head_levels]
    levels = tuple(map(config.level if config else _torchvision_level, strides, sizes, ratios))
    head = Head("deltas", levels, logits=True, every_class=True, top_k=1000, top_k_per_level=True)

    fields: dict[str, Any] = {
        "size": (640, 640),
        "size_step": 32,
        "unscaled": True,
        "centred": False,
        "min_score": 0.05,
    }
    if config:
        fields |= config.spec_fields(head)
    else:
        fields |= {"normalisation": IMAGENET, "head": replace(head, fitted_strides=True, clip=True)}
        if len(request.labels or ()) == design.classes - 1 > 0:  # torchvision counts the background as class 0
            request = replace(request, labels=("background", *(request.labels or ())))
    if request.size:
        fields |= {"size": request.size, "unscaled": False}
    states = [
        State(input=f"earlier_{index}", output=f"features_{index}", channels=channels, stride=stride)
        for index, (channels, stride) in enumerate(network.state_shapes)
    ]
    spec = request.apply_overrides(ModelSpec(labels=request.labels_for(design.classes), states=tuple(states), **fields))
    if config:
        return ImportedModel(trace(network, spec), torch_detector(network.pair, spec))
    return ImportedModel(trace(network, spec), _TorchvisionDetector(network, spec.head, sizes, ratios).detect)


def _to_current_names(weights: Weights) -> Weights:
    """Rename weights from torchvision before 0.13, which did not wrap these convolutions."""
    if any(re.fullmatch(r"backbone\.fpn\.inner_blocks\.0\.(weight|bias)", name) for name in weights):
        towers = r"(_head\.conv\.)(\d+)(\.\w+)$"
        names = (re.sub(towers, lambda m: f"{m[1]}{int(m[2]) // 2}.0{m[3]}", name) for name in weights)
        names = (re.sub(r"(_blocks\.\d)(\.\w+)$", r"\1.0\2", name) for name in names)
        return dict(zip(names, weights.values(), strict=True))
    return weights


def _infer_design(weights: Weights, temporal: TemporalFusion | None) -> Design:
    """Work out the network's design from the weights' names and shapes."""
    channels = shape_of(weights, "backbone.fpn.layer_blocks.0.0.weight")[0]
    head_channels, head_inputs, *_ = shape_of(weights, _TOWER.format(0))
    anchors = shape_of(weights, "head.regression_head.bbox_reg.weight")[0] // 4
    p6 = weights.get("backbone.fpn.extra_blocks.p6.weight")
    # The mean has no weights of its own, so the user must name it with --temporal.
    inferred = TemporalFusion.PYRAMID if head_inputs == 2 * channels else None
    if "merge.weight" in weights:
        is_res3 = len(weights["merge.weight"]) == shape_of(weights, "backbone.body.layer2.0.downsample.0.weight")[0]
        inferred = TemporalFusion.CONCAT_RES3 if is_res3 else TemporalFusion.CONCAT_RES4
    return Design(
        classes=shape_of(weights, "head.classification_head.cls_logits.weight")[0] // anchors,
        blocks=tuple(count_weights(weights, f"backbone.body.layer{stage}.{{}}.conv1.weight") for stage in range(1, 5)),
        bottleneck="backbone.body.layer1.0.conv3.weight" in weights,
        p2=count_weights(weights, "backbone.fpn.inner_blocks.{}.0.weight") == 4,
        p6_from=None if p6 is None else "p5" if p6.shape[1] == channels else "res5",
        channels=channels,
        anchors=anchors,
        head_convs=count_weights(weights, _TOWER),
        head_channels=head_channels,
        group_norm="head.classification_head.conv.0.1.weight" in weights,
        temporal=temporal or inferred,
    )


def _per_level(table: Table, design: Design) -> Table:
    count = len(design.head_levels)
    if len(table) not in (1, count):
        raise InputError(f"anchor sizes and ratios are one list for all of its {count} levels, or one list for each")
    return list(table) * (count // len(table))


def _torchvision_sizes(design: Design) -> Table:
    return [[int(4 * 2**level * 2 ** (step / 3)) for step in range(3)] for level in design.head_levels]


def _torchvision_level(stride: int, sizes: Sequence[float], ratios: Sequence[float]) -> Level:
    half_sizes = [
        (round(size / math.sqrt(ratio) / 2), round(size * math.sqrt(ratio) / 2)) for ratio in ratios for size in sizes
    ]
    return Level(stride, tuple((-x, -y, x, y) for x, y in half_sizes))


class _TorchvisionDetector:
    """Runs the network with torchvision's own anchors, decoding and NMS, as a reference for the export."""

    def __init__(self, network: RetinaNet, head: Head, sizes: Table, ratios: Table) -> None:
        self._network = network
        self._head = head
        self._model = detection.RetinaNet(
            network.backbone,
            network.design.classes,
            anchor_generator=detection.anchor_utils.AnchorGenerator(
                tuple(map(tuple, sizes)), tuple(map(tuple, ratios))
            ),
            head=network.head,
            nms_thresh=head.iou,
            detections_per_img=head.max_detections,
            topk_candidates=head.top_k,
        )

    @torch.no_grad()
    def detect(self, image: np.ndarray, earlier: np.ndarray, limits: Limits) -> np.ndarray:
        """Return the detections, as `ImportedModel.detect` does."""
        height, width = image.shape[2:]
        grids = [torch.empty(level.grid((width, height))[::-1]) for level in self._head.levels]
        counts = [grid.numel() * self._network.design.anchors for grid in grids]
        images = detection.image_list.ImageList(torch.from_numpy(image), [(height, width)])
        (anchors,) = self._model.anchor_generator(images, grids)
        raw_outputs = self._network.pair(images.tensors, torch.from_numpy(earlier))
        deltas, logits = (tensor.transpose(1, 2).split(counts, 1) for tensor in raw_outputs)
        self._model.score_thresh = float(self._head.probabilities(np.array(limits.threshold)))
        outputs = {"bbox_regression": deltas, "cls_logits": logits}
        (found,) = self._model.postprocess_detections(outputs, [anchors.split(counts)], images.image_sizes)
        return torch.column_stack([found["boxes"], found["scores"], found["labels"]]).numpy()
