from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torchvision.models import ResNet, detection
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.resnet import BasicBlock, Bottleneck
from torchvision.ops import FrozenBatchNorm2d
from torchvision.ops.feature_pyramid_network import ExtraFPNBlock, LastLevelP6P7

from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.export import from_retinanet
from drone_edge.export.networks.retinanet import RESNET_101, Design, RetinaNet
from drone_edge.export.normalisations import IMAGENET
from drone_edge.export.trace import torch_detector
from drone_edge.inference.detector import Detector
from drone_edge.model.file import load_model
from drone_edge.plugins.head import Limits
from tests.support.int8 import assert_builds_in_fp16_and_int8
from tests.support.models import frame_of
from tests.support.oracles import assert_same, scene, tensor
from tests.support.weights import rescale_weights

pytestmark = pytest.mark.usefixtures("random_weights")
HEADS = {"cls_logits": (-6, 1.0), "bbox_reg": (0, 0.2)}
SMALL = Design(classes=2, blocks=(1, 1, 1, 1), bottleneck=False, channels=32, head_convs=1)


class NoExtraLevels(ExtraFPNBlock):
    def forward(self, maps, _inputs, names):
        return maps, names


def torchvision_retinanet(block, blocks, layers, top, sizes=None, ratios=None, norm=None, channels=256, **options):
    resnet = ResNet(block, blocks, norm_layer=FrozenBatchNorm2d)
    outputs = {f"layer{layer}": str(index) for index, layer in enumerate(layers)}
    widths = [32 * block.expansion * 2**layer for layer in layers]
    backbone = BackboneWithFPN(resnet, outputs, widths, channels, top)
    anchors = sizes and detection.anchor_utils.AnchorGenerator(sizes, ratios)
    head = norm and detection.retinanet.RetinaNetHead(channels, 9, 3, norm)
    return detection.RetinaNet(backbone, 3, anchor_generator=anchors, head=head, **options)


def with_short_towers(network):
    for tower in (network.head.classification_head, network.head.regression_head):
        del tower.conv[1:]  # each is traced again for every level, which takes most of the time
    return network


def check_against_torchvision(network, size, export, detect, *options, assert_builds=assert_builds_in_fp16_and_int8):
    pixels = scene(size)
    rescale_weights(network, lambda: network(tensor(pixels)), HEADS)
    with torch.no_grad():
        (found,) = network(tensor(pixels))
    model = export(network.state_dict(), "--labels", "drone,bird", *options)
    assert_same(
        detect(model, pixels, "--scan", "whole"), torch.column_stack([found[k] for k in ("boxes", "scores", "labels")])
    )
    assert_builds(model, pixels)


def test_standard_form_scaled_as_torchvision_scales(export, detect):
    top = LastLevelP6P7(32, 32)
    network = torchvision_retinanet(Bottleneck, [1, 1, 2, 1], [2, 3, 4], top, channels=32, min_size=200, max_size=333)
    check_against_torchvision(with_short_towers(network), (480, 270), export, detect, "--size", "333x200")


def test_v2_form_with_its_own_nms_settings(export, detect, assert_builds):
    settings = {
        "min_size": 190,
        "score_thresh": 0.02,
        "topk_candidates": 30,
        "nms_thresh": 0.3,
        "detections_per_img": 50,
    }
    top, norm = LastLevelP6P7(512, 64), partial(torch.nn.GroupNorm, 32)
    network = torchvision_retinanet(BasicBlock, [1] * 4, [2, 3, 4], top, norm=norm, channels=64, **settings)
    options = "--min-score", 0.02, "--top-k", 30, "--iou", 0.3, "--max-detections", 50
    check_against_torchvision(
        with_short_towers(network), (300, 190), export, detect, *options, assert_builds=assert_builds
    )


@pytest.mark.parametrize("is_pruned", [pytest.param(False, marks=pytest.mark.slow), True])
def test_p2_added_with_small_anchors(export, detect, assert_builds, is_pruned):
    top, levels = (NoExtraLevels(), 4) if is_pruned else (LastLevelP6P7(32, 32), 6)
    sizes, ratios = ((6, 11, 20),) * levels, ((0.4, 0.8),) * levels
    network = torchvision_retinanet(BasicBlock, [1] * 4, [1, 2, 3, 4], top, sizes, ratios, channels=32, min_size=130)
    options = "--anchor-sizes", "6,11,20", "--aspect-ratios", "0.4, 0.8"
    check_against_torchvision(
        with_short_towers(network), (200, 130), export, detect, *options, assert_builds=assert_builds
    )


def check_streaming(design, lag, export, assert_builds=assert_builds_in_fp16_and_int8):
    temporal = design.temporal
    frames = [scene((256, 160), 5 + number / 10) for number in range(7)]
    images = [tensor(frame, IMAGENET.mean, IMAGENET.std) for frame in frames]
    network = RetinaNet(design)
    rescale_weights(network, lambda: network.pair(*images[:2]), HEADS)
    path = export(
        network.state_dict(), "--labels", "drone,bird", "--lag", lag, *["--temporal", temporal] * ("mean" in temporal)
    )
    model = load_model(path)
    assert [node.op_type for node in model.graph().graph.node].count("FeatureDiff") == (
        5 if temporal == "pyramid" else 1
    )
    detector, limits = Detector(model, device="cpu"), Limits(model.spec.head.threshold(0.05), 256, 160)
    two_frame = torch_detector(network.pair, model.spec)
    for number, frame in enumerate(frames):
        expected = two_frame(images[number].numpy(), images[max(number - lag, 0)].numpy(), limits)
        assert_same(detector.detect(frame_of(frame, number)).rows, expected, at_least=3)
    assert not np.array_equal(expected, two_frame(images[-1].numpy(), images[-1].numpy(), limits))
    assert_builds(path, frames[0])


@pytest.mark.parametrize(
    ("temporal", "lag"),
    [
        ("pyramid", 4),
        ("mean-res3", 1),
        pytest.param("concat-res3", 4, marks=pytest.mark.slow),
        pytest.param("concat-res4", 1, marks=pytest.mark.slow),
    ],
)
def test_streaming_equals_the_two_frame_network(export, assert_builds, temporal, lag):
    design = replace(SMALL, temporal=temporal, p2=lag == 1, p6_from=None if lag == 1 else "p5")
    check_streaming(design, lag, export, assert_builds)


@pytest.mark.slow
@pytest.mark.parametrize("temporal", ["pyramid", "mean-res3", "concat-res3", "concat-res4"])
def test_full_size_temporal_resnet_101(export, temporal):
    check_streaming(Design(2, RESNET_101, temporal=temporal), 4, export)


@pytest.mark.slow
def test_full_size_resnet_50_at_800x1333(export, detect):
    network = detection.retinanet_resnet50_fpn(weights_backbone=None, num_classes=3)
    check_against_torchvision(network, (1333, 750), export, detect, "--size", "1333x800")


@pytest.mark.slow
def test_full_size_resnet_101_with_p2_at_1080p(export, detect):
    anchors = ((8, 16, 32),) * 4, ((0.5, 1, 2),) * 4
    options = {"min_size": 1080, "max_size": 1920}
    network = torchvision_retinanet(Bottleneck, RESNET_101, [1, 2, 3, 4], NoExtraLevels(), *anchors, **options)
    check_against_torchvision(network, (1920, 1080), export, detect, "--anchor-sizes", "8,16,32")


def test_an_export_that_differs_from_its_source_is_refused(export, monkeypatch, tmp_path):
    network, level = RetinaNet(SMALL), from_retinanet._torchvision_level
    rescale_weights(network, lambda: network(tensor(scene((256, 160)))), HEADS)
    monkeypatch.setattr(
        from_retinanet, "_torchvision_level", lambda stride, sizes, ratios: level(stride, sizes, ratios[::-1])
    )
    with pytest.raises(DroneEdgeError, match=r"refused: .* differ"):
        export(network.state_dict(), "--labels", "drone,bird")
    assert not (tmp_path / "exported.onnx").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "it has 2 classes; name each of them"),
        (["--labels", "a,,b"], "empty name"),
        (["--anchor-sizes", "8,16"], "9 anchors in each cell"),
        (["--anchor-sizes", "8,9,10;8,9,10"], "all of its 5 levels"),
        (["--aspect-ratios", "1:2"], "positive numbers"),
        (["--temporal", "concat-res3"], "missing: merge.weight, merge.bias"),
        (["--labels", "a,b", "--lag", "4"], "only to a temporal model"),
        (["--labels", "a,b", "--iou", "50"], "iou is 0 to 1"),
        (["--describe", "x.toml"], "--describe does not apply"),
        (["--arch", "mddpe"], "missing: classify.0.weight"),
    ],
)
def test_options_that_do_not_fit_are_named(export, options, message):
    with pytest.raises(InputError, match=message):
        export(RetinaNet(SMALL).state_dict(), *options)


def test_weights_from_before_torchvision_0_13_get_todays_names():
    old = [
        "backbone.fpn.inner_blocks.0.weight",
        "head.regression_head.conv.6.bias",
        "head.regression_head.bbox_reg.bias",
    ]
    new = ["backbone.fpn.inner_blocks.0.0.weight", "head.regression_head.conv.3.0.bias", old[2]]
    assert list(from_retinanet._to_current_names(dict.fromkeys(old))) == new
