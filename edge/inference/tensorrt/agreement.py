"""Check a new engine against ONNX Runtime. An engine can build without an error and still give wrong results."""

import numpy as np

from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.image import ImageBuffer
from drone_edge.inference.backend import Backend, Heads, Pass
from drone_edge.inference.cpu.backend import CpuBackend
from drone_edge.inference.history import pair
from drone_edge.inference.scan import Plan
from drone_edge.inference.tensorrt.variant import Variant
from drone_edge.model.spec import ModelSpec
from drone_edge.plugins.detection_nms import decode_boxes, detection_nms
from drone_edge.plugins.head import MAX_QUERIES, SizedHead
from drone_edge.plugins.preprocess import Normalisation, Rect, Region
from drone_edge.synthetic.sky import SkyScene

_MIN_SCORE = 0.0  # so that NMS has work even where the model finds nothing
TOLERANCES = {"fp32": 0.02, "fp16": 0.05, "int8": 0.2, "int8+fp16": 0.2}
_TIMES_S = (4.0, 4.1, 4.2, 4.3)
_BOXES_COMPARED = 50
_ROW_TOLERANCES = (0.5, 0.5, 0.5, 0.5, 0.001, 0.5)  # x1, y1, x2, y2, score, class


def check_agreement(engine: Backend, reference: CpuBackend, spec: ModelSpec, variant: Variant, is_paired: bool) -> None:
    """Run a few generated frames through both back ends, and raise if their outputs differ too much."""
    sized = reference.sized_head
    scene = SkyScene(sized.size)
    plan = Plan.filling(sized.size)
    limits = plan.limits(sized.head, _MIN_SCORE)
    images = [engine.load(ImageBuffer.from_array(scene.render(time_s))) for time_s in _TIMES_S]
    for step, image in enumerate(images):
        # A temporal model that keeps its features takes one pass and two by turns.
        has_earlier = is_paired or (spec.states and step % 2)
        passes = pair(image, images[step - 1]) if has_earlier else [Pass(image, 1, 0)]
        both: list[Heads] = []
        reference.infer(plan.canvases, [passes], limits, both)
        [(rows, _)] = engine.infer(plan.canvases, [passes], limits, both)
        expected, heads = both
        for what, error in _errors(_in_order_of(expected, heads, sized), expected, sized).items():
            if not error <= TOLERANCES[variant.precision]:
                raise DroneEdgeError(f"its {what} differ from ONNX Runtime's by {error:.0%}")
        _check_nms(rows, detection_nms(*heads, limits, sized)[0])
    _check_other_kernels(engine, reference, images)


def _check_other_kernels(engine: Backend, reference: Backend, images: list[ImageBuffer]) -> None:
    """Check the kernels that run beside an engine, so that a box on which they fail stays on the CPU."""
    earlier, image = images[-2:]
    if not np.array_equal(engine.changes(image, earlier), reference.changes(image, earlier)):
        raise DroneEdgeError("the motion kernel differs from its reference")
    noise = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)  # a blank sky has no one blob
    image = engine.load(ImageBuffer.from_array(noise))
    square = np.array([(30.5, 33, 40)], np.float32)
    if not np.allclose(engine.track_crops(image, square), reference.track_crops(image, square), atol=0.5):
        raise DroneEdgeError("the track crops kernel differs from its reference")
    view = [Region(Rect(3, 5, 50, 50), Rect(0, 0, 32, 32))], Normalisation(), (32, 32)
    if not np.allclose(engine.preprocess(image, *view), reference.preprocess(image, *view), atol=0.01):
        raise DroneEdgeError("the preprocessing kernel differs from its reference")


def _in_order_of(expected: Heads, heads: Heads, sized: SizedHead) -> Heads:
    """Put a DETR's queries in the expected order. It sorts them by score, so rounding reorders them."""
    if sized.head.iou < 1 or sized.head.levels or sized.anchors > MAX_QUERIES:
        return heads
    wanted, given = (np.vstack([b / max(sized.size), sized.head.probabilities(s)]).T for b, s in (expected, heads))
    order = np.zeros(sized.anchors, int)
    free = list(range(sized.anchors))
    for query in np.argsort(-wanted[:, 4:].max(axis=1)):
        order[query] = free.pop(np.abs(given[free] - wanted[query]).sum(axis=1).argmin())
    return heads[0][:, order], heads[1][:, order]


def _errors(heads: Heads, expected: Heads, sized: SizedHead) -> dict[str, float]:
    scores = sized.head.probabilities(heads[1])
    expected_scores = sized.head.probabilities(expected[1])
    best = np.argsort(expected_scores.max(axis=0))[-_BOXES_COMPARED:]
    boxes = decode_boxes(heads[0][:, best], best, sized)
    expected_boxes = decode_boxes(expected[0][:, best], best, sized)
    sides = np.maximum((expected_boxes[2:] - expected_boxes[:2]).max(axis=0), 16)
    return {
        "scores": np.abs(scores - expected_scores).max(),
        # A relative error, which is large for a wrong engine even when every score is near zero.
        "scores overall": float(
            np.linalg.norm(scores - expected_scores) / (2 * np.linalg.norm(expected_scores) + 1e-6)
        ),
        "boxes": (np.abs(boxes - expected_boxes) / sides).mean(),
    }


def _check_nms(rows: np.ndarray, expected: np.ndarray) -> None:
    """Raise unless nine in ten rows match. Rounding may move a few boxes across the IoU limit."""
    is_found = (np.abs(expected[:, None] - rows) < _ROW_TOLERANCES).all(axis=2).any(axis=1)
    if is_found.sum() < 0.9 * max(len(rows), len(expected)):
        raise DroneEdgeError(
            f"its NMS gives {len(rows)} boxes, and only {is_found.sum()} of the {len(expected)} right ones"
        )
