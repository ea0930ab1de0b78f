"""Record each alerting track, from before it was first seen until after it has ended."""

import logging
import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from drone_edge.alerts.engine import TrackAlert
from drone_edge.camera.packets import Packet
from drone_edge.evidence.clip_folder import ClipFolder
from drone_edge.evidence.clip_writer import ClipWriter, TrackedFrame
from drone_edge.evidence.ring import PacketRing
from drone_edge.pipeline import FrameResult
from drone_edge.tracking.track import MAX_UNSEEN_S

log = logging.getLogger(__name__)

BEFORE_S = 5.0
AFTER_S = 5.0
MAX_LEAD_S = 35.0  # before an alert, for a track that was seen long before it alerted
BOXES_EVERY_S = 0.09
RETRY_S = 5.0
# What may wait while the disk hangs.
MAX_WAITING_BYTES = 32_000_000
MAX_WAITING = 10_000
_TICK_S = 0.1


class _Update(NamedTuple):
    """What detection has found."""

    frame: TrackedFrame | None
    open_ids: frozenset[str]


@dataclass
class _Span:
    from_s: float
    until_s: float


class ClipRecorder:
    """Records one camera's clips on the thread that calls `run`. A failure only sets `fault`.

    No other method blocks. Times are on the packets' clock, so a box is exactly on its frame.
    """

    def __init__(self, camera: str, folder: ClipFolder) -> None:
        self.encoding_fault: str | None = None
        self._camera = camera
        self._folder = folder
        self._inbox: deque[Packet | _Update] = deque()
        # Each of these two counts is changed by one thread only.
        self._added_bytes = 0
        self._taken_bytes = 0
        self._dropped = 0  # packets in a row
        self._next_boxes_s = -math.inf
        self._is_stopped = False

        self._ring = PacketRing()
        self._latest: Packet | None = None
        self._latest_at_s = 0.0
        self._frames: deque[TrackedFrame] = deque()
        self._seen: dict[str, _Span] = {}  # of each track that may still be there
        self._wanted: dict[str, _Span] = {}  # of each track that is being recorded
        self._needed_from_s = -math.inf
        self._clip: ClipWriter | None = None
        self._saving_fault: str | None = None
        self._retry_s = 0.0

    @property
    def fault(self) -> str | None:
        if self._dropped:
            return "clips are not recorded: the disk does not keep up"
        return self.encoding_fault or self._saving_fault

    def add_packet(self, packet: Packet) -> None:
        """Take the camera's next frame. After one is dropped, so are the others up to a key frame."""
        is_full = self._added_bytes - self._taken_bytes > MAX_WAITING_BYTES or len(self._inbox) >= MAX_WAITING
        if is_full or (self._dropped and not packet.is_key):
            self._dropped += 1
            return
        self._added_bytes += len(packet.data)
        self._inbox.append(packet._replace(left_out=packet.left_out + self._dropped))
        self._dropped = 0

    def add_result(self, result: FrameResult) -> None:
        """Take what detection has found in a frame."""
        frame = result.frame
        if frame.stream_s is not None and (result.alerts or frame.captured.monotonic_s >= self._next_boxes_s):
            self._next_boxes_s = frame.captured.monotonic_s + BOXES_EVERY_S
            self._add_update(
                TrackedFrame(frame.stream_s, frame.captured.unix_s, result.raw_detections), result.open_alerts
            )

    def end_tracks(self) -> None:
        """Learn that every alert has ended."""
        self._add_update(None, ())

    def stop(self) -> None:
        self._is_stopped = True

    def run(self) -> None:
        """Record until `stop`, and then complete the open clip."""
        while not self._is_stopped:
            time.sleep(_TICK_S)  # waking for each packet would cost more than recording it
            self.step()
        self.step()

    def step(self) -> None:
        """Record what has arrived."""
        try:
            while self._inbox:
                item = self._inbox.popleft()
                self._take_packet(item) if isinstance(item, Packet) else self._take_update(item)
            # If the camera has failed, what it last saw may be why.
            if self._is_stopped or time.monotonic() - self._latest_at_s > AFTER_S:
                self._wanted = {key: span for key, span in self._wanted.items() if span.until_s == math.inf}
                self._finish_clip()
        except Exception as error:  # detection must go on, whatever has failed here
            self._fail(error)
        self._folder.expect(self._camera, self._wanted)

    @property
    def _has_open_alert(self) -> bool:
        return any(span.until_s == math.inf for span in self._wanted.values())

    def _add_update(self, frame: TrackedFrame | None, open_alerts: Sequence[TrackAlert]) -> None:
        if len(self._inbox) < MAX_WAITING:
            self._inbox.append(_Update(frame, frozenset(alert.track_id for alert in open_alerts)))

    def _take_packet(self, packet: Packet) -> None:
        self._taken_bytes += len(packet.data)
        latest = self._latest
        if latest and (packet.format != latest.format or (packet.is_key and packet.time_s < latest.time_s - 1)):
            for span in self._wanted.values():  # the camera's clock may have jumped back
                if span.until_s < math.inf:
                    span.until_s = min(span.until_s, packet.time_s + AFTER_S)
            self._end_stream()
        self._latest = packet
        self._latest_at_s = time.monotonic()
        self._ring.add(packet, max(self._needed_from_s, packet.time_s - MAX_LEAD_S))
        if self._clip:
            self._write(packet)
        elif self._wanted:
            self._record_from(min(span.from_s for span in self._wanted.values()))
        self._wanted = {key: span for key, span in self._wanted.items() if span.until_s > packet.time_s}
        if not self._wanted:
            self._finish_clip()

    def _take_update(self, update: _Update) -> None:
        if update.frame:
            self._add_frame(update.frame)
        now_s = max((each.time_s for each in (update.frame, self._latest) if each), default=-math.inf)
        for track_id, span in self._wanted.items():
            if span.until_s == math.inf and track_id not in update.open_ids:
                span.until_s = now_s + AFTER_S
        if new_ids := sorted(update.open_ids - self._wanted.keys()):
            for track_id in new_ids:
                first_s = self._seen[track_id].from_s if track_id in self._seen else now_s
                self._wanted[track_id] = _Span(first_s - BOXES_EVERY_S - BEFORE_S, math.inf)
            self._record_from(min(self._wanted[track_id].from_s for track_id in new_ids))

    def _add_frame(self, frame: TrackedFrame) -> None:
        """Note when each track was first seen, and so how much video must be kept."""
        time_s = frame.time_s
        self._frames.append(frame)
        while abs(time_s - self._frames[0].time_s) > MAX_LEAD_S:
            self._frames.popleft()
        for track_id in filter(None, frame.detections.track_ids):
            self._seen.setdefault(track_id, _Span(time_s, time_s)).until_s = time_s
        self._seen = {key: span for key, span in self._seen.items() if abs(time_s - span.until_s) <= MAX_UNSEEN_S}
        firsts_s = (span.from_s for key, span in self._seen.items() if not (self._clip and key in self._wanted))
        self._needed_from_s = min(firsts_s, default=time_s) - BOXES_EVERY_S - BEFORE_S

    def _record_from(self, from_s: float) -> None:
        """Have a clip open for all the wanted tracks, that starts by `from_s` if the ring goes back so far."""
        first = next(self._ring.since(from_s), None)
        if self._clip and not (first and first.time_s < self._clip.start_s):
            self._clip.add_tracks(self._wanted)
        elif first and self._frames and time.monotonic() >= self._retry_s:
            if self._clip:  # it starts too late, and the ring has all of it
                self._wanted = {key: _Span(from_s, -math.inf) for key in self._clip.track_ids} | self._wanted
                self._folder.expect(self._camera, self._wanted)
                self._clip.discard()
                self._clip = None
            for packet in self._ring.since(from_s):
                self._write(packet)

    def _write(self, packet: Packet) -> None:
        if self._clip and packet.is_key and (self._clip.is_large or (self._clip.is_long and self._has_open_alert)):
            self._folder.expect(self._camera, self._wanted)
            self._finish_clip()
        if not self._clip:
            unix_s = self._frames[-1].unix_s + packet.time_s - self._frames[-1].time_s
            self._clip = ClipWriter(self._folder, self._camera, next(iter(self._wanted)), packet, unix_s)
            self._clip.add_tracks(self._wanted)
        self._clip.write(packet)
        if self._clip.is_sync_due:
            self._clip.sync(self._frames)
            self._saving_fault = None

    def _finish_clip(self) -> None:
        if self._clip:
            self._clip.finish(self._frames)
            self._clip = None
            self._saving_fault = None

    def _end_stream(self) -> None:
        """Forget the video so far, which the next packet cannot follow."""
        self._latest = None
        self._ring = PacketRing()
        self._finish_clip()
        self._frames.clear()

    def _fail(self, error: Exception) -> None:
        if self._clip:
            self._clip.abort()
        self._clip = None
        self._retry_s = time.monotonic() + RETRY_S
        reason = getattr(error, "strerror", None) or str(error) or repr(error)
        if (fault := f"the last clip was not saved: {reason}") != self._saving_fault:
            log.warning("%s: %s", self._camera, fault)
        self._saving_fault = fault
