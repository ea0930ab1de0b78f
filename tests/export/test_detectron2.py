import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from drone_edge.core.errors import InputError
from drone_edge.export.detectron2 import read_config, to_torchvision_names
from drone_edge.export.networks.retinanet import Design, RetinaNet
from tests.support.oracles import assert_same, scene
from tests.support.rtx import rtx_plan_bytes

pytestmark = pytest.mark.usefixtures("random_weights")
BASE = """
MODEL:
  META_ARCHITECTURE: RetinaNet
  BACKBONE: {NAME: build_retinanet_resnet_fpn_backbone}
  RESNETS: {OUT_FEATURES: [res3, res4, res5]}
  FPN: {IN_FEATURES: [res3, res4, res5]}
  RETINANET: {NUM_CLASSES: 2}
  ANCHOR_GENERATOR:
    SIZES: !!python/object/apply:eval ["[[x, x * 2**(1.0/3), x * 2**(2.0/3) ] for x in [32, 64, 128, 256, 512 ]]"]
INPUT: {MIN_SIZE_TEST: 0}
"""
THESIS = """
MODEL:
  PIXEL_STD: (57.375, 57.12, 58.395)
  RESNETS: {DEPTH: 101, STRIDE_IN_1X1: false, OUT_FEATURES: [res2, res3, res4, res5]}
  FPN: {IN_FEATURES: [res2, res3, res4, res5]}
  ANCHOR_GENERATOR: {SIZES: [[8, 14]], ASPECT_RATIOS: [[0.4, 0.7, 1.0]], OFFSET: 0.5}
  RETINANET:
    {IN_FEATURES: [p2, p3, p4, p5], NUM_CONVS: 2, NMS_THRESH_TEST: 0.3, TOPK_CANDIDATES_TEST: 40,
     BBOX_REG_WEIGHTS: "(2.0, 2.0, 1.0, 1.0)"}
INPUT: {FORMAT: RGB}
"""


def config_file(folder, text=""):
    (folder / "base.yaml").write_text(BASE)
    (folder / "config.yaml").write_text(f"_BASE_: base.yaml\n{text}")
    return folder / "config.yaml"


@pytest.mark.skipif("DETECTRON2_PYTHON" not in os.environ, reason="DETECTRON2_PYTHON names no Python with Detectron2")
@pytest.mark.parametrize("text", ["", THESIS], ids=["standard", "P2 added, P6 and P7 pruned"])
def test_export_equals_detectron2(tmp_path, export, detect, text):
    config, pixels = config_file(tmp_path, text), scene((300, 210))
    np.save(tmp_path / "pixels.npy", pixels)
    command = [os.environ["DETECTRON2_PYTHON"], "-m", "tests.support.detectron2_oracle", tmp_path]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    assert read_config(config) == read_config(tmp_path / "dumped.yaml")
    model = export(tmp_path / "model_final.pth", "--config", config, "--labels", "drone,bird")
    assert_same(detect(model, pixels), np.load(tmp_path / "found.npy"))
    assert rtx_plan_bytes(model)


def test_a_config_inherits_and_overrides(tmp_path):
    assert read_config(config_file(tmp_path)).anchor_sizes[1] == pytest.approx([64, 80.635, 101.594], abs=1e-3)
    config = read_config(config_file(tmp_path, THESIS))
    assert (config.levels, config.anchor_sizes, config.delta_weights) == ((2, 3, 4, 5), [[8, 14]], (2, 2, 1, 1))
    assert (config.std[0], config.short_side, config.max_detections) == (57.375, 0, 100)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("MODEL: {META_ARCHITECTURE: GeneralizedRCNN}", "MODEL.META_ARCHITECTURE: Input should be 'RetinaNet'"),
        ("MODEL: {FPN: {FUSE_TYPE: avg}}", "FUSE_TYPE"),
        ("X: !!python/object/apply:eval ['1 + 1']", "it holds Python code"),
        ("_BASE_: config.yaml", "form a loop"),
        ("_BASE_: lost.yaml", r"lost\.yaml: No such file"),
        ("MODEL: [", "line 2"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_config(config_file(tmp_path, text))


def test_weights_take_the_networks_names(export):
    names = """backbone.bottom_up.stem.conv1.norm.running_var backbone.bottom_up.res3.0.shortcut.weight
    backbone.bottom_up.res5.0.shortcut.norm.bias backbone.bottom_up.res2.0.conv3.weight backbone.fpn_lateral3.bias
    backbone.fpn_output5.weight backbone.top_block.p7.bias head.cls_subnet.6.weight head.bbox_pred.bias pixel_mean"""
    weights = to_torchvision_names(dict.fromkeys(names.split()))
    assert len(weights) == 9
    assert set(weights) < set(RetinaNet(Design(1, blocks=(1, 1, 1, 1))).state_dict())
