"""Record video from before each new alert until after it. Frames are kept as JPEGs, which need no hardware encoder."""

import io
import logging
import math
import queue
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from drone_edge.alerts.engine import TrackAlert
from drone_edge.core.frame import Frame
from drone_edge.evidence.clip_folder import ClipFolder
from drone_edge.images import thumbnail

log = logging.getLogger(__name__)

BEFORE_S = 5.0
AFTER_S = 5.0
LONGEST_S = 30.0
FPS = 5
SIDE_PX = 1920
MAX_WAITING_ALERTS = 10_000  # while the disk hangs


@dataclass
class _Clip:
    start_s: float
    end_s: float
    track_ids: list[str] = field(default_factory=list)


class ClipRecorder:
    """Records one camera's clips on the thread that calls `run`. A failure only sets `fault`.

    Frames that come while it is busy are left out.
    """

    def __init__(self, camera: str, folder: ClipFolder) -> None:
        self._camera = camera
        self._folder = folder
        self._inbox: queue.SimpleQueue[Frame | TrackAlert | None] = queue.SimpleQueue()
        self._is_busy = False
        self._next_frame_s = -math.inf
        self._jpegs: deque[tuple[float, bytes]] = deque()
        self._size = (0, 0)
        self._clips: deque[_Clip] = deque()
        self._encoding_fault: str | None = None
        self._saving_fault: str | None = None

    @property
    def fault(self) -> str | None:
        if self._inbox.qsize() >= MAX_WAITING_ALERTS:
            return "clips are not recorded: the disk does not answer"
        return self._encoding_fault or self._saving_fault

    def offer(self, frame: Frame, alerts: Sequence[TrackAlert]) -> None:
        """Take a frame and the alerts that it raised. This never blocks."""
        time_s = frame.captured.monotonic_s
        if not self._is_busy and time_s >= self._next_frame_s:
            self._is_busy = True
            self._next_frame_s = max(self._next_frame_s + 1 / FPS, time_s + 0.5 / FPS)
            self._inbox.put(frame)
        for alert in alerts:
            if alert.kind == "new" and self._inbox.qsize() < MAX_WAITING_ALERTS:
                self._inbox.put(alert)

    def stop(self) -> None:
        self._inbox.put(None)

    def run(self) -> None:
        """Record until `stop`, and then save the unfinished clips."""
        while self._step():
            pass
        self._save_clips()

    def _step(self) -> bool:
        try:
            item = self._inbox.get(timeout=AFTER_S)
        except queue.Empty:  # the camera has failed, and what it last saw may be why
            self._save_clips()
            return True
        if isinstance(item, Frame):
            self._add_frame(item)
            self._is_busy = False
        elif item:
            self._add_alert(item)
        return item is not None

    def _add_alert(self, alert: TrackAlert) -> None:
        if not self._clips or alert.time_s + AFTER_S - self._clips[-1].start_s > LONGEST_S:
            self._clips.append(_Clip(alert.time_s - BEFORE_S, alert.time_s))
        self._clips[-1].end_s = alert.time_s + AFTER_S
        self._clips[-1].track_ids.append(alert.track_id)

    def _add_frame(self, frame: Frame) -> None:
        try:
            self._encode(frame)
            self._encoding_fault = None
        except Exception as error:  # detection must go on, whatever has failed here
            self._encoding_fault = self._log_change(f"clips are not recorded: {error!r}", self._encoding_fault)
        time_s = frame.captured.monotonic_s
        self._save_clips(until_s=time_s)
        needed_from_s = self._clips[0].start_s if self._clips else time_s - BEFORE_S
        while self._jpegs and self._jpegs[0][0] < min(needed_from_s, time_s):
            self._jpegs.popleft()

    def _encode(self, frame: Frame) -> None:
        image = thumbnail(frame.image, SIDE_PX)
        if image.size != self._size:
            self._save_clips()
            self._jpegs.clear()
            self._size = image.size
        image.save(jpeg := io.BytesIO(), "JPEG", quality=80)
        self._jpegs.append((frame.captured.monotonic_s, jpeg.getvalue()))

    def _save_clips(self, until_s: float = math.inf) -> None:
        while self._clips and self._clips[0].end_s <= until_s:
            clip = self._clips.popleft()
            try:
                if jpegs := [item for item in self._jpegs if item[0] >= clip.start_s]:
                    self._folder.save(self._camera, clip.track_ids, jpegs, self._size, FPS)
                    self._saving_fault = None
            except Exception as error:  # detection must go on, whatever has failed here
                reason = getattr(error, "strerror", None) or str(error) or repr(error)
                self._saving_fault = self._log_change(f"the last clip was not saved: {reason}", self._saving_fault)

    def _log_change(self, fault: str, earlier: str | None) -> str:
        if fault != earlier:
            log.warning("%s: %s", self._camera, fault)
        return fault
