"""Load the labelled training footage as grey frames."""

import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from starter.network import LABELS

FRAME_STEP = 2  # neighbouring frames are nearly alike, and half of them fit in 11 GB


@dataclass(frozen=True)
class GreyClip:
    """A labelled clip, decoded into memory as grey frames."""

    frames: np.ndarray
    objects: list[np.ndarray]  # for each frame, rows of centre x, centre y, width, height and class id
    is_thermal: bool = False
    subject: str = ""  # the class that was filmed


def load_clips(labels_file: Path) -> list[GreyClip]:
    """Decode the videos of a COCO file, keeping one frame in every `FRAME_STEP`."""
    labels = json.loads(labels_file.read_bytes())
    objects = _objects_by_image(labels)
    image_ids = {(image["video_id"], image["frame_id"]): image["id"] for image in labels["images"]}

    def load(video: dict) -> GreyClip:
        frame_ids = range(0, video["frames"], FRAME_STEP)
        frames = np.empty((len(frame_ids), video["height"], video["width"]), np.uint8)
        capture = cv2.VideoCapture(str(labels_file.parent / video["file_name"]))
        for frame in frames:
            cv2.cvtColor(capture.read()[1], cv2.COLOR_BGR2GRAY, dst=frame)
            for _ in range(FRAME_STEP - 1):
                capture.grab()
        rows = [_table(objects[image_ids[video["id"], frame_id]]) for frame_id in frame_ids]
        return GreyClip(frames, rows, video["sensor"] == "ir", video["subject"])

    with ThreadPoolExecutor() as pool:
        return list(pool.map(load, labels["videos"]))


def load_stills(labels_file: Path) -> list[GreyClip]:
    """Read the photos of a COCO file, each as a clip of one frame."""
    labels = json.loads(labels_file.read_bytes())
    objects = _objects_by_image(labels)
    return [
        GreyClip(
            np.array([cv2.imread(str(labels_file.parent / image["file_name"]), cv2.IMREAD_GRAYSCALE)]),
            [_table(objects[image["id"]])],
        )
        for image in labels["images"]
    ]


def _objects_by_image(labels: dict) -> dict[int, list[tuple[float, ...]]]:
    names = {category["id"]: category["name"] for category in labels["categories"]}
    objects: dict[int, list[tuple[float, ...]]] = defaultdict(list)
    for item in labels["annotations"]:
        name = names.get(item["category_id"])
        if name in LABELS:
            x, y, width, height = item["bbox"]
            objects[item["image_id"]].append((x + width / 2, y + height / 2, width, height, LABELS.index(name)))
    return objects


def _table(rows: list[tuple[float, ...]]) -> np.ndarray:
    return np.array(rows, np.float32).reshape(-1, 5)
