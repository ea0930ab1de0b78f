"""The rules that name what is wrong with one picture. Each returns `ok` if it finds nothing."""

import math

import numpy as np

from drone_edge.camera.sight.picture import Picture, ranked
from drone_edge.camera.sight.reference import FLAT_DETAIL, Comparison, Reference
from drone_edge.contract import View

BLACK_LEVEL = 33
DARK_LEVEL = 50
PALE_LEVEL = 110
BRIGHT_LEVEL = 215
PAINT_CHROMA = 30
# These are fractions of what is usual.
MIN_MATCHED = 0.25
MIN_CONTRAST = 0.4
MIN_SHARPNESS = 0.33
MIN_OVERALL = 0.3  # of the contrast or the texture anywhere
MIN_BLURRED_TEXTURE = 0.45  # the limit for texture, if it has fallen further than the contrast
NO_CONTRAST = 0.13
_CLEAR_LEAD = 0.2  # of a shift over staying in place. Along a bare horizon, every shift matches alike
_BLUR_RATIO = 0.7  # of texture to contrast. Fog, or an object that leaves, takes as much of each
_ENCODED_NOISE_EDGES = 0.35  # an encoder turns noise of 1 into edges this strong, which in the dark pass for detail
_BLUR_PX = 3.0  # the width of a point of light, in a camera that is as sharp as usual


def landmark_fault(picture: Picture, comparison: Comparison, *, strictness: float, may_differ: bool) -> View:
    """Judge by the landmarks. If they `may_differ`, their absence alone is no sign of a move."""
    is_matched = comparison.matched >= MIN_MATCHED
    is_faint = comparison.contrast < strictness * MIN_CONTRAST
    is_soft = comparison.sharpness < strictness * MIN_SHARPNESS
    level = picture.level
    if _is_dim(picture) and (is_faint or is_soft or not is_matched):
        return _name_flat_picture(picture, level)
    # A trace of the scene is too little to place it by.
    if comparison.shift_lead > _CLEAR_LEAD and comparison.has_other_detail:
        return "moved"
    if comparison.has_other_detail and not is_matched and (is_faint or not is_soft):
        return "ok" if may_differ else "moved"
    # Fog leaves the edges where they are, and weakens the coarse ones as much as the fine ones.
    if is_faint and comparison.matched >= 2 * MIN_MATCHED and comparison.sharpness > 0.3 * comparison.contrast:
        return "dazzled" if level > BRIGHT_LEVEL else "fogged"
    if comparison.contrast < NO_CONTRAST:
        return _name_flat_picture(picture, level)
    if is_faint or is_soft:
        return "dazzled" if level > BRIGHT_LEVEL else "blurred"
    return "ok" if is_matched or may_differ else "moved"


def detail_fault(picture: Picture, before: Reference, *, strictness: float) -> View:
    """Judge by how much detail is left anywhere. This suits a view of moving cloud, which has no landmarks."""
    contrast, texture = before.compare_overall(picture)
    is_soft = texture < min(strictness * MIN_BLURRED_TEXTURE, _BLUR_RATIO * contrast)
    if is_soft and contrast > NO_CONTRAST:
        return "blurred"
    is_flat = min(contrast, texture) < strictness * MIN_OVERALL
    return _name_flat_picture(picture, picture.level) if is_flat else "ok"


def cover_fault(picture: Picture, before: Reference) -> View:
    """Judge by whether half of the picture has turned into another flat colour. This suits a plain sky."""
    levels = picture.levels
    is_darker = (levels < 0.6 * before.levels) & (levels < 70)
    is_brighter = (levels > 1.2 * before.levels) & (levels > BRIGHT_LEVEL)
    is_coloured = np.abs(picture.colours).max(axis=0) > PAINT_CHROMA
    is_painted = is_coloured & (np.abs(picture.colours - before.colours).max(axis=0) > 2 * PAINT_CHROMA)
    is_flat = (picture.detail < FLAT_DETAIL) | (picture.detail * levels < _ENCODED_NOISE_EDGES * picture.noise)
    is_changed = (is_darker | is_brighter | is_painted) & is_flat
    return (
        _name_flat_picture(picture, levels[is_changed].mean())
        if 2 * np.count_nonzero(is_changed) > levels.size
        else "ok"
    )


def is_too_dark(picture: Picture) -> bool:
    """Return whether a picture is nearly black, or is dim and mostly noise."""
    is_noisy = picture.noise > picture.level / 5
    return _is_dim(picture) and (is_noisy or picture.brightest < DARK_LEVEL / 2)


def smallest_drone_px(picture: Picture, comparison: Comparison | None) -> float | None:
    """Return the width at which an object half as bright as the sky would just stand out, or None if none would.

    Haze takes contrast from it as from the landmarks, and blur spreads it. It must then exceed the noise.
    """
    contrast = min(comparison.contrast, 1) if comparison else 1
    sharpness = min(comparison.sharpness / max(contrast, 0.01), 1) if comparison else 1
    signal = 0.5 * ranked(picture.levels, 3 * picture.levels.size // 4) * contrast
    needed = 6 + 3 * picture.noise
    if signal < 1.02 * needed:
        return None
    return round(_BLUR_PX / math.sqrt(max(sharpness, 0.01)) * math.sqrt(needed / (signal - needed)), 1)


def _name_flat_picture(picture: Picture, level: float) -> View:
    if level > BRIGHT_LEVEL:
        return "dazzled"
    if _is_coloured(picture):
        return "covered"
    if level < BLACK_LEVEL:
        return "dark"
    return "fogged" if level > PALE_LEVEL else "covered"


def _is_dim(picture: Picture) -> bool:
    return picture.brightest < DARK_LEVEL and not _is_coloured(picture)


def _is_coloured(picture: Picture) -> bool:
    return bool(np.abs(picture.colours).max(axis=0).mean() > PAINT_CHROMA)
