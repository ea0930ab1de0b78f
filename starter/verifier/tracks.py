"""Find the tracks in labelled footage that the verifier learns from: the detector's own, and whatever else moves."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from drone_edge.core.detections import Detections, side_px
from drone_edge.inference.detector import Detector
from drone_edge.model.file import Model
from drone_edge.starter.classes import CLUTTER, IGNORED
from drone_edge.starter.footage import Footage
from drone_edge.starter.parallel import parallel_map
from drone_edge.starter.synthesis.scene import loose_size, tight_size
from drone_edge.tracking.track import Track
from drone_edge.tracking.tracker import Tracker
from drone_edge.verification.crops import CpuCropper
from drone_edge.verification.sampler import CropSampler

MINING_SCORE = 0.1  # the detector knows this footage, so here it hardly notices what fools it elsewhere
MIN_MOTION_LEVELS = 20
MIN_FLIGHT_PX = 12  # an object without a label that moves farther may be a bird or a drone


@dataclass(frozen=True)
class RecordedTrack:
    """One object in some footage. Each array has a row for each sample."""

    footage: Footage
    indices: np.ndarray  # of the frames
    centres: np.ndarray
    sizes_px: np.ndarray  # of the object itself
    path: np.ndarray  # rows of `TrackSample.waypoint`
    class_ids: np.ndarray


def record_tracks(footage: Sequence[Footage], model: Model) -> list[RecordedTrack]:
    """Return the tracks in all of the footage. An object in a photo is a track of one sample."""
    detector = Detector(model, min_score=MINING_SCORE, device="cpu", threads=1)
    recorded = parallel_map(partial(_record, detector), footage, seed=0)
    return [RecordedTrack(each, *track) for each, tracks in zip(footage, recorded, strict=True) for track in tracks]


def class_at(objects: np.ndarray, centre: Sequence[float], size_px: float) -> int:
    """Return the class of a detected object, from a frame's labels. A small part of a large object is clutter."""
    offsets = np.abs(objects[:, :2] - centre)
    holding = objects[(offsets <= objects[:, 2:4] / 2 + 3).all(axis=1)]
    if not len(holding):
        return CLUTTER
    *_, width, height, class_id = min(holding.tolist(), key=lambda row: row[2] * row[3])
    fraction = loose_size(np.array(size_px)) / max(width, height)
    return int(class_id) if fraction > 0.4 else IGNORED if fraction > 0.2 else CLUTTER


def without_doubtful_clutter(class_ids: np.ndarray, reach_px: float, footage: Footage) -> np.ndarray:
    """Ignore a track's samples of clutter if they may be gaps in the labels, or a flying object that has none."""
    may_fly = reach_px > MIN_FLIGHT_PX and not footage.is_fully_labelled
    is_doubtful = may_fly or (class_ids != CLUTTER).mean() > 0.3
    return np.where((class_ids == CLUTTER) & is_doubtful, IGNORED, class_ids)


def _record(detector: Detector, footage: Footage, _: np.random.Generator) -> list[tuple[np.ndarray, ...]]:
    if footage.is_photo:
        return _photo_objects(footage, detector.detect_still(next(footage.frames()).image))
    tracks = _follow(footage, map(detector.detect, footage.frames()))
    if footage.is_fully_labelled and not any(map(len, footage.objects)):
        tracks += _follow(footage, _moving_objects(footage))
    return tracks


def _photo_objects(footage: Footage, detections: Detections) -> list[tuple[np.ndarray, ...]]:
    labelled = footage.objects[0]
    objects = [((x, y), 0.85 * max(size), int(class_id)) for x, y, *size, class_id in labelled.tolist()]
    for x1, y1, x2, y2 in detections.boxes.tolist():
        centre = (x1 + x2) / 2, (y1 + y2) / 2
        size_px = tight_size(max(x2 - x1, y2 - y1))
        if class_at(labelled, centre, size_px) == CLUTTER:
            objects.append((centre, size_px, CLUTTER))
    rows = [(0, centre, size_px, np.zeros(5), class_id) for centre, size_px, class_id in objects]
    return [tuple(np.array([value]) for value in row) for row in rows]


def _follow(footage: Footage, detections: Iterable[Detections]) -> list[tuple[np.ndarray, ...]]:
    tracker = Tracker()
    sampler = CropSampler()
    rows: dict[Track, list[tuple]] = defaultdict(list)
    for frame, found, objects in zip(footage.frames(), detections, footage.objects, strict=True):
        time_s = frame.captured.monotonic_s
        tracker.update(found, time_s)
        tracks = [track for track in tracker.tracks if track.is_visible]
        samples = sampler.sample([track.box for track in tracks], frame.image, time_s, CpuCropper(frame.image))
        for track, sample in zip(tracks, samples, strict=True):
            x1, y1, x2, y2 = track.box
            centre = (x1 + x2) / 2, (y1 + y2) / 2
            size_px = tight_size(side_px(track.box))
            rows[track].append((frame.number, centre, size_px, sample.waypoint, class_at(objects, centre, size_px)))
    recorded = []
    for track_rows in rows.values():
        *columns, path, class_ids = map(np.array, zip(*track_rows, strict=True))
        reach_px = np.ptp(path[:, 1:3], axis=0).max()
        recorded.append((*columns, path, without_doubtful_clutter(class_ids, reach_px, footage)))
    return recorded


def _moving_objects(footage: Footage) -> Iterator[Detections]:
    """Box what differs from the median frame, such as cars and people. Elsewhere they may be taken for drones."""
    median = np.median(footage.luma[:: len(footage.luma) // 15 + 1], axis=0).astype(np.uint8)
    for luma in footage.luma:
        is_moving = (cv2.absdiff(luma, median) > MIN_MOTION_LEVELS).astype(np.uint8)
        _, _, statistics, centres = cv2.connectedComponentsWithStats(cv2.dilate(is_moving, np.ones((3, 3))))
        is_kept = (statistics[:, 4] > 14) & (statistics[:, 2:4].max(axis=1) < 100)
        halves = loose_size(statistics[is_kept, 2:4] - 2) / 2
        boxes = np.hstack([centres[is_kept] - halves, centres[is_kept] + halves])[:40]
        yield Detections(np.hstack([boxes, np.tile((1, 0), (len(boxes), 1))]).astype(np.float32))
