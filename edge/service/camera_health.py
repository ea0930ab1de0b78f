"""The health of one camera and its pipeline."""

import math
import time
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

from drone_edge.camera.live import NEXT_FRAME_S, Camera
from drone_edge.contract import CameraHealth, Sight
from drone_edge.core.frame import Frame
from drone_edge.inference.selector import PREPARING
from drone_edge.pipeline import FrameResult, Pipeline

_RECENT_FRAMES = 60
_TRUNCATION_SHOWN_S = 5.0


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
    sight: Sight = "starting"
    runtime: str = "not started"
    verifier_runtime: str | None = None
    building: str | None = None
    fallbacks: tuple[str, ...] = ()
    canvases_per_frame: float = 0.0
    is_scene_busy: bool = False
    truncated_s: float = -math.inf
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
        self, result: FrameResult, pipeline: Pipeline, sight: Sight, inference_s: float, latency_s: float
    ) -> None:
        """Record a finished frame."""
        now = time.monotonic()
        before = self.state
        detector = pipeline.detector
        self.state = WorkerState(
            frames=before.frames + 1,
            frame_size=result.frame.image.size,
            sight=sight,
            runtime=detector.runtime,
            verifier_runtime=pipeline.verifier_network.runtime if pipeline.policy.is_verifiable else None,
            building=detector.building,
            fallbacks=tuple(detector.fallbacks),
            canvases_per_frame=detector.canvases_per_frame,
            is_scene_busy=detector.is_busy,
            truncated_s=now if result.raw_detections.is_truncated else before.truncated_s,
            recent=(*before.recent[1 - _RECENT_FRAMES :], _FrameTimes(now, inference_s, latency_s)),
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
            causes.append(f"the picture is {sight}")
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
            fps=0,
            canvases_per_frame=round(state.canvases_per_frame, 2),
            frames=state.frames,
            dropped=self._camera.dropped,
            reconnects=self._camera.reconnects,
            runtime=state.runtime,
            verifier_runtime=state.verifier_runtime,
            building=state.building,
        )
        if health.sight != "no frames" and len(recent) > 1:
            health.fps = round((len(recent) - 1) / (recent[-1].finished_s - recent[0].finished_s), 1)
            health.inference_ms = round(1000 * median(times.inference_s for times in recent), 1)
            health.latency_ms = round(1000 * median(times.latency_s for times in recent), 1)
        return health

    def _sight(self, state: WorkerState) -> Sight:
        if state.recent and time.monotonic() - state.recent[-1].finished_s <= NEXT_FRAME_S:
            return state.sight
        return "no frames" if state.frames or self._camera.fault else "starting"
