"""Generate the appearance classifier's examples: an object's latest crops and its views, as the product cuts them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from drone_edge.core.image import ImageBuffer
from drone_edge.plugins.track_crops import BLOB_VALUES, CROP_PX, track_crops
from drone_edge.starter.classes import AIRPLANE, BIRD, CLUTTER, HELICOPTER, IGNORED
from drone_edge.starter.footage import Footage
from drone_edge.starter.synthesis.library import Library
from drone_edge.starter.synthesis.randomness import log_uniform, pick, pick_index
from drone_edge.starter.synthesis.scene import Actor, Camera, Window, loose_size, mean_and_std
from drone_edge.starter.verifier.tracks import RecordedTrack
from drone_edge.verification.crops import PADDING_LEVEL, VIEW_PX, close_side_px, wide_side_px
from drone_edge.verification.sampler import CROPS

# These tuples are indexed by class id.
_CLASS_FRACTIONS = (0.25, 0.11, 0.16, 0.11, 0.05, 0.32)
_IN_PLACE_FRACTIONS = (0.3, 0, 0.3, 0.3, 0.3, 0.42)  # the others are pasted into another scene
# The videos have no drone as far away as their aircraft. Without these, a dot that was not pasted would be an aircraft.
_FAR_AIRCRAFT_FRACTIONS = (0.1, 0.06, 0, 0, 0, 0)
_MAX_DOT_SPAN_PX = 3.4
_COMPANY_FRACTIONS = (0.08, 0.04, 0.2, 0.02, 0.02, 0.35)  # swarms, flocks, and snow or insects
_MAX_SIZE_PX = 44  # a larger object fills its crops and views in the same way, and only costs time
_MAX_CLUTTER_SAMPLES = 12  # a mast that is detected in every frame is still only one example
_STEPS = np.arange(1 - CROPS, 1)


@dataclass
class _Shot:
    """Where an object is in `CROPS` successive frames, and what is pasted there."""

    window: Window
    indices: np.ndarray
    centres: np.ndarray  # in the window's pixels
    size_px: float
    actors: list[tuple[Actor, np.ndarray]] = field(default_factory=list)  # each with its centres
    first_pose: int = 0

    def render(self, step: int, side: int, *, is_coloured: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return a square of one frame, and the object's centre in it."""
        corner = (self.centres[step] - side / 2).round()
        image = self.window.render(self.indices[step], corner + side / 2, (side, side), is_coloured=is_coloured)
        for index, (actor, centres) in enumerate(self.actors):
            actor.paste(image, self.first_pose + step + index, centres[step] - corner)
        return image, self.centres[step] - corner


class AppearanceExamples:
    """Generates any number of labelled examples. The scene and the camera must not reveal a flying object's class."""

    def __init__(self, library: Library, tracks: Sequence[RecordedTrack]) -> None:
        self._library = library
        # Each sample is a track and an index into it. Each kind of footage has a pool, so none crowds out the rest.
        pools: dict[tuple, list[tuple[RecordedTrack, int]]] = defaultdict(list)
        for track in tracks:
            footage = track.footage
            kind = footage.is_photo, footage.is_thermal, footage.is_ground
            for class_id in set(track.class_ids.tolist()) - {IGNORED}:
                indices = np.flatnonzero(track.class_ids == class_id).tolist()
                step = len(indices) // _MAX_CLUTTER_SAMPLES + 1 if class_id == CLUTTER else 1
                pools[(class_id, *kind)] += [(track, index) for index in indices[::step]]
        self._pools = [[pool for key, pool in pools.items() if key[0] == each] for each in range(len(_CLASS_FRACTIONS))]
        self._pool_weights = [np.sqrt([min(len(pool), 4000) for pool in each]) for each in self._pools]
        self._far_aircraft = [
            (track, index)
            for pool in self._pools[AIRPLANE] + self._pools[HELICOPTER]
            for track, index in pool
            if not track.footage.is_photo and track.path[index, 4] < _MAX_DOT_SPAN_PX
        ]

    def generate(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
        """Return grey crops, RGB views, and the class id."""
        class_id = pick_index(_CLASS_FRACTIONS, rng)
        shot = None
        if self._far_aircraft and rng.random() < _FAR_AIRCRAFT_FRACTIONS[class_id]:
            shot = _in_place(*pick(self._far_aircraft, rng), rng)
        elif self._pools[class_id] and rng.random() < _IN_PLACE_FRACTIONS[class_id]:
            weights = self._pool_weights[class_id]
            shot = _in_place(*pick(self._pools[class_id][pick_index(weights / weights.sum(), rng)], rng), rng)
        elif class_id == CLUTTER and rng.random() < 0.78:
            shot = self._blob(rng) or self._blob(rng)
        while shot is None:
            shot = self._pasted(class_id, rng)
        crops, views = _capture(shot, rng)
        # A new track repeats its first crop. So does a photo, and a bird in one would otherwise never beat its wings.
        is_photo = shot.window.footage.is_photo and not shot.actors and (class_id == BIRD or rng.random() < 0.4)
        if is_photo or rng.random() < 0.14:
            crops = crops[np.maximum(np.arange(CROPS), CROPS - 1 if is_photo else pick([1, 2, 3, 3], rng))]
        return crops, views, class_id

    def _blob(self, rng: np.random.Generator) -> _Shot | None:
        """Return the spot in a part of a scene that stands out most, as a bud, a shadow or a small cloud does."""
        footage = self._library.background(rng)
        indices = _frame_indices(footage, rng)
        luma = footage.luma[indices[-1]]
        middle = max(rng.uniform(0, footage.size, (2, 2)), key=lambda at: mean_and_std(luma, at, 96)[1])
        radius_px = log_uniform(1.5, 6, rng)
        side = round(32 * radius_px)
        patch = cv2.resize(
            cv2.getRectSubPix(luma, (side, side), middle.tolist()), (48, 48), interpolation=cv2.INTER_AREA
        )
        contrast = np.abs(cv2.GaussianBlur(patch.astype(np.float32), (5, 5), 1) - cv2.medianBlur(patch, 9))
        _, peak, _, place = cv2.minMaxLoc(contrast - 1.5 * cv2.blur(contrast, (13, 13)))
        point = middle + (np.array(place) - 23.5) * side / 48 + 0.5
        objects = footage.objects[indices[-1]]
        is_near_object = (np.abs(objects[:, :2] - point) < objects[:, 2:4] / 2 + 20).all(axis=1).any()
        if is_near_object or peak < 4 or (point.clip(0, footage.size) != point).any():
            return None
        window = _random_window(footage, rng)
        size_px = 3.5 * radius_px * np.hypot(*window.transform[0]) * rng.lognormal(0, 0.25)
        return _Shot(window, indices, window.transform @ point + _shake(rng), min(size_px, _MAX_SIZE_PX))

    def _pasted(self, class_id: int, rng: np.random.Generator) -> _Shot | None:
        footage = self._library.background(rng)
        sprite = self._library.sprite(class_id, footage.is_thermal, rng)
        if class_id == CLUTTER and sprite.span_px < 7:  # in the sky it would be a dot like any other
            return None
        if sprite.span_px > _MAX_SIZE_PX:
            sprite = sprite.resized(rng.uniform(0.6, 1) * _MAX_SIZE_PX, 0.3)
        window = _random_window(footage, rng)
        indices = _frame_indices(footage, rng)
        point = rng.uniform(0.08 * footage.size, 0.92 * footage.size)
        objects = footage.objects[indices[-1]]
        if (np.abs(objects[:, :2] - point) < objects[:, 2:4] / 2 + 25).all(axis=1).any():
            return None
        is_hovering = class_id != BIRD and rng.random() < 0.3
        velocity = np.zeros(2) if is_hovering else rng.normal(0, log_uniform(0.3, 14, rng), 2)
        centres = window.transform @ point + _STEPS[:, None] * velocity + _shake(rng)
        behind = window.render(indices[-1], centres[-1], (64, 64), is_coloured=False)
        # A crewed aircraft is seldom in front of the ground. One that was would teach that cars are aircraft.
        if class_id in (AIRPLANE, HELICOPTER) and footage.is_ground and rng.random() < 0.85:
            return None
        is_moving = math.hypot(*velocity) > 2
        actor = Actor.visible_in(sprite, footage, behind, np.array([32, 32]), rng, is_moving=is_moving)
        # An object that hardly shows against a rough background would teach that any spot there is one.
        roughness = mean_and_std(behind, np.array([32, 32]), 40)[1]
        if actor is None or (roughness > 6 and (abs(actor.peak) < 22 + 1.8 * roughness or actor.size.max() < 9)):
            return None
        shot = _Shot(window, indices, centres, actor.size.max(), [(actor, centres)], int(rng.integers(2 * CROPS)))
        if class_id != BIRD and is_hovering and rng.random() < 0.5:  # or only clutter would ever be quite still
            shot.actors = [(actor.frozen(shot.first_pose), centres)]
        if rng.random() < _COMPANY_FRACTIONS[class_id]:
            for _ in range(rng.integers(1, 9)):
                offset = np.exp(1j * rng.uniform(0, math.tau)) * (shot.size_px + rng.uniform(4, 70))
                shot.actors.append((actor, centres + np.array([offset.real, offset.imag])))
        return shot


def recorded_example(track: RecordedTrack, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
    """Return an example of a random sample of a track, in its own scene and with its own class."""
    index = int(rng.choice(np.flatnonzero(track.class_ids != IGNORED)))
    return *_capture(_in_place(track, index, rng), rng), int(track.class_ids[index])


def _in_place(track: RecordedTrack, index: int, rng: np.random.Generator) -> _Shot:
    """Return the samples of a track up to `index`, in their own scene."""
    step = pick([1, 1, 1, 1, 2, 3], rng)
    chosen = np.clip(index + step * _STEPS * pick([1, -1], rng), 0, len(track.indices) - 1)
    size_px = track.sizes_px[index]
    scale = log_uniform(0.5 if track.class_ids[index] == CLUTTER else 0.7, 1.5, rng)
    if size_px * scale > _MAX_SIZE_PX:
        scale = log_uniform(12 if track.footage.is_photo else 25, _MAX_SIZE_PX, rng) / size_px
    window = Window.at_scale(track.footage, scale, rng.normal(0, 0.06), rng)
    return _Shot(
        window, track.indices[chosen], track.centres[chosen] @ window.transform.T + _shake(rng), size_px * scale
    )


def _random_window(footage: Footage, rng: np.random.Generator) -> Window:
    scale = log_uniform(0.8, 2, rng) if footage.is_thermal else log_uniform(0.55, 1.7, rng)
    return Window.at_scale(footage, scale, rng.normal(0, 0.06), rng)


def _frame_indices(footage: Footage, rng: np.random.Generator) -> np.ndarray:
    return np.maximum(rng.integers(len(footage.luma)) + _STEPS, 0)


def _shake(rng: np.random.Generator) -> np.ndarray:
    return rng.normal(0, log_uniform(0.02, 0.5, rng), (CROPS, 2))


def _capture(shot: _Shot, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Film a shot with a random camera, and cut it as the product would from a detector's boxes."""
    is_tight = rng.random() < 0.25
    box_px = (1.15 * shot.size_px if is_tight else float(loose_size(np.array(shot.size_px)))) * rng.lognormal(0, 0.14)
    close_px = close_side_px(box_px)
    wide_px = round(wide_side_px(close_px))
    misses = rng.normal(0, 0.3 + 0.025 * box_px, (CROPS, 2)) + rng.normal(0, 0.03 * box_px, 2)

    side = 8 * math.ceil(1.6 * close_px / 8)
    patches, centres = zip(*(shot.render(step, side, is_coloured=False) for step in range(CROPS)), strict=True)
    camera = Camera(float(patches[-1].mean()), shot.window.footage.is_thermal, rng)
    strip = ImageBuffer.from_array(camera.capture(np.concatenate(patches), rng))
    squares = np.column_stack([np.array(centres) + misses, np.full(CROPS, close_px)])
    squares[:, 1] += side * np.arange(CROPS)
    crops = track_crops(strip, squares.astype(np.float32))[:, BLOB_VALUES:].reshape(CROPS, CROP_PX, CROP_PX)

    wide = camera.capture(shot.render(CROPS - 1, wide_px, is_coloured=True)[0], rng)
    if rng.random() < 0.2:  # the edge of the frame
        np.rot90(wide, int(rng.integers(4)))[: int(rng.uniform(0, wide_px / 2 - 0.3 * shot.size_px))] = PADDING_LEVEL
    left, top = ((wide_px - close_px) / 2 + misses[-1]).round().astype(int).tolist()
    close = wide[top : top + round(close_px), left : left + round(close_px)]
    views = np.array([cv2.resize(view, (VIEW_PX, VIEW_PX)) for view in (close, wide)]).transpose(0, 3, 1, 2)
    return (crops + 0.5).astype(np.uint8), views
