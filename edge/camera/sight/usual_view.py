"""What a camera usually sees, and what is wrong with a picture that differs from it."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from drone_edge.camera.sight.picture import Picture
from drone_edge.camera.sight.reference import FLAT_DETAIL, Comparison, Reference
from drone_edge.contract import View

# The recent reference follows cloud, dusk and snow, so only a sudden change differs from it.
RECENT_S = 30.0
MIN_RECENT_S = 3.0
STALE_S = 120.0  # after this long without a good picture, its landmarks may have been clouds
# The lasting references show fog, dirt and a slipping bracket, and what has happened while the service was stopped.
LASTING_S = 48 * 3600.0
MIN_LASTING_S = 1800.0

BLACK_LEVEL = 33
DARK_LEVEL = 50
PALE_LEVEL = 110
BRIGHT_LEVEL = 215
MIN_CONTRAST = 0.4  # of the usual, as is the next
MIN_SHARPNESS = 0.33
LASTING_ALLOWANCE = 0.7  # those two count for this much against a lasting reference, as the light varies more
MIN_MATCHED = 0.25
_NO_CONTRAST = 0.13
_STEADY_MATCHED = 0.7
_STEADY_CONTRAST = 0.75
_SUDDEN_S = 14.0
_SUDDEN_LOSS = 0.35
_PAINT_CHROMA = 30
_BLUR_PX = 3.0  # the width of a point of light, in a camera that is as sharp as usual


class Judgement(NamedTuple):
    """What one picture shows of the camera."""

    view: View
    is_aimed: bool  # false if there is evidence that it has turned, or its landmarks are gone
    smallest_drone_px: float | None


@dataclass
class UsualView:
    """Learns from a camera's good pictures, and judges each new one."""

    recent: Reference = field(default_factory=lambda: Reference(RECENT_S))
    in_colour: Reference = field(default_factory=lambda: Reference(LASTING_S))
    in_monochrome: Reference = field(default_factory=lambda: Reference(LASTING_S))
    was_monochrome: bool = False
    has_moved: bool = False  # it has been seen to, and has not come back
    unseen_s: float = 0.0  # since the last good picture
    last_matched: float = 1.0  # of the recent landmarks, in the last good picture
    fading_s: float = 0.0  # for how long they have been fainter than usual
    drifting_s: float = 0.0  # for this much longer they count as clouds, which move or dissolve

    def judge(self, picture: Picture, seconds: float, *, has_alert: bool, learns: bool = True) -> Judgement:
        """Judge a picture that stands for this many seconds, and learn from it if it is good."""
        own = self.in_monochrome if picture.is_monochrome else self.in_colour
        recent = self.recent.compare(picture) if self.recent.age_s else None
        is_trusted = self.recent.age_s >= MIN_RECENT_S and not self.drifting_s
        lasting = self._lasting(own).compare(picture)
        view, comparison = self._find_fault(picture, own, recent if is_trusted else None, lasting)
        if view == "ok" and not has_alert:
            view = self._find_cover(picture, is_matched=bool(comparison and comparison.matched >= MIN_MATCHED))
        if view == "ok" and self.has_moved and not (comparison and comparison.matched >= 2 * MIN_MATCHED):
            view = "moved"
        self.has_moved = view == "moved" or (self.has_moved and view != "ok")
        if view == "ok" and learns:
            self._learn(picture, own, seconds, recent)
        self.unseen_s = 0.0 if view == "ok" else self.unseen_s + seconds
        is_lost = comparison is not None and comparison.matched < MIN_MATCHED and view not in ("ok", "dark")
        return Judgement(view, not (self.has_moved or is_lost), _smallest_drone_px(picture, lasting or recent))

    def _lasting(self, own: Reference) -> Reference:
        """Return the lasting reference for this light. The other one stands in for it only after a break."""
        other = self.in_colour if own is self.in_monochrome else self.in_monochrome
        return other if own.age_s < MIN_LASTING_S <= other.age_s and self.unseen_s > STALE_S else own

    def _find_fault(
        self, picture: Picture, own: Reference, recent: Comparison | None, lasting: Comparison | None
    ) -> tuple[View, Comparison | None]:
        """Return what the landmarks show to be wrong, and the comparison that shows it."""
        is_stale = self.unseen_s > STALE_S
        is_mature = self._lasting(own).age_s >= MIN_LASTING_S
        if lasting and is_mature:
            # Under a new kind of light the landmarks may look different. If they have shifted, that is still found.
            may_differ = not (is_stale or self.has_moved) or self._lasting(own) is not own
            view = _fault(picture, lasting, LASTING_ALLOWANCE, may_differ=may_differ)
            if view != "ok" or (is_stale and lasting.matched >= MIN_MATCHED):
                return view, lasting
        if not recent or (is_stale and is_mature and not self.has_moved):
            return "ok", lasting
        is_in_place = bool(lasting and is_mature and lasting.matched >= 2 * MIN_MATCHED)
        may_differ = (is_stale or picture.is_monochrome != self.was_monochrome) and not self.has_moved
        view = _fault(picture, recent, 1, may_differ=may_differ)
        is_sudden = recent.matched < self.last_matched - _SUDDEN_LOSS  # clouds leave their places little by little
        return "ok" if view == "moved" and (is_in_place or not is_sudden) else view, recent

    def _find_cover(self, picture: Picture, *, is_matched: bool) -> View:
        """Return what is wrong if half of the picture has turned into a flat colour. This needs no landmarks."""
        if _is_dim(picture) and picture.noise > picture.levels.mean() / 5:
            return "dark"
        before = self.recent
        if before.age_s < MIN_RECENT_S or (is_matched and picture.is_monochrome != self.was_monochrome):
            return "ok"
        levels = picture.levels
        is_darker = (levels < 0.6 * before.levels) & (levels < 70)
        is_brighter = (levels > 1.2 * before.levels) & (levels > BRIGHT_LEVEL)
        is_coloured = np.abs(picture.colours).max(axis=0) > _PAINT_CHROMA
        is_painted = is_coloured & (np.abs(picture.colours - before.colours).max(axis=0) > 2 * _PAINT_CHROMA)
        is_changed = (is_darker | is_brighter | is_painted) & (picture.detail < FLAT_DETAIL)
        return _name_flat_picture(picture, levels[is_changed].mean()) if is_changed.mean() > 0.5 else "ok"

    def _learn(self, picture: Picture, own: Reference, seconds: float, recent: Comparison | None) -> None:
        self.last_matched = recent.matched if recent else float(not self.recent.age_s)
        is_fading = recent is not None and min(recent.contrast, recent.sharpness) < _STEADY_CONTRAST
        self.fading_s = self.fading_s + seconds if is_fading else 0.0
        is_steady = self.last_matched >= _STEADY_MATCHED and self.fading_s < _SUDDEN_S
        self.drifting_s = max(self.drifting_s - seconds, 0) if is_steady else min(RECENT_S, MIN_RECENT_S + self.recent.age_s)
        if (recent and recent.matched < MIN_MATCHED) or self.unseen_s > STALE_S:
            self.recent = Reference(RECENT_S)
        self.recent.learn(picture, seconds)
        own.learn(picture, seconds)
        self.was_monochrome = picture.is_monochrome


def _fault(picture: Picture, comparison: Comparison, allowance: float, *, may_differ: bool) -> View:
    """Return what a comparison shows. If the landmarks `may_differ`, their absence alone is no sign of a move."""
    is_matched = comparison.matched >= MIN_MATCHED
    is_faint = comparison.contrast < allowance * MIN_CONTRAST
    is_soft = comparison.sharpness < allowance * MIN_SHARPNESS
    level = picture.levels.mean()
    if _is_dim(picture) and (is_faint or is_soft or not is_matched):
        return "dark" if level < BLACK_LEVEL else "covered"
    if comparison.is_shifted:
        return "moved"
    if comparison.has_other_detail and not is_matched and not (is_soft and not is_faint):
        return "ok" if may_differ else "moved"
    if is_faint and comparison.matched >= 2 * MIN_MATCHED and comparison.sharpness > 0.3 * comparison.contrast:
        return "dazzled" if level > BRIGHT_LEVEL else "fogged"
    if comparison.contrast < _NO_CONTRAST:
        return _name_flat_picture(picture, level)
    if is_faint or is_soft:
        return "dazzled" if level > BRIGHT_LEVEL else "blurred"
    return "ok" if is_matched or may_differ else "moved"


def _name_flat_picture(picture: Picture, level: float) -> View:
    if level > BRIGHT_LEVEL:
        return "dazzled"
    if _is_coloured(picture):
        return "covered"
    return "dark" if level < BLACK_LEVEL else "fogged" if level > PALE_LEVEL else "covered"


def _is_dim(picture: Picture) -> bool:
    return picture.brightest < DARK_LEVEL and not _is_coloured(picture)


def _is_coloured(picture: Picture) -> bool:
    return bool(np.abs(picture.colours).max(axis=0).mean() > _PAINT_CHROMA)


def _smallest_drone_px(picture: Picture, comparison: Comparison | None) -> float | None:
    """Return the width at which an object half as bright as the sky would just stand out, or None if none would.

    Haze takes contrast from it as from the landmarks, and blur spreads it. It must then exceed the noise.
    """
    contrast = min(comparison.contrast, 1) if comparison else 1
    sharpness = min(comparison.sharpness / max(contrast, 0.01), 1) if comparison else 1
    signal = 0.5 * float(np.percentile(picture.levels, 75)) * contrast
    needed = 6 + 3 * picture.noise
    if signal < 1.02 * needed:
        return None
    return round(_BLUR_PX / math.sqrt(max(sharpness, 0.01)) * math.sqrt(needed / (signal - needed)), 1)
