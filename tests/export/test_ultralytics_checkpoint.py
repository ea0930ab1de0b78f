"""`export best.pt`, with a script in the place of `yolo`. test_upstream.py runs the real program."""

import os
import shlex
import sys
import zipfile

import pytest

from drone_edge.cli import app
from drone_edge.cli import export as export_command
from drone_edge.core.errors import InputError
from drone_edge.model.file import load_model
from tests.support.opsets import small_yolo


def checkpoint(path, module="ultralytics.nn.tasks"):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("best/data.pkl", b"\x80\x02c" + module.encode() + b"\nDetectionModel\n.")
    return path


@pytest.fixture
def best(tmp_path):
    return checkpoint(tmp_path / "my best.pt")


@pytest.fixture
def yolo(tmp_path, monkeypatch):
    """The script, which records its arguments in `yolo.ran`."""
    (folder := tmp_path / "bin").mkdir()
    (folder / "made.onnx").write_bytes(small_yolo(17, 8).SerializeToString())
    (script := folder / "yolo").write_text(f'#!/bin/sh\necho "$@" > "$0.ran"\ncp "{folder}/made.onnx" model.onnx\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return script


def test_a_checkpoint_given_as_a_model_is_one_command_from_working(best, yolo):
    (own := best.with_suffix(".onnx")).write_text("the user's earlier export")
    with pytest.raises(InputError, match="Ultralytics checkpoint, which holds code") as refusal:
        load_model(best)
    _, *arguments = shlex.split(str(refusal.value).split("`")[1])
    app(arguments, standalone_mode=False)
    assert load_model(arguments[-1]).spec.labels == ("drone",)
    assert "format=onnx dynamic=True" in yolo.with_suffix(".ran").read_text()
    assert own.read_text() == "the user's earlier export"


@pytest.mark.parametrize(("is_terminal", "answer"), [(False, True), (True, False), (True, True)])
def test_its_code_runs_only_after_a_yes(best, yolo, export, monkeypatch, is_terminal, answer):
    monkeypatch.setattr(sys.stdin, "isatty", lambda: is_terminal)
    monkeypatch.setattr(export_command, "confirm", lambda *_, **__: answer)
    if is_terminal and answer:
        export(best)
    else:
        with pytest.raises(InputError, match="add --trust"):
            export(best)
    assert yolo.with_suffix(".ran").exists() == (is_terminal and answer)


def test_a_failure_of_yolo_is_passed_on(best, yolo, export):
    yolo.write_text("#!/bin/sh\necho Traceback; echo 'No module named mine' >&2; exit 1\n")
    with pytest.raises(InputError, match=r"`yolo export` failed: No module named mine$"):
        export(best, "--trust")


def test_without_yolo_the_command_to_run_elsewhere_is_given(best, export, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(InputError, match=r"not installed here.*yolo export model=FILE format=onnx"):
        export(best, "--trust")


def test_a_yolov5_checkpoint_is_told_its_own_command(tmp_path, export):
    with pytest.raises(InputError, match=r"python export\.py --weights .*v5\.pt --include onnx"):
        export(checkpoint(tmp_path / "v5.pt", "models.yolo"), "--trust")
