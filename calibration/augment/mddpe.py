"""MDDPE's augmentation (IV-E): a crop around a drone or a blur, then a flip and colour jitter."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from drone_edge.calibration.augment.blurring import gaussian_blur
from drone_edge.calibration.augment.example import Example, clamp_labels, flip_horizontally, resize, shift_labels
from drone_edge.calibration.data.clip import Label
from drone_edge.verification.classes import means_drone

CROP_CHANCE = 3 / 5
CROP_SIZE = 512, 512
DRONE_FRACTIONS = 0.1, 0.3, 0.5, 0.7, 0.9  # of the crop's side


def mddpe(example: Example, rng: Generator) -> Example:
    """Crop around a drone or blur, and then flip and jitter the colours, each half of the time."""
    drones = [label for label in example.labels if means_drone(label.name)]
    if rng.random() < CROP_CHANCE and drones:
        example = _crop_around(drones[rng.integers(len(drones))], example, rng)
    else:
        example = Example(gaussian_blur(example.pixels, rng), example.labels)
    if rng.random() < 0.5:
        example = flip_horizontally(example)
    if rng.random() < 0.5:
        example = Example(_colour_jitter(example.pixels, rng), example.labels)
    return example


def _crop_around(drone: Label, example: Example, rng: Generator) -> Example:
    x1, y1 = math.floor(drone.x1), math.floor(drone.y1)
    x2, y2 = math.ceil(drone.x2), math.ceil(drone.y2)
    side = round(max(x2 - x1, y2 - y1) / rng.choice(DRONE_FRACTIONS))
    width, height = example.size
    side = min(side, 2 * max(width, height))  # beyond this a crop is nearly all padding, and can fill the memory
    left = _crop_start(x1, x2, side, width, rng)
    top = _crop_start(y1, y2, side, height, rng)
    pixels = cv2.warpAffine(example.pixels, np.array([[1.0, 0, -left], [0, 1, -top]]), (side, side))
    labels = clamp_labels(shift_labels(example.labels, -left, -top), (side, side))
    return resize(Example(pixels, labels), CROP_SIZE)


def _crop_start(low: int, high: int, side: int, length: int, rng: Generator) -> int:
    """Choose where a crop starts on one axis, so that it contains the drone and has the least padding.

    The choice is random, or the model would learn that drones are in the centre.
    """
    first, last = sorted((0, length - side))
    return int(rng.integers(max(high - side, first), min(low, last) + 1))


def _colour_jitter(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    brightness = rng.uniform(-32, 32)
    contrast = rng.uniform(0.5, 1.5)
    hue_degrees = rng.uniform(-18, 18)
    saturation = rng.uniform(0.5, 1.5)
    levels = (np.arange(256) + brightness) * contrast
    hsv = cv2.cvtColor(cv2.LUT(pixels, levels.clip(0, 255).astype(np.uint8)), cv2.COLOR_RGB2HSV_FULL)
    hsv[..., 0] += np.uint8(round(hue_degrees * 256 / 360) % 256)
    hsv[..., 1] = cv2.convertScaleAbs(hsv[..., 1], alpha=saturation)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)
