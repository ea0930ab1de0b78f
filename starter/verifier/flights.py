"""Generate a short video of one object that flies through a scene."""

import numpy as np

from drone_edge.starter.classes import CLUTTER
from drone_edge.starter.footage import FRAME_S, Footage
from drone_edge.starter.synthesis.library import Library
from drone_edge.starter.synthesis.randomness import log_uniform
from drone_edge.starter.synthesis.scene import Actor, Camera, Window, loose_size
from drone_edge.starter.verifier.paths import PathGenerator

_SIZE = np.array([352, 224])
_MIN_FRAMES = 15
_MAX_FRAMES = 50


def generate_flight(library: Library, paths: PathGenerator, class_id: int, rng: np.random.Generator) -> Footage:
    """Return a labelled video. Whatever the scene itself shows keeps its label."""
    while True:
        footage = library.background(rng)
        sprite = library.sprite(class_id, footage.is_thermal, rng)
        positions = paths.positions(class_id, FRAME_S * np.arange(_MAX_FRAMES), rng) * sprite.span_px
        fits = (np.maximum.accumulate(positions) - np.minimum.accumulate(positions) < 0.85 * _SIZE).all(axis=1)
        if fits.sum() < _MIN_FRAMES or (class_id == CLUTTER and sprite.span_px < 7):
            continue
        positions = positions[fits]
        positions += (_SIZE - positions.min(axis=0) - positions.max(axis=0)) / 2
        scale = max(log_uniform(0.7, 1.5, rng), *(_SIZE / footage.size))
        window = Window.at_scale(footage, scale, 0, rng)
        margin = np.minimum(_SIZE / 2 / scale, footage.size / 2)
        centre = window.transform @ rng.uniform(margin, footage.size - margin)
        middle = window.render(0, centre, tuple(_SIZE), is_coloured=False)
        if actor := Actor.visible_in(sprite, footage, middle, positions[len(positions) // 2], rng, is_moving=True):
            return _film(window, centre, actor, positions, rng)


def _film(window: Window, centre: np.ndarray, actor: Actor, positions: np.ndarray, rng: np.random.Generator) -> Footage:
    footage = window.footage
    camera = Camera(actor.level, footage.is_thermal, rng)
    images = []
    objects = []
    for step, position in enumerate(positions):
        index = min(step, len(footage.luma) - 1)
        image = window.render(index, centre, tuple(_SIZE), is_coloured=True)
        actor.paste(image, step, position)
        images.append(camera.capture(image, rng)[..., ::-1])
        others = footage.objects[index].copy()
        others[:, :2] = others[:, :2] @ window.transform.T - centre + _SIZE / 2
        others[:, 2:4] = others[:, 2:4] @ np.abs(window.transform).T
        objects.append(np.vstack([(*position, *loose_size(actor.size), actor.sprite.class_id), others]))
    return Footage.from_images(images, objects, is_fully_labelled=footage.is_fully_labelled)
