"""Sample each track's crop and position ten times a second, whatever the camera's frame rate."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from drone_edge.core.detections import Box
from drone_edge.core.host_lock import host_lock
from drone_edge.core.image import ImageBuffer
from drone_edge.plugins.track_crops import BLOB_VALUES, CROP_PX, Blob
from drone_edge.tracking.ego_motion import EgoMotion
from drone_edge.verification.crops import Cropper, close_square

SAMPLE_EVERY_S = 0.09
CROPS = 4  # how many of a track's latest crops the verifier is shown
PATH_SAMPLES = 64  # and how many of its latest waypoints
# A sample is of another object if it exceeds both of these.
_MAX_GROWTH = 2.0  # its span, over the track's mean span
_MAX_JUMP_SPANS = 4.0  # its distance from the last sample, in its own spans
_MAX_STATIC_GROWTH = 1.4  # an object that grows by more is coming straight at the camera


class TrackSample(NamedTuple):
    """What one frame shows of one track."""

    crop: np.ndarray
    blob: Blob
    # The time, x and y against the background, the count of steps with unknown ego-motion, and the span.
    waypoint: np.ndarray


class CropSampler:
    """Takes samples of one camera's tracks, and follows the camera's own motion between them."""

    def __init__(self) -> None:
        self._ego_motion = EgoMotion()
        self._sampled_s = -math.inf
        self._background_shift = 0j
        self._unknown_shifts = 0

    def is_due(self, time_s: float) -> bool:
        return time_s - self._sampled_s >= SAMPLE_EVERY_S

    def sample(self, boxes: Sequence[Box], image: ImageBuffer, time_s: float, cropper: Cropper) -> list[TrackSample]:
        """Return a sample for each box."""
        self._sampled_s = time_s
        with host_lock:
            shift = self._ego_motion.shift(image)
        self._background_shift += shift or 0
        self._unknown_shifts += shift is None
        rows = cropper.track_crops(np.array([close_square(box) for box in boxes], np.float32).reshape(-1, 3))
        crops = rows[:, BLOB_VALUES:].reshape(-1, CROP_PX, CROP_PX)
        samples = []
        for (x, y, span_px, contrast), pixels in zip(rows[:, :BLOB_VALUES].tolist(), crops, strict=True):
            blob = Blob(complex(x, y), span_px, contrast)
            position = blob.centre - self._background_shift
            waypoint = np.array([time_s, position.real, position.imag, self._unknown_shifts, span_px])
            samples.append(TrackSample(pixels, blob, waypoint))
        return samples


class TrackHistory:
    """One track's latest samples. While there are too few, the first is repeated."""

    def __init__(self, first: TrackSample) -> None:
        self.count = 1
        self.span_px = first.blob.span_px  # the mean of the latest samples
        self.reach_px = 0.0  # the farthest that it has been from its start, both in the scene and in the image
        self.samples = deque([first] * CROPS, CROPS)
        self.path = np.tile(first.waypoint, (PATH_SAMPLES, 1))
        self._first = first
        self._centres = np.full(PATH_SAMPLES, first.blob.centre)

    def add(self, sample: TrackSample) -> None:
        self.count += 1
        self.samples.append(sample)
        self.span_px = sum(each.blob.span_px for each in self.samples) / CROPS
        self.reach_px = max(self.reach_px, distance_px(self._first, sample))
        for array, newest in ((self.path, sample.waypoint), (self._centres, sample.blob.centre)):
            array[:-1] = array[1:]
            array[-1] = newest

    def is_of_another_object(self, sample: TrackSample) -> bool:
        """Return whether a sample is of something much larger and far away, as when a lost track takes a newcomer."""
        span_px = sample.blob.span_px
        distance_px = abs(sample.blob.centre - self._centres[-1])
        return span_px > _MAX_GROWTH * self.span_px and distance_px > _MAX_JUMP_SPANS * span_px

    @property
    def sampled_s(self) -> float:
        """The time of the latest sample."""
        return float(self.path[-1, 0])

    @property
    def is_static(self) -> bool:
        """Whether the object stays in one place: in the scene, as a mast does, or in the image, as an overlay does."""
        in_scene = self.path[-self.count :, 1:3].view(complex)
        is_in_place = min(_spread(in_scene), _spread(self._centres[-self.count :])) < 0.3 + 0.1 * self.span_px
        return is_in_place and self.span_px < _MAX_STATIC_GROWTH * float(self.path[:CROPS, 4].mean())


def distance_px(first: TrackSample, second: TrackSample) -> float:
    """Return how far an object has moved, in the scene or in the image, whichever is less."""
    return min(abs(second.blob.centre - first.blob.centre), math.dist(first.waypoint[1:3], second.waypoint[1:3]))


def _spread(points: np.ndarray) -> float:
    """Return the standard deviation of complex points. `np.std` takes several times as long."""
    offsets = points - points.sum() / len(points)
    return math.sqrt(np.vdot(offsets, offsets).real / len(points))


def relative(path: np.ndarray) -> np.ndarray:
    """Measure all but the span from the last waypoint, so that FP32 can hold a path after months of running."""
    return (path - path[..., -1:, :] * (np.arange(path.shape[-1]) < 4)).astype(np.float32)
