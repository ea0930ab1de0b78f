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

from drone_edge.calibration.data.clip import IGNORED, Clip
from drone_edge.calibration.progress import progress
from drone_edge.calibration.samples import Reservoir, Sample, as_labels, augmented_sample, spaced_samples
from drone_edge.core.errors import InputError
from drone_edge.core.frame import Frame
from drone_edge.core.options import Recipe
from drone_edge.inference.detector import Detector

log = logging.getLogger(__name__)

SURPLUS = 6  # reading stops, between clips, once this many times the wanted frames have been seen
CLIPS_TO_SPLIT = 10  # with fewer, each clip is split in time
BLOCK_S = 2.0
CHANGED_LEVELS = 20  # by which some pixel must differ, for a camera's frame to be new


class Frames:
    """At least half of the calibration frames show a target if that many do, so that sky does not set the ranges."""

    def __init__(self, detector: Detector, calibration: int, check: int, scratch: Path) -> None:
        self._detector, self._wanted = detector, calibration
        self.targets, self._empty, self._site, self._altered = (Reservoir(calibration, scratch) for _ in range(4))
        self.check = Reservoir(check, scratch)

    def read(self, data: Sequence[Clip], check: Sequence[Clip] | None) -> None:
        """A clip in both sets is shared out, so that no frame serves both ends."""
        checked = {clip.path.resolve(): clip for clip in (data if check is None else check)}
        roles = {clip.path.resolve(): clip for clip in data}
        shared = sorted(roles.keys() & checked.keys())
        clips = roles | checked
        is_split_by_clip = len(shared) >= CLIPS_TO_SPLIT
        for number, path in enumerate(shared):
            if is_split_by_clip or clips[path].is_still:
                del (roles if number % 2 else checked)[path]
        for path in progress(random.Random(0).sample(sorted(clips), len(clips)), "reading clips and images"):
            calibrates = path in roles and self.targets.offered < SURPLUS * self._wanted
            checks = path in checked and self.check.offered < SURPLUS * self.check.size
            frames = clips[path].frames() if calibrates or checks else ()
            labelled = check is not None and path in checked
            for time_s, sample in spaced_samples(frames, self._detector.model.spec, labelled=labelled):
                if path in checked and (path not in roles or time_s // BLOCK_S % 2):
                    self.check.offer(sample if labelled else replace(sample, labels=None))
                else:
                    self._offer(sample, self._empty)

    def watch(self, source: str, seconds: float) -> None:
        """Keep those of a camera's frames that differ from the last one kept."""
        last = np.zeros(0, int)
        samples = spaced_samples(
            ((frame, None) for frame in _live(source, seconds)), self._detector.model.spec, labelled=False
        )
        for _, sample in progress(samples, "frames from the camera"):
            levels = sample.image.components()[0][1].astype(int)
            if levels.shape != last.shape or np.abs(levels - last).max() > CHANGED_LEVELS:
                self._offer(sample, self._site)
                last = levels

    def augment(self) -> None:
        """Adds as many altered frames as will be used, which is never more than the originals."""
        recipes = islice(cycle(Recipe), min(len(self.targets), self._wanted // 2))
        for number, recipe in progress(list(enumerate(recipes)), "augmenting"):
            self._altered.offer(augmented_sample(recipe, self.targets, number))

    def calibration(self) -> Iterator[Sample]:
        room = self._wanted - len(self._altered)
        plain = min(len(self._site) + len(self._empty), room // 2, len(self.targets))
        backgrounds = islice(chain(self._site, self._empty), plain)
        return chain(islice(self.targets, room - plain), backgrounds, self._altered)

    def _offer(self, sample: Sample, if_empty: Reservoir) -> None:
        if sample.labels is None:
            sample = replace(sample, labels=as_labels(sample.detect(self._detector), self._detector.model.spec.labels))
        (self.targets if any(label.name != IGNORED for label in sample.labels or ()) else if_empty).offer(sample)


def _live(text: str, seconds: float) -> Iterable[Frame]:
    from drone_edge.camera.live import FIRST_FRAME_S, Camera
    from drone_edge.camera.source import Source

    camera = Camera("camera", Source.parse(text))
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
