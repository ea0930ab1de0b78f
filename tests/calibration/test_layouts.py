"""One small set gives the same `eval` in every layout, wherever it is moved and whoever wrote it."""

import json
import random
import shutil
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from drone_edge.calibration.data.reader import read_labelled_set
from drone_edge.camera.recording import read_frames
from drone_edge.core.errors import InputError
from drone_edge.images import to_pil
from tests.support.media import square_video
from tests.support.models import bright_box_model

WIDTH, HEIGHT = 96, 64
NAMES = ["bird", "drone"]


class Item(NamedTuple):
    split: str
    name: str  # with its folders, and without a suffix
    boxes: list  # class, x, y, width, height
    mark: int  # the level of its first pixel, which tells the images apart

    def pixels(self):
        pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
        for _, x, y, width, height in self.boxes:
            pixels[y : y + height, x : x + width] = 255
        pixels[0, 0] = self.mark
        return pixels


def small_set(names=("a", "b", "c", "d")):
    """The val split has a bird, drones and a background. The train split has images of the same names."""
    val = [[(1, 16, 16, 16, 16)], [(1, 48, 32, 16, 16), (0, 64, 16, 16, 16)], [(1, 34, 18, 12, 12)], []]
    items = [Item("val", name, boxes, mark) for mark, (name, boxes) in enumerate(zip(names, val, strict=True))]
    return items + [Item("train", name, [(1, 64, 32, 16, 16)], 9) for name in names[:2]]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        Image.fromarray(content).save(path)


def yolo_text(item, extra=""):
    rows = ((c, (x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT) for c, x, y, w, h in item.boxes)
    return "".join(" ".join(map(str, row)) + extra + "\n" for row in rows)


def polygon_text(item):
    rows = (
        (c, np.divide([(x, y), (x + w, y), (x + w, y + h), (x, y + h)], (WIDTH, HEIGHT)))
        for c, x, y, w, h in item.boxes
    )
    return "".join(f"{c} {' '.join(map(str, points.ravel()))}\n" for c, points in rows)


def voc_text(item):
    box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format
    objects = (
        f"<name>{NAMES[c]}</name><bndbox>{box(x + 1, y + 1, x + w, y + h)}</bndbox>" for c, x, y, w, h in item.boxes
    )
    return f"<annotation>{''.join(f'<object>{each}</object>' for each in objects)}</annotation>"


def sidecars(image, label, text=yolo_text, files=(), lists=None):
    """Return a writer of a layout. In its patterns, {s} is the split and {n} the image's name."""

    def lay_out(root, items):
        for item in items:
            write(root / image.format(s=item.split, n=item.name), item.pixels())
            write(root / label.format(s=item.split, n=item.name), text(item))
        for name, content in dict(files).items():
            write(root / name, content)
        for split in ("train", "val") if lists else ():
            lines = (lists[1].format(s=split, n=item.name) for item in items if item.split == split)
            write(root / lists[0].format(s=split), "\n".join(lines))

    return lay_out


def coco(image, index, file_name):
    def lay_out(root, items):
        for split in ("train", "val"):
            document = {
                "images": [],
                "annotations": [],
                "categories": [{"id": i, "name": n} for i, n in enumerate(NAMES)],
            }
            for number, item in enumerate(item for item in items if item.split == split):
                write(root / image.format(s=split, n=item.name), item.pixels())
                document["images"].append({"id": number, "file_name": file_name.format(s=split, n=item.name)})
                document["annotations"] += [
                    {"image_id": number, "category_id": c, "bbox": box} for c, *box in item.boxes
                ]
            write(root / index.format(s=split), json.dumps(document))

    return lay_out


def data_yaml(train, val, more=""):
    return {"data.yaml": f"train: {train}\nval: {val}\nnames: {NAMES}\n{more}"}


CLASSES = {"classes.txt": "bird\ndrone\n"}
ULTRALYTICS = "images/{s}/{n}.png", "labels/{s}/{n}.txt"
ROBOFLOW = "{s}/images/{n}.png", "{s}/labels/{n}.txt"
DARKNET = {
    "obj.names": "bird\ndrone",
    "obj.data": "classes = 2\ntrain = data/train.txt\nvalid = data/val.txt\nnames = data/obj.names",
}
LAYOUTS = {
    "Ultralytics": sidecars(*ULTRALYTICS, files=data_yaml("images/train", "images/val", "path: ../datasets/old")),
    "Ultralytics without an index": sidecars(*ULTRALYTICS, files=CLASSES),
    "polygons": sidecars(*ULTRALYTICS, polygon_text, data_yaml("images/train", "images/val")),
    "scores and ids": sidecars(*ULTRALYTICS, lambda item: yolo_text(item, " 0.91 1"), CLASSES),
    "Roboflow YOLO": sidecars(*ROBOFLOW, files=data_yaml("../train/images", "../val/images")),
    "from another machine": sidecars(*ROBOFLOW, files=data_yaml(r"D:\sets\train\images", r"D:\sets\valid\images")),
    "renamed folders": sidecars("pics/{s}/{n}.png", "boxes/{s}/{n}.txt", files=data_yaml("pics/train", "pics/val")),
    "renamed folders without an index": sidecars("{s}/pics/{n}.png", "{s}/boxes/{n}.txt", files=CLASSES),
    "CVAT YOLO": sidecars(
        "obj_{s}_data/{n}.png", "obj_{s}_data/{n}.txt", files=DARKNET, lists=("{s}.txt", "data/obj_{s}_data/{n}.png")
    ),
    "CVAT Ultralytics": sidecars(
        *ULTRALYTICS, files=data_yaml("train.txt", "val.txt", "path: ."), lists=("{s}.txt", "data/images/{s}/{n}.png")
    ),
    "VOC": sidecars("{s}/JPEGImages/{n}.png", "{s}/Annotations/{n}.xml", voc_text),
    "Roboflow VOC": sidecars("{s}/{n}.png", "{s}/{n}.xml", voc_text),
    "COCO 2017": coco("{s}2017/{n}.png", "annotations/instances_{s}2017.json", "{n}.png"),
    "CVAT COCO": coco("images/{s}/{n}.png", "annotations/instances_{s}.json", "{n}.png"),
    "Roboflow COCO": coco("{s}/{n}.png", "{s}/_annotations.coco.json", "{n}.png"),
    "COCO from another machine": coco("frames/{s}/{n}.png", "{s}.json", "/home/me/data/{s}/{n}.png"),
}


def contents(path):
    """Return each image's mark, with its labels."""
    frames = [pair for clip in read_labelled_set(path) for pair in clip.frames()]
    return sorted(
        (int(f.image.data[0]), [(*np.round(label[:4]), label.name) for label in labels]) for f, labels in frames
    )


def expected(items):
    val = (item for item in items if item.split == "val")
    return [(item.mark, [(x, y, x + w, y + h, NAMES[c]) for c, x, y, w, h in item.boxes]) for item in val]


@pytest.fixture
def figures(command, spots_model):
    def run(data):
        printed = json.loads(command("eval", "--data", data, "--model", spots_model(), "--json"))
        return printed["groups"]["all"]["frames"], printed["groups"]["all"]["drones"]["centre"], printed["coco"]["ap50"]

    return run


RIGHT = (
    4,
    {"found": 3, "objects": 3, "false": 1, "precision": 0.75, "recall": 1, "f1": 0.8571},
    0.8342,
)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_set_gives_the_same_eval_when_moved_nested_and_renamed(tmp_path, figures, layout):
    LAYOUTS[layout](tmp_path / "first", small_set())
    assert contents(tmp_path / "first") == expected(small_set())
    nested = small_set(("day/cam 1/a", "day/cam 2/a", "night/a", "night/x/y/é.1"))
    LAYOUTS[layout](tmp_path / "second", nested)
    (tmp_path / "outer/inner").mkdir(parents=True)
    moved = (tmp_path / "second").rename(tmp_path / "outer/inner/my set (2)")
    assert contents(moved) == contents(tmp_path / "outer") == expected(nested)
    assert figures(moved) == RIGHT


BOXES = [[16 + 2 * frame, 40, 16, 16] for frame in range(12)]  # where `square_video` draws its square
VIDEO_LAYOUTS = {
    "COCO": (
        "videos/{}a.webm",
        "labels.json",
        json.dumps(
            {
                "categories": [{"id": 1, "name": "drone"}],
                "videos": [{"id": 1, "file_name": "videos/a.webm"}],
                "images": [{"id": frame, "video_id": 1, "frame_id": frame} for frame in range(len(BOXES))],
                "annotations": [{"image_id": frame, "category_id": 1, "bbox": box} for frame, box in enumerate(BOXES)],
            }
        ),
    ),
    "Drone-vs-Bird": (
        "train_videos/{}a.webm",
        "annotations/{}a.txt",
        "".join(f"{frame} 1 {' '.join(map(str, box))} drone\n" for frame, box in enumerate(BOXES)),
    ),
    "Anti-UAV": ("{}a/IR.webm", "{}a/IR_label.json", json.dumps({"gt_rect": BOXES})),
    "Anti-UAV frames": ("{}a", "{}a/groundtruth.txt", "".join(f"{','.join(map(str, box))}\n" for box in BOXES)),
    "VisDrone": (
        "sequences/{}a",
        "annotations/{}a.txt",
        "".join(f"{frame},0,{','.join(map(str, box))},1,4,0,0\n" for frame, box in enumerate(BOXES, 1)),
    ),
}


@pytest.mark.parametrize("layout", VIDEO_LAYOUTS)
def test_a_video_gives_the_same_eval_when_moved_nested_and_renamed(tmp_path, command, layout):
    """VisDrone has no drone class, so cars stand for drones."""
    bright_box_model(labels=("car",)).save(model := tmp_path / "model.onnx")
    video = square_video(tmp_path / "video.webm", seconds=len(BOXES) / 30)
    media_pattern, label_pattern, text = VIDEO_LAYOUTS[layout]
    for root, nesting in (("first", ""), ("outer/my set (2)", "day/cam 1/")):
        write(tmp_path / root / label_pattern.format(nesting), text)
        media = tmp_path / root / media_pattern.format(nesting)
        if media.suffix:
            media.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(video, media)
        else:
            for frame in read_frames(video):
                write(media / f"{frame.number}.png", np.asarray(to_pil(frame.image)))
    for data in ("first", "outer"):
        printed = command("eval", "--data", tmp_path / data, "--model", model, "--alert-on", "car", "--json")
        group = json.loads(printed)["groups"]["all"]
        counts = group["drones"]["overlap"]
        assert (counts["objects"], counts["found"], counts["false"]) == (12, 12, 0)
        assert (group["alerts"]["drone_clips_alerted"], group["alerts"]["false_alerts"]) == (1, 0)


@pytest.mark.parametrize("seed", range(48))
def test_a_damaged_set_is_refused_and_never_misread(tmp_path, seed):
    """Namesakes lie in other folders and in the other split, so a missing image is easily taken for another."""
    rng = random.Random(seed)
    names = rng.sample([f"{folder}{stem}" for folder in ("", "x/", "y/", "x/z/", "y/z/") for stem in "ab"], 4)
    items = small_set(names)
    list(LAYOUTS.values())[seed % len(LAYOUTS)](tmp_path / "set", items)
    assert contents(tmp_path / "set") == expected(items)
    lost = rng.randrange(3)
    next(path for path in tmp_path.rglob("*.png") if Image.open(path).getpixel((0, 0))[0] == lost).unlink()
    with pytest.raises(InputError, match=r"cannot find|could be|lists both"):
        contents(tmp_path / "set")


def moved(folder):
    (folder.parent / "elsewhere").mkdir()
    return folder.rename(folder.parent / "elsewhere/renamed")


@pytest.mark.slow
@pytest.mark.parametrize("form", ["coco_instances", "coco", "voc", "voc_detection", "yolo", "yolo_ultralytics"])
def test_a_set_as_datumaro_exports_it(tmp_path, figures, form):
    datumaro = pytest.importorskip("datumaro", reason="needs datumaro, the library behind CVAT's exports")
    items = [
        datumaro.DatasetItem(
            item.name,
            subset=item.split,
            media=datumaro.Image.from_numpy(item.pixels(), ext=".png"),
            annotations=[datumaro.Bbox(*box, label=class_id) for class_id, *box in item.boxes],
        )
        # VOC keeps all splits in one folder, so their names must differ.
        for item in (
            each._replace(name=f"{each.name}{each.mark}") for each in small_set(("a", "day/b", "day/x/c", "d"))
        )
    ]
    datumaro.Dataset.from_iterable(items, categories=NAMES).export(str(tmp_path / "set"), form, save_media=True)
    assert figures(moved(tmp_path / "set"))[:2] == RIGHT[:2]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["coco", "yolo", "voc"])
def test_a_set_as_supervision_exports_it(tmp_path, figures, form):
    supervision = pytest.importorskip("supervision", reason="needs supervision, Roboflow's library")
    for split in ("train", "val"):
        annotations = {}
        for item in (item for item in small_set() if item.split == split):
            write(image := tmp_path / f"source/{split}/{item.name}.png", item.pixels())
            rows = np.reshape(item.boxes, (-1, 5)).astype(int)
            boxes = np.hstack([rows[:, 1:3], rows[:, 1:3] + rows[:, 3:]]).astype(float)
            annotations[str(image)] = supervision.Detections(boxes, class_id=rows[:, 0])
        dataset = supervision.DetectionDataset(NAMES, list(annotations), annotations)
        folder = tmp_path / "set" / split
        if form == "coco":
            dataset.as_coco(str(folder), str(folder / "_annotations.coco.json"))
        elif form == "yolo":
            dataset.as_yolo(str(folder / "images"), str(folder / "labels"), str(tmp_path / "set/data.yaml"))
        else:
            dataset.as_pascal_voc(str(folder / "images"), str(folder / "annotations"))
    assert figures(moved(tmp_path / "set")) == RIGHT
