"""The model's work on one frame, as data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from drone_edge.core.image import ImageBuffer
from drone_edge.inference.backend import Backend, CanvasOutput, Heads, Pass
from drone_edge.inference.scan import Plan
from drone_edge.model.spec import Size
from drone_edge.plugins.head import Limits
from drone_edge.plugins.preprocess import Normalisation, Region


@dataclass(frozen=True)
class InferenceJob:
    """All that is needed to run the model on one frame.

    A job reads no tracks, so the jobs of several cameras can run together, in any order and on any thread.
    One camera's job must have run before its next is planned.
    """

    backend: Backend
    image: ImageBuffer  # as the back end loaded it
    plan: Plan
    passes: list[list[Pass]]  # for each canvas of the plan
    limits: Limits
    is_first: bool  # whether the frame starts a stream
    finds_faint: bool  # whether `limits` lets through scores under the minimum

    def run(self, heads: list[Heads] | None = None) -> list[CanvasOutput]:
        """Run the model on each canvas. If `heads` is given, the raw outputs are added to it."""
        return self.backend.infer(self.plan.canvases, self.passes, self.limits, heads)

    def track_crops(self, squares: np.ndarray) -> np.ndarray:
        """Cut the verifier's crops from the frame, on the device that holds it."""
        return self.backend.track_crops(self.image, squares)

    def preprocess(self, regions: Sequence[Region], normalisation: Normalisation, size: Size) -> np.ndarray:
        """Cut the verifier's views from the frame, on the device that holds it."""
        return self.backend.preprocess(self.image, regions, normalisation, size)
