"""Choose what a track's crops show. They look alike whether the detector's boxes are tight or loose."""

import numpy as np

from drone_edge.core.detections import Box, side_px
from drone_edge.core.image import YUV_FORMATS, ImageBuffer


def has_colour(image: ImageBuffer) -> bool:
    """Return whether the image shows any colour. Thermal and night video does not, even when it is stored as colour."""
    first, second, third = (
        samples[:: max(len(samples) // 8, 1), :: max(samples.shape[1] // 8, 1)].astype(np.float32)
        for _, samples in image.components()
    )
    tints = (second - 128, third - 128) if image.format in YUV_FORMATS else (first - second, third - second)
    return bool(np.abs(tints).mean() > 2)


def view_px(box: Box) -> float:
    """Return the side of the square that a box's crop shows. Small boxes tend to be loose, and large ones tight."""
    return max(24.0, 1.4 * side_px(box) - 8)
