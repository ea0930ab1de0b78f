"""Have the user's own `yolo` program write an Ultralytics checkpoint as ONNX. Its code is never imported here."""

import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

from drone_edge.core.errors import InputError
from drone_edge.model.opset import MAX_OPSET

log = logging.getLogger(__name__)


def find_yolo() -> str:
    """Return the path of the `yolo` program, which may be beside this Python in an environment that is not active."""
    if program := shutil.which("yolo") or shutil.which("yolo", path=Path(sys.executable).parent):
        return program
    raise InputError(
        "it needs Ultralytics' `yolo` program, which is not installed here. Install it, or run "
        "`yolo export model=FILE format=onnx dynamic=True` where it was trained, and use that file"
    )


def run_yolo_export(checkpoint: Path, folder: Path) -> Path:
    """Write the checkpoint as ONNX in an empty folder, and return that file. This runs the checkpoint's code."""
    # It writes beside its input, where the user may have a file of that name.
    copy = Path(shutil.copy(checkpoint, folder / "model.pt"))
    settings = "format=onnx", "dynamic=True", "simplify=False", f"opset={MAX_OPSET}", "device=cpu"
    command = [find_yolo(), "export", f"model={copy.name}", *settings]
    log.info("running %s", " ".join(command))
    result = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"YOLO_AUTOINSTALL": "false"},  # it would install whatever module the file names
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if result.returncode or not copy.with_suffix(".onnx").exists():
        last_line = result.stdout.strip().rpartition("\n")[2]
        raise InputError(f"`yolo export` failed: {last_line or f'exit status {result.returncode}'}")
    return copy.with_suffix(".onnx")
