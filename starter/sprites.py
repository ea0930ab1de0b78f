"""Objects without their background, so that the scene cannot give their class away."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from drone_edge.synthetic import shapes
from starter.footage import Clip
from starter.network import LABELS

_LOOSE_PX = 15  # by how much the footage's labels exceed their objects
# By daylight, drones and aircraft are often white, while a far bird is nearly always a silhouette.
_PALE_SHARES = {"drone": 0.45, "bird": 0.1, "airplane": 0.2, "helicopter": 0.1}


@dataclass(frozen=True)
class Sprite:
    """Four planes: contrast against the sky now and earlier, then opacity now and earlier."""

    planes: np.ndarray
    box: tuple[float, float]
    label: int
    repaint_share: float = 0.0  # how often to swap its light and dark

    def shrunk(self, scale: float) -> "Sprite":
        planes = cv2.resize(np.pad(self.planes, ((4, 4), (4, 4), (0, 0))), None, None, scale, scale, cv2.INTER_AREA)
        # A far object that is seen at all stands out; averaging with the sky would fade most of these away.
        planes[..., :2] /= math.sqrt(scale)
        width, height = (side * scale + _LOOSE_PX * (1 - scale) for side in self.box)
        return replace(self, planes=planes, box=(width, height))


def cut_out(clip: Clip, rng: np.random.Generator) -> Sprite | None:
    """Lift a random object out of a clip, or give None if it is not against plain sky."""
    now = int(rng.integers(4, len(clip.frames)))
    earlier = now - int(rng.integers(1, 5))
    if not len(clip.objects[now]) or not len(clip.objects[earlier]):
        return None
    x, y, width, height, label = rng.choice(clip.objects[now])
    before = min(clip.objects[earlier], key=lambda row: math.dist(row[:2], (x, y)))
    size = (int(width * 1.2) + 6, int(height * 1.2) + 6)
    contrasts = []
    for number, centre in ((now, (x, y)), (earlier, before[:2])):
        contrast = _contrast(clip.frames[number], centre, size)
        if contrast is None or before[4] != label:
            return None
        contrasts.append(contrast)
    opacities = [np.minimum(2 * np.abs(c) / np.abs(c).max(), 1) for c in contrasts]
    repaint_share = 0 if clip.thermal else _PALE_SHARES[LABELS[int(label)]]
    return Sprite(np.dstack(contrasts + opacities), (width, height), int(label), repaint_share)


def _contrast(frame: np.ndarray, centre: tuple[float, float], size: tuple[int, int]) -> np.ndarray | None:
    contrast = lift(cv2.getRectSubPix(frame, size, (round(centre[0]), round(centre[1])), patchType=cv2.CV_32F))
    # Labels jitter round the object, which would look like motion.
    if contrast is None or (mass := cv2.moments(np.abs(contrast)))["m00"] < 8:
        return None
    middle = (round(mass["m10"] / mass["m00"]), round(mass["m01"] / mass["m00"]))
    return cv2.getRectSubPix(contrast, size, middle)


def lift(patch: np.ndarray) -> np.ndarray | None:
    """An object's contrast against the sky, or None if the sky round it is not plain."""
    ys, xs = np.meshgrid(*map(np.arange, patch.shape), indexing="ij")
    to_edge = np.minimum(np.minimum(xs, xs[:, ::-1]), np.minimum(ys, ys[::-1]))
    plane, rim = np.dstack([xs, ys, np.ones_like(xs)]), to_edge < 3
    contrast = patch - plane @ np.linalg.lstsq(plane[rim], patch[rim], rcond=None)[0]
    noise, peak = contrast[rim].std(), np.abs(contrast).max()
    if peak < max(8, 7 * noise):
        return None
    # Fading out all but the object's surroundings leaves the sky's own grain behind.
    solid = (np.abs(contrast) > max(3.5 * noise, 0.12 * peak)).astype(np.float32)
    keep = cv2.GaussianBlur(cv2.dilate(solid, np.ones((5, 5))), (0, 0), 1.0) * np.minimum(to_edge / 3, 1)
    return (contrast * keep).astype(np.float32)


def generate(label: str, thermal: bool, rng: np.random.Generator) -> Sprite:
    """Draw a drone, bird or airplane of a random build, size and paint."""
    view = shapes.View(rng.uniform(0, math.tau), rng.triangular(-0.15, 0.15, 1.1), rng.normal(0, 0.15))
    turned = shapes.View(view.yaw + rng.normal(0, 0.05), view.elevation, view.roll + rng.normal(0, 0.03))
    if label == "drone":
        poses = [shapes.multirotor(rng)] * 2
    elif label == "airplane":
        poses, turned = [shapes.airplane(rng)] * 2, view
    else:
        build, beat = rng.integers(2**32), rng.uniform(0, math.tau)
        beats = (beat, beat + rng.choice([0.1, rng.uniform(0.5, 5.8)], p=[0.25, 0.75]))
        poses = [shapes.bird(np.random.default_rng(build), phase) for phase in beats]
    images = [np.asarray(shapes.draw(*pair), np.float32) / 255 for pair in zip(poses, (view, turned), strict=True)]
    tone, opacity = np.stack(images, axis=2).transpose(3, 0, 1, 2)
    # Sunlit paint is brighter than the sky on top and darker beneath; all else is a silhouette.
    lit = np.linspace(1.6, -0.6, shapes.SIDE_PX, dtype=np.float32)[:, None, None]
    shade = rng.uniform(-220, -60) if thermal else rng.uniform(25, 110)
    shine = (
        shade + rng.uniform(40, 160) if not thermal and rng.random() < 1.3 * _PALE_SHARES[label] else rng.uniform(0, 20)
    )
    contrast = opacity * (shine * tone * np.clip(lit + rng.uniform(-0.1, 0.5), 0, 1) - shade)
    side = round(min(6 + rng.exponential(20), shapes.SIDE_PX))
    planes = cv2.resize(np.dstack([contrast, opacity]), (side, side), interpolation=cv2.INTER_AREA)
    planes = cv2.GaussianBlur(np.pad(planes, ((2, 2), (2, 2), (0, 0))), (0, 0), rng.uniform(0.3, 0.8) + 0.4 * thermal)
    _, _, width, height = cv2.boundingRect((planes[..., 2] > 0.1).astype(np.uint8))
    return Sprite(planes, (width * 1.1 + _LOOSE_PX, height * 1.1 + _LOOSE_PX), LABELS.index(label))
