"""Parse YOLO label files. Errors are `ValueError`s, to which the caller adds the file's name."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from drone_edge.calibration.data.clip import Label
from drone_edge.calibration.data.formats import label_from_xywh, parse_numbered_lines, whole_number
from drone_edge.core.errors import InputError

Shape = Literal["box", "polygon"]  # what a line of more than five values starts with

_MARGIN = 0.05  # of the image: how far a box may pass its edge, or a key point the box, and still look right


class YoloRow(NamedTuple):
    """One line of a label file."""

    line: int
    class_id: int
    values: tuple[float, ...]

    @property
    def is_long(self) -> bool:
        """Whether it has enough values for a polygon."""
        return len(self.values) >= 6

    def label(self, shape: Shape, names: Mapping[int, str]) -> Label:
        """Return its box, in fractions of the image. Without `names`, a class is named by its id."""
        if names and self.class_id not in names:
            raise ValueError(f"line {self.line}: class {self.class_id} has no name")
        name = names.get(self.class_id, str(self.class_id))
        if shape == "box" or not self.is_long:
            x, y, width, height = self.values[:4]
            return label_from_xywh((x - width / 2, y - height / 2, width, height), name)
        if not (points := _polygon(self.values)):
            raise ValueError(f"line {self.line} is not a polygon in fractions of the image")
        return Label(*_bounds(points), name)


def parse_rows(text: str) -> list[YoloRow]:
    """Parse the lines of a label file."""

    def parse(fields: list[str]) -> tuple[int, tuple[float, ...]]:
        values = tuple(map(float, fields[1:]))
        if len(values) < 4:
            raise ValueError(f"it has {len(fields)} values")
        if not _are_fractions(values[:4]):
            raise ValueError("coordinates must be fractions of the image, from 0 to 1")
        return whole_number(fields[0]), values

    text = re.sub(r"(?<=[ \t;]\d),(?=\d)", ".", text)  # some tools write their locale's decimal comma
    rows = parse_numbered_lines(text, parse, "YOLO's `class x y width height`")
    return [YoloRow(line, *row) for line, row in rows]


def choose_shape(rows_by_file: Mapping[Path, Sequence[YoloRow]]) -> Shape:
    """Decide, for a whole set, whether its long lines are polygons or boxes with more columns after them.

    Raise `InputError` if they could be either.
    """
    long_rows = [(path, row) for path, rows in rows_by_file.items() for row in rows if row.is_long]
    if all(_is_surely_box(row.values) for _, row in long_rows):
        return "box"
    doubtful = [(path, row) for path, row in long_rows if _could_be_box(row.values)]
    if 2 * len(doubtful) < len(long_rows):
        return "polygon"
    path, row = doubtful[0]
    raise InputError(
        f"cannot tell whether line {row.line} of {path} is a polygon, or a box with more columns after it; "
        "put `task: segment` for polygons, or `task: detect` for boxes, in the set's data.yaml"
    )


def _are_fractions(values: Sequence[float]) -> bool:
    return all(-0.5 <= value <= 1.5 for value in values)


def _polygon(values: Sequence[float]) -> Sequence[float]:
    """Return a polygon's coordinates, without a score or a track id after them. It is empty if they are no polygon."""
    count = len(values) // 2 * 2
    if values[count - 1] > 1.5 and values[count - 1].is_integer():
        count -= 2
    return values[:count] if count >= 6 and _are_fractions(values[:count]) else ()


def _bounds(points: Sequence[float]) -> tuple[float, float, float, float]:
    return min(points[0::2]), min(points[1::2]), max(points[0::2]), max(points[1::2])


def _is_surely_box(values: Sequence[float]) -> bool:
    """Return whether the columns after the fourth hold what no polygon does: ids, or key points' visibility flags."""
    x, y, width, height, *extra = values
    if not _polygon(values):
        return True
    if not (0 < x < 1 and 0 < y < 1 and width and height):
        return False
    has_ids = sum(not value.is_integer() for value in extra) <= 1 and len(extra) <= 3
    flags = extra[2::3]
    return has_ids or (bool(flags) and all(flag in (0, 1, 2) for flag in flags))


def _could_be_box(values: Sequence[float]) -> bool:
    """Return whether the values make sense as a box with two scores, or with key points inside it."""
    x, y, width, height, *extra = values
    if not (polygon := _polygon(values)):
        return True
    x1, y1, x2, y2 = _bounds(polygon)
    is_in_image = abs(x - 0.5) + width / 2 <= 0.5 + _MARGIN and abs(y - 0.5) + height / 2 <= 0.5 + _MARGIN
    # A small polygon, read as a box, gives a large one that holds its other corners.
    if not is_in_image or (x2 - x1) * (y2 - y1) < width * height / 4:
        return False

    def is_key_point(point_x: float, point_y: float) -> bool:
        is_inside = abs(point_x - x) <= width / 2 + _MARGIN and abs(point_y - y) <= height / 2 + _MARGIN
        return is_inside or point_x == point_y == 0 or math.isnan(point_x)  # or it is not labelled

    return len(extra) <= 2 or any(all(map(is_key_point, extra[0::step], extra[1::step])) for step in (2, 3))
