"""Detect an image that is black or white all over. This needs no knowledge of what the camera usually sees."""

import numpy as np

from drone_edge.contract import View
from drone_edge.core.image import ImageBuffer

BLACK_LEVEL = 16
WHITE_LEVEL = 245
BAD_FRACTION = 0.98  # of the image; the rest may be a caption
_MIDTONE_MARGIN = 30
_ROWS = 24
_COLUMNS = 32


def is_midtone(level: float) -> bool:
    """Return whether an image's mean level is so far from black and white that its exposure needs no check."""
    return BLACK_LEVEL + _MIDTONE_MARGIN < level < WHITE_LEVEL - _MIDTONE_MARGIN


def exposure(image: ImageBuffer) -> View:
    """Classify an image's exposure from a grid of its pixels."""
    rows = (np.arange(1, 2 * _ROWS, 2) * image.height // (2 * _ROWS))[:, None]
    columns = np.arange(1, 2 * _COLUMNS, 2) * image.width // (2 * _COLUMNS)
    *weights, offset = image.colour_matrix("grey")[0]
    grey = offset + sum(
        weight * samples[rows >> component.shift_y, columns >> component.shift_x]
        for weight, (component, samples) in zip(weights, image.components(), strict=True)
        if weight
    )
    if np.mean(grey <= BLACK_LEVEL) >= BAD_FRACTION:
        return "black"
    return "washed out" if np.mean(grey >= WHITE_LEVEL) >= BAD_FRACTION else "ok"
