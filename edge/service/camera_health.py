"""The health of one camera and its pipeline."""

import math
import time
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from drone_edge.camera.live import NEXT_FRAME_S, Camera
from drone_edge.camera.sight.check import SightCheck
from drone_edge.contract import CameraHealth, Sight, View
from drone_edge.core.frame import Frame
from drone_edge.inference.selector import PREPARING
from drone_edge.pipeline import FrameResult, Pipeline

_RECENT_FRAMES = 60
_TRUNCATION_SHOWN_S = 5.0
MIN_FPS = 5.0  # a drone that crosses the view in two seconds then gives ten frames, enough to verify it
_RATE_S = 10.0  # the rate is judged over this long, and then named for as long again
_MIN_GAPS = 3  # between frames, to judge a rate by

# For each fault of the picture, the nearest `sight` that release 0.1.0 knows, and the cause.
_FAULTS: dict[View, tuple[Sight, str]] = {
    "frozen": ("frozen", "the picture is frozen"),
    "black": ("black", "the picture is black"),
    "washed out": ("washed out", "the picture is washed out"),
    "covered": ("black", "the lens is covered or painted"),
    "dark": ("black", "it is too dark to see, or the lens is covered"),
    "masked": ("black", "its masks hide the whole picture"),
    "dazzled": ("washed out", "the camera is dazzled"),
    "fogged": ("washed out", "the picture has lost its contrast: there is fog, or the lens is misted or covered"),
    "blurred": ("washed out", "the picture is blurred: the lens is smeared or out of focus"),
    "moved": ("washed out", "the camera has moved, so it gives no bearings or zones; turn it back, or run accept-view"),
}


class _FrameTimes(NamedTuple):
    finished_s: float
    inference_s: float
    latency_s: float


@dataclass(frozen=True)
class WorkerState:
    """What a camera's worker last said of itself."""

    frames: int = 0
    frame_size: tuple[int, int] | None = None
    activity: str | None = None  # during a frame: the cause to give if that frame takes long
    view: View = "ok"
    smallest_drone_px: float | None = None
    runtime: str = "not started"
    verifier_runtime: str | None = None
    building: str | None = None
    fallbacks: tuple[str, ...] = ()
    canvases_per_frame: float = 0.0
    is_scene_busy: bool = False
    truncated_s: float = -math.inf
    tracker_full_s: float = -math.inf
    low_fps: float | None = None
    rate_judged_s: float = -math.inf
    recent: tuple[_FrameTimes, ...] = ()


class CameraMonitor:
    """Reports one camera's health. The worker's thread calls the `note_` methods, and any thread may read.

    Each note replaces `state` as a whole, so a reader never sees half of a change.
    """

    def __init__(self, camera: Camera) -> None:
        self.state = WorkerState()
        self._camera = camera

    def note_start(self, frame: Frame, is_setting_up: bool) -> None:
        """Record that work on a frame has begun."""
        activity = PREPARING if is_setting_up else "inference is stalled"
        self.state = replace(self.state, frame_size=frame.image.size, activity=activity)

    def note_result(
        self, result: FrameResult, pipeline: Pipeline, sight: SightCheck, inference_s: float, latency_s: float
    ) -> None:
        """Record a finished frame."""
        now = time.monotonic()
        before = self.state
        detector = pipeline.detector
        recent = (*before.recent[1 - _RECENT_FRAMES :], _FrameTimes(now, inference_s, latency_s))
        rate_judged_s = before.rate_judged_s if before.frames else now
        is_rate_due = now - rate_judged_s > _RATE_S
        self.state = WorkerState(
            frames=before.frames + 1,
            frame_size=result.frame.image.size,
            view=sight.view,
            smallest_drone_px=sight.judgement.smallest_drone_px,
            runtime=detector.runtime,
            verifier_runtime=pipeline.verifier_network.runtime if pipeline.policy.is_verifiable else None,
            building=detector.building,
            fallbacks=tuple(detector.fallbacks),
            canvases_per_frame=detector.canvases_per_frame,
            is_scene_busy=detector.is_busy,
            truncated_s=now if result.raw_detections.is_truncated else before.truncated_s,
            tracker_full_s=now if pipeline.tracker.is_full else before.tracker_full_s,
            low_fps=_low_fps(recent) if is_rate_due else before.low_fps,
            rate_judged_s=now if is_rate_due else rate_judged_s,
            recent=recent,
        )

    @property
    def sight(self) -> Sight:
        return self._sight(self.state)

    def causes(self) -> list[str]:
        """Return what is wrong, in words."""
        state = self.state
        sight = self._sight(state)
        causes = [*state.fallbacks, *self._camera.fallbacks]
        if sight in ("starting", "no frames"):
            causes.append(self._camera.fault or state.activity or sight)
        elif sight != "ok":
            causes.append(_FAULTS[state.view][1])
        if state.low_fps and sight != "no frames":
            causes.append(f"it is looked at only {state.low_fps:.1g} times a second, too seldom for a passing drone")
        if time.monotonic() - state.tracker_full_s < _TRUNCATION_SHOWN_S:
            causes.append("more objects than can be tracked, so the least likely are dropped")
        if time.monotonic() - state.truncated_s < _TRUNCATION_SHOWN_S:
            causes.append("more objects than the model can report")
        if state.is_scene_busy:
            causes.append("a busy scene is slowing the scan")
        return causes

    def health(self) -> CameraHealth:
        """Return the camera's part of the `health` message."""
        state = self.state
        recent = state.recent
        health = CameraHealth(
            sight=self._sight(state),
            frame_size=state.frame_size,
            fps=0,
            canvases_per_frame=round(state.canvases_per_frame, 2),
            frames=state.frames,
            dropped=self._camera.dropped,
            reconnects=self._camera.reconnects,
            runtime=state.runtime,
            verifier_runtime=state.verifier_runtime,
            building=state.building,
        )
        if health.sight not in ("starting", "no frames"):
            health.view = state.view
            health.smallest_drone_px = state.smallest_drone_px
        if health.sight != "no frames" and len(recent) > 1:
            health.fps = round((len(recent) - 1) / (recent[-1].finished_s - recent[0].finished_s), 1)
            health.inference_ms = round(1000 * median(times.inference_s for times in recent), 1)
            health.latency_ms = round(1000 * median(times.latency_s for times in recent), 1)
        return health

    def _sight(self, state: WorkerState) -> Sight:
        if state.recent and time.monotonic() - state.recent[-1].finished_s <= NEXT_FRAME_S:
            return "ok" if state.view == "ok" else _FAULTS[state.view][0]
        return "no frames" if state.frames or self._camera.fault else "starting"


def _low_fps(recent: tuple[_FrameTimes, ...]) -> float | None:
    """Return the rate of the last few seconds, if it is too low. It is a median, so one pause does not count."""
    since_s = recent[-1].finished_s - _RATE_S
    count = max(sum(times.finished_s > since_s for times in recent), _MIN_GAPS)
    gaps_s = [after.finished_s - before.finished_s for before, after in pairwise(recent)][-count:]
    fps = 1 / median(gaps_s)
    return fps if len(gaps_s) >= _MIN_GAPS and fps < 0.9 * MIN_FPS else None
