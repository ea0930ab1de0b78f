"""Read the files that describe a YOLO set: Ultralytics' data.yaml, Darknet's obj.data, and lists of class names."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from drone_edge.calibration.data.conventions import Split, split_of
from drone_edge.calibration.data.label_files import parse_errors_of, read_head
from drone_edge.calibration.data.yolo import Shape
from drone_edge.files import read_text

YAML_SUFFIXES = (".yaml", ".yml")
INDEX_SUFFIXES = (*YAML_SUFFIXES, ".data")
USUAL_INDEX_NAMES = ("data.yaml", "data.yml", "dataset.yaml", "obj.data")
_NAME_FILES = ("classes.txt", "labels.txt", "_darknet.labels")
_SHAPES_BY_TASK: dict[str, Shape] = {"detect": "box", "pose": "box", "segment": "polygon", "obb": "polygon"}
_MAX_INDEX_BYTES = 20_000_000  # it may list each image


@dataclass(frozen=True)
class YoloIndex:
    """What a file says about a YOLO set. A list of class names says nothing else."""

    path: Path
    names: dict[int, str]  # by class id
    entries: dict[Split, list[str]] = field(default_factory=dict)  # each a folder, a list of images, or an image
    root: str = ""  # where the entries start from
    shape: Shape | None = None


def is_yolo_index(path: Path) -> bool:
    """Return whether a file looks like a data.yaml or an obj.data. A training run's args.yaml does not."""
    if path.suffix.lower() not in INDEX_SUFFIXES:
        return False
    keys = {key.decode().lower() for key in re.findall(rb'^\W*(\w+)"?\s*[:=]', read_head(path), re.MULTILINE)}
    has_splits = any(split_of([key]) for key in keys)
    return path.name.lower() in USUAL_INDEX_NAMES or "names" in keys or ("nc" in keys and has_splits)


def is_name_file(path: Path) -> bool:
    """Return whether a file is named as a list of class names."""
    return path.name.lower() in _NAME_FILES or path.suffix.lower() == ".names"


def read_yolo_index(path: Path) -> YoloIndex:
    """Read a data.yaml, an obj.data or a list of class names."""
    with parse_errors_of(path):
        text = read_text(path, _MAX_INDEX_BYTES)
        if is_name_file(path):
            return YoloIndex(path, _parse_name_lines(text))
        if path.suffix.lower() in YAML_SUFFIXES:
            document = yaml.load(text, yaml.BaseLoader)  # every value is text, so a class named `no` is not False
        else:
            document = dict(re.findall(r"^\s*(\w+)[ \t]*=[ \t]*(.*?)\s*(?:#.*)?$", text, re.MULTILINE))
        if not isinstance(document, dict):
            raise ValueError("it does not hold keys such as `train`, `val` and `names`")
        document = {key.strip().lower(): value for key, value in document.items() if value not in ("", "null", "~")}
        shape = "box" if "kpt_shape" in document else _SHAPES_BY_TASK.get(document.get("task", ""))
        return YoloIndex(path, _names(document), _entries(document), document.get("path", ""), shape)


def _entries(document: dict[str, Any]) -> dict[Split, list[str]]:
    entries: dict[Split, list[str]] = {}
    for key in sorted(document, key=len):  # `val` before `val_labels`
        values = document[key] if isinstance(document[key], list) else [document[key]]
        if (split := split_of([key])) and split not in entries and values:
            if not all(isinstance(value, str) for value in values):
                raise ValueError(f"`{key}` must be a path, or a list of paths")
            entries[split] = values
    return entries


def _names(document: dict[str, Any]) -> dict[int, str]:
    """Return the class names. There are none if the index gives only their number, or the name of their file."""
    listed = document.get("names", document.get("classes", ""))
    if isinstance(listed, str):
        is_one_name = "names" in document and not is_name_file(Path(listed)) and "/" not in listed
        listed = listed.split(",") if is_one_name else []
    pairs = listed.items() if isinstance(listed, dict) else enumerate(listed)
    names = {int(class_id): name.strip() if isinstance(name, str) else "" for class_id, name in pairs}
    if not all(names.values()):
        raise ValueError("each entry of `names` must be the name of one class")
    if names and int(document.get("nc", len(names))) != len(names):
        raise ValueError(f"`nc` is {document['nc']}, but `names` has {len(names)}")
    return names


def _parse_name_lines(text: str) -> dict[int, str]:
    lines = [line.strip() for line in text.strip().splitlines()]
    if "" in lines:
        raise ValueError("it has an empty line, so the classes after it could be misnumbered")
    numbered = [re.fullmatch(r"(\d+)[\s:,;]+(\D.*)", line) for line in lines]
    pairs = [(int(match[1]), match[2]) for match in numbered if match] if all(numbered) else enumerate(lines)
    names = {class_id: name.strip("\"' \t,;") for class_id, name in pairs}
    is_table = all(re.search("[,;\t]", name) for name in names.values())
    if odd := next((name for name in names.values() if is_table or name.startswith("#")), None):
        raise ValueError(f"it must hold one class name on each line, not `{odd}`")
    return names
