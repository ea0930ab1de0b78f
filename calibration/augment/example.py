"""An image with its labels, and the exact moves that keep boxes upright."""

from typing import NamedTuple

import cv2
import numpy as np

from drone_edge.calibration.data.clip import Label, Labels


class Example(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) uint8 RGB, never changed in place
    labels: Labels

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]


def clipped(labels: Labels, size: tuple[int, int]) -> Labels:
    """Drops only boxes with nothing left in the image: a far drone may be under a pixel wide."""
    width, height = size
    cut = (Label(max(a, 0), max(b, 0), min(c, width), min(d, height), name) for a, b, c, d, name in labels)
    return tuple(label for label in cut if label.x1 < label.x2 and label.y1 < label.y2)


def shifted(labels: Labels, x: float, y: float) -> Labels:
    return tuple(Label(a + x, b + y, c + x, d + y, name) for a, b, c, d, name in labels)


def resized(example: Example, size: tuple[int, int]) -> Example:
    x, y = size[0] / example.size[0], size[1] / example.size[1]
    # Shrinking by interpolation would skip pixels, and a small drone with them.
    pixels = cv2.resize(example.pixels, size, interpolation=cv2.INTER_AREA if min(x, y) < 1 else cv2.INTER_LINEAR)
    labels = tuple(Label(a * x, b * y, c * x, d * y, name) for a, b, c, d, name in example.labels)
    return Example(pixels, clipped(labels, size))


def mirrored(example: Example) -> Example:
    width = example.size[0]
    labels = tuple(Label(width - c, b, width - a, d, name) for a, b, c, d, name in example.labels)
    return Example(cv2.flip(example.pixels, 1), labels)


def turned_clockwise(example: Example) -> Example:
    height = example.size[1]
    labels = tuple(Label(height - d, a, height - b, c, name) for a, b, c, d, name in example.labels)
    return Example(cv2.rotate(example.pixels, cv2.ROTATE_90_CLOCKWISE), labels)
