"""Gishyan's blur and contrast augmenters (2.3.2)."""

import cv2
import numpy as np
from numpy.random import Generator

NOISE_LEVELS = 70
MOTION_PX = 10
_LEVELS = np.arange(256)


def gaussian_noise(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    return _as_bytes(pixels + NOISE_LEVELS * rng.standard_normal((*pixels.shape[:2], 1), np.float32))


def gaussian_blur(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), rng.uniform(1, 3))


def motion_blur(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    # An even kernel would move the image half a pixel off its boxes, so the streak ends in two halves.
    middle = MOTION_PX // 2
    streak = np.zeros((MOTION_PX + 1, MOTION_PX + 1), np.float32)
    streak[:, middle] = 0.5, *[1] * (MOTION_PX - 1), 0.5
    streak = cv2.warpAffine(streak, cv2.getRotationMatrix2D((middle, middle), rng.uniform(-30, 30), 1), streak.shape)
    return cv2.filter2D(pixels, -1, streak / streak.sum())


def mean_shift_blur(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    return cv2.pyrMeanShiftFiltering(pixels, sp=rng.uniform(5, 10), sr=rng.uniform(5, 40))


def equalised(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    return cv2.merge([cv2.equalizeHist(channel) for channel in cv2.split(pixels)])


def sigmoid_contrast(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    gain, cutoff = rng.uniform(3, 10), rng.uniform(0.4, 0.6)
    return cv2.LUT(pixels, _as_bytes(255 / (1 + np.exp(gain * (cutoff - _LEVELS / 255)))))


def linear_contrast(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    return cv2.LUT(pixels, _as_bytes(127 + rng.uniform(0.6, 1.4) * (_LEVELS - 127)))


def _as_bytes(levels: np.ndarray) -> np.ndarray:
    return levels.clip(0, 255).round().astype(np.uint8)


AUGMENTERS = gaussian_noise, gaussian_blur, motion_blur, mean_shift_blur, equalised, sigmoid_contrast, linear_contrast
