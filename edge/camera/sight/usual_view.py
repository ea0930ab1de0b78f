"""What a camera usually sees, and which of its memories a new picture is judged by."""

from dataclasses import dataclass, field
from typing import NamedTuple

from drone_edge.camera.sight import faults
from drone_edge.camera.sight.faults import MIN_MATCHED
from drone_edge.camera.sight.picture import Picture
from drone_edge.camera.sight.reference import Comparison, Reference
from drone_edge.contract import View

# The recent reference follows cloud, dusk and snow, so only a sudden change differs from it.
RECENT_S = 30.0
MIN_RECENT_S = 3.0
STALE_S = 120.0  # after this long without a good picture, its landmarks may have been clouds
# The lasting references show fog, dirt and a slipping bracket, and what has happened while the service was stopped.
LASTING_S = 48 * 3600.0
MIN_LASTING_S = 1800.0

_LASTING_STRICTNESS = 0.7  # the light varies more over days than over seconds
_CLEARING_STRICTNESS = 1.5  # so that a fault does not come and go
# A scene is steady while it keeps this much of its landmarks, and of their contrast.
_STEADY_MATCHED = 0.7
_STEADY_CONTRAST = 0.75
_SUDDEN_S = 14.0  # a slower loss of contrast may be a cloud that dissolves
_SUDDEN_LOSS = 0.35  # of the landmarks, from one picture to the next. Clouds leave their places little by little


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
        recent = self.recent.compare(picture)
        lasting = self._lasting(own).compare(picture)
        is_trusted = self.recent.age_s >= MIN_RECENT_S and not self.drifting_s
        view, comparison = self._by_landmarks(picture, own, recent if is_trusted else None, lasting)
        matched = comparison.matched if comparison else 0
        if view == "ok" and not (_is_unchanged(recent) or _is_unchanged(comparison)):
            view = self._by_detail(picture, own)
        if view == "ok" and not has_alert:
            view = self._by_levels(picture, is_matched=matched >= MIN_MATCHED)
        if view == "ok" and self.has_moved and matched < 2 * MIN_MATCHED:
            view = "moved"

        if view == "ok" and learns:
            self._learn(picture, own, seconds, recent)
        self.has_moved = view == "moved" or (self.has_moved and view != "ok")
        self.unseen_s = 0.0 if view == "ok" else self.unseen_s + seconds
        is_lost = comparison is not None and matched < MIN_MATCHED and view not in ("ok", "dark")
        return Judgement(view, not (self.has_moved or is_lost), faults.smallest_drone_px(picture, lasting or recent))

    def _lasting(self, own: Reference) -> Reference:
        """Return the lasting reference for this light. The other one stands in for it only after a break."""
        other = self.in_colour if own is self.in_monochrome else self.in_monochrome
        return other if own.age_s < MIN_LASTING_S <= other.age_s and self.unseen_s > STALE_S else own

    def _by_landmarks(
        self, picture: Picture, own: Reference, recent: Comparison | None, lasting: Comparison | None
    ) -> tuple[View, Comparison | None]:
        """Return what the landmarks show to be wrong, and the comparison that shows it."""
        is_stale = self.unseen_s > STALE_S
        is_mature = self._lasting(own).age_s >= MIN_LASTING_S
        if lasting and is_mature:
            # Under a new kind of light the landmarks may look different. If they have shifted, that is still found.
            may_differ = not (is_stale or self.has_moved) or self._lasting(own) is not own
            view = faults.landmark_fault(picture, lasting, strictness=_LASTING_STRICTNESS, may_differ=may_differ)
            if view != "ok" or (is_stale and lasting.matched >= MIN_MATCHED):
                return view, lasting
        if not recent or (is_stale and is_mature and not self.has_moved):
            return "ok", lasting
        is_in_place = bool(lasting and is_mature and lasting.matched >= 2 * MIN_MATCHED)
        may_differ = (is_stale or picture.is_monochrome != self.was_monochrome) and not self.has_moved
        view = faults.landmark_fault(picture, recent, strictness=1, may_differ=may_differ)
        is_sudden = recent.matched < self.last_matched - _SUDDEN_LOSS
        return "ok" if view == "moved" and (is_in_place or not is_sudden) else view, recent

    def _by_detail(self, picture: Picture, own: Reference) -> View:
        may_have_cleared = self.unseen_s > STALE_S and self._lasting(own).age_s >= MIN_LASTING_S
        if self.recent.age_s < MIN_RECENT_S or self.fading_s >= _SUDDEN_S or may_have_cleared:
            return "ok"
        return faults.detail_fault(picture, self.recent, strictness=_CLEARING_STRICTNESS if self.unseen_s else 1)

    def _by_levels(self, picture: Picture, *, is_matched: bool) -> View:
        if faults.is_too_dark(picture):
            return "dark"
        is_infrared_switch = is_matched and picture.is_monochrome != self.was_monochrome
        if self.recent.age_s < MIN_RECENT_S or is_infrared_switch:
            return "ok"
        return faults.cover_fault(picture, self.recent)

    def _learn(self, picture: Picture, own: Reference, seconds: float, recent: Comparison | None) -> None:
        has_new_look = recent and recent.matched < MIN_MATCHED and not self.drifting_s  # as under infrared
        self._note_steadiness(picture, seconds, recent)
        if has_new_look or self.unseen_s > STALE_S:
            self.recent = Reference(RECENT_S)
        self.recent.learn(picture, seconds)
        own.learn(picture, seconds)
        self.was_monochrome = picture.is_monochrome

    def _note_steadiness(self, picture: Picture, seconds: float, recent: Comparison | None) -> None:
        self.last_matched = recent.matched if recent else float(not self.recent.age_s)
        is_in_place = self.last_matched >= _STEADY_MATCHED
        kept = min(self.recent.compare_overall(picture))
        if recent and is_in_place:
            kept = min(kept, recent.contrast, recent.sharpness)
        self.fading_s = self.fading_s + seconds if kept < _STEADY_CONTRAST else 0.0
        if is_in_place and self.fading_s < _SUDDEN_S:
            self.drifting_s = max(self.drifting_s - seconds, 0)
        else:
            self.drifting_s = min(RECENT_S, MIN_RECENT_S + self.recent.age_s)


def _is_unchanged(comparison: Comparison | None) -> bool:
    if comparison is None:
        return False
    return comparison.matched >= _STEADY_MATCHED and min(comparison.contrast, comparison.sharpness) >= _STEADY_CONTRAST
