"""Compose training pairs: a scene now and earlier, with objects from other scenes flown into it."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from starter import clutter, footage, sprites
from starter.chance import log_uniform, pick, pick_shared, random_turn
from starter.footage import Clip
from starter.network import GREY_MEAN, LABELS
from starter.sprites import Sprite

CROP_PX = 160
MAX_OBJECTS = 8
IN_PLACE_CLASS_WEIGHT = 0.15  # an object left in its own scene teaches the scene, not its looks
FILMED_SHARES = {"drone": 0.25, "bird": 0.19, "airplane": 0.11, "helicopter": 0.1}
GENERATED_SHARES = {"drone": 0.18, "bird": 0.11, "airplane": 0.06}
# The footage's drones are nearly all larger than its birds, which would teach that every dot is a bird.
SHRINK_SHARES = {"drone": 0.55, "bird": 0.1, "airplane": 0.25, "helicopter": 0.25}
HOVER_SHARES = {"drone": 0.4, "bird": 0.12, "airplane": 0.25, "helicopter": 0.25}


class Composer:
    """Holds the footage, and makes any number of samples from it."""

    def __init__(self, data: Path, rng: np.random.Generator) -> None:
        kinds = defaultdict(list)
        for clip in footage.load_clips(data / "halmstad/train.json"):
            kinds[clip.thermal, clip.subject].append(clip)
        # Each pool comes with its share of the samples.
        self.scenes = [
            (0.14, footage.load_stills(data / "sky_stills/labels.json")),
            (0.22, [clutter.generate(rng) for _ in range(400)]),
        ]
        self.sprites = {
            thermal: [
                (share, [sprites.generate(label, thermal, rng) for _ in range(1000 if thermal else 2500)])
                for label, share in GENERATED_SHARES.items()
            ]
            for thermal in (False, True)
        }
        for (thermal, subject), group in kinds.items():
            self.scenes.append((0.05 if thermal else 0.11, group))
            cuts = (sprites.cut_out(pick(group, rng), rng) for _ in range(3000))
            self.sprites[thermal].append((FILMED_SHARES[subject], [cut for cut in cuts if cut]))

    def sample(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A pair of grey crops, and rows of centre x, centre y, width, height, class, class weight."""
        clip = pick_shared(self.scenes, rng)
        scene = _crop(clip, rng)
        if rng.random() < 0.2 and not scene.objects:
            scene.pair += clutter.puff(CROP_PX, clip.thermal, rng)
        for _ in range(rng.integers(0, 6)):
            _fly_in(pick_shared(self.sprites[clip.thermal], rng), scene, rng)
        pair, objects = _degrade(scene.pair, clip.thermal, rng), scene.objects
        if rng.random() < 0.1:  # the padding that fills a frame up to the model's size step
            axis, depth, at_start = int(rng.integers(2)), rng.integers(1, 17), rng.random() < 0.5
            start = 0 if at_start else CROP_PX - depth
            np.moveaxis(pair, 2 - axis, 0)[start : start + depth] = GREY_MEAN
            objects = [row for row in objects if not start <= row[axis] < start + depth]
        if scene.is_photo:
            pair[1] = pair[0]
        table = np.zeros((MAX_OBJECTS, 6), np.float32)
        table[: len(objects)] = np.reshape(objects[:MAX_OBJECTS], (-1, 6))
        return pair, table


@dataclass
class Scene:
    pair: np.ndarray
    objects: list[tuple[float, ...]]
    pan: np.ndarray  # where the background was earlier, from where it is now
    is_photo: bool  # or a stream's first frame, which is paired with itself


def _crop(clip: Clip, rng: np.random.Generator) -> Scene:
    now = int(rng.integers(len(clip.frames)))
    earlier = max(0, now - int(rng.integers(1, 5)))
    scale = log_uniform(0.8, 2.2, rng) if clip.thermal else log_uniform(0.5, 1.6, rng)
    size, angle, choice = np.array(clip.frames.shape[:0:-1]), rng.normal(0, 0.06), rng.random()
    centre = rng.uniform(0, size)
    if choice < 0.25 and len(clip.objects[now]):
        centre = rng.choice(clip.objects[now])[:2] + rng.uniform(-70, 70, 2) / scale
    elif choice < 0.65:  # most of the footage is bare sky, so seek out the little clutter that it has
        centre = max(rng.uniform(0, size, (4, 2)), key=lambda point: _texture(clip.frames[now], point, 64)[1])
        angle = rng.choice([angle, rng.uniform(0, math.tau)])
    turn, margin = random_turn(scale, angle, rng), np.minimum(CROP_PX / 2 / scale, size / 2)
    shift = CROP_PX / 2 - turn @ np.clip(centre, margin, size - margin)
    # In the footage only the cameras that follow birds and aircraft pan; here any may.
    pan = rng.normal(0, log_uniform(0.3, 15, rng), 2) * (rng.random() < 0.35)
    pair = [
        cv2.warpAffine(clip.frames[number], np.c_[turn, offset], (CROP_PX, CROP_PX), borderMode=cv2.BORDER_REPLICATE)
        for number, offset in ((now, shift), (earlier, shift + pan))
    ]
    objects = [
        (*(turn @ (x, y) + shift), width * scale, height * scale, label, IN_PLACE_CLASS_WEIGHT)
        for x, y, width, height, label in clip.objects[now]
    ]
    near = [row for row in objects if max(abs(row[0] - CROP_PX / 2), abs(row[1] - CROP_PX / 2)) < CROP_PX / 2 + 16]
    return Scene(np.array(pair, np.float32), near, pan, is_photo=rng.random() < 0.08)


def _texture(image: np.ndarray, centre: Iterable[float], side: int) -> tuple[float, float]:
    """The mean level round a point, and its spread."""
    mean, spread = cv2.meanStdDev(cv2.getRectSubPix(image, (side, side), tuple(map(round, centre))))
    return mean.item(), spread.item()


def _fly_in(sprite: Sprite, scene: Scene, rng: np.random.Generator) -> None:
    label = LABELS[sprite.label]
    if rng.random() < SHRINK_SHARES[label]:
        sprite = sprite.shrunk(log_uniform(0.15, 0.6, rng))
    scale = log_uniform(0.75, 1.4, rng) if rng.random() < 0.92 else log_uniform(1.4, 2.2, rng)
    width, height = sprite.box[0] * scale, sprite.box[1] * scale
    if max(width, height) > 1.2 * CROP_PX:
        return
    margin = np.array([width, height]) / 4
    centre = rng.uniform(margin, CROP_PX - margin)
    if _is_taken(centre[0], centre[1], width, height, scene.objects):
        return
    gain = log_uniform(0.5, 1.6, rng) * (-1 if rng.random() < sprite.repaint_share else 1)
    travel = rng.normal(0, 0.3 if rng.random() < HOVER_SHARES[label] else log_uniform(0.7, 30, rng), 2)
    if rng.random() < 0.6:  # otherwise the camera follows it
        travel -= scene.pan
    # What does not move against its background can be told from clutter only in open sky.
    moves = math.hypot(*(travel + scene.pan)) > 3 and not scene.is_photo
    sky, near = _texture(scene.pair[0], centre, 21)
    contrast = np.abs((sprite.planes[..., 0] * gain).clip(-sky, 255 - sky)).max()
    if contrast < 7 + (3 * near if moves else 7 * _texture(scene.pair[0], centre, int(width) + 24)[1]):
        return
    turn = random_turn(scale, rng.normal(0, 0.15), rng)
    for moment, place in enumerate([centre, centre - travel]):
        _paste(sprite.planes[..., moment::2], turn, place, scene.pair[moment], sky, gain)
    scene.objects.append((*centre, width, height, sprite.label, 1.0))


def _is_taken(x: float, y: float, width: float, height: float, objects: Iterable[tuple[float, ...]]) -> bool:
    return any(abs(x - o[0]) < 0.4 * (width + o[2]) and abs(y - o[1]) < 0.4 * (height + o[3]) for o in objects)


def _paste(
    planes: np.ndarray, turn: np.ndarray, centre: np.ndarray, scene: np.ndarray, sky: float, gain: float
) -> None:
    half = (np.array(planes.shape[1::-1]) - 1) / 2
    reach = np.abs(turn) @ half + 2
    (left, top), (right, bottom) = np.clip([centre - reach, centre + reach], 0, CROP_PX).astype(int).tolist()
    if left == right or top == bottom:
        return
    placement = np.c_[turn, centre - (left, top) - turn @ half]
    placed = cv2.warpAffine(planes, placement, (right - left, bottom - top), flags=cv2.INTER_CUBIC)
    window = scene[top:bottom, left:right]
    window += placed[..., 1] * (sky - window) + placed[..., 0] * gain


def _degrade(pair: np.ndarray, thermal: bool, rng: np.random.Generator) -> np.ndarray:
    """Apply one random camera to both crops: lens, exposure, sensor and codec."""
    sheet = pair.reshape(-1, CROP_PX)
    if rng.random() < 0.4:  # below zero this sharpens
        sheet += rng.uniform(-1, 0.8) * (cv2.GaussianBlur(sheet, (5, 5), 1.0) - sheet)
    gain = log_uniform(0.65, 1.5, rng) * (-1 if thermal and rng.random() < 0.1 else 1)  # black-hot
    mean = float(pair[0, ::8, ::8].mean())
    pair *= gain
    pair += np.clip(mean + rng.normal(0, 22), 25, 225) - mean * gain
    pair[1] += rng.normal(0, 1.5)
    if rng.random() < 0.5:
        sheet += cv2.randn(np.empty_like(sheet), 0, log_uniform(0.4, 4, rng))
    if rng.random() < 0.1:  # dead and hot pixels
        ys, xs = rng.integers(0, CROP_PX, (2, 3))
        pair[:, ys, xs] = rng.integers(0, 256, 3)
    pixels = (sheet.clip(0, 255) + 0.5).astype(np.uint8)
    if rng.random() < 0.4:
        packed = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 96))])[1]
        pixels = cv2.imdecode(packed, cv2.IMREAD_GRAYSCALE)
    return pixels.reshape(pair.shape)
