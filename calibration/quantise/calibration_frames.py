"""Choose the frames that set the ranges, and other frames to check the result on."""

import logging
import random
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice
from pathlib import Path

import numpy as np

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.progress import progress
from drone_edge.calibration.quantise.focus_canvases import FocusReservoir
from drone_edge.calibration.samples import Reservoir, Sample, augment_sample, spaced_samples
from drone_edge.core.errors import InputError
from drone_edge.core.frame import Frame
from drone_edge.core.options import Recipe
from drone_edge.inference.detector import Detector

log = logging.getLogger(__name__)

OVERSAMPLING = 6  # reading stops, between clips, once this many times the wanted frames have been seen
MIN_CLIPS_TO_SPLIT = 10  # with fewer, each clip is split into blocks of time
BLOCK_S = 2.0
CHANGED_LEVELS = 20  # a camera's frame is new if some pixel differs by more than this


class CalibrationFrames:
    """Collects the frames for calibration, and separate frames for the accuracy check.

    At least half of the calibration frames show a target, so that empty sky does not set the ranges.
    """

    def __init__(self, detector: Detector, max_calibration_frames: int, max_check_frames: int, scratch: Path) -> None:
        self.target_samples = FocusReservoir(detector, max_calibration_frames, scratch)
        self.check_samples = FocusReservoir(detector, max_check_frames, scratch)
        self._clip_backgrounds = FocusReservoir(detector, max_calibration_frames, scratch)
        self._camera_backgrounds = FocusReservoir(detector, max_calibration_frames, scratch)
        self._augmented = FocusReservoir(detector, max_calibration_frames, scratch)
        self._detector = detector
        self._max_frames = max_calibration_frames

    def add_clips(self, data: Sequence[Clip], check: Sequence[Clip] | None) -> None:
        """Draw calibration frames from `data`, and check frames from `check`, or else from `data` too.

        Footage that is in both is divided between them, so that no frame is used for both.
        """
        for_calibration = {clip.path.resolve(): clip for clip in data}
        for_check = {clip.path.resolve(): clip for clip in (data if check is None else check)}
        clips = for_calibration | for_check
        in_both = sorted(for_calibration.keys() & for_check.keys())
        is_split_by_clip = len(in_both) >= MIN_CLIPS_TO_SPLIT
        for index, path in enumerate(in_both):
            if is_split_by_clip or clips[path].is_still:
                del (for_calibration if index % 2 else for_check)[path]

        shuffled = random.Random(0).sample(sorted(clips), len(clips))
        for path in progress(shuffled, "reading clips and images"):
            calibration_needs_it = path in for_calibration and _needs_more(self.target_samples)
            check_needs_it = path in for_check and _needs_more(self.check_samples)
            if not (calibration_needs_it or check_needs_it):
                continue
            uses_labels = check is not None and path in for_check
            for time_s, sample in spaced_samples(clips[path].frames(), self._detector.model.spec, labelled=uses_labels):
                is_odd_block = time_s // BLOCK_S % 2
                if path in for_check and (path not in for_calibration or is_odd_block):
                    self.check_samples.offer(sample if uses_labels else replace(sample, labels=None))
                else:
                    self._offer(sample, self._clip_backgrounds)

    def add_camera(self, source: str, seconds: float) -> None:
        """Watch a camera, and keep each frame that differs from the last one kept."""
        last_levels = np.zeros(0, int)
        frames = ((frame, None) for frame in _camera_frames(source, seconds))
        samples = spaced_samples(frames, self._detector.model.spec, labelled=False)
        for _, sample in progress(samples, "frames from the camera"):
            levels = sample.image.components()[0][1].astype(int)
            if levels.shape != last_levels.shape or np.abs(levels - last_levels).max() > CHANGED_LEVELS:
                self._offer(sample, self._camera_backgrounds)
                last_levels = levels

    def add_augmented(self) -> None:
        """Add an augmented copy of each frame that shows a target, up to half of the calibration frames."""
        recipes = islice(cycle(Recipe), min(len(self.target_samples), self._max_frames // 2))
        for index, recipe in progress(list(enumerate(recipes)), "augmenting"):
            self._augmented.offer(augment_sample(recipe, self.target_samples, index))

    def calibration_samples(self) -> Iterator[Sample]:
        """Return the calibration frames: those with targets, then the backgrounds, then the augmented ones."""
        max_originals = self._max_frames - len(self._augmented)
        available = len(self._camera_backgrounds) + len(self._clip_backgrounds)
        background_count = min(available, max_originals // 2, len(self.target_samples))
        targets = islice(self.target_samples, max_originals - background_count)
        backgrounds = islice(chain(self._camera_backgrounds, self._clip_backgrounds), background_count)
        return chain(targets, backgrounds, self._augmented)

    def _offer(self, sample: Sample, backgrounds: Reservoir) -> None:
        """File a sample under the targets or the backgrounds. If it has no labels, the detector decides."""
        sample = replace(sample, labels=sample.objects(self._detector))
        (self.target_samples if sample.labels else backgrounds).offer(sample)


def _needs_more(reservoir: Reservoir) -> bool:
    return reservoir.offered < OVERSAMPLING * reservoir.size


def _camera_frames(source: str, seconds: float) -> Iterable[Frame]:
    from drone_edge.camera.live import FIRST_FRAME_S, Camera
    from drone_edge.camera.source import Source

    camera = Camera("camera", Source.parse(source))
    try:
        camera.source.launches()
    except InputError as error:
        raise InputError(f"cannot open {camera.source}: {error}") from None
    threading.Thread(target=camera.capture, daemon=True).start()
    try:
        if not (frame := camera.take(FIRST_FRAME_S)):
            raise InputError(f"{camera.source} gives no frames: {camera.fault}")
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and (frame or not camera.is_finished):
            if frame:
                yield frame
            frame = camera.take(0.5)
    finally:
        camera.stop()
