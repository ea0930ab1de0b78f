"""Store clips on the disk, within a size limit."""

import hashlib
import re
import shutil
import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from drone_edge.contract import ClipFile
from drone_edge.core.errors import DroneEdgeError
from drone_edge.files import sync_folder

SPARE_DISK_BYTES = 128 << 20  # clips leave this much for the outbox
MAX_CLIPS = 20_000
_NAME = re.compile(r"([0-9]{8})(?:-(.+)\.mkv|\.jsonl)")
_READ_BYTES = 1 << 20


@dataclass(eq=False)
class StoredClip:
    """A video, which has a name for each of its tracks, and its notes. A clip of release 0.1.0 has no notes."""

    folder: Path
    serial: int
    is_open: bool = False
    size_bytes: int = 0
    names: dict[str, None] = field(default_factory=dict)  # each is CAMERA-TRACK

    @property
    def notes_path(self) -> Path:
        return self.folder / f"{self.serial:08}.jsonl"

    def video_path(self, name: str | None = None) -> Path:
        return self.folder / f"{self.serial:08}-{name or next(iter(self.names), '')}.mkv"

    @cached_property
    def description(self) -> ClipFile:
        """The sizes and the digest of a closed clip."""
        digest = hashlib.sha256()
        size_bytes = 0
        while data := self.read(size_bytes, _READ_BYTES):
            digest.update(data)
            size_bytes += len(data)
        video_bytes = self.video_path().stat().st_size
        return ClipFile(serial=self.serial, size_bytes=size_bytes, video_bytes=video_bytes, sha256=digest.hexdigest())

    def read(self, offset: int, max_bytes: int) -> bytes:
        """Read from the video, and past its end from the notes."""
        video_bytes = self.video_path().stat().st_size
        is_in_video = offset < video_bytes
        if not (is_in_video or self.notes_path.exists()):
            return b""
        with (self.video_path() if is_in_video else self.notes_path).open("rb") as file:
            file.seek(offset if is_in_video else offset - video_bytes)
            return file.read(max_bytes)


class ClipFolder:
    """Holds the clips of all cameras. Their names start with a serial number, because the clock may be wrong.

    Any thread may call it, and any call may wait for the disk.
    """

    def __init__(self, path: Path, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._path = path
        self._lock = threading.RLock()
        self._is_loaded = False
        self._clips: dict[int, StoredClip] = {}  # by serial, oldest first
        self._clips_by_name: dict[str, list[StoredClip]] = {}
        self._expected: dict[str, Collection[str]] = {}  # by camera
        self._used_bytes = 0
        self._last_serial = 0

    def expect(self, camera: str, track_ids: Collection[str]) -> None:
        """Say which of a camera's tracks may get more clips."""
        self._expected[camera] = frozenset(track_ids)

    def create(self, camera: str, track_id: str) -> StoredClip:
        """Start an empty clip. It is open until `is_open` is cleared."""
        with self._lock:
            self._load()
            self._path.mkdir(exist_ok=True)
            self._last_serial += 1
            clip = self._clips[self._last_serial] = StoredClip(self._path, self._last_serial, is_open=True)
            self._index(clip, f"{camera}-{track_id}")
            return clip

    def link(self, clip: StoredClip, camera: str, track_id: str) -> None:
        """Give a clip a name for another track."""
        with self._lock:
            clip.video_path(f"{camera}-{track_id}").hardlink_to(clip.video_path())
            self._index(clip, f"{camera}-{track_id}")

    def sync(self) -> None:
        """Make the folder's names survive a power cut."""
        sync_folder(self._path)

    def reserve(self, clip: StoredClip, more_bytes: int) -> None:
        """Let a clip grow, and delete the oldest to make room."""
        with self._lock:
            disk_bytes = self._used_bytes + shutil.disk_usage(self._path).free - SPARE_DISK_BYTES
            allowed_bytes = min(self.max_bytes, disk_bytes) - more_bytes
            if self._used_bytes > allowed_bytes or len(self._clips) > MAX_CLIPS:
                if sum(each.size_bytes for each in self._clips.values() if each.is_open) > allowed_bytes:
                    is_disk_full = disk_bytes < self.max_bytes
                    raise DroneEdgeError("the disk is too full" if is_disk_full else "a clip is larger than clips_mb")
                while self._used_bytes > allowed_bytes or len(self._clips) > MAX_CLIPS:
                    self.delete(next(each for each in self._clips.values() if not each.is_open))
            clip.size_bytes += more_bytes
            self._used_bytes += more_bytes

    def delete(self, clip: StoredClip) -> None:
        with self._lock:
            del self._clips[clip.serial]
            self._used_bytes -= clip.size_bytes
            for name in clip.names:
                self._clips_by_name[name].remove(clip)
                if not self._clips_by_name[name]:
                    del self._clips_by_name[name]
            for path in (*map(clip.video_path, clip.names), clip.notes_path):
                path.unlink(missing_ok=True)

    def find(self, camera: str, track_id: str) -> tuple[list[StoredClip], bool]:
        """Return a track's closed clips, oldest first, and whether more will follow."""
        is_expected = track_id in self._expected.get(camera, ())  # read first, as it is cleared last
        with self._lock:
            self._load()
            clips = self._clips_by_name.get(f"{camera}-{track_id}", [])
            closed = [clip for clip in clips if not clip.is_open]
            return closed, is_expected or len(closed) < len(clips)

    def closed_clip(self, serial: int) -> StoredClip | None:
        with self._lock:
            self._load()
            clip = self._clips.get(serial)
            return clip if clip and not clip.is_open else None

    def _index(self, clip: StoredClip, name: str) -> None:
        clip.names[name] = None
        self._clips_by_name.setdefault(name, []).append(clip)

    def _load(self) -> None:
        """Learn what earlier runs have left."""
        if self._is_loaded:
            return
        for abandoned in self._path.glob(".partial.*"):
            abandoned.unlink()
        files = [(match, path.stat()) for path in sorted(self._path.glob("*")) if (match := _NAME.fullmatch(path.name))]
        for match, status in files:
            serial = self._last_serial = int(match[1])
            clip = self._clips.setdefault(serial, StoredClip(self._path, serial))
            if not (match[2] and clip.names):  # further names are links to the same video
                clip.size_bytes += status.st_size
                self._used_bytes += status.st_size
            if match[2]:
                self._index(clip, match[2])
        self._is_loaded = True
