"""Make backgrounds, and find hard negatives in them: places that a detector might take for something flying."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import cv2
import numpy as np

from drone_edge.calibration.data.clip import Clip, corners
from drone_edge.core.frame import Frame, Timestamp
from drone_edge.core.image import ImageBuffer
from drone_edge.inference.detector import Detector
from drone_edge.plugins.track_crops import crop, find_blob
from drone_edge.verification.crops import view_px
from starter import clutter
from starter.randomness import log_uniform, random_transform
from starter.verifier import indoor
from starter.verifier.tracks import PATCH_PX, PATCH_VIEWS

GENERATED_COUNT = 350  # of indoor backgrounds, and again of outdoor ones


def from_clips(clips: Iterable[Clip]) -> Iterator[np.ndarray]:
    """Yield each clip's first frame, with its labelled objects removed by inpainting."""
    for clip in clips:
        for frame, labels in islice(clip.frames(), 1):
            levels = frame.image.brightness()
            mask = np.zeros(levels.shape, np.uint8)
            for x1, y1, x2, y2 in corners(labels or ()).astype(int).tolist():
                cv2.rectangle(mask, (x1, y1), (x2, y2), 1, -1)
            yield cv2.inpaint(np.ascontiguousarray(levels), mask, 2, cv2.INPAINT_TELEA)


def generate(rng: np.random.Generator) -> list[np.ndarray]:
    """Draw indoor and outdoor backgrounds."""
    backgrounds = []
    for _ in range(GENERATED_COUNT):
        outdoor = clutter.generate(rng)
        clouds = sum(clutter.small_cloud(clutter.SIDE_PX, outdoor.is_thermal, rng) for _ in range(rng.choice([0, 5])))
        backgrounds.append(indoor.generate(rng))
        backgrounds.append((outdoor.frames[0] + clouds).clip(0, 255).astype(np.uint8))
    return backgrounds


def find_hard_negatives(background: np.ndarray, detector: Detector, rng: np.random.Generator) -> list[np.ndarray]:
    """Return patches round the detector's false positives, and round a few corners, which may fool other detectors."""
    transform = random_transform(log_uniform(0.7, 2, rng), rng.normal(0, 0.1), rng)
    shift = 256 - transform @ (np.array(background.shape[::-1]) * rng.uniform(0.35, 0.75, 2))
    boxes: list[Sequence[float]] = []
    for index in range(2):  # the camera is still, and then it shakes
        affine = np.c_[transform, shift + index * rng.normal(0, 1.5, 2)]
        levels = cv2.warpAffine(background, affine, (512, 512), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
        frame = Frame(ImageBuffer.from_array(levels), index, Timestamp(index / 30, 0))
        boxes += detector.detect(frame).boxes[:8].tolist()
    points = cv2.goodFeaturesToTrack(levels, 5, 0.1, 30, blockSize=7)
    for x, y in () if points is None else points.reshape(-1, 2).tolist():
        half_side = log_uniform(10, 70, rng)
        boxes.append((x - half_side, y - half_side, x + half_side, y + half_side))
    patches = []
    for x1, y1, x2, y2 in boxes:
        view = view_px((x1, y1, x2, y2))
        blob = find_blob(levels, complex(x1 + x2, y1 + y2) / 2, view)
        if blob.contrast > 5:
            patches.append(crop(levels, blob.centre, view * PATCH_VIEWS, PATCH_PX).round().astype(np.uint8))
    return patches
