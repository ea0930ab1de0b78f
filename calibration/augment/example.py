"""An image with its labels, and the transforms that keep its boxes axis-aligned."""

from typing import NamedTuple

import cv2
import numpy as np

from drone_edge.calibration.data.clip import Label, Labels, scale_labels


class Example(NamedTuple):
    """A training example: an image and its labels."""

    pixels: np.ndarray  # (H, W, 3) uint8 RGB, never changed in place
    labels: Labels

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]


def clamp_labels(labels: Labels, size: tuple[int, int]) -> Labels:
    """Clamp the boxes to the image. Only empty boxes are dropped, since a distant drone may be under a pixel wide."""
    width, height = size
    cut = (Label(max(x1, 0), max(y1, 0), min(x2, width), min(y2, height), name) for x1, y1, x2, y2, name in labels)
    return tuple(label for label in cut if label.x1 < label.x2 and label.y1 < label.y2)


def shift_labels(labels: Labels, x: float, y: float) -> Labels:
    """Move the boxes right by `x` and down by `y`."""
    return tuple(Label(x1 + x, y1 + y, x2 + x, y2 + y, name) for x1, y1, x2, y2, name in labels)


def resize(example: Example, size: tuple[int, int]) -> Example:
    """Resize the image and its boxes to a width and a height."""
    scale_x = size[0] / example.size[0]
    scale_y = size[1] / example.size[1]
    # Shrinking by linear interpolation would skip pixels, and a small drone with them.
    interpolation = cv2.INTER_AREA if min(scale_x, scale_y) < 1 else cv2.INTER_LINEAR
    pixels = cv2.resize(example.pixels, size, interpolation=interpolation)
    labels = scale_labels(example.labels, scale_x, scale_y)
    return Example(pixels, clamp_labels(labels, size))


def flip_horizontally(example: Example) -> Example:
    """Swap left and right in the image and its boxes."""
    width = example.size[0]
    labels = tuple(Label(width - x2, y1, width - x1, y2, name) for x1, y1, x2, y2, name in example.labels)
    return Example(cv2.flip(example.pixels, 1), labels)


def rotate_clockwise(example: Example) -> Example:
    """Rotate the image and its boxes by 90 degrees."""
    height = example.size[1]
    labels = tuple(Label(height - y2, x1, height - y1, x2, name) for x1, y1, x2, y2, name in example.labels)
    return Example(cv2.rotate(example.pixels, cv2.ROTATE_90_CLOCKWISE), labels)
