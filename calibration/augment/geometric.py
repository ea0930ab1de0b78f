"""Gishyan's geometric augmenters (2.3.3). A point is the complex number x + iy, and pixel 0 spans 0 to 1."""

from collections.abc import Callable
from itertools import pairwise

import cv2
import numpy as np
from numpy.random import Generator

from drone_edge.calibration.augment.example import Example, clamp_labels, rotate_clockwise
from drone_edge.calibration.data.clip import Label

PointMap = Callable[[np.ndarray], np.ndarray]

OUTLINE_STEP_PX = 0.25
_STRIP_ROWS = 256  # bounds the memory that the coordinates of a large image take


def elastic(example: Example, rng: Generator) -> Example:
    """Move each pixel by a smooth random field."""
    width, height = example.size
    alpha = rng.uniform(20, 30)
    sigma = rng.uniform(4, 8)
    noise = 2 * rng.random((height, width, 2), np.float32) - 1
    field = (alpha * cv2.GaussianBlur(noise, (0, 0), sigma)).view(np.complex64)[..., 0]

    def offset(points: np.ndarray) -> np.ndarray:
        rows = points.imag.astype(int).clip(0, height - 1)
        columns = points.real.astype(int).clip(0, width - 1)
        return field[rows, columns]

    def forward(points: np.ndarray) -> np.ndarray:
        moved = points
        for _ in range(6):  # the field is smooth, so fixed-point iteration inverts it
            moved = points - offset(moved)
        return moved

    return _warp(example, forward, lambda points: points + offset(points))


def quarter_turns(example: Example, rng: Generator) -> Example:
    """Rotate by 90, 180 or 270 degrees."""
    for _ in range(rng.integers(1, 4)):
        example = rotate_clockwise(example)
    return example


def rotation(example: Example, rng: Generator) -> Example:
    """Rotate about the centre by up to 30 degrees."""
    turn = complex(np.exp(1j * np.radians(rng.uniform(-30, 30))))
    return _warp_about_centre(example, lambda points: points * turn, lambda points: points / turn)


def polar_warp(example: Example, rng: Generator) -> Example:
    """Bend the radius and twist the angle. Unlike an unrolled image, this has no seam that could cut a box in two."""
    corner_px = abs(complex(*example.size)) / 2
    power = rng.uniform(0.85, 1.15)
    twist = float(np.radians(rng.uniform(-45, 45)))

    def forward(points: np.ndarray) -> np.ndarray:
        radius = abs(points) / corner_px
        return corner_px * radius**power * np.exp(1j * (np.angle(points) + twist * radius))

    def backward(points: np.ndarray) -> np.ndarray:
        radius = (abs(points) / corner_px) ** (1 / power)
        return corner_px * radius * np.exp(1j * (np.angle(points) - twist * radius))

    return _warp_about_centre(example, forward, backward)


def shear_y(example: Example, rng: Generator) -> Example:
    """Shear vertically by 30 to 50 degrees."""
    slope = 1j * float(np.tan(np.radians(rng.uniform(30, 50))))
    return _warp_about_centre(example, lambda xy: xy + slope * xy.real, lambda xy: xy - slope * xy.real)


def shear_x(example: Example, rng: Generator) -> Example:
    """Shear horizontally by 30 to 70 degrees."""
    slope = float(np.tan(np.radians(rng.uniform(30, 70))))
    return _warp_about_centre(example, lambda xy: xy + slope * xy.imag, lambda xy: xy - slope * xy.imag)


def _warp_about_centre(example: Example, forward: PointMap, backward: PointMap) -> Example:
    centre = complex(*example.size) / 2
    return _warp(example, lambda xy: forward(xy - centre) + centre, lambda xy: backward(xy - centre) + centre)


def _warp(example: Example, forward: PointMap, backward: PointMap) -> Example:
    """Warp the image and its boxes. `forward` maps points to the result, and `backward` is its inverse.

    Gaps are black, because a mirrored border would show drones that have no box.
    """
    width, height = example.size
    strips = []
    for top in range(0, height, _STRIP_ROWS):
        rows = np.arange(top, min(top + _STRIP_ROWS, height))[:, None]
        centres = (np.arange(width) + 1j * rows + (0.5 + 0.5j)).astype(np.complex64)
        source = (backward(centres) - (0.5 + 0.5j)).astype(np.complex64)
        strips.append(cv2.remap(example.pixels, source[..., None].view(np.float32), None, cv2.INTER_LINEAR))
    labels = (_warp_label(label, forward, backward, example.size) for label in example.labels)
    return Example(np.concatenate(strips), clamp_labels(tuple(filter(None, labels)), example.size))


def _warp_label(label: Label, forward: PointMap, backward: PointMap, size: tuple[int, int]) -> Label | None:
    """Return the box around the part of a warped box that stays in view.

    The whole outline is warped, since the sides may bend out beyond the corners.
    """
    points = forward(_outline(*label[:4]))
    visible = points[_is_inside(points, 0, 0, *size)]
    if len(visible) < len(points):  # the image's edge is then part of the outline
        edge = _outline(0, 0, *size)
        visible = np.concatenate([visible, edge[_is_inside(backward(edge), *label[:4])]])
    if not len(visible):
        return None
    x, y = visible.real, visible.imag
    return Label(float(x.min()), float(y.min()), float(x.max()), float(y.max()), label.name)


def _outline(x1: float, y1: float, x2: float, y2: float) -> np.ndarray:
    sides = pairwise([complex(x1, y1), complex(x2, y1), complex(x2, y2), complex(x1, y2), complex(x1, y1)])
    return np.concatenate([np.linspace(a, b, 2 + int(abs(b - a) / OUTLINE_STEP_PX)) for a, b in sides])


def _is_inside(points: np.ndarray, x1: float, y1: float, x2: float, y2: float) -> np.ndarray:
    return (x1 <= points.real) & (points.real <= x2) & (y1 <= points.imag) & (points.imag <= y2)


AUGMENTERS = elastic, quarter_turns, rotation, polar_warp, shear_y, shear_x
