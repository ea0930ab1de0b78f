"""Generate the detector's training examples: two frames of a scene, with objects from other scenes pasted in."""

import math

import numpy as np

from drone_edge.starter.classes import CLUTTER
from drone_edge.starter.detector.network import GREY_MEAN, LABELS
from drone_edge.starter.footage import Footage
from drone_edge.starter.synthesis import clutter
from drone_edge.starter.synthesis.library import Library
from drone_edge.starter.synthesis.randomness import log_uniform, pick_index
from drone_edge.starter.synthesis.scene import Actor, Camera, Window, loose_size, mean_and_std
from drone_edge.starter.synthesis.sprites import POSES
from drone_edge.verification.classes import VERIFIER_LABELS

CROP_PX = 160
MAX_OBJECTS = 8
MAX_BOX_PX = 200  # a larger object is background, so that its parts are not taken for small drones
IN_PLACE_CLASS_WEIGHT = 0.15  # an object left in its own video teaches the scene, not the object's appearance
# These tuples are indexed by class id.
_CLASS_FRACTIONS = (0.38, 0.12, 0.2, 0.12, 0.08, 0.1)
_HOVER_FRACTIONS = (0.4, 0.2, 0.12, 0.25, 0.25, 0.5)
_SIZE = (CROP_PX, CROP_PX)


def generate(library: Library, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return two grey crops, current and earlier, and the objects in the current one.

    Each object is a row of centre x, centre y, width, height, label id and class weight. Unused rows are zero.
    """
    pair = _FramePair(library.background(rng), rng)
    if rng.random() < 0.12 and not pair.objects:
        pair.images += clutter.small_cloud(CROP_PX, pair.footage.is_thermal, rng)[..., None]
    for _ in range(rng.integers(0, 5)):
        pair.add_object(library, rng)
    camera = Camera(float(pair.images[0, ::8, ::8].mean()), pair.footage.is_thermal, rng)
    images = camera.capture(pair.images.reshape(-1, CROP_PX, 1), rng).reshape(2, *_SIZE)
    objects = pair.objects
    if rng.random() < 0.06:  # dead and hot pixels
        ys, xs = rng.integers(0, CROP_PX, (2, 3))
        images[:, ys, xs] = rng.integers(0, 256, 3)
    if rng.random() < 0.1:  # the padding that fills a frame up to the model's size step
        axis = int(rng.integers(2))
        depth = rng.integers(1, 33)
        start = 0 if rng.random() < 0.5 else CROP_PX - depth
        np.moveaxis(images, 2 - axis, 0)[start : start + depth] = GREY_MEAN
        objects = [row for row in objects if not start <= row[axis] < start + depth]
    if pair.is_photo:
        images[1] = images[0]
    table = np.zeros((MAX_OBJECTS, 6), np.float32)
    table[: len(objects)] = np.reshape(objects[:MAX_OBJECTS], (-1, 6))
    return images, table


class _FramePair:
    """The same part of two frames of some footage, with a random scale, rotation and camera pan."""

    def __init__(self, footage: Footage, rng: np.random.Generator) -> None:
        self.footage = footage
        self.is_photo = rng.random() < (0.35 if footage.is_photo else 0.06)
        now = int(rng.integers(len(footage.luma)))
        earlier = max(now - int(rng.choice([1, 1, 1, 2, 3])), 0)
        window, point = _choose_window(footage, now, rng)
        centre = window.transform @ point
        # In the videos only the cameras that follow birds and aircraft pan. Here any camera may.
        self._pan = rng.normal(0, log_uniform(0.3, 15, rng), 2) * (rng.random() < 0.35)
        views = (now, centre), (earlier, centre - self._pan)
        self.images = np.array([window.render(index, at, _SIZE, is_coloured=False) for index, at in views])
        self.objects: list[tuple[float, ...]] = []
        for row in footage.objects[now]:
            position = window.transform @ row[:2] - centre + CROP_PX / 2
            size = np.hypot(*(window.transform * row[2:4]).T)
            size = loose_size(0.85 * size) if footage.is_photo else size
            if (
                row[4] != CLUTTER
                and size.max() < MAX_BOX_PX
                and np.abs(position - CROP_PX / 2).max() < CROP_PX / 2 + 16
            ):
                weight = 1 if footage.is_photo else IN_PLACE_CLASS_WEIGHT
                self.objects.append((*position, *size, _label_id(int(row[4])), weight))

    def add_object(self, library: Library, rng: np.random.Generator) -> None:
        """Paste a sprite into both images, unless it would overlap another object or would not be visible."""
        class_id = pick_index(_CLASS_FRACTIONS, rng)
        sprite = library.sprite(class_id, self.footage.is_thermal, rng)
        if class_id == CLUTTER and sprite.span_px < 12:  # in the sky it would be a dot like any other
            return
        box_size = loose_size(np.array(sprite.size))
        centre = rng.uniform(box_size / 4, CROP_PX - box_size / 4)
        if any((np.abs(centre - row[:2]) < 0.4 * (box_size + row[2:4])).all() for row in self.objects):
            return
        is_hovering = rng.random() < _HOVER_FRACTIONS[class_id]
        displacement = rng.normal(0, 0.3 if is_hovering else log_uniform(0.7, 30, rng), 2)
        if rng.random() < 0.6:  # otherwise the camera follows it
            displacement -= self._pan
        is_moving = math.hypot(*(displacement + self._pan)) > 3 and not self.is_photo
        if actor := Actor.visible_in(sprite, self.footage, self.images[0], centre, rng, is_moving=is_moving):
            actor.paste(self.images[0], 0, centre)
            actor.paste(self.images[1], int(rng.integers(1, POSES)), centre - displacement)
            if class_id != CLUTTER:
                self.objects.append((*centre, *loose_size(actor.size), _label_id(class_id), 1.0))


def _choose_window(footage: Footage, index: int, rng: np.random.Generator) -> tuple[Window, np.ndarray]:
    """Return a window, and the point of the footage to centre it on: an object, some clutter, or any place."""
    scale = log_uniform(0.8, 2.2, rng) if footage.is_thermal else log_uniform(0.45, 1.9, rng)
    angle = rng.normal(0, 0.06)
    objects = footage.objects[index]
    choice = rng.random()
    point = rng.uniform(0, footage.size)
    if len(objects) and choice < (0.45 if footage.is_photo else 0.25):
        row = rng.choice(objects)
        if footage.is_photo:
            scale = min(log_uniform(14, 150, rng) / max(*row[2:4], 1), 1.9)
        return Window.at_scale(footage, scale, angle, rng), row[:2] + rng.uniform(-60, 60, 2) / scale
    if choice < 0.75:  # much of the footage is bare sky, so look for the little clutter that it has
        point = max(rng.uniform(0, footage.size, (3, 2)), key=lambda at: mean_and_std(footage.luma[index], at, 64)[1])
        angle = rng.uniform(0, math.tau) if rng.random() < 0.3 and not (footage.is_photo and len(objects)) else angle
    margin = np.minimum(CROP_PX / 2 / scale, footage.size / 2)
    return Window.at_scale(footage, scale, angle, rng), point.clip(margin, footage.size - margin)


def _label_id(class_id: int) -> int:
    return LABELS.index(VERIFIER_LABELS[class_id])
