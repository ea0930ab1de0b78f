"""Record the starter's own tracks in labelled footage, so that training sees the same inputs as the product."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from drone_edge.calibration.data.clip import Clip, Labels
from drone_edge.inference.detector import Detector
from drone_edge.plugins.track_crops import CROP_PX, crop
from drone_edge.tracking.track import Track
from drone_edge.tracking.tracker import Tracker
from drone_edge.verification.classes import VERIFIER_CLASSES
from drone_edge.verification.crops import view_px
from drone_edge.verification.sampler import CropSampler
from starter.sprites import subtract_background

DRONE, BIRD, AIRPLANE, HELICOPTER, CLUTTER = range(len(VERIFIER_CLASSES))
IGNORED = -1  # the class id of a sample that is not trained on
# A patch shows more than a crop, and more finely, to leave room for augmentation.
PATCH_PX = 64
PATCH_VIEWS = 1.5  # the side of the square that a patch shows, over that of a crop
PATCH_ZOOM = PATCH_PX / PATCH_VIEWS / CROP_PX


class Foregrounds(NamedTuple):
    """A track's patches with their background subtracted."""

    contrast: np.ndarray
    is_valid: np.ndarray  # for each patch, whether the sky was plain enough to subtract


@dataclass(frozen=True)
class RecordedTrack:
    """One track in the footage. Each array has a row for each sample."""

    clip_name: str
    is_thermal: bool
    patches: np.ndarray
    views_px: np.ndarray
    path: np.ndarray  # rows of `TrackSample.waypoint`
    class_ids: np.ndarray

    @property
    def spans_px(self) -> np.ndarray:
        return self.path[:, 4]

    @cached_property
    def foregrounds(self) -> Foregrounds:
        """Each patch's object without its background."""
        contrasts = [subtract_background(patch.astype(np.float32)) for patch in self.patches]
        blank = np.zeros((PATCH_PX, PATCH_PX))
        return Foregrounds(
            contrast=np.array([blank if contrast is None else contrast for contrast in contrasts], np.float16),
            is_valid=np.array([contrast is not None for contrast in contrasts]),
        )


def record_tracks(clip: Clip, detector: Detector) -> list[RecordedTrack]:
    """Detect and track the objects in a clip, and give each sample the class of the label that it lies in."""
    tracker = Tracker()
    sampler = CropSampler()
    rows: dict[Track, list[tuple]] = defaultdict(list)
    for frame, labels in clip.frames():
        time_s = frame.captured.monotonic_s
        tracker.update(detector.detect(frame), time_s)
        tracks = [track for track in tracker.tracks if track.is_visible]
        if not tracks or not sampler.is_due(time_s):
            continue
        samples = sampler.sample([track.box for track in tracks], frame.image, time_s)
        for track, sample in zip(tracks, samples, strict=True):
            view = view_px(track.box)
            patch = crop(frame.image.brightness(), sample.blob.centre, view * PATCH_VIEWS, PATCH_PX)
            class_id = _class_id_at(sample.blob.centre, labels or ())
            rows[track].append((patch.round().astype(np.uint8), view, sample.waypoint, class_id))
    return [_from_rows(clip, track_rows) for track_rows in rows.values()]


def _from_rows(clip: Clip, rows: list[tuple]) -> RecordedTrack:
    patches, views_px, path, class_ids = map(np.array, zip(*rows, strict=True))
    # Labels have gaps, and some flying objects have none at all. So a sample with no label may not be clutter.
    may_be_drone = "DRONE" in clip.path.stem and np.ptp(path[:, 1:3], axis=0).max() > 12
    if may_be_drone or (class_ids != CLUTTER).mean() > 0.3:
        class_ids[class_ids == CLUTTER] = IGNORED
    return RecordedTrack(clip.path.stem, clip.group == "ir", patches, views_px, path, class_ids)


def _class_id_at(centre: complex, labels: Labels) -> int:
    for x1, y1, x2, y2, name in labels:
        if x1 <= centre.real <= x2 and y1 <= centre.imag <= y2:
            return VERIFIER_CLASSES.index(name)
    return CLUTTER
