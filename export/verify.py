"""Compare an exported model's detections with its source's."""

from collections.abc import Sequence

import numpy as np

from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.image import ImageBuffer
from drone_edge.export.proof.reading import to_input
from drone_edge.export.proof.scenes import Scene
from drone_edge.export.proof.views import PLAIN
from drone_edge.export.request import ImportedModel
from drone_edge.inference.backend import Pass
from drone_edge.inference.cpu.backend import CpuBackend
from drone_edge.inference.history import pair
from drone_edge.inference.scan import Plan
from drone_edge.model.file import Model
from drone_edge.model.spec import Size
from drone_edge.synthetic.sky import SkyScene

TOLERANCE = (0.5, 0.5, 0.5, 0.5, 0.001, 0)  # for a box's corners, its score and its class
_COMPARED_DETECTIONS = 40
_LOWEST_SCORE = 1e-4  # far below any default, so that there is something to compare wherever the model looks
_SIZES = ((512, 288), (224, 352))


class ExportedRunner:
    """Runs a model file on RGB pixels that have the size of its input."""

    def __init__(self, model: Model, size: Size) -> None:
        self._spec = model.spec
        self._backend = CpuBackend(model, size)
        self.plan = Plan.filling(size)

    def detect(self, pixels: np.ndarray, earlier: np.ndarray, min_score: float) -> np.ndarray:
        """Return rows as `detection_nms` does. Only a temporal model looks at the earlier pixels."""
        image = ImageBuffer.from_array(pixels)
        passes = pair(image, ImageBuffer.from_array(earlier)) if self._spec.states else [Pass(image)]
        limits = self.plan.limits(self._spec.head, min_score)
        [(rows, _)] = self._backend.infer(self.plan.canvases, [passes], limits)
        return rows


def verify(imported: ImportedModel, scenes: Sequence[Scene] = ()) -> int:
    """Run the model and its source on generated frames and on the scenes. Return how many detections were compared.

    Raise `DroneEdgeError` if too many of them differ, or if there are none.
    """
    spec = imported.model.spec
    frames = [_generated_frames(size) for size in sorted({spec.padded(size) for size in _SIZES})]
    frames += [(PLAIN.render(scene.image, spec), PLAIN.render(scene.earlier, spec)) for scene in scenes]
    runners = {pixels.shape: ExportedRunner(imported.model, (pixels.shape[1], len(pixels))) for pixels, _ in frames}
    if compared := sum(_compare(imported, runners[pixels.shape], pixels, earlier) for pixels, earlier in frames):
        return compared
    raise DroneEdgeError("refused: there is no detection to compare; give --check a picture with an object in it")


def _generated_frames(size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Return a frame and an earlier one."""
    scene = SkyScene(size)
    # Noise keeps neighbouring scores from being equal on a smooth sky.
    noise = np.random.default_rng(0).normal(0, 4, (2, size[1], size[0], 3))
    earlier, pixels = (np.stack([scene.render(4.0), scene.render(4.2)]) + noise).clip(0, 255).astype(np.uint8)
    return pixels, earlier


def _compare(imported: ImportedModel, runner: ExportedRunner, pixels: np.ndarray, earlier: np.ndarray) -> int:
    spec = imported.model.spec
    height, width = pixels.shape[:2]
    exported = runner.detect(pixels, earlier, _LOWEST_SCORE)
    inputs = to_input(pixels, spec.normalisation), to_input(earlier, spec.normalisation)
    reference = imported.detect(*inputs, runner.plan.limits(spec.head, _LOWEST_SCORE))
    for first, second in ((exported, reference), (reference, exported)):
        best = first[:_COMPARED_DETECTIONS]
        is_matched = (np.abs(best[:, None] - second) <= TOLERANCE).all(axis=2).any(axis=1)
        # Rounding may move a box or two over the IoU limit.
        if (~is_matched).sum() > len(best) // 20:
            differ = f"{(~is_matched).sum()} of the best {len(best)} detections at {width}x{height}"
            raise DroneEdgeError(f"refused: {differ} differ between the export and its source")
    return min(len(reference), _COMPARED_DETECTIONS)
