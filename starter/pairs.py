"""Generate the detector's training examples: two frames of a scene, with objects from other scenes pasted in."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from starter import clutter, footage, sprites
from starter.footage import GreyClip
from starter.network import GREY_MEAN, LABELS
from starter.randomness import log_uniform, pick, pick_from_pools, random_transform
from starter.sprites import Sprite

CROP_PX = 160
MAX_OBJECTS = 8
IN_PLACE_CLASS_WEIGHT = 0.15  # an object left in its own scene teaches the scene, not the object's appearance
RECORDED_WEIGHTS = {"drone": 0.25, "bird": 0.19, "airplane": 0.11, "helicopter": 0.1}
GENERATED_WEIGHTS = {"drone": 0.18, "bird": 0.11, "airplane": 0.06}
# The footage's drones are nearly all larger than its birds, which would teach that every dot is a bird.
SHRINK_FRACTIONS = {"drone": 0.55, "bird": 0.1, "airplane": 0.25, "helicopter": 0.25}
HOVER_FRACTIONS = {"drone": 0.4, "bird": 0.12, "airplane": 0.25, "helicopter": 0.25}


class PairGenerator:
    """Holds the footage in memory, and generates any number of training examples from it."""

    def __init__(self, data: Path, rng: np.random.Generator) -> None:
        groups = defaultdict(list)
        for clip in footage.load_clips(data / "halmstad/train.json"):
            groups[clip.is_thermal, clip.subject].append(clip)
        # Each pool is a weight and its items.
        self._background_pools = [
            (0.14, footage.load_stills(data / "sky_stills/labels.json")),
            (0.22, [clutter.generate(rng) for _ in range(400)]),
        ]
        self._sprite_pools = {
            is_thermal: [
                (weight, [sprites.generate(label, is_thermal, rng) for _ in range(1000 if is_thermal else 2500)])
                for label, weight in GENERATED_WEIGHTS.items()
            ]
            for is_thermal in (False, True)
        }
        for (is_thermal, subject), clips in groups.items():
            self._background_pools.append((0.05 if is_thermal else 0.11, clips))
            cut_outs = (sprites.cut_out(pick(clips, rng), rng) for _ in range(3000))
            self._sprite_pools[is_thermal].append((RECORDED_WEIGHTS[subject], [cut for cut in cut_outs if cut]))

    def generate(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return two grey crops, current and earlier, and the objects in the current one.

        Each object is a row of centre x, centre y, width, height, class id and class weight. Unused rows are zero.
        """
        clip = pick_from_pools(self._background_pools, rng)
        pair = _random_crop(clip, rng)
        if rng.random() < 0.2 and not pair.objects:
            pair.images += clutter.small_cloud(CROP_PX, clip.is_thermal, rng)
        for _ in range(rng.integers(0, 6)):
            _add_object(pick_from_pools(self._sprite_pools[clip.is_thermal], rng), pair, rng)
        pair.images = _degrade(pair.images, clip.is_thermal, rng)
        if rng.random() < 0.1:
            _pad_one_edge(pair, rng)
        if pair.is_photo:
            pair.images[1] = pair.images[0]
        table = np.zeros((MAX_OBJECTS, 6), np.float32)
        table[: len(pair.objects)] = np.reshape(pair.objects[:MAX_OBJECTS], (-1, 6))
        return pair.images, table


@dataclass
class _FramePair:
    images: np.ndarray  # the current crop, then the earlier one
    objects: list[tuple[float, ...]]
    pan: np.ndarray  # where the background was earlier, from where it is now
    is_photo: bool  # or a stream's first frame, which is paired with itself


def _random_crop(clip: GreyClip, rng: np.random.Generator) -> _FramePair:
    """Crop two nearby frames of a clip, with a random scale, rotation and camera pan."""
    now = int(rng.integers(len(clip.frames)))
    earlier = max(0, now - int(rng.integers(1, 5)))
    scale = log_uniform(0.8, 2.2, rng) if clip.is_thermal else log_uniform(0.5, 1.6, rng)
    size = np.array(clip.frames.shape[:0:-1])
    angle = rng.normal(0, 0.06)
    choice = rng.random()
    centre = rng.uniform(0, size)
    if choice < 0.25 and len(clip.objects[now]):
        centre = rng.choice(clip.objects[now])[:2] + rng.uniform(-70, 70, 2) / scale
    elif choice < 0.65:  # most of the footage is bare sky, so look for the little clutter that it has
        centre = max(rng.uniform(0, size, (4, 2)), key=lambda point: _mean_and_std(clip.frames[now], point, 64)[1])
        angle = rng.choice([angle, rng.uniform(0, math.tau)])
    transform = random_transform(scale, angle, rng)
    margin = np.minimum(CROP_PX / 2 / scale, size / 2)
    shift = CROP_PX / 2 - transform @ np.clip(centre, margin, size - margin)
    # In the footage only the cameras that follow birds and aircraft pan. Here any camera may.
    pan = rng.normal(0, log_uniform(0.3, 15, rng), 2) * (rng.random() < 0.35)
    crop_size = (CROP_PX, CROP_PX)
    images = [
        cv2.warpAffine(clip.frames[index], np.c_[transform, offset], crop_size, borderMode=cv2.BORDER_REPLICATE)
        for index, offset in ((now, shift), (earlier, shift + pan))
    ]
    objects = [
        (*(transform @ (x, y) + shift), width * scale, height * scale, class_id, IN_PLACE_CLASS_WEIGHT)
        for x, y, width, height, class_id in clip.objects[now]
    ]
    near = [row for row in objects if max(abs(row[0] - CROP_PX / 2), abs(row[1] - CROP_PX / 2)) < CROP_PX / 2 + 16]
    return _FramePair(np.array(images, np.float32), near, pan, is_photo=rng.random() < 0.08)


def _mean_and_std(image: np.ndarray, centre: Iterable[float], side: int) -> tuple[float, float]:
    """Return the mean grey level of a square, and its standard deviation."""
    mean, std = cv2.meanStdDev(cv2.getRectSubPix(image, (side, side), tuple(map(round, centre))))
    return mean.item(), std.item()


def _add_object(sprite: Sprite, pair: _FramePair, rng: np.random.Generator) -> None:
    """Paste a sprite into both images, unless it is too large, overlaps another object or would not be visible."""
    label = LABELS[sprite.class_id]
    if rng.random() < SHRINK_FRACTIONS[label]:
        sprite = sprite.shrunk(log_uniform(0.15, 0.6, rng))
    scale = log_uniform(0.75, 1.4, rng) if rng.random() < 0.92 else log_uniform(1.4, 2.2, rng)
    width, height = (side * scale for side in sprite.box_size)
    if max(width, height) > 1.2 * CROP_PX:
        return
    margin = np.array([width, height]) / 4
    centre = rng.uniform(margin, CROP_PX - margin)
    if _overlaps(centre[0], centre[1], width, height, pair.objects):
        return
    gain = log_uniform(0.5, 1.6, rng) * (-1 if rng.random() < sprite.invert_fraction else 1)
    is_hovering = rng.random() < HOVER_FRACTIONS[label]
    displacement = rng.normal(0, 0.3 if is_hovering else log_uniform(0.7, 30, rng), 2)
    if rng.random() < 0.6:  # otherwise the camera follows it
        displacement -= pair.pan
    # An object that does not move against its background can be told from clutter only in open sky.
    is_moving = math.hypot(*(displacement + pair.pan)) > 3 and not pair.is_photo
    sky, local_std = _mean_and_std(pair.images[0], centre, 21)
    contrast = np.abs((sprite.planes[..., 0] * gain).clip(-sky, 255 - sky)).max()
    clutter_contrast = 3 * local_std if is_moving else 7 * _mean_and_std(pair.images[0], centre, int(width) + 24)[1]
    if contrast < 7 + clutter_contrast:
        return
    transform = random_transform(scale, rng.normal(0, 0.15), rng)
    for index, position in enumerate([centre, centre - displacement]):
        _paste(sprite.planes[..., index::2], transform, position, pair.images[index], sky, gain)
    pair.objects.append((*centre, width, height, sprite.class_id, 1.0))


def _overlaps(x: float, y: float, width: float, height: float, objects: Iterable[tuple[float, ...]]) -> bool:
    return any(
        abs(x - other_x) < 0.4 * (width + other_width) and abs(y - other_y) < 0.4 * (height + other_height)
        for other_x, other_y, other_width, other_height, *_ in objects
    )


def _paste(
    planes: np.ndarray, transform: np.ndarray, centre: np.ndarray, image: np.ndarray, sky: float, gain: float
) -> None:
    """Blend a plane of contrast and a plane of opacity into the image."""
    half_size = (np.array(planes.shape[1::-1]) - 1) / 2
    extent = np.abs(transform) @ half_size + 2
    (left, top), (right, bottom) = np.clip([centre - extent, centre + extent], 0, CROP_PX).astype(int).tolist()
    if left == right or top == bottom:
        return
    affine = np.c_[transform, centre - (left, top) - transform @ half_size]
    warped = cv2.warpAffine(planes, affine, (right - left, bottom - top), flags=cv2.INTER_CUBIC)
    contrast, opacity = np.moveaxis(warped, 2, 0)
    window = image[top:bottom, left:right]
    window += opacity * (sky - window) + contrast * gain


def _degrade(images: np.ndarray, is_thermal: bool, rng: np.random.Generator) -> np.ndarray:
    """Apply one random camera to both crops: blur, exposure, sensor noise and JPEG compression."""
    stacked = images.reshape(-1, CROP_PX)  # a view, with one crop above the other
    if rng.random() < 0.4:  # below zero this sharpens
        stacked += rng.uniform(-1, 0.8) * (cv2.GaussianBlur(stacked, (5, 5), 1.0) - stacked)
    gain = log_uniform(0.65, 1.5, rng) * (-1 if is_thermal and rng.random() < 0.1 else 1)  # black-hot
    mean = float(images[0, ::8, ::8].mean())
    images *= gain
    images += np.clip(mean + rng.normal(0, 22), 25, 225) - mean * gain
    images[1] += rng.normal(0, 1.5)
    if rng.random() < 0.5:
        stacked += cv2.randn(np.empty_like(stacked), 0, log_uniform(0.4, 4, rng))
    if rng.random() < 0.1:  # dead and hot pixels
        ys, xs = rng.integers(0, CROP_PX, (2, 3))
        images[:, ys, xs] = rng.integers(0, 256, 3)
    pixels = (stacked.clip(0, 255) + 0.5).astype(np.uint8)
    if rng.random() < 0.4:
        _, jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 96))])
        pixels = cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)
    return pixels.reshape(images.shape)


def _pad_one_edge(pair: _FramePair, rng: np.random.Generator) -> None:
    """Cover one edge with the padding that fills a frame up to the model's size step."""
    axis = int(rng.integers(2))
    depth = rng.integers(1, 17)
    start = 0 if rng.random() < 0.5 else CROP_PX - depth
    np.moveaxis(pair.images, 2 - axis, 0)[start : start + depth] = GREY_MEAN
    pair.objects = [row for row in pair.objects if not start <= row[axis] < start + depth]
