"""Make sprites: objects without their background, so that the scene cannot reveal their class."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from drone_edge.synthetic import shapes
from starter.footage import GreyClip
from starter.network import LABELS

_BOX_MARGIN_PX = 15  # by how much the footage's labels exceed their objects
# By daylight, drones and aircraft are often white, while a far bird is nearly always a silhouette.
_PALE_FRACTIONS = {"drone": 0.45, "bird": 0.1, "airplane": 0.2, "helicopter": 0.1}


@dataclass(frozen=True)
class Sprite:
    """One object in two frames, ready to paste into another scene."""

    planes: np.ndarray  # contrast against the sky now and earlier, then opacity now and earlier
    box_size: tuple[float, float]
    class_id: int
    invert_fraction: float = 0.0  # how often to swap its light and dark

    def shrunk(self, scale: float) -> "Sprite":
        """Return the same object as it looks from further away."""
        planes = cv2.resize(np.pad(self.planes, ((4, 4), (4, 4), (0, 0))), None, None, scale, scale, cv2.INTER_AREA)
        # A far object that is seen at all stands out. Averaging with the sky would fade most of these away.
        planes[..., :2] /= math.sqrt(scale)
        width, height = (side * scale + _BOX_MARGIN_PX * (1 - scale) for side in self.box_size)
        return replace(self, planes=planes, box_size=(width, height))


def cut_out(clip: GreyClip, rng: np.random.Generator) -> Sprite | None:
    """Cut a random object out of a clip. Return None if it is not against plain sky."""
    now = int(rng.integers(4, len(clip.frames)))
    earlier = now - int(rng.integers(1, 5))
    if not len(clip.objects[now]) or not len(clip.objects[earlier]):
        return None
    x, y, width, height, class_id = rng.choice(clip.objects[now])
    earlier_object = min(clip.objects[earlier], key=lambda row: math.dist(row[:2], (x, y)))
    size = (int(width * 1.2) + 6, int(height * 1.2) + 6)
    contrasts = []
    for index, centre in ((now, (x, y)), (earlier, earlier_object[:2])):
        contrast = _centred_contrast(clip.frames[index], centre, size)
        if contrast is None or earlier_object[4] != class_id:
            return None
        contrasts.append(contrast)
    opacities = [np.minimum(2 * np.abs(contrast) / np.abs(contrast).max(), 1) for contrast in contrasts]
    invert_fraction = 0 if clip.is_thermal else _PALE_FRACTIONS[LABELS[int(class_id)]]
    return Sprite(np.dstack(contrasts + opacities), (width, height), int(class_id), invert_fraction)


def _centred_contrast(frame: np.ndarray, centre: tuple[float, float], size: tuple[int, int]) -> np.ndarray | None:
    patch = cv2.getRectSubPix(frame, size, (round(centre[0]), round(centre[1])), patchType=cv2.CV_32F)
    contrast = subtract_background(patch)
    if contrast is None:
        return None
    # Labels jitter round the object, which would look like motion.
    moments = cv2.moments(np.abs(contrast))
    if moments["m00"] < 8:
        return None
    centroid = (round(moments["m10"] / moments["m00"]), round(moments["m01"] / moments["m00"]))
    return cv2.getRectSubPix(contrast, size, centroid)


def subtract_background(patch: np.ndarray) -> np.ndarray | None:
    """Return an object's contrast against the sky, or None if the sky round it is not plain.

    The sky is taken to be the plane that best fits the patch's border.
    """
    ys, xs = np.meshgrid(*map(np.arange, patch.shape), indexing="ij")
    edge_distance = np.minimum(np.minimum(xs, xs[:, ::-1]), np.minimum(ys, ys[::-1]))
    is_border = edge_distance < 3
    basis = np.dstack([xs, ys, np.ones_like(xs)])
    sky = basis @ np.linalg.lstsq(basis[is_border], patch[is_border], rcond=None)[0]
    contrast = patch - sky
    noise = contrast[is_border].std()
    peak = np.abs(contrast).max()
    if peak < max(8, 7 * noise):
        return None
    # Keep only the object and the pixels next to it, so that the sky's own noise is not copied.
    foreground = (np.abs(contrast) > max(3.5 * noise, 0.12 * peak)).astype(np.float32)
    mask = cv2.GaussianBlur(cv2.dilate(foreground, np.ones((5, 5))), (0, 0), 1.0) * np.minimum(edge_distance / 3, 1)
    return (contrast * mask).astype(np.float32)


def generate(label: str, is_thermal: bool, rng: np.random.Generator) -> Sprite:
    """Draw a drone, bird or airplane of a random shape, size and paint."""
    tone, opacity = np.stack(_draw_two_poses(label, rng), axis=2).transpose(3, 0, 1, 2)
    # Sunlit paint is brighter than the sky on top and darker beneath. Everything else is a silhouette.
    lighting = np.linspace(1.6, -0.6, shapes.SIDE_PX, dtype=np.float32)[:, None, None]
    shade = rng.uniform(-220, -60) if is_thermal else rng.uniform(25, 110)
    is_pale = not is_thermal and rng.random() < 1.3 * _PALE_FRACTIONS[label]
    shine = shade + rng.uniform(40, 160) if is_pale else rng.uniform(0, 20)
    contrast = opacity * (shine * tone * np.clip(lighting + rng.uniform(-0.1, 0.5), 0, 1) - shade)
    side = round(min(6 + rng.exponential(20), shapes.SIDE_PX))
    planes = cv2.resize(np.dstack([contrast, opacity]), (side, side), interpolation=cv2.INTER_AREA)
    blur_px = rng.uniform(0.3, 0.8) + 0.4 * is_thermal
    planes = cv2.GaussianBlur(np.pad(planes, ((2, 2), (2, 2), (0, 0))), (0, 0), blur_px)
    _, _, width, height = cv2.boundingRect((planes[..., 2] > 0.1).astype(np.uint8))
    return Sprite(planes, (width * 1.1 + _BOX_MARGIN_PX, height * 1.1 + _BOX_MARGIN_PX), LABELS.index(label))


def _draw_two_poses(label: str, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the object's tone and opacity, now and earlier."""
    view = shapes.View(rng.uniform(0, math.tau), rng.triangular(-0.15, 0.15, 1.1), rng.normal(0, 0.15))
    earlier_view = shapes.View(view.yaw + rng.normal(0, 0.05), view.elevation, view.roll + rng.normal(0, 0.03))
    if label == "drone":
        poses = [shapes.multirotor(rng)] * 2
    elif label == "airplane":
        poses = [shapes.airplane(rng)] * 2
        earlier_view = view
    else:
        shape_seed = rng.integers(2**32)
        wing_phase = rng.uniform(0, math.tau)
        phases = (wing_phase, wing_phase + rng.choice([0.1, rng.uniform(0.5, 5.8)], p=[0.25, 0.75]))
        poses = [shapes.bird(np.random.default_rng(shape_seed), phase) for phase in phases]
    return [np.asarray(shapes.draw(*pair), np.float32) / 255 for pair in zip(poses, (view, earlier_view), strict=True)]
