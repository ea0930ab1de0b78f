"""Recognise a PyTorch checkpoint without loading it, and say how to convert it."""

import shlex
import zipfile
from pathlib import Path
from typing import Literal

_PICKLE_BYTES = 1 << 16  # the network's own class is named near the start


def is_checkpoint(start: bytes) -> bool:
    """Return whether a file that starts with these bytes is a torch archive, a pickle or safetensors."""
    return start.startswith((b"PK\x03\x04", b"\x80\x02", b"\x80\x04")) or start[8:10] == b'{"'


def pickled_framework(path: Path) -> Literal["ultralytics", "yolov5"] | None:
    """Return the framework whose code a torch archive needs, if it is a known one. YOLOv7's look like YOLOv5's."""
    try:
        with zipfile.ZipFile(path) as archive:
            name = next((name for name in archive.namelist() if name.endswith("/data.pkl")), "")
            with archive.open(name) as file:
                pickled = file.read(_PICKLE_BYTES)
    except (zipfile.BadZipFile, KeyError, NotImplementedError, RuntimeError):
        return None
    if b"cultralytics." in pickled:  # c is pickle's code for a global name
        return "ultralytics"
    return "yolov5" if b"models.yolo\n" in pickled else None


def export_command(path: Path, *options: str) -> str:
    """Return the command that makes a model file from this file."""
    return shlex.join(["drone-edge", "export", str(path), *options, "-o", str(path.with_suffix(".model.onnx"))])


def conversion_advice(path: Path) -> str:
    """Return what a checkpoint is, and the command that converts it."""
    framework = pickled_framework(path)
    if framework == "ultralytics":
        command = export_command(path, "--trust")
        return f"it is an Ultralytics checkpoint, which holds code. If you trust it, convert it with `{command}`"
    if framework == "yolov5":
        weights = f"python export.py --weights {shlex.quote(str(path))}"
        return (
            f"it needs the code that trained it. Run YOLOv5's `{weights} --include onnx`, "
            f"or YOLOv7's `{weights} --grid`, and use that file"
        )
    return f"it is a PyTorch checkpoint; convert it with `{export_command(path, '--labels', 'NAMES')}`"
