"""A reading: one way to prepare a source's input and decode its outputs."""

from dataclasses import dataclass

import numpy as np

from drone_edge.core.image import ImageBuffer
from drone_edge.inference.scan import Plan
from drone_edge.model.description import Description
from drone_edge.plugins.preprocess import Normalisation, preprocess


@dataclass(frozen=True)
class Reading:
    """A description that may or may not be right, and what to call it in messages."""

    name: str
    description: Description
    has_given_anchors: bool = False  # whether its anchors come from the user, and so need a test
    is_usual: bool = True  # whether its normalisation is the one that such files mostly have, at that scale


def to_input(pixels: np.ndarray, normalisation: Normalisation) -> np.ndarray:
    """Return RGB pixels as a model's NCHW input of the same size."""
    image = ImageBuffer.from_array(pixels)
    tensor = np.empty((1, normalisation.channels, image.height, image.width), np.float32)
    preprocess(image, Plan.filling(image.size).canvases[0], normalisation, tensor[0])
    return tensor
