"""Each family's layout is recognised from behaviour alone. test_upstream.py has the families' own networks."""

import json
import shlex

import onnx
import pytest
import torch
from PIL import Image

from drone_edge.cli import app
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.inference.detector import Detector
from drone_edge.model.file import load_model
from drone_edge.model.graph import has_operator
from tests.support import families
from tests.support.families import (
    FAMILIES,
    LABELS,
    OBJECTS,
    BlobDetector,
    Family,
    assert_finds,
    detector_rows,
    picture,
    without_repeats,
    write_family,
)
from tests.support.models import frame_of
from tests.support.oracles import assert_same

DRONES = tuple(each for each in OBJECTS if each[4] == 0)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source.onnx"


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(picture()).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def with_metadata(path, **metadata):
    graph = onnx.load(path)
    onnx.helper.set_model_props(graph, metadata)
    onnx.save(graph, path)
    return path


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "rf-detr"])
def test_a_family_needs_only_its_labels(source, export, detect, family):
    model = export(write_family(family, source), "--labels", LABELS)
    rows = detect(model, picture())
    assert_finds(rows)
    expected = detector_rows(BlobDetector(), picture(), 0.5)
    assert_same(without_repeats(rows), expected, at_least=3)


@pytest.mark.parametrize("family", ["yolox", "yolov5", "yolov7", "deepstream", "older deepstream", "rf-detr"])
def test_one_class_makes_layouts_alike_and_they_are_still_told_apart(source, export, detect, family):
    model = export(write_family(family, source, BlobDetector(1)), "--labels", "drone", "--arch", "yolo")
    rows = detect(model, picture())
    assert_finds(rows, DRONES)
    assert rows[0, 4] == pytest.approx(detector_rows(BlobDetector(1), picture(), 0.5)[0, 4], abs=0.001)


def test_three_classes_and_a_background_are_not_taken_for_boxes(source, export, detect):
    def outputs(boxes, scores, side):
        return families.detr(boxes, torch.cat([scores, scores[..., :1] * 1e-3], 2), side)

    model = export(write_family(Family(outputs, "imagenet"), source), "--labels", f"{LABELS},kite")
    assert_finds(detect(model, picture()))


def test_a_spare_column_that_could_be_at_either_end_must_be_named(source, export, detect, tmp_path):
    write_family("rf-detr", source)
    Image.fromarray(picture(OBJECTS[1:2])).save(bird := tmp_path / "bird.png")
    with pytest.raises(DroneEdgeError, match=r"equally well .* name that column too"):
        export(source, "--labels", LABELS, "--check", bird)
    assert_finds(detect(export(source, "--labels", f"{LABELS},none"), picture()))


@pytest.mark.parametrize("family", ["yolox", "d-fine"])
def test_focus_finds_objects_in_a_large_frame(source, export, family):
    detector = Detector(export(write_family(family, source), "--labels", LABELS), device="cpu", scan="focus")
    for number in range(12):
        objects = [(700 + 3 * number, 400, 720 + 3 * number, 412, 0)]
        rows = detector.detect(frame_of(picture(objects, (1280, 720)), number)).rows
    assert_finds(rows, objects)


def test_a_detr_sees_a_whole_frame_stretched(source, export, detect):
    model = export(write_family("rt-detr", source), "--labels", LABELS)
    wide = [(2 * x1, y1, 2 * x2, y2, class_id) for x1, y1, x2, y2, class_id in OBJECTS]
    rows = detect(model, picture(wide, (512, 256)), "--scan", "whole")
    assert_finds(rows, wide)
    assert rows[0, 4] == pytest.approx(detector_rows(BlobDetector(), picture(), 0.5)[0, 4], abs=0.001)


@pytest.mark.parametrize("family", ["yolox", "d-fine"])
def test_a_fixed_batch_above_one_works(source, export, detect, family):
    assert_finds(detect(export(write_family(family, source, batch=3), "--labels", LABELS), picture()))


def test_nms_inside_the_graph_is_replaced_by_ours(source, export, detect):
    class Nms(torch.autograd.Function):
        @staticmethod
        def forward(_context, boxes, _scores):
            return boxes[:, :20]

        @staticmethod
        def symbolic(graph, boxes, scores):
            settings = {"iou_threshold_f": 0.3, "score_threshold_f": 0.4, "max_output_boxes_i": 20, "box_coding_i": 1}
            return graph.op("TRT::EfficientNMS_TRT", boxes, scores, **settings)

    model = export(write_family(Family(lambda b, s, _: {"boxes": Nms.apply(b, s)}), source), "--labels", LABELS)
    spec = load_model(model).spec
    assert (spec.head.iou, spec.min_score, spec.head.max_detections) == (0.3, 0.4, 20)
    assert not has_operator(load_model(model).graph().graph, "EfficientNMS_TRT")
    assert_finds(detect(model, picture()))


@pytest.mark.parametrize("family", ["yolox", "deepstream"])
@pytest.mark.parametrize("metadata", [{}, {"names": "['drone']", "stride": "32"}], ids=["bare", "with YOLOv5's keys"])
def test_a_file_that_does_not_state_its_layout_is_refused_with_a_command_that_works(source, detect, family, metadata):
    with_metadata(write_family(family, source, BlobDetector(1)), **metadata)
    with pytest.raises(InputError, match="unknown layout") as refusal:
        load_model(source)
    _, *arguments = shlex.split(str(refusal.value).split("`")[1].replace("NAMES", "drone"))
    app(arguments, standalone_mode=False)
    assert_finds(detect(arguments[-1], picture()), DRONES)


def test_rf_detr_states_its_layout_in_its_metadata(source, detect):
    settings = {
        "schema_version": 1,
        "task": "detect",
        "input_shape": [1, 3, 256, 256],
        "means": [0.485, 0.456, 0.406],
        "stds": [0.229, 0.224, 0.225],
        "class_id_to_name": {0: "drone", 1: "bird"},
        "num_classes": 2,
        "num_select": 300,
    }
    assert_finds(
        detect(with_metadata(write_family("rf-detr", source), rfdetr_inference=json.dumps(settings)), picture())
    )
    with pytest.raises(InputError, match="RF-DETR metadata cannot be used: schema_version"):
        load_model(with_metadata(source, rfdetr_inference=json.dumps(settings | {"schema_version": 2})))


@pytest.mark.parametrize(("family", "kind", "place"), [("detr", "detr", "."), ("rt-detr", "rt_detr", "onnx")])
def test_hugging_face_states_its_layout_beside_the_file(tmp_path, export, detect, family, kind, place):
    (tmp_path / place).mkdir(exist_ok=True)
    source = write_family(family, tmp_path / place / "model.onnx")
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"model_type": kind, "id2label": {0: "drone", 1: "bird"}}))
    processor = {"size": {"height": 256, "width": 256}, "do_normalize": family == "detr"}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    assert_finds(detect(source, picture()))
    assert_finds(detect(export(source), picture()))
    config.write_text(json.dumps({"model_type": kind, "id2label": {0: "drone"}}))
    with pytest.raises(InputError, match=r"columns, but 1 labels make|cannot run at 256x256"):
        Detector(source, device="cpu")(picture())
    config.write_text(json.dumps({"model_type": "owlvit"}))
    with pytest.raises(InputError, match="unknown layout"):
        load_model(source)


@pytest.mark.parametrize(
    ("family", "labels", "message"),
    [
        ("yolox", None, "does not name its classes"),
        ("yolox", "a,b,c,d", r"with 4 labels, its outputs fit no known layout: output \(1, 1344, 7\)"),
        (Family(lambda boxes, *_: {"output": boxes.reshape(1, 3, 8, 8, -1)}), "a", "YOLOv7's --grid"),
    ],
)
def test_what_fits_no_family_is_named(source, export, family, labels, message):
    with pytest.raises(InputError, match=message):
        export(write_family(family, source), *["--labels", labels] * bool(labels))


def test_rows_with_a_class_that_has_no_label_are_refused(source, export, photo):
    with pytest.raises(InputError, match="reports class 1, which has no label"):
        export(write_family("deepstream", source), "--labels", "drone", "--check", photo)
