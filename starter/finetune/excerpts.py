"""Cut short, small excerpts out of a site's clips to train on. So memory does not grow with the clips' length."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from drone_edge.calibration.data.clip import Clip, Labels
from drone_edge.core.detections import Box
from drone_edge.core.frame import Frame
from drone_edge.inference.cpu.backend import preprocessed
from drone_edge.plugins.preprocess import Normalisation, Rect, Region
from drone_edge.starter.classes import CLUTTER, MULTIROTOR
from drone_edge.starter.finetune.survey import Survey
from drone_edge.starter.footage import Footage
from drone_edge.verification.classes import means_drone
from drone_edge.verification.sampler import SAMPLE_EVERY_S

SIDE_PX = 384
MAX_FRAMES = 16
MAX_EXCERPTS = 150  # of the flights, and as many of the drone-free footage
_SPACING = 30  # the frames from one excerpt of an object to the next
_BGR_LEVELS = Normalisation("bgr", (0, 0, 0), (1, 1, 1))

Row = tuple[float, float, float, float, int]  # as in `Footage.objects`


class Start(NamedTuple):
    """Where an excerpt may begin. Those of higher priority are taken first."""

    priority: float
    clip: Clip
    frame_number: int
    centre: tuple[float, float] | None  # in pixels. None is a random place


def choose_excerpts(surveys: Mapping[Clip, Survey], rng: np.random.Generator, *, has_drones: bool) -> list[Footage]:
    """Return the excerpts of the highest priority in all of the clips."""
    starts = [
        each for clip, found in surveys.items() for each in _propose_starts(clip, found, rng, has_drones=has_drones)
    ]
    chosen = sorted(starts, key=lambda start: -start.priority)[:MAX_EXCERPTS]
    excerpts = []
    for clip, found in surveys.items():
        excerpts += _cut_excerpts(
            clip, found, [each for each in chosen if each.clip is clip], rng, has_drones=has_drones
        )
    return excerpts


def _propose_starts(clip: Clip, found: Survey, rng: np.random.Generator, *, has_drones: bool) -> Iterator[Start]:
    """Yield a clip's drones, or else its tracks that look most like one and some random places."""
    if has_drones and clip.truth:
        for frame, labels in clip.frames():
            for x, y, *_ in _labelled_drones(labels)[: frame.number % _SPACING == 0]:
                yield Start(rng.random(), clip, frame.number, (x, y))
        return
    for track in found.tracks:
        if track.has_flown or not has_drones:
            for index, (number, box) in enumerate(list(track.boxes.items())[::_SPACING]):
                priority = rng.random() if has_drones else track.peak_confidence / (index + 1)
                yield Start(priority, clip, number, _row(box, CLUTTER)[:2])
    for number in range(0, 0 if has_drones else found.frame_count, 2 * _SPACING):
        yield Start(-rng.random(), clip, number, None)


def _cut_excerpts(
    clip: Clip, found: Survey, starts: Sequence[Start], rng: np.random.Generator, *, has_drones: bool
) -> list[Footage]:
    """Decode a clip, and return its excerpts with their labels."""
    guessed = _model_labels(found, has_drones=has_drones)
    excerpts: list[_Excerpt] = []
    for frame, labels in clip.frames() if starts else ():
        excerpts += [_Excerpt(_window(start, frame, rng)) for start in starts if start.frame_number == frame.number]
        rows = _labelled_drones(labels) if has_drones and clip.truth else guessed.get(frame.number, [])
        for excerpt in excerpts:
            # A frame in which the drone was missed must not be learned as empty.
            if rows or not has_drones:
                excerpt.offer(frame, rows)
    return [
        Footage.from_images(each.images, each.objects, is_fully_labelled=not has_drones)
        for each in excerpts
        if each.images
    ]


@dataclass
class _Excerpt:
    window: Rect
    images: list[np.ndarray] = field(default_factory=list)
    objects: list[np.ndarray] = field(default_factory=list)
    latest_s: float | None = None

    def offer(self, frame: Frame, rows: Sequence[Row]) -> None:
        """Take a frame if it is the next one, without a gap."""
        time_s = frame.captured.monotonic_s
        is_next = self.latest_s is None or SAMPLE_EVERY_S <= time_s - self.latest_s < 4 * SAMPLE_EVERY_S
        x, y, width, height = self.window
        if (
            is_next
            and len(self.images) < MAX_FRAMES
            and x + width <= frame.image.width
            and y + height <= frame.image.height
        ):
            self.latest_s = time_s
            regions = [Region(self.window, Rect(0, 0, width, height))]
            planes = preprocessed(frame.image, regions, _BGR_LEVELS, (width, height))
            self.images.append(np.dstack(list(planes.round().astype(np.uint8))))
            objects = np.array(rows, np.float32).reshape(-1, 5) - (x, y, 0, 0, 0)
            self.objects.append(objects[((objects[:, :2] > 0) & (objects[:, :2] < (width, height))).all(axis=1)])


def _window(start: Start, frame: Frame, rng: np.random.Generator) -> Rect:
    frame_size = np.array(frame.image.size)
    size = np.minimum(frame_size, SIDE_PX)
    centre = np.array(start.centre or rng.uniform(0, frame_size))
    return Rect(*(centre - size / 2).clip(0, frame_size - size).astype(int).tolist(), *size.tolist())


def _model_labels(found: Survey, *, has_drones: bool) -> Mapping[int, list[Row]]:
    """Label what flies as a drone if the clip is of flights, and otherwise as the likeliest thing that is no drone."""
    rows = defaultdict(list)
    for track in found.tracks:
        class_id = track.likeliest_class(is_drone=has_drones)
        if track.has_flown and class_id != CLUTTER:
            for number, box in track.boxes.items():
                rows[number].append(_row(box, class_id))
    return rows


def _labelled_drones(labels: Labels | None) -> list[Row]:
    return [_row(label[:4], MULTIROTOR) for label in labels or () if means_drone(label.name)]


def _row(box: Box, class_id: int) -> Row:
    x1, y1, x2, y2 = box
    return (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, class_id
