"""Compose stacks of crops in which only the object, and never its scene or its camera, tells what it is."""

import math
from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np
import torch

from drone_edge.verification.crops import CROP_PX
from drone_edge.verification.sampler import CROPS
from starter.chance import log_uniform, pick, random_turn
from starter.verifier.subjects import Drawn
from starter.verifier.tracks import (
    AIRPLANE,
    BIRD,
    CLUTTER,
    HELICOPTER,
    PATCH_PX,
    PATCH_VIEWS,
    PATCH_ZOOM,
    VERIFIER_CLASSES,
    Filmed,
)

KIND_SHARES = (0.31, 0.2, 0.14, 0.1, 0.25)
DRAWN_SHARES = (0.42, 0.3, 0.3, 0.3, 0.1)
# The footage's drones are nearly all larger than its birds, which would teach that every dot is a bird.
SHRINK_SHARES = (0.55, 0.12, 0.3, 0.35)
IN_PLACE_SHARE = 0.25
# One rigid dot looks like any other. The footage has no drone so far away, so all rigid kinds share the far aircraft.
DOT_SHARES, DOT_PX = (0.17, 0, 0.3, 0.2, 0), 3.6
_LOOKS = np.arange(CROPS)
_MIDDLE = (CROP_PX - 1) / 2
_SLOPE = np.linspace(-1, 1, CROP_PX, dtype=np.float32)[:, None]  # the sky near a horizon


class Composer:
    def __init__(
        self,
        filmed: Sequence[Filmed],
        drawn: Sequence[Sequence[Drawn]],
        scenes: Sequence[np.ndarray],
        decoys: Sequence[np.ndarray],
    ) -> None:
        self._drawn, self._scenes, self._decoys = drawn, scenes, decoys
        self._filmed: dict[tuple[int, bool], list[tuple[Filmed, int]]] = defaultdict(list)
        for track in filmed:
            for kind in range(len(VERIFIER_CLASSES)):
                # A mast that is detected in every frame is still only one example.
                looks = np.flatnonzero(track.kinds == kind)[: 8 if kind == CLUTTER else None]
                self._filmed[kind, track.thermal] += [(track, look) for look in looks.tolist()]
        aircraft = [self._filmed[kind, thermal] for kind in (AIRPLANE, HELICOPTER) for thermal in (False, True)]
        self._dots = [(track, n) for looks in aircraft for track, n in looks if track.path[n, 4] < DOT_PX]

    def sample(self, rng: np.random.Generator) -> tuple[np.ndarray, bool, int]:
        """A stack, whether it is known to be by daylight, and its kind."""
        kind = int(np.searchsorted(np.cumsum(KIND_SHARES[:-1]), rng.random()))
        # How much the crop enlarges the camera's pixels. Beyond 4/3 it stands for a soft lens or upscaled video.
        zoom = pick([1, rng.uniform(1, 1.34), rng.uniform(1, 1.34), log_uniform(1, 2.5, rng)], rng)
        places = rng.uniform(-0.5, 0.5, (CROPS, 2))
        thermal = rng.random() < 0.5
        looks = self._filmed[kind, thermal]
        if kind == CLUTTER and rng.random() < 0.65:
            stack = self._decoy(places, rng)
        elif rng.random() < DOT_SHARES[kind]:
            stack = self._from_film(*pick(self._dots, rng), places, rng)
        elif rng.random() < DRAWN_SHARES[kind] or not looks:
            drawn = pick(self._drawn[kind], rng)
            thermal = drawn.thermal
            places[:] = places[0] if kind != BIRD and rng.random() < 0.15 else places
            scale = log_uniform(9 if kind == CLUTTER else 3, 40 / zoom, rng) / PATCH_PX
            blur_px = rng.uniform(0.35, 0.75) + 0.2 * thermal
            stack = self._flown(_placed(drawn.contrast, scale, blur_px, places, rng), thermal, rng)
        else:
            stack = self._from_film(*pick(looks, rng), places, rng)
        stack = _reframed(_degraded(stack, rng), zoom, places, rng)
        if rng.random() < 0.08:  # a track's first looks
            stack = stack[np.maximum(_LOOKS, rng.integers(1, CROPS))]
        return stack, not thermal and rng.random() < 0.8, kind

    def _from_film(self, track: Filmed, look: int, places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        kind, step = track.kinds[look], pick([1, 1, 1, 1, 2, 3], rng)
        chosen = np.maximum(max(look, min(step * (CROPS - 1), len(track.kinds) - 1)) - step * _LOOKS[::-1], 0)
        if kind != BIRD and rng.random() < 0.25:  # a perfect hover, or only clutter would ever be still
            chosen[:], places[:] = look, places[0]
        view_px = track.views_px[look]
        scale = min(view_px * PATCH_VIEWS / PATCH_PX, 1 / PATCH_ZOOM) * log_uniform(0.85, 1.2, rng)
        if view_px > 45 and rng.random() < 0.3:  # a tight box
            scale *= rng.uniform(1, 1.5)
        if kind == CLUTTER or rng.random() < IN_PLACE_SHARE or not track.lifted[1][chosen].all():
            return _placed(track.patches[chosen], scale, 0, places, rng)
        width_px = track.path[look, 4] * scale * PATCH_PX / PATCH_VIEWS / view_px
        shrink = log_uniform(min(2 / width_px, 0.8), 0.9, rng) if rng.random() < SHRINK_SHARES[kind] else 1
        blur_px = rng.uniform(0.45, 0.85) * math.sqrt(1 - shrink**2)
        return self._flown(_placed(track.lifted[0][chosen], scale * shrink, blur_px, places, rng), track.thermal, rng)

    def _decoy(self, places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if rng.random() < 0.04:  # dead pixels
            stack, side = self._background(rng), rng.integers(1, 3)
            stack[:, 16 : 16 + side, 16 : 16 + side] += rng.choice([-1, 1]) * rng.uniform(30, 200)
            places[:] = side / 2
            return stack
        if rng.random() < 0.6:
            places[:] = places[0]
        patches = np.broadcast_to(pick(self._decoys, rng), (CROPS, PATCH_PX, PATCH_PX))
        sway = 0.1 * (rng.random() < 0.3)
        return _placed(patches, log_uniform(0.75, 1.4, rng) / PATCH_ZOOM, 0, places, rng, sway)

    def _background(self, rng: np.random.Generator) -> np.ndarray:
        """A part of some scene, sliding by as it does behind a moving object."""
        scene = pick(self._scenes, rng)
        travel = rng.normal(0, log_uniform(0.3, 12, rng), 2) * (rng.random() < 0.7)
        path = rng.uniform(16, np.array(scene.shape[::-1]) - 16) + _LOOKS[:, None] * travel
        return np.array(
            [cv2.getRectSubPix(scene, (CROP_PX, CROP_PX), at, patchType=cv2.CV_32F) for at in path.tolist()]
        )

    def _flown(self, contrast: np.ndarray, thermal: bool, rng: np.random.Generator) -> np.ndarray:
        contrast /= np.abs(contrast).max() + 1e-6
        # A thermal camera often saturates.
        peak, sky = (log_uniform(15, 450, rng), rng.uniform(30, 140)) if thermal else (log_uniform(7, 140, rng), 128)
        if rng.random() < 0.35:
            return sky + peak * contrast
        behind, opacity = self._background(rng), np.minimum(3 * np.abs(contrast), 1)
        behind -= behind.mean()
        # The smaller an object, the plainer its background must be for anything to find it.
        most = min(peak, 150) * min(0.07 + 3 * opacity.mean(), 0.45) * rng.uniform(0.3, 1)
        behind *= min(1, most / (behind[:, 8:-8, 8:-8].std() + 1e-6)) * (1 - opacity)
        return sky + peak * contrast + behind + _SLOPE * (rng.normal(0, min(peak, 60)) * (rng.random() < 0.3))


def _placed(
    looks: np.ndarray, scale: float, blur_px: float, places: np.ndarray, rng: np.random.Generator, sway: float = 0.0
) -> np.ndarray:
    """As a camera would see them: through its lens, and each at another fraction of a pixel."""
    sheet = looks.astype(np.float32).reshape(-1, PATCH_PX)
    if scale < 0.25:  # in two steps, as a wide blur is slow
        sheet, scale = cv2.resize(sheet, None, None, 0.25, 0.25, cv2.INTER_AREA), scale * 4
    if blur_px:
        sheet = cv2.GaussianBlur(sheet, (0, 0), blur_px / scale, borderType=cv2.BORDER_CONSTANT)
    side = sheet.shape[1]
    turn = random_turn(scale, rng.normal(0, 0.1), rng) * rng.uniform(0.9, 1.1, 2)
    border, stack = cv2.BORDER_CONSTANT if blur_px else cv2.BORDER_REPLICATE, []
    for look, place in zip(sheet.reshape(CROPS, side, side), places, strict=True):
        turn = turn + rng.normal(0, sway * scale, (2, 2)) if sway else turn
        placement = np.column_stack([turn, _MIDDLE + place - turn.sum(axis=1) * (side - 1) / 2])
        stack.append(cv2.warpAffine(look, placement, (CROP_PX, CROP_PX), borderMode=border))
    return np.array(stack)


def _degraded(stack: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply one random camera: sharpening, sensor noise and codec."""
    sheet = stack.astype(np.float32).reshape(-1, CROP_PX)
    if rng.random() < 0.5:
        sheet += rng.uniform(-1.3, 0.5) * (cv2.GaussianBlur(sheet, (5, 5), 1.1) - sheet)
    if rng.random() < 0.65:
        span = min(float(sheet.max() - sheet.min()), 200)
        noise = cv2.randn(np.empty_like(sheet), 0, span * log_uniform(0.004, 0.1, rng))
        sheet += cv2.GaussianBlur(noise, (3, 3), rng.uniform(0.3, 1))
    pixels = (sheet.clip(0, 255) + 0.5).astype(np.uint8)
    if rng.random() < 0.4:
        packed = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 96))])[1]
        pixels = cv2.imdecode(packed, cv2.IMREAD_GRAYSCALE)
    return pixels.reshape(stack.shape)


def _reframed(stack: np.ndarray, zoom: float, places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Crop each look round the object, missing its centre as the product does."""
    miss_px = log_uniform(0.03, 0.3, rng) if rng.random() < 0.8 else log_uniform(0.3, 1.5, rng)
    centres = _MIDDLE + places + rng.normal(0, miss_px, (CROPS, 2)) + rng.normal(0, 2 * miss_px, 2)
    crops = []
    for look, (x, y) in zip(stack, (_MIDDLE - zoom * centres).tolist(), strict=True):
        placement = np.array([(zoom, 0, x), (0, zoom, y)])
        crops.append(cv2.warpAffine(look, placement, (CROP_PX, CROP_PX), borderMode=cv2.BORDER_REPLICATE))
    return np.array(crops)


def vary(stacks: torch.Tensor, daylight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Mirror a batch, play it backwards, and swap light and dark in some of it, as a black-hot camera does."""
    signs = torch.where(torch.rand(len(stacks)) < 0.15 - 0.1 * daylight, -1, 1)
    return signs[:, None, None, None] * stacks.flip([axis for axis in (1, 3) if torch.rand(()) < 0.5]), daylight
