"""Flying objects over a few looks, without their background: cut out of the footage, or drawn."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from drone_edge.synthetic import shapes
from drone_edge.verification.crops import find_blob
from drone_edge.verification.sampler import CROPS
from starter.chance import log_uniform
from starter.verifier.tracks import AIRPLANE, BIRD, CLUTTER, DRONE, HELICOPTER, PATCH_PX

_PALE_SHARES = {DRONE: 0.5, BIRD: 0.25, AIRPLANE: 0.5, HELICOPTER: 0.25, CLUTTER: 0.4}
_WOBBLES = {DRONE: 0.04, BIRD: 0.08, AIRPLANE: 0.002, HELICOPTER: 0.008, CLUTTER: 0.05}  # radians a look


@dataclass(frozen=True)
class Drawn:
    """Contrast against the sky, shaped (looks, `PATCH_PX`, `PATCH_PX`)."""

    contrast: np.ndarray
    thermal: bool


def draw(kind: int, rng: np.random.Generator) -> Drawn:
    build, thermal = rng.integers(2**32), rng.random() < 0.35
    angles = np.array([rng.uniform(0, math.tau), rng.triangular(-0.2, 0.15, 1.2), rng.normal(0, 0.13)])
    angles[2] *= 2 if kind == BIRD else 1
    drift = rng.normal(0, _WOBBLES[kind], 3) * rng.random() * (2, 1, 1)
    is_gliding = kind == BIRD and rng.random() < 0.35
    phase, beat = rng.normal((0.2, 0), (0.3, 0.1)) if is_gliding else rng.uniform((0, 0.8), (math.tau, 5.5))
    # Sunlit paint is brighter than the sky on top and darker beneath. Motors and batteries are warmer than arms.
    lit = np.clip(np.linspace(1.6, -0.6, shapes.SIDE_PX)[:, None] + rng.uniform(-0.1, 1), 0, 1)
    shine = rng.uniform(1.3, 4) if rng.random() < _PALE_SHARES[kind] else rng.uniform(0, 0.7)
    core = np.exp(-np.square(np.linspace(-1, 1, shapes.SIDE_PX) / rng.uniform(0.2, 1)))
    warmth = rng.uniform(0.15, 1) + core * core[:, None]
    looks = []
    for look in range(CROPS):
        parts = _parts(kind, np.random.default_rng(build), phase + beat * look)
        tone, opacity = np.moveaxis(np.asarray(shapes.draw(parts, shapes.View(*angles + drift * look))) / 255, 2, 0)
        contrast = opacity**2 * warmth * (1.5 - tone) if thermal else opacity * (shine * tone * lit - 1)
        looks.append(cv2.resize(contrast.astype(np.float32), (PATCH_PX, PATCH_PX), interpolation=cv2.INTER_AREA))
    return Drawn(np.array([_centred(look) for look in looks], np.float16), thermal)


def _centred(contrast: np.ndarray) -> np.ndarray:
    middle = complex(PATCH_PX, PATCH_PX)
    centre = find_blob(np.pad(contrast, PATCH_PX // 2), middle, 1.6 * PATCH_PX).centre - middle / 2
    return cv2.getRectSubPix(contrast, (PATCH_PX, PATCH_PX), (centre.real - 0.5, centre.imag - 0.5))


def _parts(kind: int, rng: np.random.Generator, phase: float) -> list[shapes.Part]:
    if kind == DRONE:
        return shapes.multirotor(rng) if rng.random() < 0.5 else shapes.moulded_multirotor(rng)
    if kind == BIRD:
        return shapes.bird(rng, phase)
    if kind == AIRPLANE:
        return shapes.airplane(rng)
    return shapes.helicopter(rng, phase) if kind == HELICOPTER else _oddment(rng, phase)


def _oddment(rng: np.random.Generator, phase: float) -> list[shapes.Part]:
    """An insect's streak, a balloon, or a scrap in the wind."""
    choice = rng.random()
    if choice < 0.4:
        length = log_uniform(0.15, 1, rng) * (1 + 0.3 * math.sin(phase))
        way = rng.normal(0, 0.6, 3) + 0.3 * math.cos(phase)
        wings = [shapes.Part([way * t, way * t + (0, 0, 0.3)], 0.2, opacity=70) for t in (-length, 0, length)]
        return [shapes.Part([-length * way, length * way], rng.uniform(0.15, 0.5)), *wings[: rng.integers(4)]]
    if choice < 0.65:
        ball = shapes.Part([(0, 0, 0.1), (0, 0, rng.uniform(-0.2, 0.1))], rng.uniform(0.8, 1.5))
        return [ball, shapes.Part([(0, 0, 0), (0.1, 0, -1.3)], rng.uniform(0.02, 0.15))]
    return [shapes.Part(rng.normal(0, 0.55, (rng.integers(3, 6), 3)), tone=int(rng.uniform(100, 255)))]
