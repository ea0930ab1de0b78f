"""Each family's own network and decoding, against ours. CONTRIBUTING.md says what to install.

Where no real weights can be had, a small network is trained here, and its weights are kept in pytest's cache.
"""

import shutil
from functools import partial
from itertools import islice

import numpy as np
import onnx
import pytest
import tomli_w
import torch
from PIL import Image
from torch import nn
from torchvision.models import detection

from drone_edge.camera.recording import read_frames
from drone_edge.core.detections import centres
from drone_edge.core.errors import DroneEdgeError
from drone_edge.export.networks.retinanet import Design, RetinaNet
from drone_edge.images import to_pil
from drone_edge.inference.detector import Detector
from drone_edge.model.file import load_model
from tests.support import families
from tests.support.families import LABELS, detector_rows, write_family, write_onnx
from tests.support.int8 import assert_builds_in_fp16_and_int8
from tests.support.media import shared
from tests.support.mistakes import MISTAKES, description
from tests.support.models import frame_of
from tests.support.oracles import assert_same, scene, tensor
from tests.support.training import labelled_picture, matching_loss, train
from tests.support.weights import rescale_weights

pytestmark = pytest.mark.slow
SIDE = 256
PIXELS, _ = labelled_picture(1000, SIDE)
PEER_LABELS = ("drone", "bird", "airplane", "helicopter")
UNSEEN = {"ImageNet's mean added": pytest.mark.xfail(reason="over all the views it then does as well")}


@pytest.fixture(scope="module")
def kept(pytestconfig):
    return pytestconfig.cache.mkdir("upstream")


def assert_deploys(model, pixels, min_score=None):
    """Assert that a model file builds in FP16 and INT8, and finds something under the focus scan."""
    assert_builds_in_fp16_and_int8(model, pixels)
    detector = Detector(model, device="cpu", scan="focus", min_score=min_score)
    frame = np.tile(pixels, (2, 3, 1))
    assert sum(len(detector.detect(frame_of(frame, number)).rows) for number in range(4))


def clipped(rows, pixels):
    return torch.as_tensor(rows).detach().clamp(torch.zeros(6), torch.tensor([*pixels.shape[1::-1] * 2, 1, 99]))


def batch_loss(rows, objects, matches=3):
    """Return the loss of rows of a centre, a size, objectness and class scores."""
    losses = map(partial(matching_loss, matches=matches), rows[..., :4], rows[..., 4:5] * rows[..., 5:], objects)
    return sum(losses) / len(rows)


@pytest.mark.parametrize(("decodes", "batch"), [(False, 1), (True, 2)])
def test_yolox(kept, tmp_path, export, detect, decodes, batch):
    models = pytest.importorskip("yolox.models")
    from yolox.data.data_augment import preproc
    from yolox.utils import postprocess

    network = models.YoloxModule(models.YoloPafpn(0.33, 0.125), models.YoloxHead(2, 0.125))
    network.head.initialize_biases(0.1)

    def loss_of(levels, objects):
        network.head.training = False  # so that it decodes, while its batch norms learn
        return batch_loss(network.head(network.backbone(levels.flip(1))), objects)

    train(network, loss_of, 300, kept / "yolox.pt")
    pixels = PIXELS[:200]
    image = torch.tensor(preproc(pixels[..., ::-1].copy(), (SIDE, SIDE))[0])[None]
    (rows,) = postprocess(network(image).detach(), 2, 0.3, 0.45, class_agnostic=True)
    expected = torch.column_stack([rows[:, :4], rows[:, 4] * rows[:, 5], rows[:, 6]])
    network.head.decode_in_inference = decodes
    images = (image.repeat(batch, 1, 1, 1),)
    source = write_onnx(network, images, tmp_path / "yolox.onnx", ["images"], ["output"], opset_version=11)
    model = export(source, "--labels", LABELS)
    assert_same(detect(model, pixels), clipped(expected, pixels), at_least=3)
    assert_deploys(model, PIXELS)


@pytest.mark.parametrize("form", ["grid", "end2end", "end2end for TensorRT"])
def test_yolov7(kept, tmp_path, export, detect, form):
    yolo = pytest.importorskip("yolov7.models.yolo")
    from yolov7.models.experimental import End2End
    from yolov7.utils.general import non_max_suppression

    layers = [(8, 2), (16, 2), (32, 2), (32, 1), (48, 2), (48, 1), (48, 1)]  # channels and stride
    backbone = [[-1, 1, "Conv", [channels, 3, stride]] for channels, stride in layers]
    head = [[[3, 6], 1, "IDetect", [2, [[16, 10, 28, 14], [40, 24, 64, 40]]]]]
    config = {"nc": 2, "depth_multiple": 1, "width_multiple": 1, "backbone": backbone, "head": head}
    network = yolo.Model(config | {"anchors": head[0][3][1]})
    detect_layer = network.model[-1]

    def loss_of(levels, objects):
        decoded = []
        for raw, stride, anchors in zip(network(levels / 255), network.stride, detect_layer.anchor_grid, strict=True):
            offsets, sizes, scores = raw.sigmoid().split([2, 2, 3], -1)
            centres = (2 * offsets - 0.5 + detect_layer._make_grid(*raw.shape[2:4])) * stride
            decoded.append(torch.cat([centres, 4 * sizes**2 * anchors, scores], -1).flatten(1, 3))
        return batch_loss(torch.cat(decoded, 1), objects)

    with torch.no_grad():
        with torch.enable_grad():
            train(network, loss_of, 600, kept / "yolov7.pt")
        (expected,) = non_max_suppression(network.fuse()(tensor(PIXELS))[0], multi_label="TensorRT" in form)
        detect_layer.concat = True
        outputs = ["num_dets", "det_boxes", "det_scores", "det_classes"] if "TensorRT" in form else ["output"]
        if form != "grid":
            network = End2End(network, max_wh=None if "TensorRT" in form else 640, n_classes=2)
        source = write_onnx(network, (tensor(PIXELS),), tmp_path / "v7.onnx", ["images"], outputs, opset_version=12)
    model = export(source, "--labels", LABELS)
    assert_same(detect(model, PIXELS), clipped(expected, PIXELS), at_least=3)
    assert_deploys(model, PIXELS)


def small_d_fine(transformers):
    backbone = transformers.HGNetV2Config(
        stem_channels=[3, 8, 16],
        stage_in_channels=[16, 16, 32, 48],
        stage_mid_channels=[8, 16, 24, 24],
        stage_out_channels=[16, 32, 48, 48],
        hidden_sizes=[16, 32, 48, 48],
        stage_num_blocks=[1] * 4,
        stage_numb_of_layers=[1] * 4,
        out_indices=[2, 3],
    )
    widths = dict.fromkeys(["d_model", "encoder_hidden_dim", "encoder_ffn_dim", "decoder_ffn_dim"], 32)
    config = transformers.DFineConfig(
        backbone_config=backbone,
        freeze_backbone_batch_norms=False,
        encoder_in_channels=[32, 48],
        decoder_in_channels=[32, 32],
        feat_strides=[8, 16],
        num_feature_levels=2,
        encode_proj_layers=[1],
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        depth_mult=0.34,
        decoder_layers=1,
        num_queries=20,
        num_denoising=0,
        tie_word_embeddings=False,
        num_labels=2,
        initializer_range=0.1,
        initializer_bias_prior_prob=0.02,
        **widths,
    )
    return transformers.DFineForObjectDetection(config)


class Outputs(nn.Module):
    """A Hugging Face detector, whose outputs are passed through a function."""

    def __init__(self, network, finish=lambda logits, boxes: (logits, boxes)):
        super().__init__()
        self.network = network
        self.finish = finish

    def forward(self, image, *sizes):
        outputs = self.network(image)
        return self.finish(outputs.logits, outputs.pred_boxes, *sizes)


@torch.no_grad()
def hugging_face_rows(network, processor, pixels, min_score):
    outputs = network(**processor(pixels, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, min_score, [pixels.shape[:2]])
    return clipped(torch.column_stack([found[key] for key in ("boxes", "scores", "labels")]), pixels)


@pytest.mark.parametrize("exporter", ["D-FINE", "Hugging Face"])
def test_d_fine(kept, tmp_path, export, detect, exporter):
    transformers = pytest.importorskip("transformers")
    network = small_d_fine(transformers)

    def loss_of(levels, objects):
        outputs = network(levels / 255)
        proposals = outputs.enc_outputs_coord_logits.sigmoid() * 128, outputs.enc_outputs_class.sigmoid()
        losses = [*map(partial(matching_loss, matches=2), *proposals, objects)]
        losses += map(partial(matching_loss, matches=1), outputs.pred_boxes * 128, outputs.logits.sigmoid(), objects)
        return sum(losses) / len(objects)

    train(network, loss_of, 500, kept / "d_fine.pt", 0.004)
    pixels, _ = labelled_picture(1001)
    processor = transformers.RTDetrImageProcessor(size={"height": 128, "width": 128})
    source = tmp_path / "model.onnx"
    if exporter == "D-FINE":
        finished = Outputs(network, partial(families.finished_queries, count=20))
        names = ["images", "orig_target_sizes"], ["labels", "boxes", "scores"]
        batch = {name: {0: "N"} for name in names[0]}
        examples = tensor(pixels), torch.tensor([[128, 128]])
        write_onnx(finished, examples, source, *names, opset_version=16, dynamic_axes=batch)
        model = export(source, "--labels", LABELS)
    else:
        write_onnx(Outputs(network), (tensor(pixels),), source, ["pixel_values"], ["logits", "pred_boxes"])
        network.config.save_pretrained(tmp_path)
        processor.save_pretrained(tmp_path)
        model = export(source)
    expected = hugging_face_rows(network, processor, pixels, 0.1)
    assert_same(detect(model, pixels, "--min-score", "0.1"), expected, at_least=2)
    assert_deploys(model, pixels, 0.25)


@pytest.mark.parametrize("has_settings", [True, False])
def test_detr_with_its_real_weights(kept, tmp_path, export, detect, has_settings):
    transformers = pytest.importorskip("transformers")
    name = "facebook/detr-resnet-50"
    network = transformers.AutoModelForObjectDetection.from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name, size={"shortest_edge": 384, "longest_edge": 512})
    photo = Image.open(pytest.importorskip("ultralytics.utils").ASSETS / "bus.jpg")
    pixels = np.array(photo.resize((384, 512) if has_settings else (384, 384)))
    if not (kept / "detr.onnx").exists():
        names = ["pixel_values"], ["logits", "pred_boxes"]
        any_size = {"pixel_values": {0: "batch_size", 1: "num_channels", 2: "height", 3: "width"}}
        write_onnx(Outputs(network), (torch.zeros(2, 3, 64, 64),), kept / "detr.onnx", *names, dynamic_axes=any_size)
    source = shutil.copy(kept / "detr.onnx", tmp_path)
    if has_settings:
        network.config.save_pretrained(tmp_path)
        processor.save_pretrained(tmp_path)
        model = export(source, "--check", photo.filename)
    else:
        labels = ",".join(f"class-{class_id}" for class_id in range(91))
        model = export(source, "--labels", labels, "--size", "384x384")
    assert_same(detect(model, pixels, "--scan", "whole"), hugging_face_rows(network, processor, pixels, 0.5), 4)
    if has_settings:
        assert_deploys(model, pixels)


def spread_scores(layers, boxes):
    """Give a DETR's heads, which start nearly at zero, weights that tell its queries apart."""
    with torch.no_grad():
        for layer in layers:
            layer.weight.normal_(0, 0.08)
            layer.bias.fill_(-2)
        for layer in boxes:
            layer.weight.normal_(0, 0.02)


def gap_score(scores, count=20):
    """Return a minimum score in the widest gap below the best `count` scores or so."""
    best = np.sort(np.asarray(scores))[::-1][count : 2 * count]
    widest = np.argmax(-np.diff(best))
    return float(best[widest : widest + 2].mean())


def test_ultralytics_rt_detr(kept, tmp_path, export, detect):
    ultralytics = pytest.importorskip("ultralytics")
    pixels = scene((SIDE, SIDE))
    if not (source := kept / "rtdetr.onnx").exists():
        from ultralytics.nn.tasks import RTDETRDetectionModel

        network = RTDETRDetectionModel("yolov8n-rtdetr.yaml", nc=2, verbose=False)
        head = network.model[-1]
        spread_scores([head.enc_score_head, *head.dec_score_head], [each.layers[-1] for each in head.dec_bbox_head])
        rescale_weights(network, lambda: network(tensor(pixels)), {})
        network.names = {0: "drone", 1: "bird"}
        torch.save({"model": network, "train_args": {}}, source.with_suffix(".pt"))
        ultralytics.RTDETR(source.with_suffix(".pt")).export(format="onnx", imgsz=SIDE, simplify=False)
    (result,) = ultralytics.RTDETR(source.with_suffix(".pt")).predict(pixels[..., ::-1].copy(), imgsz=SIDE, conf=0.001)
    rows = clipped(result.boxes.data, pixels)
    min_score = gap_score(rows[:, 4])
    model = export(source, "--min-score", min_score)
    for file in (source, model):
        assert_same(detect(file, pixels, "--min-score", str(min_score)), rows[rows[:, 4] > min_score])
    assert_deploys(model, pixels, 0.01)


def test_rf_detr(tmp_path, export, detect):
    rfdetr = pytest.importorskip("rfdetr")
    upstream = rfdetr.RFDETRNano(pretrain_weights=None, num_classes=2, resolution=SIDE, device="cpu")
    upstream.model.class_names = ["drone", "bird"]
    network = upstream.model.model
    spread_scores([network.class_embed, *network.transformer.enc_out_class_embed], [network.bbox_embed.layers[-1]])
    network.class_embed.bias.data[-1] = -20  # as training leaves the column that is no class
    pixels = scene((SIDE, SIDE))
    found = upstream.predict(Image.fromarray(pixels), threshold=0.001)
    rows = clipped(np.column_stack([found.xyxy, found.confidence, found.class_id]), pixels)
    min_score = gap_score(rows[:, 4])
    source = upstream.export(output_dir=str(tmp_path))
    model = export(source, "--min-score", min_score)
    for file in (source, model):
        assert_same(detect(file, pixels, "--min-score", str(min_score)), rows[rows[:, 4] > min_score])
    assert_deploys(model, pixels, 0.01)


@pytest.fixture(scope="module")
def peer():
    """The shared YOLO11n as a torch network. It is a weak drone detector with real weights."""
    tasks = pytest.importorskip("ultralytics.nn.tasks")
    network = tasks.DetectionModel("yolo11n.yaml", nc=4, verbose=False).eval().fuse(verbose=False)
    stored = onnx.load(shared("peers/yolo11n-halmstad.onnx")).graph.initializer
    weights = {each.name: torch.tensor(onnx.numpy_helper.to_array(each)) for each in stored}
    assert not network.load_state_dict(weights, strict=False).missing_keys
    network.names = dict(enumerate(PEER_LABELS))
    network.model[-1].export = True
    network.model[-1].format = "onnx"
    return network


@pytest.fixture(scope="module")
def real_frames(tmp_path_factory, peer):
    """A folder of parts of real frames in which the peer finds something."""
    folder = tmp_path_factory.mktemp("frames")
    for frame in islice(read_frames(shared("data/walls/videos/1080p_any_1.mp4")), 0, 120, 60):
        image = to_pil(frame.image)
        for x, y in np.ndindex(6, 3):
            part = image.crop((320 * x, 320 * y, 320 * x + 320, 320 * y + 320))
            if len(detector_rows(peer, np.array(part), 0.3)):
                part.save(folder / f"{frame.number}-{x}-{y}.png")
    return folder


def assert_finds_what_the_peer_does(model, peer, real_frames, detect):
    frames = [np.array(Image.open(path)) for path in sorted(real_frames.iterdir())]
    ours = [families.without_repeats(detect(model, pixels, "--min-score", "0.3")) for pixels in frames]
    theirs = [clipped(detector_rows(peer, pixels, 0.3), pixels) for pixels in frames]
    assert_same(np.vstack(ours), np.vstack(theirs), at_least=4)


@pytest.mark.parametrize("family", ["deepstream", "older deepstream", "yolox"])
def test_real_weights_in_another_layout(peer, real_frames, tmp_path, export, detect, family):
    source = write_family(family, tmp_path / "source.onnx", peer, 320)
    model = export(source, "--labels", ",".join(PEER_LABELS), "--check", real_frames)
    assert_finds_what_the_peer_does(model, peer, real_frames, detect)
    if family == "deepstream":
        assert_deploys(model, np.array(Image.open(min(real_frames.iterdir()))))


def test_export_runs_the_real_yolo_program(peer, real_frames, tmp_path, export, detect):
    torch.save({"model": peer, "train_args": {"imgsz": 320}}, tmp_path / "best.pt")
    model = export(tmp_path / "best.pt", "--trust", "--check", real_frames)
    assert load_model(model).spec.labels == PEER_LABELS
    assert_finds_what_the_peer_does(model, peer, real_frames, detect)


@pytest.fixture(scope="module")
def peer_files(peer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("peer")
    names = {mistake.family for mistake in MISTAKES}
    return {family: write_family(family, folder / f"{family}.onnx", peer, 320) for family in names}


@pytest.mark.parametrize(
    ("family", "changes"),
    [pytest.param(family, {}, id=f"right {family}") for family in ("yolox", "yolov8", "deepstream", "detr")]
    + [pytest.param(each.family, each.changes, id=each.name, marks=UNSEEN.get(each.name, ())) for each in MISTAKES],
)
def test_a_mistake_on_real_weights_is_refused_or_still_finds_the_objects(
    peer, peer_files, real_frames, tmp_path, export, detect, record_property, family, changes
):
    (tmp_path / "own.toml").write_text(tomli_w.dumps(description(family, changes, 320, PEER_LABELS)))
    try:
        model = export(peer_files[family], "--describe", tmp_path / "own.toml", "--check", real_frames)
    except DroneEdgeError as refusal:
        record_property("refusal", str(refusal))
        assert changes, refusal
        return
    is_found = []
    for pixels in (np.array(Image.open(path)) for path in real_frames.iterdir()):
        # The peer learnt loose boxes, so its objects are matched by their centres.
        boxes = detector_rows(peer, pixels, 0.3)[:, None, :4]
        found = centres(detect(model, pixels)[:, :4])
        is_found += ((boxes[..., :2] < found) & (found < boxes[..., 2:])).all(axis=2).any(axis=1).tolist()
    record_property("found", np.mean(is_found))
    assert np.mean(is_found) >= 0.75


@pytest.fixture(scope="module")
def retinanet(kept):
    """A RetinaNet that is trained with torchvision's loss, on anchors of 16, 20 and 25 px at P3."""
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    network = RetinaNet(Design(2, (1, 1, 1, 1), bottleneck=False, channels=32, head_convs=1))
    body = network.backbone.body.requires_grad_(False)
    body.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict(), strict=False)
    anchors = detection.anchor_utils.AnchorGenerator(retinanet_sizes(1), ((0.5, 1, 2),) * 5)
    sizes = {"min_size": 128, "max_size": 128}
    trainer = detection.RetinaNet(network.backbone, 2, anchor_generator=anchors, head=network.head, **sizes)

    def loss_of(levels, objects):
        body.eval()
        targets = [{"boxes": each[:, :4], "labels": each[:, 4].long()} for each in objects]
        return sum(trainer(levels / 255, targets).values())

    return train(network, loss_of, 250, kept / "retinanet.pt", 0.004).state_dict()


def retinanet_sizes(scale):
    return [[scale * size * 2**level for size in (16, 20, 25)] for level in range(5)]


@pytest.mark.parametrize(
    ("scale", "ratios"), [(1, "0.5,1,2"), (2, "0.5,1,2"), (0.5, "0.5,1,2"), (1, "2,1,0.5"), (1, "0.25,1,4")]
)
def test_a_retinanet_passes_only_with_its_own_anchors(retinanet, export, scale, ratios):
    sizes = ";".join(",".join(map(str, level)) for level in retinanet_sizes(scale))
    run = partial(export, retinanet, "--labels", LABELS, "--anchor-sizes", sizes, "--aspect-ratios", ratios)
    if (scale, ratios) == (1, "0.5,1,2"):
        assert run().exists()
    else:
        with pytest.raises(DroneEdgeError, match=r"refused: .*correct the anchors"):
            run()
