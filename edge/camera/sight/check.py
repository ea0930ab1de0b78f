"""Decide from all of the checks whether a camera could see a drone."""

import math
from collections.abc import Sequence

from drone_edge.camera.sight.exposure import exposure, is_midtone
from drone_edge.camera.sight.frozen import FreezeCheck
from drone_edge.camera.sight.picture import Picture
from drone_edge.camera.sight.usual_view import MIN_RECENT_S, Judgement, UsualView
from drone_edge.contract import View
from drone_edge.core.detections import Detection
from drone_edge.core.frame import Frame

BAD_EXPOSURE_EVERY_S = 0.5
BAD_EXPOSURE_S = 2.0  # a camera adjusts to a passing shadow or flash in less
VIEW_EVERY_S = 2.0
FIRST_VIEWS_EVERY_S = 0.5  # until there is something to compare with
BAD_VIEW_S = 7.0  # a lorry or a hand passes in less
MAX_MASKED = 0.98


class SightCheck:
    """Keeps one camera's `view` up to date. A camera that `is_fixed` is compared with its `usual` view."""

    def __init__(self, *, is_fixed: bool = True) -> None:
        self.view: View = "ok"
        self.usual = UsualView()
        self.judgement = Judgement("ok", is_aimed=True, smallest_drone_px=None)  # of the last picture
        self.freeze = FreezeCheck()
        self.is_fixed = is_fixed
        self.masked_fraction = 0.0  # the owner of the masks keeps it up to date
        self._exposure: View = "ok"
        self._exposure_checked_s = -math.inf
        self._exposure_since_s = -math.inf
        self._judged_s = -math.inf

    def update(
        self, frame: Frame, tracks: Sequence[Detection] = (), *, is_encoded: bool, has_alert: bool = False
    ) -> None:
        """Check the next frame. A camera that is tracking something is never black or washed out."""
        time_s = frame.captured.monotonic_s
        self.freeze.update(frame.image, time_s, tracks, is_encoded=is_encoded)
        is_learning = self.is_fixed and self.usual.recent.age_s < MIN_RECENT_S and not self.usual.unseen_s
        if (elapsed_s := time_s - self._judged_s) >= (FIRST_VIEWS_EVERY_S if is_learning else VIEW_EVERY_S):
            self._judged_s = time_s
            seconds = min(elapsed_s, VIEW_EVERY_S) if elapsed_s < math.inf else FIRST_VIEWS_EVERY_S
            picture = Picture.of(frame.image)
            self.judgement = self.usual.judge(picture, seconds, has_alert=has_alert, learns=self.is_fixed)
            self._note_exposure("ok" if tracks or is_midtone(picture.level) else exposure(frame.image), time_s)
        elif self._exposure != "ok" and time_s - self._exposure_checked_s >= BAD_EXPOSURE_EVERY_S:
            self._note_exposure("ok" if tracks else exposure(frame.image), time_s)
        self.view = self._worst_view(time_s)

    def accept_view(self) -> None:
        """Forget the usual view, and take what the camera sees from now on as right."""
        self.change_usual(UsualView())

    def change_usual(self, usual: UsualView) -> None:
        """Judge the next frame by another usual view."""
        self.usual = usual
        self._judged_s = -math.inf

    def _note_exposure(self, found: View, time_s: float) -> None:
        self._exposure_checked_s = time_s
        if found != self._exposure:
            self._exposure = found
            self._exposure_since_s = time_s

    def _worst_view(self, time_s: float) -> View:
        if self.masked_fraction > MAX_MASKED:
            return "masked"
        if self._exposure != "ok" and time_s - self._exposure_since_s >= BAD_EXPOSURE_S:
            return self._exposure
        if self.freeze.is_frozen:
            return "frozen"
        return self.judgement.view if self.usual.unseen_s >= BAD_VIEW_S else "ok"
