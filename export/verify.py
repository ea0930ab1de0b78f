"""Compare an exported model's detections with its source's."""

import numpy as np

from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.image import ImageBuffer
from drone_edge.export.request import ImportedModel
from drone_edge.inference.backend import Pass
from drone_edge.inference.cpu.backend import CpuBackend
from drone_edge.inference.scan import Plan
from drone_edge.model.spec import Size
from drone_edge.plugins.preprocess import preprocess
from drone_edge.synthetic.sky import SkyScene

TOLERANCE = (0.5, 0.5, 0.5, 0.5, 0.001, 0)  # for a box's corners, its score and its class
_COMPARED_DETECTIONS = 40
_LOWEST_SCORE = 1e-4  # far below any default, so that there is something to compare wherever the model looks
_SIZES = ((512, 288), (224, 352))


def verify(imported: ImportedModel) -> int:
    """Run the model and its source on generated frames, and return how many detections were compared.

    Raise `DroneEdgeError` if too many of them differ.
    """
    spec = imported.model.spec
    sizes = {spec.padded(size) for size in _SIZES}
    return sum(_verify_at(imported, size) for size in sorted(sizes))


def _verify_at(imported: ImportedModel, size: Size) -> int:
    spec = imported.model.spec
    plan = Plan.filling(size)
    backend = CpuBackend(imported.model, size)
    limits = plan.limits(spec.head, _LOWEST_SCORE)
    scene = SkyScene(size)
    # Noise keeps neighbouring scores from being equal on a smooth sky.
    noise = np.random.default_rng(0).normal(0, 4, (2, size[1], size[0], 3))
    inputs = np.empty((2, 1, spec.normalisation.channels, size[1], size[0]), np.float32)
    for step, time_s in enumerate((4.0, 4.2)):
        image = ImageBuffer.from_array((scene.render(time_s) + noise[step]).clip(0, 255).astype(np.uint8))
        preprocess(image, plan.canvases[0], spec.normalisation, inputs[step, 0])
        [(exported, _)] = backend.infer(plan.canvases, [[Pass(image, read=step, write=1 - step)]], limits)
    reference = imported.detect(inputs[1], inputs[0], limits)
    for first, second in ((exported, reference), (reference, exported)):
        best = first[:_COMPARED_DETECTIONS]
        is_matched = (np.abs(best[:, None] - second) <= TOLERANCE).all(axis=2).any(axis=1)
        # Rounding may move a box or two over the IoU limit.
        if (~is_matched).sum() > len(best) // 20:
            differ = f"{(~is_matched).sum()} of the best {len(best)} detections at {size[0]}x{size[1]}"
            raise DroneEdgeError(f"refused: {differ} differ between the export and its source")
    return min(len(reference), _COMPARED_DETECTIONS)
