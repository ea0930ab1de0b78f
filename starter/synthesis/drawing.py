"""Draw a sprite of any class, with a random shape, pose, paint and size."""

import math

import cv2
import numpy as np

from drone_edge.starter.classes import AIRPLANE, BIRD, CLUTTER, FIXED_WING, HELICOPTER, MULTIROTOR
from drone_edge.starter.synthesis import airframes
from drone_edge.starter.synthesis.randomness import log_uniform, pick
from drone_edge.starter.synthesis.sprites import POSES, Sprite
from drone_edge.synthetic import shapes

_RIGID_SHAPES = {
    MULTIROTOR: [
        *[shapes.multirotor] * 2,
        *[shapes.moulded_multirotor] * 4,
        airframes.fpv_frame,
        airframes.heavy_multirotor,
    ],
    FIXED_WING: [*[airframes.delta_wing] * 3, airframes.flying_wing, *[airframes.straight_wing] * 2],
    AIRPLANE: [*[shapes.airplane] * 4, airframes.jet, airframes.light_aircraft],
}
_MOVING_SHAPES = {BIRD: shapes.bird, HELICOPTER: shapes.helicopter, CLUTTER: airframes.flying_clutter}
# These tuples are indexed by class id. Angles are in radians.
_PALE_FRACTIONS = (0.55, 0.3, 0.25, 0.5, 0.25, 0.4)
_TURNS_PER_POSE = (0.04, 0.015, 0.08, 0.004, 0.008, 0.05)
_ROLLS = (0.13, 0.3, 0.26, 0.25, 0.13, 0.13)
_LIKELIEST_ELEVATIONS = (0.15, 0.4, 0.15, 0.25, 0.15, 0.15)
_ROWS = np.linspace(-1, 1, shapes.SIDE_PX, dtype=np.float32)[:, None]


def draw_sprite(class_id: int, is_thermal: bool, rng: np.random.Generator) -> Sprite:
    """Draw one object in `POSES` successive poses."""
    elevation = rng.triangular(-0.2, _LIKELIEST_ELEVATIONS[class_id], 1.4) * (-0.6 if rng.random() < 0.1 else 1)
    angles = np.array([rng.uniform(0, math.tau), elevation, rng.normal(0, _ROLLS[class_id])])
    turn = rng.normal(0, _TURNS_PER_POSE[class_id], 3) * rng.random() * (2, 1, 1)
    is_gliding = class_id == BIRD and rng.random() < 0.35
    phase, phase_step = rng.normal((0.2, 0), (0.3, 0.1)) if is_gliding else rng.uniform((0, 0.8), (math.tau, 5.5))
    # Sunlit paint is brighter than the sky on top and darker beneath. Motors and batteries are warmer than arms.
    mottle = cv2.resize(rng.normal(1, rng.uniform(0, 0.35), (12, 12)).astype(np.float32), (shapes.SIDE_PX,) * 2)
    lighting = np.clip(rng.uniform(0.4, 1.8) - rng.uniform(0.3, 4) * _ROWS, 0, 1) * mottle
    shine = rng.uniform(1.3, 4) if rng.random() < _PALE_FRACTIONS[class_id] else rng.uniform(0, 0.7)
    core = np.exp(-np.square(_ROWS / rng.uniform(0.2, 1)))
    warmth = rng.uniform(0.15, 1) + core * core.T
    shape_seed = rng.integers(2**32)
    poses = []
    for index in range(POSES):
        parts = _parts(class_id, np.random.default_rng(shape_seed), phase + phase_step * index)
        image = shapes.draw(parts, shapes.View(*angles + turn * index))
        tone, opacity = cv2.split(np.asarray(image, np.float32) / 255)
        contrast = opacity**2 * warmth * (1.5 - tone) if is_thermal else opacity * (shine * tone * lighting - 1)
        poses.append(np.dstack([contrast, opacity]).astype(np.float32))
    span_px = log_uniform(3, 40, rng) if rng.random() < 0.55 else log_uniform(12, 100, rng)
    sprite = Sprite.from_poses(poses, class_id).resized(span_px, rng.uniform(0.3, 0.8) + 0.25 * is_thermal)
    return sprite.recorded(rng) if rng.random() < 0.6 else sprite


def _parts(class_id: int, rng: np.random.Generator, phase: float) -> list[shapes.Part]:
    if class_id in _RIGID_SHAPES:
        return pick(_RIGID_SHAPES[class_id], rng)(rng)
    return _MOVING_SHAPES[class_id](rng, phase)
