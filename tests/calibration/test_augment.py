import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from drone_edge.calibration.augment import blending, blurring, geometric, grids, recipes
from drone_edge.calibration.augment.recipes import Example, apply_recipe, suitable_recipes
from drone_edge.calibration.augment.training_set import write_training_set
from drone_edge.calibration.data.clip import Label, corners
from drone_edge.calibration.data.reader import read_set
from drone_edge.core.errors import InputError
from drone_edge.core.options import DatasetFormat, Recipe
from drone_edge.images import to_pil

SIZE = 96, 64
squares = st.tuples(st.integers(0, 76), st.integers(0, 44), st.integers(2, 20))
seeds = st.integers(0, 2**32)


def painted(x=40, y=20, side=12, name="Drone", size=SIZE):
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    pixels[y : y + side, x : x + side] = 255
    return Example(pixels, (Label(x, y, x + side, y + side, name),))


def covered(example, margin_px):
    mask = np.zeros(example.pixels.shape[:2], bool)
    for x1, y1, x2, y2, _ in example.labels:
        assert 0 <= x1 < x2 <= example.size[0] and 0 <= y1 < y2 <= example.size[1]
        rows = slice(max(round(y1 - margin_px), 0), round(y2 + margin_px))
        mask[rows, max(round(x1 - margin_px), 0) : round(x2 + margin_px)] = True
    return mask


@pytest.fixture(autouse=True, scope="module")
def small_cells():
    with pytest.MonkeyPatch.context() as patch:
        paper_cell = grids.SQUARE_CELL
        patch.setattr(grids, "SQUARE_CELL", (64, 64))
        yield paper_cell


@pytest.mark.parametrize("recipe", Recipe)
@settings(max_examples=30, deadline=None, derandomize=True)
@given(square=squares, seed=seeds)
def test_a_painted_square_stays_in_its_box(recipe, square, seed):
    source = painted(*square)
    result = apply_recipe(recipe, lambda: source, seed)
    # With one seed, noise and clouds are the same without the square, so the difference is the square alone.
    empty = apply_recipe(recipe, lambda: source._replace(pixels=np.zeros_like(source.pixels)), seed)
    assert result.labels == empty.labels
    change = np.abs(result.pixels.astype(int) - empty.pixels).max(axis=2)
    inside = covered(result, margin_px=2)
    if result.labels:
        assert change[inside].max() == change.max()  # blurs spread it, but its peak stays
        assert change.any() or square[2] < 6  # a speck can be blurred, then darkened, to nothing
    else:
        assert change.max() < 128


@pytest.mark.parametrize("warp", geometric.AUGMENTERS)
@settings(max_examples=150, deadline=None, derandomize=True)
@given(square=squares, seed=seeds)
def test_a_warped_box_holds_the_whole_square_and_little_else(warp, square, seed):
    result = warp(painted(*square), np.random.default_rng(seed))
    assert not (result.pixels[..., 0] > 127)[~covered(result, margin_px=0.5)].any()
    rows, columns = np.nonzero(result.pixels[..., 0])
    if len(rows):
        for box in corners(result.labels):
            assert box == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=3.5)


def test_a_box_that_leaves_the_image_is_dropped():
    assert geometric.shear_x(painted(0, 0, 4), np.random.default_rng(0)).labels == ()


@pytest.mark.parametrize("recipe", Recipe)
def test_a_seed_repeats_and_the_source_is_untouched(recipe):
    source = painted()
    source.pixels.flags.writeable = False
    first, again, *others = (apply_recipe(recipe, lambda: source, seed).pixels for seed in (0, 0, 1, 2))
    assert first.dtype == np.uint8 and np.array_equal(first, again)
    assert recipe == Recipe.GRID_3X4 or any(not np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("recipe", Recipe)
@pytest.mark.parametrize("size", [(1, 1), (2, 90), (90, 1)])
def test_odd_images_and_labels_past_the_edge(recipe, size):
    source = painted(0, 0, 5, size=size)
    for seed in range(4):
        covered(apply_recipe(recipe, lambda: source, seed), margin_px=0)


@pytest.mark.parametrize(
    ("recipe", "module", "count", "chance"),
    [
        (Recipe.BLENDING, blending, 5, 0.90),
        (Recipe.BLURRING, blurring, 7, 0.95),
        (Recipe.GEOMETRIC, geometric, 6, 0.93),
    ],
)
def test_sequences_have_the_papers_probabilities(recipe, module, count, chance, monkeypatch):
    assert len(module.AUGMENTERS) == count
    calls, lengths, source, runs = [], Counter(), painted(), 4000
    spies = [lambda subject, _, number=number: calls.append(number) or subject for number in range(count)]
    monkeypatch.setattr(module, "AUGMENTERS", spies)
    for seed in range(runs):
        before = len(calls)
        apply_recipe(recipe, lambda: source, seed)
        lengths[len(calls) - before] += 1
    assert set(lengths) == {0, 1, 2}
    assert lengths[0] / runs == pytest.approx(((1 - chance) + (1 - chance) ** 2) / 2, abs=0.008)
    assert lengths[2] / runs == pytest.approx(chance**2 / 2, abs=0.025)
    assert np.bincount(calls) / runs == pytest.approx(1.5 * chance / count, abs=0.025)


def test_mddpe_crops_three_in_five_to_the_papers_sizes():
    source = painted(side=9)
    results = (apply_recipe(Recipe.MDDPE, lambda: source, seed) for seed in range(1500))
    boxes = [result.labels[0] for result in results if result.size == (512, 512)]
    assert len(boxes) / 1500 == pytest.approx(3 / 5, abs=0.04)
    assert {round((box.x2 - box.x1) / 512, 1) for box in boxes} == {0.1, 0.3, 0.5, 0.7, 0.9}
    assert {apply_recipe(Recipe.MDDPE, lambda: painted(name="bird"), seed).size for seed in range(10)} == {SIZE}


def test_grids_have_the_papers_shapes(monkeypatch, small_cells):
    monkeypatch.setattr(grids, "SQUARE_CELL", small_cells)
    square = apply_recipe(Recipe.GRID_3X4, painted, 0)
    assert (square.size, len(square.labels)) == ((1056, 1408), 12)
    sources = iter([painted(size=size) for size in (SIZE, (192, 128), (64, 64)) * 5])
    fitted = apply_recipe(Recipe.GRID_3X5, sources.__next__, 0)
    assert (fitted.size, len(fitted.labels)) == ((96 + 96 + 64, 5 * 64), 15)
    monkeypatch.setattr(grids, "MAX_GRID_SIDE_PX", 160)
    assert apply_recipe(Recipe.GRID_3X5, painted, 0).size == (144, 160)


def test_the_mixed_grid_takes_each_sequence_a_third_of_the_time(monkeypatch):
    chances, source = [], painted()
    monkeypatch.setattr(recipes, "_apply_one_or_two", lambda _, chance, subject, rng: chances.append(chance) or subject)
    for seed in range(150):
        apply_recipe(Recipe.GRID_MIXED, lambda: source, seed)
    assert Counter(chances) == pytest.approx({0.90: 50, 0.95: 50, 0.93: 50}, abs=15)


@pytest.fixture
def stills(tmp_path):
    folder = tmp_path / "stills"
    folder.mkdir()
    (folder / "classes.txt").write_text("drone\n")
    for number in range(8):
        Image.fromarray(painted(8 * number).pixels).save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(f"0 {(8 * number + 6) / 96} {26 / 64} {12 / 96} {12 / 64}\n")
    return folder


@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_the_command_writes_a_set_that_reads_back(stills, tmp_path, form):
    command = [Path(sys.executable).with_name("drone-edge"), "augment", stills, "-o", tmp_path / "out"]
    options = ["--format", form, "--recipe", "geometric", "--recipe", "grid-3x4"]
    done = subprocess.run(command + options, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    clips = read_set(tmp_path / "out")
    assert Counter(clip.path.stem[9:] for clip in clips) == {"": 8, "geometric": 4, "grid-3x4": 4}
    for clip in clips:
        ((frame, labels),) = clip.frames()
        bright = np.asarray(to_pil(frame.image))[..., 0] > 140
        inside = np.zeros_like(bright)
        for x1, y1, x2, y2 in corners(labels).round().astype(int):
            inside[max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = True
        assert not bright[~inside].any()
        assert {label.name for label in labels} <= {"drone"}
        assert "grid" not in clip.path.stem or len({round(label.x1) % 352 for label in labels}) == 8


@pytest.mark.parametrize("names", [["kite", "drone", "bird"], []])
def test_classes_keep_their_ids(stills, tmp_path, names):
    (stills / "classes.txt").write_text("\n".join(names))
    (stills / "0.txt").write_text("2 .5 .5 .2 .2")
    write_training_set(stills, tmp_path / "coco", [Recipe.BLURRING], DatasetFormat.COCO, 0, 1.0)
    write_training_set(tmp_path / "coco", tmp_path / "yolo", [Recipe.BLURRING], DatasetFormat.YOLO, 0, 1.0)
    assert (tmp_path / "yolo/labels/000000-000000-0.txt").read_text().startswith("2 ")
    assert read_set(tmp_path / "yolo")[0].class_names == dict(enumerate(names or "012"))


def test_by_default_a_small_object_is_only_warped_and_joins_no_grid(stills, tmp_path):
    for path in stills.glob("*.txt"):
        path.write_text("0 .5 .5 .4 .4")
    (stills / "classes.txt").write_text("drone\nbird\n")
    (stills / "0.txt").write_text(f"1 .5 .5 {6 / 96} {6 / 64}")
    write_training_set(stills, tmp_path / "out", None, DatasetFormat.YOLO, 0, 1.0)
    rows_by_name = {path.stem: path.read_text().splitlines() for path in tmp_path.glob("out/labels/*.txt")}
    with_small = {name for name, rows in rows_by_name.items() if any(row.startswith("1 ") for row in rows)}
    assert with_small == {"000000-0", "000000-0-geometric"}
    assert any("grid" in name for name in rows_by_name)


@pytest.mark.parametrize(("side_px", "count"), [(5, 1), (40, 4), (100, 8)])
def test_no_default_grid_shrinks_an_object_of_a_large_frame_too_far(monkeypatch, small_cells, side_px, count):
    monkeypatch.setattr(grids, "SQUARE_CELL", small_cells)
    assert len(suitable_recipes((Label(0, 0, side_px, side_px, "drone"),), (1920, 1080))) == count


def test_a_seed_writes_the_same_files(stills, tmp_path):
    def written(name, seed):
        write_training_set(stills, tmp_path / name, list(Recipe), DatasetFormat.COCO, seed, 1.0)
        return {path.name: path.read_bytes() for path in (tmp_path / name).rglob("*.*")}

    assert written("a", 3) == written("b", 3) != written("c", 4)


@pytest.mark.parametrize(("every_s", "kept"), [(0, 8), (0.1, 3), (60, 1)])
def test_a_sequence_is_thinned(stills, tmp_path, every_s, kept):
    for path in stills.glob("*.txt"):
        path.unlink()
    (stills / "groundtruth.txt").write_text("40,20,12,12\n" * 8)
    assert write_training_set(stills, tmp_path / "out", [Recipe.GEOMETRIC], DatasetFormat.YOLO, 0, every_s) == kept


def test_a_set_without_labels_is_refused(stills, tmp_path):
    for path in stills.glob("*.txt"):
        path.unlink()
    with pytest.raises(InputError, match="has no labels"):
        write_training_set(stills, tmp_path / "out", list(Recipe), DatasetFormat.COCO, 0, 1.0)
    assert not (tmp_path / "out").exists()
