"""The interface that the CPU and GPU back ends share."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from drone_edge.core.image import ImageBuffer
from drone_edge.inference.scan import Canvas
from drone_edge.model.spec import Size
from drone_edge.plugins.head import Limits
from drone_edge.plugins.preprocess import Normalisation, Region

Heads = tuple[np.ndarray, np.ndarray]  # raw boxes (4, anchors) and scores (classes, anchors)
CanvasOutput = tuple[np.ndarray, int]  # what `detection_nms` returns: the rows, and whether top-k cut any candidates


class Pass(NamedTuple):
    """One run of the model. A temporal model reads its features from one numbered slot, and writes them to another."""

    image: ImageBuffer
    read: int = 0
    write: int = 1


class Backend(Protocol):
    """Runs one model at one input size, for one stream."""

    def load(self, image: ImageBuffer) -> ImageBuffer:
        """Put an image where the other methods can read it."""

    def changes(self, image: ImageBuffer, earlier: ImageBuffer) -> np.ndarray:
        """Measure the motion between two loaded images, as `cell_changes` does."""

    def infer(
        self,
        canvases: Sequence[Canvas],
        passes: Sequence[Sequence[Pass]],
        limits: Limits,
        heads: list[Heads] | None = None,
    ) -> list[CanvasOutput]:
        """Run each canvas's one or two passes, and NMS on the last. The raw outputs are added to `heads`."""

    def track_crops(self, image: ImageBuffer, squares: np.ndarray) -> np.ndarray:
        """Cut the verifier's crops from a loaded image, as `track_crops` does."""

    def preprocess(
        self, image: ImageBuffer, regions: Sequence[Region], normalisation: Normalisation, size: Size
    ) -> np.ndarray:
        """Return FP32 planes of this size, which `preprocess` has filled from a loaded image."""

    def close(self) -> None:
        """Free the buffers."""
