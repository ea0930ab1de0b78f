"""Write one clip as its video arrives. Both of its files only grow, so a power cut loses only their ends."""

import math
import os
from collections.abc import Collection, Iterable
from contextlib import ExitStack, closing, suppress
from typing import BinaryIO, NamedTuple

from drone_edge.camera.packets import Muxer, Packet
from drone_edge.contract import ClipHeader, ClipNote, Payload
from drone_edge.core.detections import Detections
from drone_edge.evidence.clip_folder import ClipFolder

LONGEST_S = 120.0
MAX_BYTES = 256_000_000
MAX_NOTES_BYTES = 8_000_000
_CLIPS_IN_CAP = 8  # at least, so that making room does not delete all the video at once
SYNC_S = 2.0


class TrackedFrame(NamedTuple):
    """The detections of one frame, each with its track's id."""

    time_s: float  # on the packets' clock
    unix_s: float
    detections: Detections


class ClipWriter:
    """Writes a clip that starts with the key frame `first`, at the Unix time `unix_s`."""

    def __init__(self, folder: ClipFolder, camera: str, track_id: str, first: Packet, unix_s: float) -> None:
        self.start_s = first.time_s
        self._folder = folder
        self._camera = camera
        self._end_s = self._synced_s = first.time_s
        self._noted_s = {track_id: -math.inf}  # up to when each track's boxes are written
        self._left_out = 0
        self._clip = folder.create(camera, track_id)
        self._files = ExitStack()
        try:
            self._muxer = self._files.enter_context(closing(Muxer(first)))
            self._video = self._files.enter_context(self._clip.video_path().open("wb"))
            self._notes = self._files.enter_context(self._clip.notes_path.open("wb"))
            video_format = first.format
            header = ClipHeader(
                start_s=unix_s, frame_size=video_format.frame_size, is_original=video_format.is_original
            )
            self._note(header)
        except Exception:
            self.discard()
            raise

    @property
    def track_ids(self) -> Collection[str]:
        return self._noted_s.keys()

    @property
    def is_large(self) -> bool:
        max_bytes = min(MAX_BYTES, self._folder.max_bytes // _CLIPS_IN_CAP)
        return self._clip.size_bytes >= max_bytes or self._notes.tell() >= MAX_NOTES_BYTES

    @property
    def is_long(self) -> bool:
        return self._end_s - self.start_s >= LONGEST_S

    @property
    def is_sync_due(self) -> bool:
        return self._end_s - self._synced_s >= SYNC_S

    def add_tracks(self, track_ids: Iterable[str]) -> None:
        """Share the clip with more tracks."""
        for track_id in track_ids:
            if track_id not in self._noted_s:
                self._folder.link(self._clip, self._camera, track_id)
                self._noted_s[track_id] = -math.inf

    def write(self, packet: Packet) -> None:
        self._append(self._video, self._muxer.add(packet))
        self._end_s = max(self._end_s, packet.time_s)
        self._left_out += packet.left_out

    def sync(self, frames: Iterable[TrackedFrame]) -> None:
        """Write the boxes that are new in the recent `frames`, and wait until the disk has everything."""
        boxes: dict[str, list[tuple[float, ...]]] = {}
        for time_s, _, detections in frames:
            if not self.start_s <= time_s <= self._end_s:
                continue
            for row, track_id in enumerate(detections.track_ids):
                if track_id and time_s > self._noted_s.get(track_id, math.inf):
                    self._noted_s[track_id] = time_s
                    boxes.setdefault(track_id, []).append((time_s - self.start_s, *detections.rows[row, :4].tolist()))
        self._note(ClipNote.model_validate({"boxes": boxes, "frames_left_out": self._left_out}))
        self._left_out = 0
        self._synced_s = self._end_s
        for file in (self._video, self._notes):
            file.flush()
            os.fsync(file)
        self._folder.sync()

    def finish(self, frames: Iterable[TrackedFrame]) -> None:
        """Complete the clip and close it."""
        self._append(self._video, self._muxer.finish())
        self.sync(frames)
        self._files.close()
        self._clip.is_open = False

    def abort(self) -> None:
        """Close the clip after a failure. It is kept if the disk has some of its video."""
        if self._synced_s == self.start_s:
            self.discard()
            return
        with suppress(OSError):
            self._files.close()
        self._clip.is_open = False

    def discard(self) -> None:
        with suppress(OSError):
            self._files.close()
        with suppress(OSError):
            self._folder.delete(self._clip)

    def _note(self, line: Payload) -> None:
        self._append(self._notes, line.model_dump_json().encode() + b"\n")

    def _append(self, file: BinaryIO, data: bytes) -> None:
        self._folder.reserve(self._clip, len(data))
        file.write(data)
