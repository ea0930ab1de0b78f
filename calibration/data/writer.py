"""Write a training set to train on elsewhere, as COCO or YOLO."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from drone_edge.calibration.data.clip import IGNORED, Label, Labels
from drone_edge.core.errors import InputError
from drone_edge.core.options import DatasetFormat

JPEG_QUALITY = 95


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder, whose files go to `folder` only if the block succeeds. Nothing is overwritten."""
    real = folder.resolve()
    # An existing folder is filled, not replaced: it may be a mount point, or the working folder.
    exists = real.exists()
    partial = (real if exists else real.parent) / f".partial.{real.name}"
    if exists and (not real.is_dir() or any(path != partial for path in real.iterdir())):
        raise InputError(f"{folder} already exists; name a new or empty folder")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        if exists:
            for path in list(partial.iterdir()):
                path.rename(real / path.name)
        else:
            partial.replace(real)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def writing_set(
    folder: Path, set_format: DatasetFormat, class_names: Sequence[str], description: str
) -> Iterator[Callable[[str, Image.Image, Labels], None]]:
    """Yield a function that adds an image to a new set. It takes a unique file stem, the image and its labels.

    The index file is written when the block ends. `description` says who labelled the set.
    """
    class_ids = {name: class_id for class_id, name in enumerate(class_names)}
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for part in ("images", "labels") if set_format == DatasetFormat.YOLO else ("images",):
        (folder / part).mkdir(parents=True)

    def add(stem: str, image: Image.Image, labels: Labels) -> None:
        image.save(folder / f"images/{stem}.jpg", quality=JPEG_QUALITY, subsampling=0)
        objects = [label for label in labels if label.name != IGNORED]
        if set_format == DatasetFormat.YOLO:
            lines = [_yolo_line(label, class_ids[label.name], image.size) for label in objects]
            (folder / f"labels/{stem}.txt").write_text("".join(lines))
            return
        image_id = len(images) + 1
        images.append({"id": image_id, "file_name": f"images/{stem}.jpg", "width": image.width, "height": image.height})
        for label in objects:
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": class_ids[label.name] + 1}
            annotations.append(ids | _coco_box(label))

    yield add
    if set_format == DatasetFormat.YOLO:  # JSON is YAML too, and quotes any name safely
        index = {"description": description, "train": "images", "val": "images", "names": list(class_names)}
        (folder / "data.yaml").write_text(json.dumps(index, indent=2) + "\n")
    else:
        categories = [{"id": class_id + 1, "name": name} for name, class_id in class_ids.items()]
        header = {"info": {"description": description}, "categories": categories}
        (folder / "labels.json").write_text(json.dumps(header | {"images": images, "annotations": annotations}))


def _yolo_line(label: Label, class_id: int, image_size: tuple[int, int]) -> str:
    image_width, image_height = image_size
    width = label.x2 - label.x1
    height = label.y2 - label.y1
    x = (label.x1 + width / 2) / image_width
    y = (label.y1 + height / 2) / image_height
    return f"{class_id} {x:.6f} {y:.6f} {width / image_width:.6f} {height / image_height:.6f}\n"


def _coco_box(label: Label) -> dict[str, Any]:
    bbox = [round(float(value), 2) for value in (label.x1, label.y1, label.x2 - label.x1, label.y2 - label.y1)]
    return {"bbox": bbox, "area": round(bbox[2] * bbox[3], 2), "iscrowd": 0}
