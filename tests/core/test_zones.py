import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydantic import ValidationError

from drone_edge.core.zones import Zoning
from tests.support.command import drone_edge
from tests.support.media import BALL, square_video
from tests.support.models import bright_box_model

CONFIG = f"""
[cameras.roof]
source = "{BALL}"
masks = [[[0, 0], [1, 0], [1, 1], [0, 1]]]

[cameras.gate]
source = "rtsp://viewer:hunter2@127.0.0.1:1/gate"
zones."car park" = [[0, 0], [0.9, 0], [0.9, 1], [0, 1]]
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "node.toml").write_text(CONFIG)
    return "--config", tmp_path / "node.toml"


@given(st.integers(0, 2**32))
def test_the_masked_points_are_those_that_the_preview_paints(seed):
    rng = np.random.default_rng(seed)
    zoning, points = Zoning(masks=rng.random((2, 5, 2)).tolist()), rng.integers((900, 600), size=(400, 2))
    assert (zoning.hides(points, (900, 600)) == zoning.masked((900, 600))[points[:, 1], points[:, 0]]).mean() > 0.97


@pytest.mark.parametrize(
    ("masks", "area"),
    [
        ([[(0.1, 0.2), (0.5, 0.2), (0.5, 0.5), (0.1, 0.5)]], 0.12),
        ([[(0, 0), (1, 0), (1, 0.978), (0, 0.978)]], 0.978),
        ([[(0, 0), (1, 0), (0, 1)], [(0, 0), (1, 0), (1, 1)]], 0.75),
    ],
)
def test_the_masked_fraction_is_the_area_of_the_masks(masks, area):
    assert Zoning(masks=masks).masked_fraction == pytest.approx(area, abs=0.0005)


def test_zones_may_overlap_and_reach_the_frames_edge():
    zoning = Zoning(zones={"all": [(0, 0), (1, 0), (1, 1), (0, 1)], "corner": [(0, 0), (0.5, 0), (0, 0.5), (0, 0)]})
    points = np.array([(0, 0), (40, 40), (100, 50)])
    assert zoning.zones_at(points, (100, 50)) == [("all", "corner"), ("all",), ("all",)]


@pytest.mark.parametrize(
    ("polygon", "message"),
    [
        ([(0, 0), (640, 0), (0, 480)], r"from 0 to 1, not \[640, 0\]"),
        ([(0, 0), (1, 0), (0, float("nan"))], "from 0 to 1"),
        ([(0, 0), (1, 1)], "3 to 256 corners, not 2"),
        ([(0, 0), (0.5, 0.5), (1, 1)], "enclose nothing"),
    ],
)
def test_a_bad_polygon_is_explained(polygon, message):
    with pytest.raises(ValidationError, match=message):
        Zoning(masks=[polygon])


def test_each_camera_is_drawn_and_a_dead_one_stops_no_other(config, tmp_path):
    result = drone_edge("zones", *config, "-o", tmp_path / "out")
    assert (result.returncode, result.stdout) == (2, f"{tmp_path}/out/roof.zones.png  zones 0, masks 1\n")
    assert "error: gate: cannot read rtsp://127.0.0.1:1" in result.stderr
    assert "hunter2" not in result.stderr
    red, green, _ = np.median(Image.open(tmp_path / "out/roof.zones.png"), axis=(0, 1))
    assert red > green + 100


def test_zones_are_drawn_on_a_photo(config, tmp_path):
    Image.new("L", (1000, 500)).save(tmp_path / "gate.png")
    assert drone_edge("zones", "gate", *config, "--from", tmp_path / "gate.png", "-o", tmp_path).returncode == 0
    assert Image.open(tmp_path / "gate.zones.png").getpixel((900, 225)) == (255, 212, 0)


def test_detect_applies_the_named_cameras_zones_and_masks(config, tmp_path):
    bright_box_model().save(tmp_path / "bright.onnx")
    command = "detect", square_video(tmp_path / "a.webm"), "--model", tmp_path / "bright.onnx", *config
    assert "--as-camera and one of roof, gate" in drone_edge(*command).stderr
    assert "  in car park\n" in drone_edge(*command, "--as-camera", "gate").stdout
    lines = drone_edge(*command, "--as-camera", "roof", "--json").stdout.splitlines()
    assert [json.loads(line)["detections"] for line in lines] == [[]] * 45
