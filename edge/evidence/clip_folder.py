"""Store clips on the disk, within a size limit."""

import shutil
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from drone_edge.camera.writer import write_jpegs
from drone_edge.core.errors import DroneEdgeError

SPARE_DISK_BYTES = 128 << 20  # clips leave this much for the outbox
_BYTES_PER_JPEG = 64  # more than the container adds
_HEADER_BYTES = 2048

Jpegs = Sequence[tuple[float, bytes]]  # each with its monotonic time


class ClipFolder:
    """Holds the clips of all cameras. Their names start with a serial number, because the clock may be wrong."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self._path = path
        self._max_bytes = max_bytes
        self._lock = threading.Lock()

    def save(self, camera: str, track_ids: Sequence[str], jpegs: Jpegs, size: tuple[int, int], fps: int) -> None:
        """Write a clip, and delete the oldest to make room. Each of its tracks gets a name for it."""
        needed = _HEADER_BYTES + sum(len(jpeg) + _BYTES_PER_JPEG for _, jpeg in jpegs)
        if needed > self._max_bytes:
            raise DroneEdgeError("a clip is larger than clips_mb")
        with self._lock:
            self._path.mkdir(exist_ok=True)
            for abandoned in self._path.glob(".partial.*"):
                abandoned.unlink()
            clips: dict[int, list[Path]] = {}
            for path in sorted(self._path.glob(f"{'[0-9]' * 8}-*.mkv")):
                clips.setdefault(int(path.name[:8]), []).append(path)
            self._make_room(needed, deque(clips.values()))
            serial = max(clips, default=0) + 1
            first, *others = (self._path / f"{serial:08}-{camera}-{track_id}.mkv" for track_id in track_ids)
            write_jpegs(first, jpegs, size, fps)
            for other in others:
                other.hardlink_to(first)

    def _make_room(self, needed: int, oldest_first: deque[list[Path]]) -> None:
        used = sum(names[0].stat().st_size for names in oldest_first)
        allowed = min(self._max_bytes, used + shutil.disk_usage(self._path).free - SPARE_DISK_BYTES) - needed
        if allowed < 0:
            raise DroneEdgeError("the disk is too full")
        while used > allowed:
            names = oldest_first.popleft()
            used -= names[0].stat().st_size
            for name in names:
                name.unlink()
