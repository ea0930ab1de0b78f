"""Compare an exported model's detections with its source's."""

import numpy as np

from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.image import ImageBuffer
from drone_edge.export.request import Imported
from drone_edge.inference.backend import Pass
from drone_edge.inference.cpu.backend import CpuBackend
from drone_edge.inference.scan import Plan
from drone_edge.model.spec import Size
from drone_edge.plugins.preprocess import preprocess
from drone_edge.synthetic.sky import SkyScene

TOLERANCE = (0.5, 0.5, 0.5, 0.5, 0.001, 0)  # for a box's corners, its score and its class
_BEST = 40
_LOWEST_SCORE = 1e-4  # far below any default, so that there is something to compare wherever the model looks
_SIZES = ((512, 288), (224, 352))


def verify(imported: Imported) -> int:
    """Returns how many detections were compared."""
    spec = imported.model.spec
    sizes = {spec.padded(size) for size in _SIZES}
    return sum(_verify_at(imported, size) for size in sorted(sizes))


def _verify_at(imported: Imported, size: Size) -> int:
    spec, plan = imported.model.spec, Plan.filling(size)
    backend, limits = CpuBackend(imported.model, size), plan.limits(spec.head, _LOWEST_SCORE)
    # Grain keeps neighbouring scores from tying on a smooth sky.
    scene, grain = SkyScene(size), np.random.default_rng(0).normal(0, 4, (2, size[1], size[0], 3))
    inputs = np.empty((2, 1, spec.normalisation.channels, size[1], size[0]), np.float32)
    for step, time_s in enumerate((4.0, 4.2)):
        image = ImageBuffer.from_array((scene.render(time_s) + grain[step]).clip(0, 255).astype(np.uint8))
        preprocess(image, plan.canvases[0], spec.normalisation, inputs[step, 0])
        ours, _ = backend.infer(plan.canvases[0], [Pass(image, read=step, write=1 - step)], limits)
    theirs = imported.detect(inputs[1], inputs[0], limits)
    for first, second in ((ours, theirs), (theirs, ours)):
        best = first[:_BEST]
        is_matched = (np.abs(best[:, None] - second) <= TOLERANCE).all(axis=2).any(axis=1)
        # Rounding may tip a box or two over the IoU limit.
        if (~is_matched).sum() > len(best) // 20:
            differ = f"{(~is_matched).sum()} of the best {len(best)} detections at {size[0]}x{size[1]}"
            raise DroneEdgeError(f"refused: {differ} differ between the export and its source")
    return min(len(theirs), _BEST)
