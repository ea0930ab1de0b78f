"""The named zones and the masked parts of one camera's view."""

import base64
from dataclasses import replace
from functools import cached_property
from typing import Annotated

import numpy as np
from PIL import Image, ImageDraw
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from drone_edge.core.detections import Detections, centres
from drone_edge.core.options import MASK_GRID

MAX_POLYGONS = 64
MAX_CORNERS = 256
_AREA_GRID = (4000, 2250)  # fine, because every pixel that a polygon's outline touches counts as masked

Corners = list[tuple[float, float]]


def _check(corners: Corners) -> Corners:
    if not 3 <= len(corners) <= MAX_CORNERS:
        raise ValueError(f"a polygon has 3 to {MAX_CORNERS} corners, not {len(corners)}")
    for x, y in corners:
        if not (0 <= x <= 1 and 0 <= y <= 1):
            raise ValueError(
                f"a corner is in fractions of the frame's width and height, from 0 to 1, not [{x:g}, {y:g}]"
            )
    if np.linalg.matrix_rank(np.subtract(corners, corners[0]), 1e-9) < 2:
        raise ValueError("the corners lie on one line, and enclose nothing")
    return corners


Polygon = Annotated[Corners, AfterValidator(_check)]
ZoneName = Annotated[str, StringConstraints(min_length=1, max_length=64)]


class Zoning(BaseModel):
    """A camera's zones and masks. Corners are fractions of the frame's size, so they fit any resolution."""

    model_config = ConfigDict(extra="forbid")

    zones: dict[ZoneName, Polygon] = Field(default={}, max_length=MAX_POLYGONS)
    masks: list[Polygon] = Field(default=[], max_length=MAX_POLYGONS)

    def masked(self, size: tuple[int, int]) -> np.ndarray:
        """Return whether each pixel of a frame of this size is masked, shaped (height, width)."""
        bitmap = Image.new("1", size)
        for polygon in self.masks:
            ImageDraw.Draw(bitmap).polygon(in_pixels(polygon, size), fill=1)
        return np.asarray(bitmap)

    @cached_property
    def masked_fraction(self) -> float:
        """How much of the view is masked, from 0 to 1. It is slow, so it is kept, also by `model_copy`."""
        return float(self.masked(_AREA_GRID).mean()) if self.masks else 0.0

    def packed_mask(self) -> str:
        """Return one bit for each cell of `MASK_GRID` that a mask touches, in base64. Its size is always the same."""
        return base64.b64encode(np.packbits(self.masked(MASK_GRID)).tobytes()).decode()

    def hides(self, points: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Return whether each of these points, in pixels, is masked."""
        return _points_in_polygons(points / size, self.masks).sum(axis=1) > 0

    def drop_masked(self, detections: Detections, size: tuple[int, int]) -> Detections:
        """Return the detections whose centres are outside every mask."""
        if not self.masks:
            return detections

        def unmasked(rows: np.ndarray) -> np.ndarray:
            return rows[~self.hides(centres(rows[:, :4]), size)]

        return replace(detections, rows=unmasked(detections.rows), faint_rows=unmasked(detections.faint_rows))

    def zones_at(self, points: np.ndarray, size: tuple[int, int]) -> list[tuple[str, ...]]:
        """Return the names of the zones that hold each of these points, in pixels."""
        table = _points_in_polygons(points / size, list(self.zones.values())).tolist()
        return [tuple(name for name, is_inside in zip(self.zones, row, strict=True) if is_inside) for row in table]


def unpack_mask(packed: str) -> np.ndarray:
    """Return whether each cell of a `packed_mask` is masked, shaped (rows, columns)."""
    return np.unpackbits(np.frombuffer(base64.b64decode(packed), np.uint8)).reshape(MASK_GRID[::-1]) > 0


def in_pixels(polygon: Corners, size: tuple[int, int]) -> Corners:
    """Scale a polygon's corners to a frame of this size."""
    return [(x * size[0], y * size[1]) for x, y in polygon]


def _points_in_polygons(points: np.ndarray, polygons: list[Corners]) -> np.ndarray:
    """Test each point against each polygon. A point is inside if a ray to its right crosses an odd number of sides."""
    x, y = points.clip(1e-9, 1 - 1e-9).T[..., None]
    is_inside = np.zeros((len(points), len(polygons)), bool)
    for index, polygon in enumerate(polygons):
        x1, y1 = np.transpose(polygon)
        x2, y2 = np.transpose([*polygon[1:], polygon[0]])
        is_left = ((x - x1) * (y2 - y1) < (x2 - x1) * (y - y1)) == (y1 < y2)
        is_inside[:, index] = (is_left & ((y1 > y) != (y2 > y))).sum(axis=1) % 2
    return is_inside
