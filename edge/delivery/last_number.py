"""Keep the last sequence number in shared memory, which outlives a killed process and never waits for a disk."""

import mmap
import os
import struct
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

_FOLDER = Path("/dev/shm")
_NUMBER = struct.Struct("q")


class LastNumber:
    """The last number that was used of an epoch. After a reboot, or without shared memory, it is unknown."""

    def __init__(self, epoch: str) -> None:
        self._path = _FOLDER / f"drone-edge-{quote(epoch, safe='')}"
        self._memory: mmap.mmap | None = None

    def take(self) -> int | None:
        """Return and forget what an earlier run of this user left."""
        with suppress(OSError, struct.error):
            if self._path.lstat().st_uid == os.geteuid():
                number = self._path.read_bytes()
                self._path.unlink()
                return _NUMBER.unpack(number)[0]
        return None

    def start(self, number: int) -> None:
        with suppress(OSError), self._path.open("xb+", buffering=0) as file:
            try:
                file.write(_NUMBER.pack(number))
                self._memory = mmap.mmap(file.fileno(), _NUMBER.size)
            except OSError:
                self._path.unlink()

    def update(self, number: int) -> None:
        if self._memory:
            _NUMBER.pack_into(self._memory, 0, number)

    def close(self) -> None:
        if self._memory:
            self._memory.close()
            self._path.unlink(missing_ok=True)
        self._memory = None
