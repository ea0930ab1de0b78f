"""Follow the starter's own detections through labelled footage, so that training sees what the product will."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drone_edge.calibration.data.clip import Clip, Labels
from drone_edge.inference.detector import Detector
from drone_edge.tracking.track import Track
from drone_edge.tracking.tracker import Tracker
from drone_edge.verification.crops import CROP_PX, crop, view_px
from drone_edge.verification.logits import VERIFIER_CLASSES
from drone_edge.verification.sampler import CropSampler
from starter.sprites import lift

DRONE, BIRD, AIRPLANE, HELICOPTER, CLUTTER = range(len(VERIFIER_CLASSES))
UNSURE = -1
PATCH_PX, PATCH_VIEWS = 64, 1.5  # a patch shows more than a crop, and more finely, to leave room for augmenting
PATCH_ZOOM = PATCH_PX / PATCH_VIEWS / CROP_PX


@dataclass(frozen=True)
class Filmed:
    """One track, with a row for each look."""

    clip: str
    thermal: bool
    patches: np.ndarray
    views_px: np.ndarray
    path: np.ndarray
    kinds: np.ndarray

    @cached_property
    def lifted(self) -> tuple[np.ndarray, np.ndarray]:
        """Each patch's object without its background, and whether the sky was plain enough for that."""
        cuts = [lift(patch.astype(np.float32)) for patch in self.patches]
        blank = np.zeros((PATCH_PX, PATCH_PX))
        return np.array([blank if c is None else c for c in cuts], np.float16), np.array([c is not None for c in cuts])


def follow(clip: Clip, detector: Detector) -> list[Filmed]:
    tracker, sampler = Tracker(), CropSampler()
    rows: dict[Track, list[tuple]] = defaultdict(list)
    for frame, labels in clip.frames():
        tracker.update(detector.detect(frame), time_s := frame.captured.monotonic_s)
        tracks = [track for track in tracker.tracks if track.is_visible]
        if tracks and sampler.is_due(time_s):
            for track, look in zip(tracks, sampler.sample([t.box for t in tracks], frame.image, time_s), strict=True):
                view = view_px(track.box)
                patch = crop(frame.image.brightness(), look.blob.centre, view * PATCH_VIEWS, PATCH_PX).round()
                rows[track].append((patch.astype(np.uint8), view, look.waypoint, _kind(look.blob.centre, labels or ())))
    return [_filmed(clip, looks) for looks in rows.values()]


def _filmed(clip: Clip, looks: list[tuple]) -> Filmed:
    patches, views_px, path, kinds = map(np.array, zip(*looks, strict=True))
    # Labels have gaps, and some flying objects have none at all.
    may_be_drone = "DRONE" in clip.path.stem and np.ptp(path[:, 1:3], axis=0).max() > 12
    if may_be_drone or (kinds != CLUTTER).mean() > 0.3:
        kinds[kinds == CLUTTER] = UNSURE
    return Filmed(clip.path.stem, clip.group == "ir", patches, views_px, path, kinds)


def _kind(centre: complex, labels: Labels) -> int:
    for x1, y1, x2, y2, name in labels:
        if x1 <= centre.real <= x2 and y1 <= centre.imag <= y2:
            return VERIFIER_CLASSES.index(name)
    return CLUTTER
