import shutil
from itertools import islice

import numpy as np
import onnx
import pytest
import torch

from drone_edge.camera.recording import read_frames
from drone_edge.core.errors import InputError
from drone_edge.images import to_pil
from drone_edge.model.file import load_model
from drone_edge.model.yolo import describe_yolo
from tests.support.int8 import assert_builds_in_fp16_and_int8
from tests.support.media import shared
from tests.support.opsets import versions
from tests.support.oracles import assert_same, scene, tensor
from tests.support.rtx import rtx_plan_bytes
from tests.support.weights import rescale_weights

ultralytics = pytest.importorskip("ultralytics")
pytestmark = pytest.mark.usefixtures("random_weights")
NAMES = {0: "bird", 1: "UAV", 2: "kite"}


def ultralytics_file(name, tmp_path, pixels, **options):
    yolo = ultralytics.YOLO(f"{name}.yaml")
    yolo.model = ultralytics.nn.tasks.DetectionModel(f"{name}.yaml", nc=3, verbose=False)
    yolo.model.names, yolo.model.args, yolo.model.pt_path = (
        NAMES,
        {"imgsz": 320, "data": None},
        str(tmp_path / "yolo.pt"),
    )
    yolo.model.task, yolo.model.end2end = "detect", name == "yolo26n"
    heads = {f"cv{n}.{level}.2": target for n, target in ((2, (1.5, 0.5)), (3, (-3, 1))) for level in range(3)}
    rescale_weights(yolo.model, lambda: yolo.model(tensor(pixels)), heads)
    return tmp_path / yolo.export(format="onnx", imgsz=pixels.shape[:2], simplify=False, verbose=False, **options)


def predicted(file, pixels, **options):
    (result,) = ultralytics.YOLO(file, task="detect").predict(pixels[..., ::-1].copy(), verbose=False, **options)
    return result.boxes.data


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("yolov8n", {"opset": 12}),
        ("yolo11n", {"dynamic": True, "opset": 22}),
        ("yolo11n", {"nms": True, "iou": 0.4, "conf": 0.3, "max_det": 50}),
        ("yolov8n", {"nms": True, "dynamic": True, "agnostic_nms": True}),
        ("yolo26n", {"nms": False}),
        ("yolo26n", {"nms": False, "dynamic": True}),
    ],
    ids=str,
)
def test_ultralytics_files_work_directly_and_exported(tmp_path, export, detect, assert_builds, name, options):
    pixels = scene((320, 233))
    file = ultralytics_file(name, tmp_path, np.pad(pixels, ((11, 12), (0, 0), (0, 0)), constant_values=114), **options)
    expected = predicted(file, pixels, imgsz=(256, 320))
    assert_same(detect(file, pixels), expected)
    assert_same(detect(export(file), pixels), expected)
    model = load_model(file, for_jetson=True)
    assert model.spec.labels == tuple(NAMES.values())
    if "opset" in options:
        assert versions(onnx.load(file))[0] == {options["opset"]}
    assert max(versions(model.graph())[0]) <= 20
    assert_builds(file, pixels)


@pytest.mark.parametrize("nms", [None, True])
def test_a_half_precision_file_loads(tmp_path, detect, nms):
    pixels = scene((320, 256))
    file = ultralytics_file("yolov8n", tmp_path, pixels, half=True, nms=nms, opset=22 if nms else None)
    assert len(detect(file, pixels)) == pytest.approx(len(predicted(file, pixels, imgsz=(256, 320))), rel=0.15)
    with pytest.raises(InputError, match=r"3 classes .* but 1 labels"):
        describe_yolo(onnx.load(file), ["drone"])


def test_the_peer_model_matches_ultralytics_on_real_frames(detect, tmp_path):
    peer = tmp_path / "peer.onnx"
    shutil.copy(shared("peers/yolo11n-halmstad.onnx"), peer)
    for frame in islice(read_frames(shared("data/walls/videos/1080p_any_1.mp4")), 0, 120, 40):
        pixels = np.asarray(to_pil(frame.image))
        assert_same(detect(peer, pixels, "--scan", "whole"), predicted(peer, pixels, imgsz=1920), at_least=2)
    assert rtx_plan_bytes(peer, (1920, 1080))


def check_against_yolov5(config, side, tmp_path, export, detect, assert_builds, **scale):
    yolov5 = pytest.importorskip("yolov5")
    import yaml
    from yolov5.models.yolo import DetectionModel
    from yolov5.utils.general import non_max_suppression

    with open(f"{yolov5.__path__[0]}/models/{config}.yaml") as file:  # noqa: PTH123
        network, pixels = DetectionModel(yaml.safe_load(file) | scale, nc=3), scene((side, side))
    last = len(network.model) - 1
    rescale_weights(network, lambda: network(tensor(pixels)), {f"{last}.m.{level}": (-1.5, 0.7) for level in range(3)})
    network.model[-1].export = True
    with torch.no_grad():
        (expected,) = non_max_suppression(network(tensor(pixels))[0], max_det=1000)
    file = tmp_path / "classic.onnx"
    torch.onnx.export(network, (tensor(pixels),), file, opset_version=12, dynamo=False)
    model = export(file, "--arch", "yolo", "--labels", "bird,drone,kite")
    assert_same(detect(model, pixels), expected.clamp(0, side))
    assert_builds(model, pixels)
    return file, pixels, expected.clamp(0, side)


@pytest.mark.parametrize("config", ["yolov5l", pytest.param("hub/yolov3-spp", marks=pytest.mark.slow)])
def test_the_classic_layout_with_objectness(tmp_path, export, detect, assert_builds, config):
    file, pixels, expected = check_against_yolov5(
        config, 640, tmp_path, export, detect, assert_builds, width_multiple=0.125, depth_multiple=0.2
    )
    with pytest.raises(InputError, match="give them, in order, with --labels"):
        export(file)
    with pytest.raises(InputError, match=r"with 2 labels, its outputs fit no known layout: .*, 8\)"):
        export(file, "--arch", "yolo", "--labels", "bird,drone")

    graph = onnx.load(file)  # as YOLOv5's export.py leaves it, and with its weights in a second file
    onnx.helper.set_model_props(graph, {"stride": "32", "names": str(NAMES)})
    onnx.save(graph, file, save_as_external_data=True, location="classic.data")
    assert_same(detect(file, pixels), expected)
    (tmp_path / "classic.data").unlink()
    with pytest.raises(InputError, match="external weights cannot be read"):
        load_model(file)


@pytest.mark.slow
@pytest.mark.parametrize("config", ["yolov5l", "hub/yolov3-spp"])
def test_full_size_classic(tmp_path, export, detect, config):
    check_against_yolov5(config, 1056, tmp_path, export, detect, assert_builds_in_fp16_and_int8)
