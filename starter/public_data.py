"""Load the public data sets that the shipped models learn from. A part is held out, to calibrate the decision on."""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drone_edge.starter.classes import CLUTTER
from drone_edge.starter.footage import NO_OBJECTS, Footage, load_photo, load_video
from drone_edge.starter.synthesis.randomness import Pools
from drone_edge.verification.classes import VERIFIER_LABELS

HOLD_OUT_ONE_IN = 5
# How often each pool is the background of an example. Halmstad has a pool for each subject and sensor.
_WEIGHTS = {"visible": 0.05, "ir": 0.03, "field": 0.2, "field_stills": 0.3, "sky_stills": 0.07, "skies": 0.07}


class _Source(NamedTuple):
    pool: tuple[str, ...]  # a key of `_WEIGHTS`, and what divides it further
    group: str  # files of one group look alike, so they are held out together
    load: Callable[[], Footage]


def load_public_data(data: Path, *, is_held_out: bool, is_thinned: bool = True) -> Pools[Footage]:
    """Load the footage to train on, or the footage that is held out. Nothing that is marked `measure` is read."""
    sources = [
        *_halmstad(data / "halmstad/train.json", is_thinned=is_thinned),
        *_field(data / "field/clips.json", is_thinned=is_thinned),
        *_photos(data / "field_stills/train.json"),
        *_photos(data / "sky_stills/labels.json"),
        *(_Source(("skies",), path.name, partial(load_photo, path)) for path in sorted(data.glob("*/skies/*"))),
    ]
    chosen = [each for each in sources if (zlib.crc32(each.group.encode()) % HOLD_OUT_ONE_IN == 0) == is_held_out]
    pools = defaultdict(list)
    with ThreadPoolExecutor() as threads:
        for source, footage in zip(chosen, threads.map(lambda source: source.load(), chosen), strict=True):
            pools[source.pool].append(footage)
    return [(_WEIGHTS[pool[0]], footage) for pool, footage in pools.items()]


def _halmstad(labels_file: Path, *, is_thinned: bool) -> Iterator[_Source]:
    labels = json.loads(labels_file.read_bytes())
    objects = _objects_by_image(labels)
    by_video: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
    for image in labels["images"]:
        by_video[image["video_id"]][image["frame_id"]] = objects.get(image["id"], NO_OBJECTS)
    for video in labels["videos"]:
        path = labels_file.parent / video["file_name"]
        series, number = path.stem.rsplit("_", 1)
        flags = {"is_thermal": video["sensor"] == "ir", "is_fully_labelled": False}
        load = partial(load_video, path, by_video[video["id"]], is_thinned=is_thinned, **flags)
        yield _Source((video["sensor"], video["subject"]), f"{series} {int(number) // 3}", load)


def _field(clips_file: Path, *, is_thinned: bool) -> Iterator[_Source]:
    for clip in json.loads(clips_file.read_bytes()):
        if clip["use"] == "train":
            path = clips_file.parent / clip["file_name"]
            load = partial(load_video, path, {}, is_thinned=is_thinned, is_ground="sky" not in clip["shows"])
            yield _Source(("field",), path.name, load)


def _photos(labels_file: Path) -> Iterator[_Source]:
    labels = json.loads(labels_file.read_bytes())
    objects = _objects_by_image(labels)
    pool = labels_file.parent.name
    for image in labels["images"]:
        path = labels_file.parent / image["file_name"]
        video = re.search(r"video\d+", path.name)
        load = partial(load_photo, path, objects.get(image["id"], NO_OBJECTS), is_ground=pool == "field_stills")
        yield _Source((pool,), video[0] if video else path.name, load)


def _objects_by_image(labels: dict) -> dict[int, np.ndarray]:
    names = {category["id"]: category["name"] for category in labels["categories"]}
    rows = defaultdict(list)
    for item in labels["annotations"]:
        name = names[item["category_id"]]
        class_id = VERIFIER_LABELS.index(name) if name in VERIFIER_LABELS else CLUTTER
        x, y, width, height = item["bbox"]
        rows[item["image_id"]].append((x + width / 2, y + height / 2, width, height, class_id))
    return {image_id: np.array(table, np.float32) for image_id, table in rows.items()}
