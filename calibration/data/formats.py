"""Parse each label format. Errors are `ValueError`s, to which the caller adds the file's name."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar
from xml.etree import ElementTree

from drone_edge.calibration.data.clip import IGNORED, Clip, Label, Labels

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
LabelsByFrame = dict[int, Labels]
Row = TypeVar("Row")


def _split_lines(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the fields of each line that is not empty."""
    for number, line in enumerate(text.splitlines(), 1):
        if fields := re.findall(r'[^\s,;"]+', line):
            yield number, fields


def _parse_lines(text: str, parse: Callable[[list[str]], Row], expected: str) -> Iterator[Row]:
    for number, fields in _split_lines(text):
        try:
            yield parse(fields)
        except (ValueError, IndexError) as error:
            raise ValueError(f"line {number} is not {expected} ({error})") from None


def _label_from_xywh(numbers: Sequence[Any], name: str) -> Label:
    x, y, width, height = map(float, numbers)
    if not math.isfinite(x + y + width + height) or min(width, height) < 0:
        raise ValueError(f"{list(numbers)} is no box")
    return Label(x, y, x + width, y + height, name)


def _whole_number(field: str) -> int:
    if not float(field).is_integer() or float(field) < 0:
        raise ValueError(f"{field} is not a whole number")
    return int(float(field))


def parse_yolo(text: str, names: Sequence[str]) -> Labels:
    """Parse a YOLO label file. The boxes are in fractions of the image. Without `names`, a class is named by its id."""

    def parse(fields: list[str]) -> Label:
        class_id = _whole_number(fields[0])
        values = list(map(float, fields[1:]))
        if not all(-0.5 <= value <= 1.5 for value in values):
            raise ValueError("coordinates must be fractions of the image, from 0 to 1")
        if names and class_id >= len(names):
            raise ValueError(f"class {class_id} has no name")
        name = names[class_id] if names else str(class_id)
        if len(values) >= 6:  # a polygon
            return Label(min(values[0::2]), min(values[1::2]), max(values[0::2]), max(values[1::2]), name)
        x, y, width, height = values[:4]
        return _label_from_xywh((x - width / 2, y - height / 2, width, height), name)

    text = re.sub(r"(?<=[ \t]\d),(?=\d)", ".", text)  # some tools write their locale's decimal comma
    return tuple(_parse_lines(text, parse, "YOLO's `class x y width height`"))


def _visdrone_label(fields: list[str]) -> Label:
    name = VISDRONE_CLASSES[_whole_number(fields[5])] if float(fields[4]) else IGNORED  # a score of 0 means ignored
    return _label_from_xywh(fields[:4], name)


def _visdrone_video_row(fields: list[str]) -> tuple[int, Label]:
    return _whole_number(fields[0]) - 1, _visdrone_label(fields[2:])  # VisDrone counts frames from 1


def parse_visdrone_still(text: str) -> Labels:
    """Parse the VisDrone annotations of one image."""
    return tuple(_parse_lines(text, _visdrone_label, "VisDrone's `x,y,width,height,score,class,...`"))


def parse_video_text(text: str) -> LabelsByFrame:
    """Parse the text labels of a video or a folder of frames.

    The first line shows whether they are Anti-UAV, VisDrone or Drone-vs-Bird.
    """
    _, first_fields = next(_split_lines(text), (0, []))
    if len(first_fields) == 4:
        rows = _parse_lines(text, _anti_uav_labels, "Anti-UAV's `x,y,width,height`")
        return dict(enumerate(rows))
    if len(first_fields) == 10 and "," in text:
        labels_by_frame = defaultdict(list)
        for frame, label in _parse_lines(text, _visdrone_video_row, "a VisDrone video row"):
            labels_by_frame[frame].append(label)
        return {frame: tuple(labels_by_frame[frame]) for frame in range(max(labels_by_frame) + 1)}
    return dict(_parse_lines(text, _drone_vs_bird_row, "Drone-vs-Bird's `frame count x y width height class ...`"))


def _anti_uav_labels(numbers: Sequence[Any]) -> Labels:
    """Return the frame's drone, if it has one. An absent drone is written as nothing, zeros or NaN."""
    return (_label_from_xywh(numbers, "drone"),) if len(numbers) > 1 and float(numbers[2]) > 0 else ()


def _drone_vs_bird_row(fields: list[str]) -> tuple[int, Labels]:
    count = _whole_number(fields[1])
    values = fields[2:]
    if len(values) not in (4 * count, 5 * count):
        raise ValueError(f"it announces {count} objects")
    stride = len(values) // max(count, 1)  # 5 if each box is followed by its class
    objects = (values[index * stride : (index + 1) * stride] for index in range(count))
    frame = _whole_number(fields[0])
    return frame, tuple(_label_from_xywh(each[:4], each[4] if stride == 5 else "drone") for each in objects)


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
    labels = []
    for item in root.findall("object"):
        x1, y1, x2, y2 = (float(item.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax"))
        name = IGNORED if item.findtext("difficult", "").strip() == "1" else item.findtext("name", "").strip()
        # VOC counts pixels from 1, and a box includes its last pixel.
        labels.append(_label_from_xywh((x1 - 1, y1 - 1, x2 - x1 + 1, y2 - y1 + 1), name))
    width, height = (int(float(root.findtext(f"size/{side}") or 0)) for side in ("width", "height"))
    return tuple(labels), (width, height) if width and height else None


def parse_coco(document: dict[str, Any], locate: Callable[[str], Path]) -> list[Clip]:
    """Parse a COCO document into clips. `locate` turns a `file_name` into a path.

    An image with a `video_id` and a `frame_id` is a frame of an entry under `videos`.
    """
    names = {category["id"]: str(category["name"] or "").strip() for category in document.get("categories", ())}
    if not all(names.values()):
        raise ValueError("a category has no name")
    labels_by_image: dict[Any, list[Label]] = {image["id"]: [] for image in document["images"]}
    if len(labels_by_image) != len(document["images"]):
        raise ValueError("two images have the same id")
    for item in document.get("annotations", ()):
        if item["image_id"] not in labels_by_image or item["category_id"] not in names:
            raise ValueError(f"annotation {item.get('id')} names an image or a category that is not listed")
        name = IGNORED if item.get("iscrowd") else names[item["category_id"]]
        labels_by_image[item["image_id"]].append(_label_from_xywh(item["bbox"], name))

    def clip(entry: dict[str, Any], truth: LabelsByFrame) -> Clip:
        size = (int(entry["width"]), int(entry["height"])) if entry.get("width") and entry.get("height") else None
        return Clip(locate(entry["file_name"]), truth, size=size, group=str(entry.get("sensor") or ""))

    videos = {video["id"]: video for video in document.get("videos", ()) if "file_name" in video}
    truth_by_video: dict[Any, LabelsByFrame] = {video_id: {} for video_id in videos}
    stills = []
    for image in document["images"]:
        if image.get("video_id") in videos:
            truth_by_video[image["video_id"]][image["frame_id"]] = tuple(labels_by_image[image["id"]])
        else:
            stills.append(clip(image, {0: tuple(labels_by_image[image["id"]])}))
    return [clip(videos[video_id], truth) for video_id, truth in truth_by_video.items()] + stills
