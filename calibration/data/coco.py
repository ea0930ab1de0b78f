"""Parse COCO documents. Errors are `ValueError`s, to which the caller adds the file's name."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from drone_edge.calibration.data.clip import IGNORED, Clip, Label
from drone_edge.calibration.data.formats import LabelsByFrame, label_from_xywh, parse_flag, whole_number

Entry = dict[str, Any]


def parse_coco(text: str, locate: Callable[[Sequence[str]], list[Path]]) -> list[Clip]:
    """Parse a COCO document into clips. `locate` turns the `file_name`s into paths.

    An image with a `video_id` and a `frame_id` is a frame of an entry under `videos`.
    """
    document = json.loads(text, object_hook=_without_mask)
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        raise ValueError("it has no list of `images`, so it is not a COCO document")
    images = _by_id(document["images"], "images")
    videos = _by_id([video for video in document.get("videos") or () if "file_name" in video], "videos")
    names = _category_names(document)
    labels_by_image = _labels_by_image(document, images, names)

    truth_by_video: dict[str, LabelsByFrame] = {video_id: {} for video_id in videos}
    stills: list[tuple[Entry, LabelsByFrame]] = []
    for image_id, image in images.items():
        if (truth := truth_by_video.get(_id(image.get("video_id")))) is None:
            stills.append((image, {0: tuple(labels_by_image[image_id])}))
        elif (frame := whole_number(image["frame_id"])) in truth:
            raise ValueError(f"frame {frame} of video {image['video_id']} is listed twice")
        else:
            truth[frame] = tuple(labels_by_image[image_id])
    entries = [(videos[video_id], truth) for video_id, truth in truth_by_video.items()] + stills
    paths = locate(_file_names([entry for entry, _ in entries]))
    is_labelled = document.get("annotations") is not None  # a list of test images has none
    class_names = dict(enumerate(names[key] for key in sorted(names, key=lambda key: (len(key), key))))
    return [
        Clip(
            path,
            truth if is_labelled else {},
            size=_size(entry),
            group=str(entry.get("sensor") or ""),
            class_names=class_names,
        )
        for path, (entry, truth) in zip(paths, entries, strict=True)
    ]


def _without_mask(entry: Entry) -> Entry:
    """Drop an annotation's outline as soon as it is parsed. Outlines take most of a document's memory."""
    entry.pop("segmentation", None)
    return entry


def _id(value: Any) -> str:
    """Return an id as text, since tools write 7, 7.0 and "7" for the same one."""
    return str(value).strip().removesuffix(".0")


def _by_id(entries: Sequence[Entry], kind: str) -> dict[str, Entry]:
    by_id: dict[str, Entry] = {}
    for entry in entries:
        if by_id.setdefault(_id(entry["id"]), entry) is not entry:
            raise ValueError(f"two {kind} have the same id, {entry['id']}")
    return by_id


def _file_names(entries: Sequence[Entry]) -> list[str]:
    names: dict[str, Entry] = {}
    for entry in entries:
        if not isinstance(name := entry["file_name"], str) or not name.strip():
            raise ValueError(f"the file_name of entry {entry['id']} is not a path")
        if names.setdefault(name, entry) is not entry:
            raise ValueError(f"{name} is listed twice")
    return list(names)


def _size(entry: Entry) -> tuple[int, int] | None:
    width, height = (int(float(entry.get(side) or 0)) for side in ("width", "height"))
    return (width, height) if width > 0 and height > 0 else None


def _category_names(document: Entry) -> dict[str, str]:
    categories = _by_id(document.get("categories") or (), "categories")
    names = {key: "" if entry.get("name") is None else str(entry["name"]).strip() for key, entry in categories.items()}
    if not all(names.values()):
        raise ValueError("a category has no name")
    return names


def _labels_by_image(document: Entry, images: dict[str, Entry], names: dict[str, str]) -> dict[str, list[Label]]:
    labels_by_image: dict[str, list[Label]] = {image_id: [] for image_id in images}
    for number, item in enumerate(document.get("annotations") or (), 1):
        try:
            if (labels := labels_by_image.get(_id(item["image_id"]))) is None:
                raise ValueError(f"its image, {item['image_id']}, is not listed")
            if (name := names.get(_id(item["category_id"]))) is None:
                raise ValueError(f"its category, {item['category_id']}, is not listed")
            if not isinstance(box := item.get("bbox"), list) or len(box) != 4:
                raise ValueError(f"its bbox is {json.dumps(box)[:60]}, not [x, y, width, height]")
            is_ignored = parse_flag(item.get("iscrowd"), "iscrowd") or parse_flag(item.get("ignore"), "ignore")
            labels.append(label_from_xywh(box, IGNORED if is_ignored else name))
        except (ValueError, TypeError) as error:
            raise ValueError(f"annotation {item.get('id', number)}: {error}") from None
    boxes = [label for labels in labels_by_image.values() for label in labels]
    if boxes and all(label.x2 < 2 and label.y2 < 2 for label in boxes):
        raise ValueError("its boxes are in fractions of the image, and COCO's are in pixels")
    return labels_by_image
