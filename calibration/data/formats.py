"""Parse Pascal VOC, VisDrone, Drone-vs-Bird and Anti-UAV labels.

Errors are `ValueError`s, to which the caller adds the file's name.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from xml.etree import ElementTree

from drone_edge.calibration.data.clip import IGNORED, Label, Labels

VISDRONE_CLASSES = (
    IGNORED,
    "pedestrian",
    "people",
    "bicycle",
    "car",
    "van",
    "truck",
    "tricycle",
    "awning-tricycle",
    "bus",
    "motor",
    IGNORED,
)
_FLAGS = dict.fromkeys(("", "none", "unspecified", "0", "0.0", "false", "no"), False)
_FLAGS |= dict.fromkeys(("1", "1.0", "true", "yes"), True)
_MAX_FRAMES = 10_000_000  # of one video, whose frames without a row are filled in
LabelsByFrame = dict[int, Labels]
Row = TypeVar("Row")


def _split_lines(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the fields of each line that is not empty."""
    for number, line in enumerate(text.splitlines(), 1):
        if fields := re.findall(r'[^\s,;"]+', line):
            yield number, fields


def parse_numbered_lines(text: str, parse: Callable[[list[str]], Row], expected: str) -> Iterator[tuple[int, Row]]:
    """Yield the number of each line that is not empty, and what `parse` makes of its fields."""
    for number, fields in _split_lines(text):
        try:
            yield number, parse(fields)
        except (ValueError, IndexError) as error:
            raise ValueError(f"line {number} is not {expected} ({error})") from None


def _parse_lines(text: str, parse: Callable[[list[str]], Row], expected: str) -> Iterator[Row]:
    return (row for _, row in parse_numbered_lines(text, parse, expected))


def label_from_xywh(numbers: Sequence[Any], name: str) -> Label:
    """Make a label from a box's top left corner, width and height."""
    with suppress(TypeError, ValueError):
        x, y, width, height = map(float, numbers)
        if math.isfinite(x + y + width + height) and min(width, height) >= 0:
            return Label(x, y, x + width, y + height, name)
    raise ValueError(f"{list(numbers)} is not a box of x, y, width and height")


def whole_number(field: Any) -> int:
    """Parse a number that is 0 or more, and has no fraction."""
    if not float(field).is_integer() or float(field) < 0:
        raise ValueError(f"{field} is not a whole number")
    return int(float(field))


def parse_flag(value: Any, name: str) -> bool:
    """Parse a yes or no, which tools write as a number, as a Boolean, or as either in quotes."""
    text = str(value).strip().lower()
    if text not in _FLAGS:
        raise ValueError(f"{name} is {value}, not 0 or 1")
    return _FLAGS[text]


def _visdrone_label(fields: list[str]) -> Label:
    name = VISDRONE_CLASSES[whole_number(fields[5])] if float(fields[4]) else IGNORED  # a score of 0 means ignored
    return label_from_xywh(fields[:4], name)


def _visdrone_video_row(fields: list[str]) -> tuple[int, Label]:
    return whole_number(fields[0]) - 1, _visdrone_label(fields[2:])  # VisDrone counts frames from 1


def parse_visdrone_still(text: str) -> Labels:
    """Parse the VisDrone annotations of one image."""
    return tuple(_parse_lines(text, _visdrone_label, "VisDrone's `x,y,width,height,score,class,...`"))


def parse_video_text(text: str) -> tuple[str, LabelsByFrame]:
    """Parse the text labels of a video or a folder of frames, and return their format's name too.

    The first line shows whether they are Anti-UAV, VisDrone or Drone-vs-Bird.
    """
    _, first_fields = next(_split_lines(text), (0, []))
    if len(first_fields) == 4:
        return "Anti-UAV", _parse_anti_uav_text(text)
    if len(first_fields) == 10 and "," in text:
        labels_by_frame = defaultdict(list)
        for frame, label in _parse_lines(text, _visdrone_video_row, "a VisDrone video row"):
            labels_by_frame[frame].append(label)
        if not 0 <= min(labels_by_frame) <= max(labels_by_frame) < _MAX_FRAMES:
            raise ValueError(f"VisDrone's frames count from 1, up to {_MAX_FRAMES:,}")
        return "VisDrone", {frame: tuple(labels_by_frame[frame]) for frame in range(max(labels_by_frame) + 1)}
    expected = "Drone-vs-Bird's `frame count x y width height class ...`"
    return "Drone-vs-Bird", dict(_parse_lines(text, _drone_vs_bird_row, expected))


def _parse_anti_uav_text(text: str) -> LabelsByFrame:
    """Parse one line for each frame. An empty line is refused, as it may or may not stand for a frame."""
    rows = dict(parse_numbered_lines(text, _anti_uav_labels, "Anti-UAV's `x,y,width,height`"))
    if empty := set(range(1, max(rows))) - rows.keys():
        raise ValueError(f"line {min(empty)} is empty; remove it, or write 0,0,0,0 for a frame without a drone")
    return dict(enumerate(rows.values()))


def _anti_uav_labels(numbers: Sequence[Any]) -> Labels:
    """Return the frame's drone, if it has one. An absent drone is written as nothing, zeros or NaN."""
    return (label_from_xywh(numbers, "drone"),) if len(numbers) > 1 and float(numbers[2]) > 0 else ()


def _drone_vs_bird_row(fields: list[str]) -> tuple[int, Labels]:
    count = whole_number(fields[1])
    values = fields[2:]
    if len(values) not in (4 * count, 5 * count):
        raise ValueError(f"it announces {count} objects")
    stride = len(values) // max(count, 1)  # 5 if each box is followed by its class
    objects = (values[index * stride : (index + 1) * stride] for index in range(count))
    frame = whole_number(fields[0])
    return frame, tuple(label_from_xywh(each[:4], each[4] if stride == 5 else "drone") for each in objects)


def parse_anti_uav_json(document: dict[str, Any]) -> LabelsByFrame:
    """Parse the Anti-UAV JSON labels of one video."""
    boxes = document["gt_rect"]
    is_present = document.get("exist", [1] * len(boxes))
    entries = enumerate(zip(boxes, is_present, strict=True))
    return {frame: _anti_uav_labels(box) if present else () for frame, (box, present) in entries}


def parse_voc(data: bytes) -> tuple[Labels, tuple[int, int] | None]:
    """Parse a Pascal VOC file. Return the labels, and the image's size if the file states it."""
    root = ElementTree.fromstring(data.strip())
    if root.tag != "annotation":
        raise ValueError("it is not a Pascal VOC annotation")
    labels: list[Label] = []
    for item in root.findall("object"):
        edges = [item.findtext(f"bndbox/{edge}", "").strip() for edge in ("xmin", "ymin", "xmax", "ymax")]
        name = item.findtext("name", "").strip()
        if not (name and all(edges)):
            raise ValueError(f"object {len(labels) + 1} lacks its name, or a side of its bndbox")
        x1, y1, x2, y2 = map(float, edges)
        if parse_flag(item.findtext("difficult"), "difficult"):
            name = IGNORED
        # VOC counts pixels from 1, and a box includes its last pixel.
        labels.append(label_from_xywh((x1 - 1, y1 - 1, x2 - x1 + 1, y2 - y1 + 1), name))
    width, height = (int(float(root.findtext(f"size/{side}") or 0)) for side in ("width", "height"))
    return tuple(labels), (width, height) if width and height else None
