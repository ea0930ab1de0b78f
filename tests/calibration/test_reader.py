import json
import logging
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from drone_edge.calibration.data.clip import IGNORED, Label
from drone_edge.calibration.data.reader import read_footage, read_labelled_set, read_set
from drone_edge.calibration.data.writer import new_folder, writing_set
from drone_edge.core.errors import InputError
from drone_edge.core.options import DatasetFormat
from tests.support.command import COMMAND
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


def coco_with(**annotation):
    document = json.loads(coco())
    document["annotations"][0] |= annotation
    return json.dumps(document)


def yolo_set(folder="images/val", **files):
    return {f"{folder}/a.png": None, f"{folder.replace('images', 'labels')}/a.txt": YOLO} | files


def unlabelled(folder, count):
    return {f"{folder}/{number}.png": None for number in range(count)}


NAMES = "names: [b, drone]"
TRAIN = {"images/train/a.png": None, "labels/train/a.txt": "0 .5 .5 .1 .1"}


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
        (yolo_set("images/val/day/camera/x") | {"classes.txt": '"b"\n"drone"'}, "images/val/day/camera/x"),
        (yolo_set() | TRAIN | {"data.yaml": f"train: images/train\nvalidation: images/val\n{NAMES}"}, ""),
        (yolo_set() | TRAIN | {"data.yaml": f"train: images/train\n{NAMES}"}, "data.yaml"),
        (yolo_set() | TRAIN | {"data.yaml": f"val: [images/val/a.png]\n{NAMES}"}, ""),
        (yolo_set() | {"data.yaml": "val: images/val\nnc: 2", "classes.txt": "0 b\n1 drone"}, ""),
        (yolo_set() | {"cfg/d.yaml": "path: .\nval: images/val\nnames: {1: drone}"}, "cfg/d.yaml"),
        (yolo_set("valid/images") | {"data.yaml": f"path: /content/x\nval: /content/x/valid/images\n{NAMES}"}, ""),
        (yolo_set("valid/images") | {"data.yaml": f"val: ../datasets/x/images/val\n{NAMES}"}, ""),
        (yolo_set("images/holdout") | TRAIN | {"classes.txt": "b\ndrone"}, ""),
        (yolo_set() | unlabelled("images/test", 1) | {"classes.txt": "b\ndrone"}, ""),
        (yolo_set() | {"classes.txt": "b\ndrone", "runs/args.yaml": "val: true\nclasses: null"}, ""),
        (yolo_set() | {"l.txt": "/old/images/val/a.png", "obj.names": "b\ndrone"}, "l.txt"),
        ({"a.png": None, "a.png.txt": YOLO, "obj.names": "b\ndrone", "README.txt": "640x640, 2 classes"}, ""),
        ({"images/x/a.png": None, "labels/a.txt": YOLO, "Annotations/x/a.xml": VOC, "a.names": "b\ndrone"}, ""),
        (
            {"JPEGImages/a.jpg": None, "Annotations/a.xml": VOC, "ImageSets/Main/val.txt": "a\n"}
            | {"JPEGImages/b.jpg": None, "Annotations/b.xml": VOC, "ImageSets/Main/train.txt": "b\n"},
            "",
        ),
        ({"images/default/a.png": None, "annotations/instances_default.json": coco()}, ""),
        ({"pictures/x/a.png": None, "meta/l.json": coco("old/a.png")}, "meta/l.json"),
        ({"far/away/a.png": None, "meta/data/l.json": coco()}, ""),
        ({"x/day/a.png": None, "x/night/a.png": None, "l.json": coco("C:/day/A.PNG")}, ""),
        *(({"a.png": None, "l.json": coco_with(iscrowd=flag)}, "") for flag in ("0", "false", None, 0.0)),
        ({"a.png": None, "l.json": coco_with(image_id="9", category_id=4.0)}, ""),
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


def test_an_empty_line_does_not_shift_the_frames_of_anti_uav(tmp_path):
    lay_out(tmp_path, {"a.webm": None, "a.txt": "10,20,30,10\n\n10,20,30,10\n"})
    with pytest.raises(InputError, match="line 2 is empty"):
        read_set(tmp_path)
    (tmp_path / "a.txt").write_text("10,20,30,10\n0,0,0,0\n10,20,30,10\n\n")
    assert labels_in(tmp_path) == [(DRONE,), (), (DRONE,)]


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
        ({"a.png": None, "l.json": coco_with(bbox=[])}, r"l.json: annotation 1: its bbox is \[\], not"),
        ({"a.png": None, "l.json": coco_with(bbox=[None, 1, 2, 3])}, r"annotation 1: \[None, 1, 2, 3\] is not a box"),
        (yolo_set() | {"classes.txt": "id,name\n0,bird\n1,drone"}, "one class name on each line, not `id,name`"),
        ({"a.png": None, "l.json": coco_with(iscrowd="maybe")}, "annotation 1: iscrowd is maybe"),
        ({"a.png": None, "l.json": coco_with(category_id=5)}, "annotation 1: its category, 5, is not listed"),
        ({"a.png": None, "l.json": coco().replace('"annotations"', '"other"')}, "has no labels"),
        ({"x/a.png": None, "y/a.png": None, "l.json": coco()}, "lists a.png, which could be .*x/a.png or .*y/a.png"),
        ({"x/a.png": None, "y/a.png": None, "labels/a.txt": YOLO}, "could be the labels of .*x/a.png or of"),
        ({"i/a.png": None, "v1/a.txt": YOLO, "v2/a.txt": YOLO}, "both .*v1/a.txt and .*v2/a.txt could be the labels"),
        (yolo_set() | {"labels/val/b.txt": YOLO}, "cannot find the image, video or folder of frames for .*b.txt"),
        (yolo_set() | unlabelled("images/val/night", 4), "none of the 4 images in .*night has a label file"),
        (yolo_set() | unlabelled("images/val", 4), "4 of 5 images have no label file"),
        (yolo_set() | {"images/val/b.png": None, "images/val/b.json": "{}"}, "b.json is not in a format"),
        (TRAIN | {"data.yaml": f"val: /x/valid/images\n{NAMES}"}, "cannot find /x/valid"),
        (yolo_set() | {"data.yaml": f"val: images/val\nnc: 3\n{NAMES}"}, "`nc` is 3, but `names` has 2"),
        (yolo_set("train/images") | {"data.yaml": f"val: /x/b/images\n{NAMES}"}, "cannot find /x/b"),
        (yolo_set("images/holdout") | TRAIN | {"data.yaml": f"train: images/train\n{NAMES}"}, "has no `val` entry"),
        (TRAIN | unlabelled("images/val", 1), "has no labels"),
        ({"a.png": None, "l.json": coco_with(bbox=[0.1, 0.4, 0.3, 0.2])}, "in fractions of the image"),
        (yolo_set() | {"data.yaml": "[" * 5000}, "nested too deeply"),
        (yolo_set() | {"classes.txt": "bird\n\ndrone"}, "classes.txt: it has an empty line"),
        ({"a.png": None, "a.txt": YOLO + " .2 .45 .3 .55"}, "cannot tell whether line 1 of .*a.txt is a polygon"),
        ({"a.png": None, "a.txt": YOLO + " .9 .8"}, "cannot tell whether line 1"),
        ({"a.png": None, "a.xml": VOC.replace("drone", "")}, "object 1 lacks its name"),
        (yolo_set("one/images") | {"two/a.png": None, "two/l.json": coco()}, "holds more than one set"),
    ],
)
def test_bad_labels_are_named(tmp_path, files, message):
    lay_out(tmp_path, files)
    with pytest.raises(InputError, match=message):
        labels_in(tmp_path)


@pytest.mark.parametrize(
    ("line", "stated"),
    [
        (YOLO + " 17", ""),
        (YOLO + " 0.9 17", ""),
        (YOLO + " 0.9 1", ""),
        (YOLO + " 1 0.9", ""),
        (YOLO + " .2 .45 2 .3 .55 1", ""),
        (YOLO + " .2 .45 1 0 0 0", ""),
        (YOLO + " .2 .45 2 .3 .55 2 17", ""),
        (YOLO + " .2 .45 .3 .55", "kpt_shape: [2, 2]"),
        (YOLO + " .9 .8", "task: detect"),
        ("1 .1 .4 .4 .4 .4 .6 .1 .6 17", ""),
        ("1 .1 .4 .4 .4 .4 .6 .1 .6 0.9 17", ""),
        ("1 .25 .5 .3 .4 .1 .6 .4 .5", "task: segment"),
    ],
)
def test_columns_after_a_box_or_a_polygon(tmp_path, line, stated):
    lay_out(tmp_path, {"a.png": None, "a.txt": line, "data.yaml": f"{NAMES}\n{stated}"})
    assert labels_in(tmp_path) == [(DRONE,)]


def test_a_folder_that_is_named_for_backgrounds_needs_no_label_files(tmp_path):
    lay_out(tmp_path, yolo_set() | unlabelled("images/val/negatives", 5))
    assert labels_in(tmp_path).count(()) == 5


def test_an_image_that_voc_lists_needs_no_label_file(tmp_path):
    files = {f"JPEGImages/{name}.png": None for name in "abc"} | {f"Annotations/{name}.xml": VOC for name in "ac"}
    lay_out(tmp_path, files | {"ImageSets/Main/val.txt": "a\nb", "ImageSets/Main/train.txt": "c"})
    assert labels_in(tmp_path) == [(DRONE,), ()]


def test_a_place_that_only_sounds_like_a_split_is_read_too(tmp_path):
    lay_out(tmp_path, yolo_set("train_station/images") | yolo_set("test_flight/images"))
    assert len(labels_in(tmp_path)) == 2


def test_an_index_does_not_take_the_images_of_the_set_beside_it(tmp_path):
    lay_out(tmp_path, {"mine/l.json": coco(), "theirs/a.png": None, "theirs/l.json": coco()})
    with pytest.raises(InputError, match=r"cannot find a\.png"):
        read_set(tmp_path / "mine/l.json")


def test_footage_is_read_whatever_its_labels_lack(tmp_path):
    lay_out(tmp_path, yolo_set() | TRAIN | {"labels/val/b.txt": YOLO})
    assert [(clip.path.parent.name, clip.truth) for clip in read_footage(tmp_path)] == [("train", {}), ("val", {})]


def test_the_bare_streams_of_recorders_are_footage(tmp_path):
    names = ["a.264", "b.h265", "c.hevc"]
    for name in names:
        (tmp_path / name).touch()
    assert [clip.path.name for clip in read_footage(tmp_path)] == names


def test_one_line_accounts_for_the_set(tmp_path, caplog):
    index = f"train: images/train\nval: images/val\n{NAMES}"
    lay_out(tmp_path, yolo_set() | TRAIN | {"images/val/b.png": None, "data.yaml": index})
    caplog.set_level(logging.INFO)
    read_labelled_set(tmp_path / "data.yaml")
    assert [message.replace(f"{tmp_path}/", "") for message in caplog.messages] == [
        "data.yaml: YOLO labels, the val split (not train); 2 images (1 background); boxes: 1 'drone'; "
        "class names from data.yaml; took 1 image with no label file as background"
    ]


def test_labels_that_do_not_fit_in_memory_get_one_line(tmp_path):
    with (tmp_path / "l.json").open("w") as file:
        file.write(coco())
        file.truncate(990_000_000)  # a sparse file, which takes no room
    command = [COMMAND, "augment", tmp_path, "-o", tmp_path / "out"]
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        env={"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (800_000_000,) * 2),
    )
    message = f"error: cannot read {tmp_path}/l.json: there is not enough memory for its labels; divide the set\n"
    assert (done.returncode, done.stderr) == (2, message)


@pytest.mark.parametrize("form", DatasetFormat)
def test_a_written_set_reads_back(tmp_path, form):
    with new_folder(tmp_path / "set") as folder, writing_set(folder, form, ["a: b", "drone"], "test") as add:
        add("one", Image.new("RGB", (100, 50)), (DRONE,))
    assert labels_in(tmp_path / "set") == [(DRONE,)]


@pytest.mark.parametrize("name", [".", "../link"])
def test_an_empty_folder_is_filled_where_it_is(tmp_path, monkeypatch, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "link").symlink_to("out")
    monkeypatch.chdir(tmp_path / "out")
    with new_folder(Path(name)) as folder:
        (folder / "labels.json").touch()
    assert list(Path().iterdir()) == [Path("labels.json")]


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
