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
_IN_PLACE_MATCHED = 2 * MIN_MATCHED  # this many landmarks show that the camera has not moved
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
        recent = self.recent.compare(picture)
        lasting = self._lasting(picture).compare(picture)
        view, comparison = self._by_landmarks(picture, recent, lasting)
        matched = comparison.matched if comparison else 0
        if view == "ok" and not (_is_unchanged(recent) or _is_unchanged(comparison)):
            view = self._by_detail(picture)
        if view == "ok" and not has_alert:
            view = self._by_levels(picture, is_matched=matched >= MIN_MATCHED)
        if view == "ok" and self.has_moved and not _is_back(comparison):
            view = "moved"

        if view == "ok" and learns:
            self._learn(picture, seconds, recent)
        self.has_moved = view == "moved" or (self.has_moved and view != "ok")
        self.unseen_s = 0.0 if view == "ok" else self.unseen_s + seconds
        is_lost = comparison is not None and matched < MIN_MATCHED and view not in ("ok", "dark")
        return Judgement(view, not (self.has_moved or is_lost), faults.smallest_drone_px(picture, lasting or recent))

    @property
    def _is_stale(self) -> bool:
        return self.unseen_s > STALE_S

    def _for_light(self, picture: Picture) -> Reference:
        """Return the lasting reference for a picture's kind of light."""
        return self.in_monochrome if picture.is_monochrome else self.in_colour

    def _lasting(self, picture: Picture) -> Reference:
        """Return the lasting reference to judge by. The other light's stands in for a young one, after a break."""
        own = self._for_light(picture)
        other = self.in_colour if own is self.in_monochrome else self.in_monochrome
        return other if own.age_s < MIN_LASTING_S <= other.age_s and self._is_stale else own

    def _is_mature(self, picture: Picture) -> bool:
        """Return whether the lasting reference is old enough to judge by."""
        return self._lasting(picture).age_s >= MIN_LASTING_S

    def _by_landmarks(
        self, picture: Picture, recent: Comparison | None, lasting: Comparison | None
    ) -> tuple[View, Comparison | None]:
        """Return what the landmarks show to be wrong, and the comparison that shows it.

        The lasting landmarks are asked first. The recent ones then show smaller changes, if those are sudden.
        """
        if lasting and self._is_mature(picture):
            view = self._by_lasting_landmarks(picture, lasting)
            is_known_again = self._is_stale and lasting.matched >= MIN_MATCHED
            if view != "ok" or is_known_again:
                return view, lasting
        if recent and self._trusts_recent_landmarks(picture):
            return self._by_recent_landmarks(picture, recent, lasting), recent
        return "ok", lasting

    def _by_lasting_landmarks(self, picture: Picture, lasting: Comparison) -> View:
        # Under a new kind of light the landmarks may look different. If they have shifted, that is still found.
        is_other_light = self._lasting(picture) is not self._for_light(picture)
        must_match = (self._is_stale or self.has_moved) and not is_other_light
        return faults.landmark_fault(picture, lasting, strictness=_LASTING_STRICTNESS, may_differ=not must_match)

    def _trusts_recent_landmarks(self, picture: Picture) -> bool:
        is_superseded = self._is_stale and self._is_mature(picture) and not self.has_moved
        return self.recent.age_s >= MIN_RECENT_S and not self.drifting_s and not is_superseded

    def _by_recent_landmarks(self, picture: Picture, recent: Comparison, lasting: Comparison | None) -> View:
        is_new_light = self._is_stale or picture.is_monochrome != self.was_monochrome
        view = faults.landmark_fault(picture, recent, strictness=1, may_differ=is_new_light and not self.has_moved)
        return "ok" if view == "moved" and self._may_be_clouds(picture, recent, lasting) else view

    def _may_be_clouds(self, picture: Picture, recent: Comparison, lasting: Comparison | None) -> bool:
        """Return whether the recent landmarks may have left their places without a move of the camera."""
        if recent.matched >= self.last_matched - _SUDDEN_LOSS:
            return True
        if not self._is_mature(picture):
            return False
        if lasting:
            return lasting.matched >= _IN_PLACE_MATCHED
        # Nothing stays in this view for long, and its clouds drift on while another fault hides them.
        return self.unseen_s > 0 and not self.has_moved

    def _by_detail(self, picture: Picture) -> View:
        may_have_cleared = self._is_stale and self._is_mature(picture)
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

    def _learn(self, picture: Picture, seconds: float, recent: Comparison | None) -> None:
        has_new_look = recent and recent.matched < MIN_MATCHED and not self.drifting_s  # as under infrared
        self._note_steadiness(picture, seconds, recent)
        if has_new_look or self._is_stale:
            self.recent = Reference(RECENT_S)
        self.recent.learn(picture, seconds)
        self._for_light(picture).learn(picture, seconds)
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


def _is_back(comparison: Comparison | None) -> bool:
    """Return whether a camera that had moved is in its place again, where its landmarks fit best."""
    return comparison is not None and comparison.matched >= _IN_PLACE_MATCHED and comparison.shift_lead <= 0


def _is_unchanged(comparison: Comparison | None) -> bool:
    if comparison is None:
        return False
    return comparison.matched >= _STEADY_MATCHED and min(comparison.contrast, comparison.sharpness) >= _STEADY_CONTRAST
