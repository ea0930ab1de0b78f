"""Gishyan's blur and contrast augmenters (2.3.2)."""

import cv2
import numpy as np
from numpy.random import Generator

NOISE_LEVELS = 70
MOTION_PX = 10
_LEVELS = np.arange(256)


def gaussian_noise(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Add Gaussian noise, which is the same in all three channels."""
    return _to_uint8(pixels + NOISE_LEVELS * rng.standard_normal((*pixels.shape[:2], 1), np.float32))


def gaussian_blur(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Blur with a sigma of 1 to 3 pixels."""
    return cv2.GaussianBlur(pixels, (0, 0), rng.uniform(1, 3))


def motion_blur(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Blur along a line that is within 30 degrees of the vertical."""
    # An even kernel would move the image half a pixel off its boxes, so the line has half weight at both ends.
    middle = MOTION_PX // 2
    kernel = np.zeros((MOTION_PX + 1, MOTION_PX + 1), np.float32)
    kernel[:, middle] = 0.5, *[1] * (MOTION_PX - 1), 0.5
    rotation = cv2.getRotationMatrix2D((middle, middle), rng.uniform(-30, 30), 1)
    kernel = cv2.warpAffine(kernel, rotation, kernel.shape)
    return cv2.filter2D(pixels, -1, kernel / kernel.sum())


def mean_shift_blur(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Flatten areas of similar colour, and keep their edges."""
    return cv2.pyrMeanShiftFiltering(pixels, sp=rng.uniform(5, 10), sr=rng.uniform(5, 40))


def equalise_histogram(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Equalise the histogram of each channel."""
    return cv2.merge([cv2.equalizeHist(channel) for channel in cv2.split(pixels)])


def sigmoid_contrast(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Map the levels through a random sigmoid curve."""
    gain = rng.uniform(3, 10)
    cutoff = rng.uniform(0.4, 0.6)
    return cv2.LUT(pixels, _to_uint8(255 / (1 + np.exp(gain * (cutoff - _LEVELS / 255)))))


def linear_contrast(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Scale the contrast by 0.6 to 1.4."""
    return cv2.LUT(pixels, _to_uint8(127 + rng.uniform(0.6, 1.4) * (_LEVELS - 127)))


def _to_uint8(levels: np.ndarray) -> np.ndarray:
    return levels.clip(0, 255).round().astype(np.uint8)


AUGMENTERS = (
    gaussian_noise,
    gaussian_blur,
    motion_blur,
    mean_shift_blur,
    equalise_histogram,
    sigmoid_contrast,
    linear_contrast,
)
