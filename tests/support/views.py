"""A generated town under a sky, for the sight checks."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIZE = (384, 216)
# Repeated for each channel, because NumPy is slow to broadcast along a short last axis.
_NOISE = np.random.default_rng(0).normal(0, 2, (SIZE[1], SIZE[0] + 997, 1)).astype(np.float32).repeat(3, 2)


@cache
def sky(top=(70, 120, 200), bottom=(170, 200, 230)):
    return np.linspace(top, bottom, SIZE[1], dtype=np.float32)[:, None].repeat(SIZE[0], 1)


@cache
def town(seed=0):
    rng = np.random.default_rng(seed)
    image = Image.fromarray(sky().astype(np.uint8))
    for _ in range(150):
        x, y = rng.integers(-20, SIZE[0]), rng.integers(SIZE[1] // 2, SIZE[1])
        box = x, y, x + rng.integers(4, 40), y + rng.integers(4, 50)
        ImageDraw.Draw(image).rectangle(box, tuple(rng.integers(30, 200) + rng.integers(-25, 25, 3)))
    return np.asarray(image, np.float32)


@cache
def _cloud_field():
    coarse = np.random.default_rng(1).random((8, 400), np.float32)
    return np.asarray(Image.fromarray(coarse).resize((16000, SIZE[1]), Image.Resampling.BICUBIC))


def clouds(shift_px, cover=1.0):
    opacity = (3 * _cloud_field()[:, round(shift_px) :][:, : SIZE[0], None] - 1.2).clip(0, 1).repeat(3, 2) * cover
    return sky() * (1 - opacity) + 235 * opacity


def veiled(image, colour, transmission=0.0):
    return np.float32(transmission) * image + np.float32(1 - transmission) * np.float32(colour)


def blurred(image, radius):
    return np.asarray(Image.fromarray(image.astype(np.uint8)).filter(ImageFilter.BoxBlur(radius)), np.float32)


def filmed(image, number, noise=1):
    """The image with a sensor's noise, in 8 bits."""
    start = number * 13 % 997
    return (image + noise * _NOISE[:, start : start + image.shape[1]]).clip(0, 255).astype(np.uint8)
