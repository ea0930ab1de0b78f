import subprocess
import sys

import pytest

from drone_edge.inference.tensorrt.system import missing_packages
from tests.support.command import drone_edge


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("run", 2, "no camera is given"),
        ("run --camera me:secret@x/stream", 2, "may hold a password"),
        ("run --camera /dev/null", 2, "not a V4L2 capture device"),
        ("run --camera lost.mp4", 2, "cannot open lost.mp4: no such file"),
        ("run --camera gst:nonesuch", 2, 'no element "nonesuch"'),
        ("run --camera ftp://me:secret@x", 2, "not ftp://"),
        ("run --camera csi://0 --model LICENSE", 2, "cannot use the model LICENSE"),
        ("run --camera csi://0 --site a/+", 2, "site: a name is"),
        ("run --camera gst:videotestsrc --state-dir LICENSE", 2, "cannot use the state folder"),
        ("run --camera csi://0 --alert-on kite", 2, "no class kite"),
        ("run --config lost.toml", 2, "cannot read lost.toml"),
        ("run --scan sideways", 2, "'sideways' is not one of"),
        ("run --camra x", 2, "No such option"),
        ("detect x.mp4 --min-score 7", 2, "min_score"),
        ("build --size big", 2, "such as 1920x1080"),
        ("build --precision int8", 2, "Q/DQ"),
        pytest.param(
            "build", 1, "TensorRT cannot use a GPU", marks=pytest.mark.skipif(not missing_packages(), reason="it can")
        ),
        ("watch", 1, "cannot subscribe on mqtt://127.0.0.1"),
    ],
)
def test_one_clear_line(broker, monkeypatch, arguments, status, message):
    monkeypatch.setenv("DRONE_EDGE_BROKER", broker.url)
    result = drone_edge(*arguments.split())
    assert (result.returncode, result.stdout) == (status, "")
    (line,) = result.stderr.splitlines()
    assert message in line
    assert "secret" not in line


def test_run_refuses_a_file_that_is_no_video(broker):
    result = drone_edge("run", "--camera", "LICENSE", "--broker", broker.url)
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].startswith("error: cannot read LICENSE")


def test_help_loads_nothing_heavy():
    code = "import sys, drone_edge.cli; print({'numpy', 'pydantic', 'onnx', 'gi'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
