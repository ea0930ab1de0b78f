"""Gishyan's blending augmenters (2.3.1). Each lays an altered copy over the image, through a mask."""

import math

import cv2
import numpy as np
from numpy.random import Generator

POOL_PX = 11


def frequency_noise(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Blend in a tinted copy, through a mask of coarse noise."""
    noise = _power_law_noise(rng, int(rng.integers(4, 17)), rng.uniform(-4, 4))
    tinted = cv2.transform(pixels, np.diag(rng.uniform(0.5, 1.5, 3)))
    return _blend(pixels, tinted, noise, cv2.INTER_NEAREST)


def clouds(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Cover parts of the image with light grey clouds."""
    cover = np.clip(2 * _power_law_noise(rng, 128, rng.uniform(-2, -1.5)) - 0.8, 0, 1)
    # Never opaque, or a label would be left on a drone that cannot be seen.
    return _blend(pixels, np.full_like(pixels, rng.integers(196, 256)), 0.7 * cover, cv2.INTER_LINEAR)


def checkerboard(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Shift the hue in every other one of up to four columns."""
    columns = np.arange(rng.integers(1, 5)) % 2 == 0
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV_FULL)
    hsv[..., 0] += np.uint8(rng.integers(-80, 81) % 256)  # wraps, as hue does
    return _blend(pixels, cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL), columns[None], cv2.INTER_NEAREST)


def linear_gradient(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Fade into an average-pooled copy, along a vertical gradient."""
    height, width = pixels.shape[:2]
    coarse_size = math.ceil(width / POOL_PX), math.ceil(height / POOL_PX)
    coarse = cv2.resize(pixels, coarse_size, interpolation=cv2.INTER_AREA)
    pooled = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    start, end = rng.uniform(0, height, 2)
    ramp = np.clip((np.arange(height) - start) / (end - start), 0, 1)
    return _blend(pixels, pooled, ramp[:, None], cv2.INTER_NEAREST)


def noisy_edges(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Blend in the image's edges, through a mask of smooth noise."""
    edges = cv2.convertScaleAbs(cv2.Laplacian(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.CV_16S))
    noise = rng.random(rng.integers(2, 17, 2))
    return _blend(pixels, cv2.cvtColor(edges, cv2.COLOR_GRAY2RGB), noise, cv2.INTER_LINEAR)


def _power_law_noise(rng: Generator, side: int, exponent: float) -> np.ndarray:
    """Return a square of noise from 0 to 1. The lower the exponent, the larger the blobs."""
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)).clip(1 / side)
    noise = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(side, side))) * frequency**exponent, (side, side))
    return (noise - noise.min()) / np.ptp(noise)


def _blend(pixels: np.ndarray, altered: np.ndarray, coarse_mask: np.ndarray, interpolation: int) -> np.ndarray:
    mask = cv2.resize(coarse_mask.astype(np.float32), pixels.shape[1::-1], interpolation=interpolation)
    return cv2.blendLinear(altered, pixels, mask, 1 - mask)


AUGMENTERS = frequency_noise, clouds, checkerboard, linear_gradient, noisy_edges
