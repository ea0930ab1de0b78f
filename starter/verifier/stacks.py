"""Generate the appearance classifier's stacks of crops. The scene and the camera must not reveal the class."""

import math
from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np
import torch

from drone_edge.plugins.track_crops import CROP_PX
from drone_edge.verification.classes import VERIFIER_CLASSES
from drone_edge.verification.sampler import CROPS
from starter.randomness import log_uniform, pick, pick_index, random_transform
from starter.verifier.sprites import SpriteStack
from starter.verifier.tracks import (
    AIRPLANE,
    BIRD,
    CLUTTER,
    HELICOPTER,
    PATCH_PX,
    PATCH_VIEWS,
    PATCH_ZOOM,
    RecordedTrack,
)

# These tuples are indexed by class id.
CLASS_FRACTIONS = (0.31, 0.2, 0.14, 0.1, 0.25)
SPRITE_FRACTIONS = (0.42, 0.3, 0.3, 0.3, 0.1)
# The footage's drones are nearly all larger than its birds, which would teach that every dot is a bird.
SHRINK_FRACTIONS = (0.55, 0.12, 0.3, 0.35)
# One rigid dot looks like any other. The footage has no drone so far away, so all rigid classes use the far aircraft.
DOT_FRACTIONS = (0.17, 0, 0.3, 0.2, 0)

MAX_DOT_PX = 3.6
IN_PLACE_FRACTION = 0.25  # of recorded objects that keep their own background
_CROP_INDICES = np.arange(CROPS)
_CROP_CENTRE = (CROP_PX - 1) / 2
_HORIZON_GRADIENT = np.linspace(-1, 1, CROP_PX, dtype=np.float32)[:, None]


class CropStackGenerator:
    """Generates any number of labelled stacks, each of `CROPS` successive crops of one object.

    Throughout, `offsets` holds the object's offset from each crop's centre, in pixels. A helper may overwrite it.
    """

    def __init__(
        self,
        tracks: Sequence[RecordedTrack],
        sprites_by_class: Sequence[Sequence[SpriteStack]],
        backgrounds: Sequence[np.ndarray],
        hard_negatives: Sequence[np.ndarray],
    ) -> None:
        self._sprites_by_class = sprites_by_class
        self._backgrounds = backgrounds
        self._hard_negatives = hard_negatives
        # Each sample is a track and an index into it. The key is the class id, and whether the video is thermal.
        self._samples: dict[tuple[int, bool], list[tuple[RecordedTrack, int]]] = defaultdict(list)
        for track in tracks:
            for class_id in range(len(VERIFIER_CLASSES)):
                # A mast that is detected in every frame is still only one example.
                indices = np.flatnonzero(track.class_ids == class_id)[: 8 if class_id == CLUTTER else None]
                self._samples[class_id, track.is_thermal] += [(track, index) for index in indices.tolist()]
        self._dots = [
            (track, index)
            for class_id in (AIRPLANE, HELICOPTER)
            for is_thermal in (False, True)
            for track, index in self._samples[class_id, is_thermal]
            if track.spans_px[index] < MAX_DOT_PX
        ]

    def generate(self, rng: np.random.Generator) -> tuple[np.ndarray, bool, int]:
        """Return a stack, whether it is known to be by daylight, and its class id."""
        class_id = pick_index(CLASS_FRACTIONS, rng)
        # How much the crop enlarges the camera's pixels. Beyond 4/3 it stands for a soft lens or upscaled video.
        zoom = pick([1, rng.uniform(1, 1.34), rng.uniform(1, 1.34), log_uniform(1, 2.5, rng)], rng)
        offsets = rng.uniform(-0.5, 0.5, (CROPS, 2))
        is_thermal = rng.random() < 0.5
        samples = self._samples[class_id, is_thermal]
        if class_id == CLUTTER and rng.random() < 0.65:
            stack = self._from_hard_negative(offsets, rng)
        elif rng.random() < DOT_FRACTIONS[class_id]:
            stack = self._from_track(*pick(self._dots, rng), offsets, rng)
        elif rng.random() < SPRITE_FRACTIONS[class_id] or not samples:
            sprite = pick(self._sprites_by_class[class_id], rng)
            is_thermal = sprite.is_thermal
            if class_id != BIRD and rng.random() < 0.15:
                offsets[:] = offsets[0]
            scale = log_uniform(9 if class_id == CLUTTER else 3, 40 / zoom, rng) / PATCH_PX
            blur_px = rng.uniform(0.35, 0.75) + 0.2 * is_thermal
            stack = self._add_background(_warp(sprite.contrast, scale, blur_px, offsets, rng), is_thermal, rng)
        else:
            stack = self._from_track(*pick(samples, rng), offsets, rng)
        stack = _recrop(_degrade(stack, rng), zoom, offsets, rng)
        if rng.random() < 0.08:  # a new track, whose first crop is repeated
            stack = stack[np.maximum(_CROP_INDICES, rng.integers(1, CROPS))]
        is_daylit = not is_thermal and rng.random() < 0.8
        return stack, is_daylit, class_id

    def _from_track(
        self, track: RecordedTrack, index: int, offsets: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return a stack of the samples up to `index`, on their own background or on another."""
        class_id = track.class_ids[index]
        step = pick([1, 1, 1, 1, 2, 3], rng)
        last = max(index, min(step * (CROPS - 1), len(track.class_ids) - 1))
        chosen = np.maximum(last - step * _CROP_INDICES[::-1], 0)
        if class_id != BIRD and rng.random() < 0.25:  # a perfect hover, or only clutter would ever be still
            chosen[:] = index
            offsets[:] = offsets[0]
        view_px = track.views_px[index]
        scale = min(view_px * PATCH_VIEWS / PATCH_PX, 1 / PATCH_ZOOM) * log_uniform(0.85, 1.2, rng)
        if view_px > 45 and rng.random() < 0.3:  # a tight box
            scale *= rng.uniform(1, 1.5)
        if class_id == CLUTTER or rng.random() < IN_PLACE_FRACTION or not track.foregrounds.is_valid[chosen].all():
            return _warp(track.patches[chosen], scale, 0, offsets, rng)
        span_px = track.spans_px[index] * scale * PATCH_PX / PATCH_VIEWS / view_px
        shrink = log_uniform(min(2 / span_px, 0.8), 0.9, rng) if rng.random() < SHRINK_FRACTIONS[class_id] else 1
        blur_px = rng.uniform(0.45, 0.85) * math.sqrt(1 - shrink**2)
        contrast = _warp(track.foregrounds.contrast[chosen], scale * shrink, blur_px, offsets, rng)
        return self._add_background(contrast, track.is_thermal, rng)

    def _from_hard_negative(self, offsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if rng.random() < 0.04:  # dead pixels
            stack = self._random_background(rng)
            side = rng.integers(1, 3)
            stack[:, 16 : 16 + side, 16 : 16 + side] += rng.choice([-1, 1]) * rng.uniform(30, 200)
            offsets[:] = side / 2
            return stack
        if rng.random() < 0.6:
            offsets[:] = offsets[0]
        patches = np.broadcast_to(pick(self._hard_negatives, rng), (CROPS, PATCH_PX, PATCH_PX))
        sway = 0.1 * (rng.random() < 0.3)
        return _warp(patches, log_uniform(0.75, 1.4, rng) / PATCH_ZOOM, 0, offsets, rng, sway)

    def _random_background(self, rng: np.random.Generator) -> np.ndarray:
        """Return crops of a background that slides by, as it does behind a moving object."""
        background = pick(self._backgrounds, rng)
        velocity = rng.normal(0, log_uniform(0.3, 12, rng), 2) * (rng.random() < 0.7)
        centres = rng.uniform(16, np.array(background.shape[::-1]) - 16) + _CROP_INDICES[:, None] * velocity
        size = (CROP_PX, CROP_PX)
        return np.array(
            [cv2.getRectSubPix(background, size, centre, patchType=cv2.CV_32F) for centre in centres.tolist()]
        )

    def _add_background(self, contrast: np.ndarray, is_thermal: bool, rng: np.random.Generator) -> np.ndarray:
        """Turn an object's contrast into grey levels, against plain sky or a random background."""
        contrast /= np.abs(contrast).max() + 1e-6
        if is_thermal:
            peak = log_uniform(15, 450, rng)  # a thermal camera often saturates
            sky = rng.uniform(30, 140)
        else:
            peak = log_uniform(7, 140, rng)
            sky = 128
        if rng.random() < 0.35:
            return sky + peak * contrast
        opacity = np.minimum(3 * np.abs(contrast), 1)
        background = self._random_background(rng)
        background -= background.mean()
        # The smaller an object is, the plainer its background must be for a detector to find it.
        max_std = min(peak, 150) * min(0.07 + 3 * opacity.mean(), 0.45) * rng.uniform(0.3, 1)
        background *= min(1, max_std / (background[:, 8:-8, 8:-8].std() + 1e-6)) * (1 - opacity)
        gradient = _HORIZON_GRADIENT * (rng.normal(0, min(peak, 60)) * (rng.random() < 0.3))
        return sky + peak * contrast + background + gradient


def _warp(
    patches: np.ndarray, scale: float, blur_px: float, offsets: np.ndarray, rng: np.random.Generator, sway: float = 0.0
) -> np.ndarray:
    """Blur, scale, rotate and shift patches into crops. `sway` distorts each crop a little more than the last."""
    stacked = patches.astype(np.float32).reshape(-1, PATCH_PX)
    if scale < 0.25:  # in two steps, as a wide blur is slow
        stacked = cv2.resize(stacked, None, None, 0.25, 0.25, cv2.INTER_AREA)
        scale *= 4
    if blur_px:
        stacked = cv2.GaussianBlur(stacked, (0, 0), blur_px / scale, borderType=cv2.BORDER_CONSTANT)
    side = stacked.shape[1]
    transform = random_transform(scale, rng.normal(0, 0.1), rng) * rng.uniform(0.9, 1.1, 2)
    border = cv2.BORDER_CONSTANT if blur_px else cv2.BORDER_REPLICATE
    crops = []
    for patch, offset in zip(stacked.reshape(CROPS, side, side), offsets, strict=True):
        if sway:
            transform = transform + rng.normal(0, sway * scale, (2, 2))
        affine = np.column_stack([transform, _CROP_CENTRE + offset - transform.sum(axis=1) * (side - 1) / 2])
        crops.append(cv2.warpAffine(patch, affine, (CROP_PX, CROP_PX), borderMode=border))
    return np.array(crops)


def _degrade(stack: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply one random camera: sharpening, sensor noise and JPEG compression."""
    stacked = stack.astype(np.float32).reshape(-1, CROP_PX)
    if rng.random() < 0.5:
        stacked += rng.uniform(-1.3, 0.5) * (cv2.GaussianBlur(stacked, (5, 5), 1.1) - stacked)
    if rng.random() < 0.65:
        level_range = min(float(stacked.max() - stacked.min()), 200)
        noise = cv2.randn(np.empty_like(stacked), 0, level_range * log_uniform(0.004, 0.1, rng))
        stacked += cv2.GaussianBlur(noise, (3, 3), rng.uniform(0.3, 1))
    pixels = (stacked.clip(0, 255) + 0.5).astype(np.uint8)
    if rng.random() < 0.4:
        _, jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 96))])
        pixels = cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)
    return pixels.reshape(stack.shape)


def _recrop(stack: np.ndarray, zoom: float, offsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Centre each crop on the object again, with the small error that `find_blob` makes."""
    error_px = log_uniform(0.03, 0.3, rng) if rng.random() < 0.8 else log_uniform(0.3, 1.5, rng)
    centres = _CROP_CENTRE + offsets + rng.normal(0, error_px, (CROPS, 2)) + rng.normal(0, 2 * error_px, 2)
    crops = []
    for crop, (x, y) in zip(stack, (_CROP_CENTRE - zoom * centres).tolist(), strict=True):
        affine = np.array([(zoom, 0, x), (0, zoom, y)])
        crops.append(cv2.warpAffine(crop, affine, (CROP_PX, CROP_PX), borderMode=cv2.BORDER_REPLICATE))
    return np.array(crops)


def augment(stacks: torch.Tensor, daylight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """At random, mirror a batch and reverse it in time. Invert some of its stacks, as a black-hot camera does."""
    signs = torch.where(torch.rand(len(stacks)) < 0.15 - 0.1 * daylight, -1, 1)
    flipped_axes = [axis for axis in (1, 3) if torch.rand(()) < 0.5]
    return signs[:, None, None, None] * stacks.flip(flipped_axes), daylight
