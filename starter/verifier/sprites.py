"""Draw flying objects over a few successive samples, without a background."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from drone_edge.plugins.track_crops import find_blob
from drone_edge.synthetic import shapes
from drone_edge.verification.sampler import CROPS
from starter.randomness import log_uniform
from starter.verifier.tracks import AIRPLANE, BIRD, CLUTTER, DRONE, HELICOPTER, PATCH_PX

_PALE_FRACTIONS = {DRONE: 0.5, BIRD: 0.25, AIRPLANE: 0.5, HELICOPTER: 0.25, CLUTTER: 0.4}
# In radians from one sample to the next.
_ROTATION_RATES = {DRONE: 0.04, BIRD: 0.08, AIRPLANE: 0.002, HELICOPTER: 0.008, CLUTTER: 0.05}


@dataclass(frozen=True)
class SpriteStack:
    """One drawn object in `CROPS` successive samples."""

    contrast: np.ndarray  # against the sky, shaped (`CROPS`, `PATCH_PX`, `PATCH_PX`)
    is_thermal: bool


def generate(class_id: int, rng: np.random.Generator) -> SpriteStack:
    """Draw an object of this class, with a random shape, pose and paint."""
    shape_seed = rng.integers(2**32)
    is_thermal = rng.random() < 0.35
    angles = np.array([rng.uniform(0, math.tau), rng.triangular(-0.2, 0.15, 1.2), rng.normal(0, 0.13)])
    angles[2] *= 2 if class_id == BIRD else 1
    rotation_rate = rng.normal(0, _ROTATION_RATES[class_id], 3) * rng.random() * (2, 1, 1)
    is_gliding = class_id == BIRD and rng.random() < 0.35
    phase, phase_step = rng.normal((0.2, 0), (0.3, 0.1)) if is_gliding else rng.uniform((0, 0.8), (math.tau, 5.5))
    # Sunlit paint is brighter than the sky on top and darker beneath. Motors and batteries are warmer than arms.
    lighting = np.clip(np.linspace(1.6, -0.6, shapes.SIDE_PX)[:, None] + rng.uniform(-0.1, 1), 0, 1)
    shine = rng.uniform(1.3, 4) if rng.random() < _PALE_FRACTIONS[class_id] else rng.uniform(0, 0.7)
    core = np.exp(-np.square(np.linspace(-1, 1, shapes.SIDE_PX) / rng.uniform(0.2, 1)))
    warmth = rng.uniform(0.15, 1) + core * core[:, None]
    contrasts = []
    for index in range(CROPS):
        parts = _parts(class_id, np.random.default_rng(shape_seed), phase + phase_step * index)
        image = shapes.draw(parts, shapes.View(*angles + rotation_rate * index))
        tone, opacity = np.moveaxis(np.asarray(image) / 255, 2, 0)
        contrast = opacity**2 * warmth * (1.5 - tone) if is_thermal else opacity * (shine * tone * lighting - 1)
        contrasts.append(cv2.resize(contrast.astype(np.float32), (PATCH_PX, PATCH_PX), interpolation=cv2.INTER_AREA))
    return SpriteStack(np.array([_centred(contrast) for contrast in contrasts], np.float16), is_thermal)


def _centred(contrast: np.ndarray) -> np.ndarray:
    middle = complex(PATCH_PX, PATCH_PX)
    centre = find_blob(np.pad(contrast, PATCH_PX // 2), middle, 1.6 * PATCH_PX).centre - middle / 2
    return cv2.getRectSubPix(contrast, (PATCH_PX, PATCH_PX), (centre.real - 0.5, centre.imag - 0.5))


def _parts(class_id: int, rng: np.random.Generator, phase: float) -> list[shapes.Part]:
    if class_id == DRONE:
        return shapes.multirotor(rng) if rng.random() < 0.5 else shapes.moulded_multirotor(rng)
    if class_id == BIRD:
        return shapes.bird(rng, phase)
    if class_id == AIRPLANE:
        return shapes.airplane(rng)
    return shapes.helicopter(rng, phase) if class_id == HELICOPTER else _flying_clutter(rng, phase)


def _flying_clutter(rng: np.random.Generator, phase: float) -> list[shapes.Part]:
    """Return the parts of a blurred insect, a balloon, or litter in the wind."""
    choice = rng.random()
    if choice < 0.4:
        length = log_uniform(0.15, 1, rng) * (1 + 0.3 * math.sin(phase))
        direction = rng.normal(0, 0.6, 3) + 0.3 * math.cos(phase)
        wings = [
            shapes.Part([direction * t, direction * t + (0, 0, 0.3)], 0.2, opacity=70) for t in (-length, 0, length)
        ]
        body = shapes.Part([-length * direction, length * direction], rng.uniform(0.15, 0.5))
        return [body, *wings[: rng.integers(4)]]
    if choice < 0.65:
        ball = shapes.Part([(0, 0, 0.1), (0, 0, rng.uniform(-0.2, 0.1))], rng.uniform(0.8, 1.5))
        return [ball, shapes.Part([(0, 0, 0), (0.1, 0, -1.3)], rng.uniform(0.02, 0.15))]
    return [shapes.Part(rng.normal(0, 0.55, (rng.integers(3, 6), 3)), tone=int(rng.uniform(100, 255)))]
