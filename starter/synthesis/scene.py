"""Compose a frame: a window on some footage, sprites pasted into it, and a camera's flaws.

An image here is FP32, shaped (height, width, channels). It has luma alone, or luma, Cr and Cb.
"""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from drone_edge.starter.classes import BIRD, CLUTTER
from drone_edge.starter.footage import Footage
from drone_edge.starter.synthesis.randomness import log_uniform, random_transform
from drone_edge.starter.synthesis.sprites import Sprite

BOX_MARGIN_PX = 15  # by how much the Halmstad labels exceed their objects, and so the starter's boxes too
MIN_GROUND_SPAN_PX = 8  # in front of the ground, a smaller object cannot be told from a far car
_NOISE = np.random.default_rng(0).standard_normal(1 << 22, np.float32)


def loose_size(size: np.ndarray) -> np.ndarray:
    """Return the size of the starter's box round an object of this size."""
    return 1.1 * size + BOX_MARGIN_PX


def tight_size(box_px: float) -> float:
    """Return the size of the object in one of the starter's boxes."""
    return max((box_px - BOX_MARGIN_PX) / 1.1, 3)


@dataclass(frozen=True)
class Window:
    """A view of some footage. `transform` scales and turns it."""

    footage: Footage
    transform: np.ndarray

    @classmethod
    def at_scale(cls, footage: Footage, scale: float, angle: float, rng: np.random.Generator) -> "Window":
        """Turn, mirror and scale the footage. Many photos were squeezed into squares, so some are widened again."""
        stretch = math.sqrt(log_uniform(0.9, 1.7, rng)) if footage.is_photo and rng.random() < 0.5 else 1
        return cls(footage, random_transform(scale, angle, rng) * (stretch, 1 / stretch))

    def render(self, index: int, centre: np.ndarray, size: tuple[int, int], *, is_coloured: bool) -> np.ndarray:
        """Return part of a frame. `centre` is in the window's own pixels, as `transform @ point` gives them."""
        shift = np.array(size) / 2 - centre
        luma = _warp(self.footage.luma[index], self.transform, shift, size)
        if not is_coloured:
            return luma[..., None].astype(np.float32)
        chroma = _warp(self.footage.chroma[index], 2 * self.transform, shift, size)
        return cv2.merge([luma, chroma]).astype(np.float32)


@dataclass(frozen=True)
class Actor:
    """A sprite with its size and paint chosen."""

    sprite: Sprite
    transform: np.ndarray
    level: float  # of the background where it was placed
    peak: float  # its highest contrast to that level
    tint: np.ndarray  # Cr and Cb of its paint, and how they change with its contrast

    @classmethod
    def visible_in(
        cls,
        sprite: Sprite,
        footage: Footage,
        image: np.ndarray,
        centre: np.ndarray,
        rng: np.random.Generator,
        *,
        is_moving: bool,
    ) -> "Actor | None":
        """Choose a paint that shows against the image at this place. Return None if there is none."""
        scale = log_uniform(0.8, 1.35, rng)
        span_px = sprite.span_px * scale
        if footage.is_ground and span_px < MIN_GROUND_SPAN_PX and sprite.class_id != CLUTTER:
            return None
        level, clutter = mean_and_std(image, centre, int(span_px) + 20)
        # An object shows in clutter by its motion or by its shape. A dot that stays still has neither.
        needed = 7 + clutter * np.interp(span_px, (5, 12, 30), (4.5, 2, 1.3) if is_moving else (9, 3.5, 1.8))
        is_dark = sprite.poses[0][..., 0].sum() < 0
        is_inverted = not footage.is_thermal and rng.random() < (0.06 if sprite.class_id == BIRD else 0.22)
        for sign in (-1, 1) if is_inverted else (1, -1):
            room = level if is_dark == (sign > 0) else 255 - level
            if needed < room:
                highest = 2.5 * room if footage.is_thermal else 1.1 * room  # a thermal camera often saturates
                peak = sign * math.sqrt(log_uniform(needed, highest, rng) * rng.uniform(needed, highest))
                tint = rng.normal(0, 14 if rng.random() < 0.2 else 3, (2, 2)).astype(np.float32)
                return cls(sprite, random_transform(scale, rng.normal(0, 0.13), rng), level, peak, tint)
            if footage.is_thermal:
                break
        return None

    @property
    def size(self) -> np.ndarray:
        """The object's width and height in the image."""
        return np.hypot(*(self.transform * self.sprite.size).T)

    def frozen(self, pose_index: int) -> "Actor":
        """Return the same actor, held in one pose."""
        return replace(self, sprite=replace(self.sprite, poses=[self.sprite.pose(pose_index)]))

    def paste(self, image: np.ndarray, pose_index: int, centre: np.ndarray) -> None:
        """Blend one pose into the image."""
        pose = self.sprite.pose(pose_index)
        half_size = (np.array(pose.shape[1::-1]) - 1) / 2
        extent = np.abs(self.transform) @ half_size + 2
        corners = np.array([centre - extent, centre + extent]).clip(0, image.shape[1::-1])
        (left, top), (right, bottom) = corners.astype(int).tolist()
        if left == right or top == bottom:
            return
        affine = np.column_stack([self.transform, centre - 0.5 - (left, top) - self.transform @ half_size])
        contrast, opacity = cv2.split(cv2.warpAffine(pose, affine, (right - left, bottom - top), flags=cv2.INTER_CUBIC))
        luma = image[top:bottom, left:right, 0]
        luma += opacity * (self.level - luma) + contrast * self.peak
        if image.shape[2] > 1:
            chroma = image[top:bottom, left:right, 1:]
            paint = 128 + self.tint[0] + contrast[..., None] * self.tint[1]
            # Haze and video's coarse chroma leave a far object the colour of what is behind it.
            coverage = min(self.sprite.span_px / 25, 1) * min(abs(self.peak) / 80, 1)
            chroma += coverage * cv2.GaussianBlur(opacity, (5, 5), 1)[..., None] * (paint - chroma)


class Camera:
    """One random camera: its lens, exposure, colours, sensor noise and compression."""

    def __init__(self, level: float, is_thermal: bool, rng: np.random.Generator) -> None:
        self._blur = rng.uniform(-1.1, 1) if rng.random() < 0.5 else 0  # below zero this sharpens
        self._blur_px = rng.uniform(0.8, 1.5)
        gain = log_uniform(0.65, 1.5, rng) * (-1 if is_thermal and rng.random() < 0.1 else 1)  # black-hot
        offset = np.clip(level + rng.normal(0, 22), 20, 230) - level * gain
        is_grey = rng.random() < (0.92 if is_thermal else 0.15)
        hue = rng.normal(0, 0.25) if rng.random() < 0.9 else rng.uniform(0, math.tau)
        chroma = (0 if is_grey else log_uniform(0.5, 1.5, rng)) * cv2.getRotationMatrix2D((0, 0), math.degrees(hue), 1)
        chroma[:, 2] = 128 - chroma[:, :2] @ (128, 128) + (not is_grey) * rng.normal(0, 5, 2)
        self._luma_response = np.array([[gain, offset]])
        self._colour_response = np.array([(gain, 0, 0, offset), *np.insert(chroma, 0, 0, axis=1)])
        self._noise = log_uniform(0.3, 4, rng) if rng.random() < 0.5 else 0
        self._jpeg_quality = int(rng.integers(40, 96)) if rng.random() < 0.45 else 0

    def capture(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the image as 8-bit grey or RGB."""
        is_coloured = image.shape[2] > 1
        pixels = cv2.transform(image, self._colour_response if is_coloured else self._luma_response)
        if self._blur:
            blurred = cv2.GaussianBlur(pixels, (5, 5), self._blur_px)
            pixels = cv2.addWeighted(pixels, 1 - self._blur, blurred, self._blur, 0)
        start = rng.integers(len(_NOISE) - pixels.size)
        noise = _NOISE[start : start + pixels.size].reshape(pixels.shape)
        pixels = cv2.addWeighted(pixels, 1, noise, self._noise, rng.normal(0, 0.5), dtype=cv2.CV_8U)
        if is_coloured:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_YCrCb2BGR)
        if self._jpeg_quality:
            _, jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, self._jpeg_quality])
            pixels = cv2.imdecode(jpeg, cv2.IMREAD_UNCHANGED)
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if is_coloured else pixels


def mean_and_std(image: np.ndarray, centre: np.ndarray, side: int) -> tuple[float, float]:
    """Return the mean luma of a square, and its standard deviation."""
    left, top = (
        min(max(int(at) - side // 2, 0), last - 1) for at, last in zip(centre, image.shape[1::-1], strict=True)
    )
    mean, std = cv2.meanStdDev(image[top : top + side, left : left + side])
    return mean.item(0), std.item(0)


def _warp(plane: np.ndarray, transform: np.ndarray, shift: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Map a plane's points to `transform @ point + shift`, where a pixel's corner has whole coordinates."""
    reduction = int(0.8 / math.sqrt(abs(np.linalg.det(transform))))
    if reduction > 1:  # sampling alone would alias
        plane = cv2.resize(plane, None, None, 1 / reduction, 1 / reduction, cv2.INTER_AREA)
        transform = transform * reduction
    affine = np.column_stack([transform, shift + transform.sum(axis=1) / 2 - 0.5])
    return cv2.warpAffine(plane, affine, size, borderMode=cv2.BORDER_REPLICATE)
