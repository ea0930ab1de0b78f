"""Write a training set for upstream, as COCO or YOLO."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from drone_edge.calibration.data.clip import IGNORED, Labels
from drone_edge.core.errors import InputError
from drone_edge.core.options import SetFormat

JPEG_QUALITY = 95


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder, which becomes `folder` only if the block succeeds. Nothing is overwritten."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists; name a new or empty folder")
    partial = folder.resolve().with_name(f".partial.{folder.resolve().name}")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        partial.replace(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def writing_set(
    folder: Path, form: SetFormat, names: Sequence[str], description: str
) -> Iterator[Callable[[str, Image.Image, Labels], None]]:
    """Yields a function that takes a unique file stem, an image and its labels. `description` says who labelled it."""
    numbers = {name: number for number, name in enumerate(names)}
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for part in ("images", "labels") if form == SetFormat.YOLO else ("images",):
        (folder / part).mkdir(parents=True)

    def add(stem: str, image: Image.Image, labels: Labels) -> None:
        image.save(folder / f"images/{stem}.jpg", quality=JPEG_QUALITY, subsampling=0)
        boxes = [(x1, y1, x2 - x1, y2 - y1, numbers[name]) for x1, y1, x2, y2, name in labels if name != IGNORED]
        width, height = image.size
        if form == SetFormat.YOLO:
            rows = ((n, (x + w / 2) / width, (y + h / 2) / height, w / width, h / height) for x, y, w, h, n in boxes)
            (folder / f"labels/{stem}.txt").write_text(
                "".join("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*r) for r in rows)
            )
            return
        images.append({"id": len(images) + 1, "file_name": f"images/{stem}.jpg", "width": width, "height": height})
        for *box, number in boxes:
            bbox = [round(float(value), 2) for value in box]
            place = {"id": len(annotations) + 1, "image_id": len(images), "category_id": number + 1}
            annotations.append(place | {"bbox": bbox, "area": round(bbox[2] * bbox[3], 2), "iscrowd": 0})

    yield add
    if form == SetFormat.YOLO:  # JSON is YAML too, and quotes any name safely
        index = {"description": description, "train": "images", "val": "images", "names": list(names)}
        (folder / "data.yaml").write_text(json.dumps(index, indent=2) + "\n")
    else:
        categories = [{"id": number + 1, "name": name} for name, number in numbers.items()]
        about = {"info": {"description": description}, "categories": categories}
        (folder / "labels.json").write_text(json.dumps(about | {"images": images, "annotations": annotations}))
