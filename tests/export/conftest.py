import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
import time

import numpy as np
import pytest
from PIL import Image

from drone_edge.cli import app
from drone_edge.inference.cpu import backend
from drone_edge.model.file import load_model

collect_ignore_glob = [] if importlib.util.find_spec("torchvision") else ["test_*.py"]
# The oracles must neither reach the network nor write to the user's home.
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLOv5_AUTOINSTALL="false")
_SETTINGS = tempfile.TemporaryDirectory()
os.environ.update(YOLO_CONFIG_DIR=_SETTINGS.name, YOLOV5_CONFIG_DIR=_SETTINGS.name)
_MEASURED = """
import atexit, sys
from drone_edge.cli import main
from tests.support.proof import waive_proof
waive_proof()
atexit.register(lambda: sys.stderr.write(open("/proc/self/status").read()))
main()
"""


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def as_many_threads_as_torch(monkeypatch):
    """So ONNX Runtime obeys OMP_NUM_THREADS too. Its threads spin while they wait for each other on busy cores."""
    import torch

    monkeypatch.setattr(backend, "cores", torch.get_num_threads)


@pytest.fixture(params=["converts", pytest.param("builds", marks=pytest.mark.slow)])
def assert_builds(request):
    """Runs a test twice. Only the slow run builds engines, which takes most of its time."""
    from tests.support.int8 import assert_builds_in_fp16_and_int8

    return assert_builds_in_fp16_and_int8 if request.param == "builds" else lambda *_: None


@pytest.fixture
def random_weights(monkeypatch):
    """For a test of the conversion alone, whose network finds no real object."""
    from tests.support.proof import waive_proof

    waive_proof(monkeypatch.setattr)


@pytest.fixture
def export(tmp_path, request, capsys):
    """`drone-edge export`, given a file or something for torch to save. A full-size network's export is measured."""

    def run(source, *options):
        if not isinstance(source, os.PathLike | str):
            import torch

            torch.save(source, source := tmp_path / "checkpoint.pth")
        arguments = ["export", str(source), "-o", str(output := tmp_path / "exported.onnx"), *map(str, options)]
        if "full_size" not in request.node.name:
            app(arguments, standalone_mode=False)
            return output
        started = time.perf_counter()
        command = [sys.executable, "-c", _MEASURED, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, cwd=request.config.rootpath)
        assert result.returncode == 0, result.stderr
        seconds, peak_gb = time.perf_counter() - started, int(re.search(r"VmHWM:\s*(\d+)", result.stderr)[1]) / 1e6
        with capsys.disabled():
            print(
                f"\n| {request.node.name} | {output.stat().st_size / 1e6:.0f} MB | {seconds:.0f} s | {peak_gb:.1f} GB |"
            )
        return output

    return run


@pytest.fixture
def detect(tmp_path, capsys):
    """`drone-edge detect` on an image, as rows of x1, y1, x2, y2, score, class."""

    def run(model, pixels, *options):
        Image.fromarray(pixels).save(image := tmp_path / "image.png")
        capsys.readouterr()
        app(
            ["detect", str(image), "--model", str(model), "--json", "--device", "cpu", *options],
            standalone_mode=False,
        )
        found, labels = json.loads(capsys.readouterr().out)["detections"], load_model(model).spec.labels
        return np.array([[*item["box"], item["score"], labels.index(item["label"])] for item in found]).reshape(-1, 6)

    return run
