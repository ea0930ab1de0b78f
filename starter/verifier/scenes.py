"""Backgrounds, and the places in them that a detector might take for something flying."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import cv2
import numpy as np

from drone_edge.calibration.data.clip import Clip, corners
from drone_edge.core.frame import Frame, Timestamp
from drone_edge.core.image import ImageBuffer
from drone_edge.inference.detector import Detector
from drone_edge.verification.crops import crop, find_blob, view_px
from starter import clutter
from starter.chance import log_uniform, random_turn
from starter.verifier import rooms
from starter.verifier.tracks import PATCH_PX, PATCH_VIEWS

GENERATED = 350  # of rooms, and of outdoor scenes


def emptied(clips: Iterable[Clip]) -> Iterator[np.ndarray]:
    """Each clip's first frame, with its labelled objects painted out."""
    for clip in clips:
        for frame, labels in islice(clip.frames(), 1):
            levels = frame.image.brightness()
            holes = np.zeros(levels.shape, np.uint8)
            for x1, y1, x2, y2 in corners(labels or ()).astype(int).tolist():
                cv2.rectangle(holes, (x1, y1), (x2, y2), 1, -1)
            yield cv2.inpaint(np.ascontiguousarray(levels), holes, 2, cv2.INPAINT_TELEA)


def generate(rng: np.random.Generator) -> list[np.ndarray]:
    scenes = []
    for _ in range(GENERATED):
        outdoors = clutter.generate(rng)
        puffs = sum(clutter.puff(clutter.SIDE_PX, outdoors.thermal, rng) for _ in range(rng.choice([0, 5])))
        scenes += [rooms.generate(rng), (outdoors.frames[0] + puffs).clip(0, 255).astype(np.uint8)]
    return scenes


def decoys(scene: np.ndarray, detector: Detector, rng: np.random.Generator) -> list[np.ndarray]:
    """Patches round the detector's false alarms, and round a few corners, which other detectors may prefer."""
    turn = random_turn(log_uniform(0.7, 2, rng), rng.normal(0, 0.1), rng)
    shift = 256 - turn @ (np.array(scene.shape[::-1]) * rng.uniform(0.35, 0.75, 2))
    boxes: list[Sequence[float]] = []
    for number in range(2):  # still, and then jolted
        placement = np.c_[turn, shift + number * rng.normal(0, 1.5, 2)]
        levels = cv2.warpAffine(scene, placement, (512, 512), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
        frame = Frame(ImageBuffer.from_array(levels), number, Timestamp(number / 30, 0))
        boxes += detector.detect(frame).boxes[:8].tolist()
    points = cv2.goodFeaturesToTrack(levels, 5, 0.1, 30, blockSize=7)
    for x, y in () if points is None else points.reshape(-1, 2).tolist():
        half = log_uniform(10, 70, rng)
        boxes.append((x - half, y - half, x + half, y + half))
    patches = []
    for x1, y1, x2, y2 in boxes:
        spot = find_blob(levels, complex(x1 + x2, y1 + y2) / 2, view := view_px((x1, y1, x2, y2)))
        if spot.contrast > 5:
            patches.append(crop(levels, spot.centre, view * PATCH_VIEWS, PATCH_PX).round().astype(np.uint8))
    return patches
