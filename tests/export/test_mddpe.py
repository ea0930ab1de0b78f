import pytest
import torch
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import batched_nms

from drone_edge.export.networks.mddpe import LEVELS, MDDPE
from drone_edge.export.normalisations import IMAGENET
from tests.support.int8 import assert_builds_in_fp16_and_int8
from tests.support.oracles import assert_same, scene, tensor
from tests.support.weights import rescale_weights

pytestmark = pytest.mark.usefixtures("random_weights")
HEADS = {
    f"{name}.{level}": target for name, target in (("classify", (0, 0.7)), ("locate", (0, 1))) for level in range(8)
}


def ssd_anchors(image):
    """Table I, by torchvision's SSD."""
    scales = [side / 512 for side in (28, 56, 118, 176, 232, 326, 408, 484, 526)]
    generator = DefaultBoxGenerator([[2], *[[2, 3]] * 5, [2], [2]], scales=scales, clip=False)
    return generator(ImageList(image, [(512, 512)]), [torch.empty(1, 1, 128 >> n, 128 >> n) for n in range(8)])[0]


def check_against_ssd(network, export, detect, assert_builds=assert_builds_in_fp16_and_int8):
    pixels = scene((512, 512))
    image = tensor(pixels, IMAGENET.mean, IMAGENET.std)
    rescale_weights(network, lambda: network(image), HEADS)
    with torch.no_grad():
        (deltas,), (logits,) = network.predict(image)
    boxes, scores = BoxCoder((10, 10, 5, 5)).decode_single(deltas, ssd_anchors(image)), logits.softmax(1)[:, 1:]
    least = scores.flatten().topk(151).values[-2:].mean().item()
    anchors, classes = (scores > least).nonzero().T
    rows = torch.column_stack([boxes[anchors], scores[anchors, classes], classes])
    rows = rows[batched_nms(rows[:, :4], rows[:, 4], classes, 0.45)].clamp(0, 512)
    model = export(network.state_dict(), "--labels", "drone,bird", "--min-score", least)
    assert_same(detect(model, pixels), rows)
    assert_builds(model, pixels)


def test_anchors_are_those_of_table_1():
    counts = [len(level.anchors) * (512 // level.stride) ** 2 for level in LEVELS]
    assert (counts, sum(counts)) == ([65536, 24576, 6144, 1536, 384, 96, 16, 4], 98292)


def test_export_equals_ssd_decoding(export, detect, assert_builds):
    check_against_ssd(MDDPE(2, width=8, blocks=(1, 2, 1)), export, detect, assert_builds)


def test_every_weight_trains():
    network = MDDPE(1, width=4, blocks=(1, 1, 1))
    sum(part.square().mean() for part in network.predict(torch.randn(2, 3, 512, 512))).backward()
    assert all(weight.grad is not None for weight in network.parameters())


@pytest.mark.slow
def test_full_size_mddpe(export, detect):
    check_against_ssd(MDDPE(2), export, detect)
