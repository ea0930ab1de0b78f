import json

import numpy as np
import pytest
from onnx import numpy_helper, parser
from PIL import Image

from drone_edge.cli import app
from drone_edge.model.file import Model
from drone_edge.model.spec import ModelSpec
from drone_edge.plugins.head import Head, Level
from drone_edge.plugins.preprocess import Normalisation
from tests.support.models import contrast_model

_SPOTS = """
<ir_version: 9, opset_import: ["" : 17]>
spots (float[1, 1, H, W] image) => (float[1, 4, N] boxes, float[1, 1, N] scores) {
    wide = Conv (image, spread)
    levels = Conv (wide, gather)
    cells = Conv <strides = [16, 16]> (levels, average)
    score_map = Min (cells, most)
    zeros = Mul (cells, zero)
    scores = Reshape (score_map, flat)
    still = Reshape (zeros, flat)
    places = Concat <axis = 1> (still, still, still, still)
    boxes = Identity (places)
}
"""


def _spots_model(outlier):
    """Scores a 16 px cell by its mean brightness, times 8. A wasted channel `outlier` times as large coarsens INT8."""
    graph = parser.parse_model(_SPOTS)
    weights = {
        "spread": np.array([1, outlier], np.float32).reshape(2, 1, 1, 1),
        "gather": np.array([1, 0], np.float32).reshape(1, 2, 1, 1),
        "average": np.full((1, 1, 16, 16), 8 / 256, np.float32),
        "most": np.float32(0.9),
        "zero": np.float32(0),
        "flat": np.array([1, 1, -1]),
    }
    graph.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items())
    head = Head("deltas", (Level(16, ((0, 0, 16, 16),)),), iou=1)
    grey = Normalisation("grey", (0,), (255,), (0,))
    spec = ModelSpec(labels=("drone",), normalisation=grey, size=(96, 64), size_step=16, unscaled=True, head=head)
    return Model.from_graph(graph, spec)


@pytest.fixture
def spots_model(tmp_path):
    def save(outlier=1):
        _spots_model(outlier).save(tmp_path / "spots.onnx")
        return tmp_path / "spots.onnx"

    return save


@pytest.fixture(scope="session")
def spots_set(tmp_path_factory):
    """120 stills, each with a small faint drone and a large bright one in cells of their own."""
    folder, rng = tmp_path_factory.mktemp("spots"), np.random.default_rng(0)
    document = {"categories": [{"id": 7, "name": "UAV"}], "images": [], "annotations": []}
    for number in range(120):
        pixels, (small, large) = np.zeros((64, 96), np.uint8), 16 * rng.integers(4, size=2)
        pixels[small + 2 : small + 14, 2:14], pixels[large : large + 16, 64:80] = rng.integers(25, 40), 255
        Image.fromarray(pixels).save(folder / f"{number}.png")
        document["images"].append({"id": number, "file_name": f"{number}.png"})
        boxes = [2, int(small) + 2, 12, 12], [64, int(large), 16, 16]
        document["annotations"] += [{"image_id": number, "category_id": 7, "bbox": box} for box in boxes]
    (folder / "labels.json").write_text(json.dumps(document))
    return folder


@pytest.fixture
def swarm(tmp_path):
    """Writes labelled frames of six drones, enough for focus to predict their boxes. One may vanish before the last."""

    def write(frames, is_one_lost=False):
        contrast_model().save(tmp_path / "contrast.onnx")
        (tmp_path / "swarm").mkdir()
        lines = []
        for number in range(frames):
            pixels = np.full((720, 1280), 40, np.uint8)
            lefts = range(100 + 2 * number, 1200, 200)[is_one_lost and number == frames - 1 :]
            for left in lefts:
                pixels[300:304, left : left + 4] = 240
            Image.fromarray(pixels).save(tmp_path / f"swarm/{number}.png")
            lines.append(f"{number} {len(lefts)} " + " ".join(f"{left - 10} 290 24 24" for left in lefts))
        (tmp_path / "swarm.txt").write_text("\n".join(lines))
        return tmp_path, "--model", tmp_path / "contrast.onnx"

    return write


@pytest.fixture
def command(capsys):
    def run(*arguments):
        capsys.readouterr()
        app(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr().out

    return run
