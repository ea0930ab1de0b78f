import json

import numpy as np
import pytest
from PIL import Image

from drone_edge.calibration.data.clip import IGNORED, Label
from drone_edge.calibration.data.reader import read_labelled_set, read_set
from drone_edge.calibration.data.writer import new_folder, writing_set
from drone_edge.core.errors import InputError
from drone_edge.core.options import DatasetFormat
from tests.support.media import shared, square_video

DRONE = Label(10, 20, 40, 30, "drone")
YOLO = "1 0.25 0.5 0.3 0.2"
VOC = """<?xml version="1.0"?><annotation><size><width>100</width><height>50</height></size><object><name>drone</name>
<bndbox><xmin>11</xmin><ymin>21</ymin><xmax>40</xmax><ymax>30.0</ymax></bndbox></object></annotation>"""


def coco(name="a.png", **image):
    document = {"categories": [{"id": 4, "name": "drone"}], "images": [{"id": 9, "file_name": name} | image]}
    return json.dumps(
        document | {"annotations": [{"id": 1, "image_id": 9, "category_id": 4, "bbox": [10, 20, 30, 10]}]}
    )


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is not None:
            (root / name).write_bytes(text.encode())
        elif name.endswith("webm"):
            square_video(root / name, seconds=0.1)
        else:
            Image.new("RGB", (100, 50)).save(root / name)


def labels_in(path):
    found = [labels for clip in read_labelled_set(path) for _, labels in clip.frames()]
    return [labels and tuple(Label(*np.round(label[:4], 2), label.name) for label in labels) for labels in found]


@pytest.mark.parametrize(
    ("files", "entry"),
    [
        ({"a.png": None, "l.json": coco()}, "l.json"),
        ({"a.png": None, "_annotations.coco.json": "\ufeff" + coco(), "notes.json": "{}", "Thumbs.db": "x"}, ""),
        ({"val2017/a.png": None, "annotations/instances_val2017.json": coco()}, "annotations/instances_val2017.json"),
        ({"images/a.png": None, "l.json": coco("C:\\Users\\me\\a.png")}, "l.json"),
        ({"A.JPG": None, "A.txt": f"\ufeff{YOLO}\r\n\r\n", "classes.txt": "bird\r\ndrone\r\n", "._A.JPG": "x"}, ""),
        (
            {"images/val/a.png": None, "labels/val/a.txt": YOLO, "d.yaml": "val: images/val\nnames: {0: no, 1: drone}"},
            "d.yaml",
        ),
        (
            {
                "valid/images/a.png": None,
                "valid/labels/a.txt": YOLO + " 0.9",
                "data.yaml": "val: ../valid/images\nnames: [b, drone]",
            },
            "",
        ),
        ({"images/a.png": None, "labels/a.txt": "1 .1 .4 .4 .4 .4 .6", "obj.names": "b\ndrone"}, "images"),
        ({"x/a.png": None, "x/a.txt": YOLO, "v.txt": "x/a.png\n", "d.yml": "val: v.txt\nnames: [b, drone]"}, "d.yml"),
        ({"a.png": None, "a.txt": YOLO.replace(".", ","), "obj.names": "b\ndrone"}, ""),
        ({"JPEGImages/a.jpg": None, "Annotations/a.xml": VOC}, ""),
        ({"a.png": None, "a.XML": "\ufeff" + VOC}, "a.XML"),
    ],
)
def test_stills(tmp_path, files, entry):
    lay_out(tmp_path, files)
    assert labels_in(tmp_path / entry) == [(DRONE,)]


@pytest.mark.parametrize(
    ("files", "entry"),
    [
        ({"train_videos/a.webm": None, "annotations/a.txt": "0 1 10 20 30 10 drone\n1 0\n2 1 10 20 30 10 \n"}, ""),
        ({"a.webm": None, "a.txt": "10,20,30,10\n0,0,0,0\n10\t20\t30\t10"}, "a.txt"),
        (
            {"s/IR.webm": None, "s/IR_label.json": '{"exist": [1,0,1], "gt_rect": [[10,20,30,10], [], [10,20,30,10]]}'},
            "",
        ),
        (
            {
                "s/9.jpg": None,
                "s/10.jpg": None,
                "s/11.jpg": None,
                "s/groundtruth.txt": "10,20,30,10\nNaN,NaN,NaN,NaN\n10,20,30,10",
            },
            "",
        ),
    ],
    ids=["Drone-vs-Bird", "Anti-UAV410", "Anti-UAV", "a folder of frames"],
)
def test_videos(tmp_path, files, entry):
    lay_out(tmp_path, files)
    assert labels_in(tmp_path / entry) == [(DRONE,), (), (DRONE,)]


def test_visdrone(tmp_path):
    still, video = "10,20,30,10,1,4,0,0,\n1,2,3,4,0,0,0,0", "2,0,10,20,30,10,1,4,0,0"
    frames = {f"vid/sequences/s/000000{number}.jpg": None for number in (1, 2)}
    lay_out(
        tmp_path, {"det/images/a.jpg": None, "det/annotations/a.txt": still, "vid/annotations/s.txt": video} | frames
    )
    car = DRONE._replace(name="car")
    assert labels_in(tmp_path / "det") == [(car, Label(1, 2, 4, 6, IGNORED))]
    assert labels_in(tmp_path / "vid") == [(), (car,)]


def test_in_a_yolo_set_an_empty_or_absent_label_file_is_a_background(tmp_path):
    lay_out(tmp_path, {"a.png": None, "a.txt": YOLO, "b.png": None, "b.txt": "", "c.png": None})
    assert labels_in(tmp_path) == [(DRONE._replace(name="1"),), (), ()]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.png": None}, "has no labels"),
        ({"l.json": coco()}, "cannot find a.png"),
        ({"a.png": None, "l.json": coco()[:-9]}, "l.json: .*line 1"),
        ({"a.png": None, "l.json": coco(), "m.json": coco()}, "several COCO files; name one of l.json, m.json"),
        ({"a.png": None, "l.json": coco(width=50, height=100)}, "is 100x50, but its labels are for"),
        ({"a.png": None, "a.txt": "\n0 25 25 30 10"}, "a.txt: line 2 .* from 0 to 1"),
        ({"a.png": None, "a.txt": YOLO, "classes.txt": "drone"}, "class 1 has no name"),
        ({"a.png": None, "a.xml": VOC[:-5]}, "a.xml: .*line 2"),
        ({"a.webm": None, "a.txt": "0 2 1 1 1 1 drone"}, "announces 2 objects"),
    ],
)
def test_bad_labels_are_named(tmp_path, files, message):
    lay_out(tmp_path, files)
    with pytest.raises(InputError, match=message):
        labels_in(tmp_path)


@pytest.mark.parametrize("form", DatasetFormat)
def test_a_written_set_reads_back(tmp_path, form):
    with new_folder(tmp_path / "set") as folder, writing_set(folder, form, ["a: b", "drone"], "test") as add:
        add("one", Image.new("RGB", (100, 50)), (DRONE,))
    assert labels_in(tmp_path / "set") == [(DRONE,)]


def test_labels_as_their_own_tools_saved_them(tmp_path):
    samples = shared("data/label_formats")
    files = {"voc/moto00030.xml": "v/a.xml", "yolo/birds.txt": "y/a.txt", "yolo/data.yaml": "data.yaml"}
    files["antiuav410/new18_train_newfix.txt"] = "m/a.txt"
    lay_out(tmp_path, {to: (samples / name).read_text() for name, to in files.items()})
    lay_out(tmp_path, dict.fromkeys(["v/a.png", "y/a.png", "m/a.webm"]))
    assert [read_set(tmp_path / folder)[0].truth[0][0][2:] for folder in "vm"] == [
        (970, 518, "drone"),
        (328, 264, "drone"),
    ]
    assert {label.name for label in read_set(tmp_path / "y")[0].truth[0]} == {"bird"}
