"""A reading is used only if its boxes are shown to follow objects."""

import logging

import numpy as np
import pytest
import tomli_w
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.export.proof.views import MOVED, PLAIN, canvas_size, scene_size
from drone_edge.model.spec import ModelSpec
from drone_edge.plugins.head import Head
from tests.support.families import LABELS, OBJECTS, Family, assert_finds, picture, write_family
from tests.support.mistakes import MISTAKES, description
from tests.support.opsets import small_yolo
from tests.support.scenes import save_video


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    return {family: write_family(family, folder / f"{family}.onnx") for family in {each.family for each in MISTAKES}}


@pytest.fixture
def describe(sources, tmp_path, export):
    def run(family, changes=None, *options):
        (tmp_path / "own.toml").write_text(tomli_w.dumps(description(family, changes)))
        return export(sources[family], "--describe", tmp_path / "own.toml", *options)

    return run


def saved(pixels, path):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


@pytest.mark.parametrize("family", sorted({each.family for each in MISTAKES}))
def test_a_right_description_passes(describe, detect, family):
    assert_finds(detect(describe(family), picture()))


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: mistake.name)
def test_a_seeded_mistake_is_refused_or_still_finds_the_objects(describe, detect, tmp_path, mistake):
    if mistake.name == "ImageNet's mean added":  # the blob detector still finds each, but calls the bird a drone
        boxes = detect(describe(mistake.family, mistake.changes), picture())[:, :4]
        assert np.array(sorted(boxes.tolist())) == pytest.approx(np.array(sorted(OBJECTS))[:, :4], abs=0.5)
        return
    with pytest.raises(DroneEdgeError, match=r"refused: on generated pictures|columns|fractions"):
        describe(mistake.family, mistake.changes)
    assert not list(tmp_path.glob("exported*"))


def test_a_wrong_normalisation_is_told_the_right_one(describe):
    with pytest.raises(DroneEdgeError, match=r'normalisation = { colours = "bgr", mean = \[0, 0, 0\], std = \[1, 1, 1'):
        describe("yolox", {"normalisation": {}})


def test_a_model_that_knows_no_generated_object_needs_a_picture(tmp_path, export, detect, caplog):
    caplog.set_level(logging.INFO)
    only_red = Family(lambda boxes, scores, _: {"output0": torch.cat([boxes, scores[..., 1:]], 2).transpose(1, 2)})
    source = write_family(only_red, tmp_path / "source.onnx")
    with pytest.raises(DroneEdgeError, match=r"unusual normalisation.*; give --check a picture with an object"):
        export(source, "--labels", "kite")
    with pytest.raises(DroneEdgeError, match="finds nothing; give --check other pictures"):
        export(source, "--labels", "kite", "--check", saved(picture([]), tmp_path / "photos/empty.png"))
    assert "match" not in caplog.text

    saved(picture([(900, 500, 920, 514, 1)], (1280, 720)), tmp_path / "photos/small object in a large frame.png")
    model = export(source, "--labels", "kite", "--check", tmp_path / "photos")
    assert "its boxes follow what it finds" in caplog.text
    assert_finds(detect(model, picture()), [(*OBJECTS[1][:4], 0)])


def test_the_picture_shows_what_the_model_found_in_a_video(sources, tmp_path, export):
    save_video(np.array([picture(OBJECTS[1:2], (204, 204))] * 3), tmp_path / "clip.mp4")
    model = export(sources["yolox"], "--labels", LABELS, "--check", tmp_path / "clip.mp4")
    red, green, blue = np.asarray(Image.open(model.with_suffix(".check.jpg")), int).transpose(2, 0, 1)
    rows, columns = np.nonzero((np.minimum(red, green) > 190) & (blue < 170))  # a bird's box is yellow
    x1, _, _, y2, _ = OBJECTS[1]
    assert (columns.min(), rows.max()) == pytest.approx((x1 - 2, y2 + 2), abs=2)


def test_a_file_that_states_its_layout_is_refused_only_by_the_users_pictures(tmp_path, export, caplog):
    (source := tmp_path / "random weights.onnx").write_bytes(small_yolo(17, 8).SerializeToString())
    export(source)
    assert "it is not shown to work" in caplog.text
    with pytest.raises(DroneEdgeError, match=r"refused: on .*photo\.png"):
        export(source, "--check", saved(picture(), tmp_path / "photo.png"))


@pytest.mark.parametrize(
    ("name", "message"), [("lost.png", "does not exist"), ("empty", "there is no image in"), ("text.png", r"text\.png")]
)
def test_a_check_without_pictures_is_named(sources, tmp_path, export, name, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.png").write_text("not a picture")
    with pytest.raises(InputError, match=message):
        export(sources["yolox"], "--labels", LABELS, "--check", tmp_path / name)


@settings(max_examples=20)
@given(st.tuples(*[st.integers(64, 700)] * 2), st.tuples(*[st.floats(0, 1)] * 2), st.sampled_from([PLAIN, *MOVED]))
def test_any_view_shows_the_whole_scene_and_maps_boxes_back(size, place, view):
    spec = ModelSpec(labels=("drone",), size=size, head=Head("corners"))
    room = scene_size(spec)
    x, y = (round(fraction * (side - 12)) for fraction, side in zip(place, room, strict=True))
    canvas = view.render(Image.fromarray(picture([(x, y, x + 12, y + 12, 1)], room)), spec)
    rows, columns = np.nonzero(canvas[..., 0] > 165)
    box = np.array([(columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)], float)
    assert view.to_scene(box, room, canvas_size(spec))[0] == pytest.approx((x, y, x + 12, y + 12), abs=1)
