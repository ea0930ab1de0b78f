"""Cut sprites out of footage. A sprite is an object without its background."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from drone_edge.starter.classes import CLUTTER
from drone_edge.starter.footage import Footage
from drone_edge.starter.synthesis.randomness import log_uniform
from drone_edge.verification.sampler import CROPS

POSES = CROPS
MAX_SPAN_PX = 110
_BORDER_PX = 3
_MIN_PEAK_LEVELS = 8


@dataclass(frozen=True)
class Sprite:
    """One object in up to `POSES` successive poses. Each has a plane of contrast to the sky, and one of opacity."""

    poses: Sequence[np.ndarray]  # the highest contrast is 1 or -1
    size: tuple[float, float]  # the object's own width and height
    class_id: int

    @classmethod
    def from_poses(cls, poses: Sequence[np.ndarray], class_id: int) -> "Sprite":
        """Measure the object, scale its contrast, and trim the space round it."""
        peak = _peak_contrast(poses) + 1e-6
        opacity = np.maximum.reduce([pose[..., 1] for pose in poses])
        x, y, width, height = cv2.boundingRect((opacity > 0.3 * opacity.max()).astype(np.uint8))
        side = (int(1.3 * width) + 2 * _BORDER_PX, int(1.3 * height) + 2 * _BORDER_PX)
        shift = np.array([(1, 0, (side[0] - width) // 2 - x), (0, 1, (side[1] - height) // 2 - y)], np.float32)
        trimmed = [cv2.warpAffine(pose, shift, side) * np.array([1 / peak, 1], np.float32) for pose in poses]
        return cls(trimmed, (max(width, 1), max(height, 1)), class_id)

    @property
    def span_px(self) -> float:
        return max(self.size)

    def pose(self, index: int) -> np.ndarray:
        """Return any pose of a long flight, which runs through the poses forwards and then backwards."""
        last = len(self.poses) - 1
        return self.poses[abs((index + last) % (2 * last) - last) if last else 0]

    def resized(self, span_px: float, blur_px: float) -> "Sprite":
        """Return the same object as a lens shows it from further away."""
        scale = span_px / self.span_px
        size = tuple(max(round(side * scale), 1) for side in self.poses[0].shape[1::-1])
        poses = []
        for pose in self.poses:
            small = cv2.resize(pose, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
            padded = cv2.copyMakeBorder(small, 2, 2, 2, 2, cv2.BORDER_CONSTANT)
            poses.append(cv2.GaussianBlur(padded, (5, 5), blur_px))
        peak = _peak_contrast(poses) + 1e-6
        poses = [pose * np.array([1 / peak, 1], np.float32) for pose in poses]
        return replace(self, poses=poses, size=(self.size[0] * scale, self.size[1] * scale))

    def recorded(self, rng: np.random.Generator) -> "Sprite":
        """Return the object as a video shows it: blurred by a digital zoom, sharpened and compressed.

        A sprite that was cut from footage has these flaws. A drawn one without them would reveal its class.
        """
        blur_px = 0.1 + self.span_px * rng.uniform(0, 0.04)
        sharpening = rng.uniform(0, 1.2)
        peak_levels = log_uniform(25, 110, rng)
        options = cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 90))
        poses = []
        for pose in self.poses:
            contrast, opacity = cv2.split(cv2.GaussianBlur(pose, (0, 0), blur_px))
            contrast += sharpening * (contrast - cv2.GaussianBlur(contrast, (0, 0), 1 + blur_px))
            shift = int(rng.integers(8))  # the object moves across the encoder's blocks
            levels = np.pad(128 + peak_levels * contrast, (shift, 0), constant_values=128)
            _, jpeg = cv2.imencode(".jpg", levels.round().clip(0, 255).astype(np.uint8), options)
            decoded = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_UNCHANGED), np.float32)[shift:, shift:] - 128
            is_near = cv2.dilate((opacity > 0.1 * opacity.max()).astype(np.float32), np.ones((5, 5)))
            poses.append(np.dstack([decoded * is_near, opacity]))
        peak = _peak_contrast(poses)
        if peak < _MIN_PEAK_LEVELS:
            return self
        return replace(self, poses=[pose * np.array([1 / peak, 1], np.float32) for pose in poses])


def cut_out(footage: Footage, rng: np.random.Generator) -> Sprite | None:
    """Cut out a random labelled object. Return None if it is not against plain sky."""
    first = int(rng.integers(max(len(footage.luma) - POSES, 0) + 1))
    if not len(footage.objects[first]):
        return None
    label = rng.choice(footage.objects[first])
    size = (int(label[2] * 1.15) + 8, int(label[3] * 1.15) + 8)
    poses = []
    for luma, objects in zip(footage.luma[first : first + POSES], footage.objects[first:], strict=False):
        if not len(objects):
            return None
        nearest = objects[np.linalg.norm(objects[:, :2] - label[:2], axis=1).argmin()]
        contrast = _centred_contrast(luma, nearest[:2], size)
        if contrast is None or nearest[4] != label[4]:
            return None
        label = nearest
        poses.append(np.dstack([contrast, np.minimum(2.5 * np.abs(contrast) / np.abs(contrast).max(), 1)]))
    sprite = Sprite.from_poses(poses, int(label[4]))
    return sprite.resized(MAX_SPAN_PX, 0.3) if sprite.span_px > MAX_SPAN_PX else sprite


def cut_scrap(footage: Footage, rng: np.random.Generator) -> Sprite | None:
    """Cut out a random piece of background. Without these, a network could learn that whatever is pasted flies."""
    index = int(rng.integers(len(footage.luma)))
    side = round(log_uniform(12, 70, rng))
    centre = rng.uniform(0, footage.size)
    objects = footage.objects[index]
    if (np.abs(objects[:, :2] - centre) < (objects[:, 2:4] + side) / 2).all(axis=1).any():
        return None
    patch = cv2.getRectSubPix(footage.luma[index], (side, side), centre.tolist(), patchType=cv2.CV_32F)
    if patch.std() < 12:
        return None
    opacity = np.zeros((side, side), np.float32)
    corners = rng.uniform(0.1 * side, 0.9 * side, (8, 2)).astype(np.int32)
    cv2.fillConvexPoly(opacity, cv2.convexHull(corners), 1)
    opacity = cv2.GaussianBlur(opacity, (0, 0), 0.7)
    contrast = (patch - patch.mean() + rng.normal(0, patch.std())) * opacity
    return Sprite.from_poses([np.dstack([contrast, opacity]).astype(np.float32)], CLUTTER)


def _peak_contrast(poses: Sequence[np.ndarray]) -> float:
    return max(float(np.abs(pose[..., 0]).max()) for pose in poses)


def _centred_contrast(frame: np.ndarray, centre: np.ndarray, size: tuple[int, int]) -> np.ndarray | None:
    patch = cv2.getRectSubPix(frame, size, centre.round().tolist(), patchType=cv2.CV_32F)
    contrast = _subtract_background(patch)
    if contrast is None:
        return None
    # Labels jitter round the object, which would look like motion.
    moments = cv2.moments(np.abs(contrast))
    if moments["m00"] < 8:
        return None
    centroid = (round(moments["m10"] / moments["m00"]), round(moments["m01"] / moments["m00"]))
    return cv2.getRectSubPix(contrast, size, centroid)


def _subtract_background(patch: np.ndarray) -> np.ndarray | None:
    """Return an object's contrast against the sky, or None if the sky round it is not plain.

    The sky is taken to be the plane that best fits the patch's border.
    """
    ys, xs = np.meshgrid(*map(np.arange, patch.shape), indexing="ij")
    edge_distance = np.minimum(np.minimum(xs, xs[:, ::-1]), np.minimum(ys, ys[::-1]))
    is_border = edge_distance < _BORDER_PX
    basis = np.dstack([xs, ys, np.ones_like(xs)])
    sky = basis @ np.linalg.lstsq(basis[is_border], patch[is_border], rcond=None)[0]
    contrast = patch - sky
    noise = contrast[is_border].std()
    peak = np.abs(contrast).max()
    # A large object needs a plainer sky, since more of the sky lies between its parts.
    if peak < max(_MIN_PEAK_LEVELS, (7 + math.sqrt(patch.size) / 8) * noise):
        return None
    # Keep only the object and the pixels next to it, so that the sky's own noise is not copied.
    foreground = (np.abs(contrast) > max(3.5 * noise, 0.12 * peak)).astype(np.float32)
    mask = cv2.GaussianBlur(cv2.dilate(foreground, np.ones((5, 5))), (0, 0), 1.0)
    return (contrast * mask * np.minimum(edge_distance / _BORDER_PX, 1)).astype(np.float32)
