"""Keep the alerts that the outbox file lacks in shared memory, which outlives a kill and never waits for a disk."""

import fcntl
import hashlib
import json
import logging
import mmap
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from drone_edge.clock import BOOT_ID
from drone_edge.contract import AlertEvent

log = logging.getLogger(__name__)

FOLDER_VARIABLE = "DRONE_EDGE_JOURNAL_DIR"
CAPACITY_BYTES = 1 << 20  # about 1,500 alerts

# The header has a tag, an epoch and three counters. A ring buffer follows, with a line of JSON for each alert.
_FORMAT = 1
_TAG = slice(0, 64)
_EPOCH = slice(64, 128)
_COUNTERS = slice(128, 152)
_HEADER_BYTES = _COUNTERS.stop
_START, _END, _SEQUENCE = range(3)  # the first two count all bytes that were ever trimmed, and appended


class Record(NamedTuple):
    """An alert, and the monotonic time of its frame."""

    captured_s: float | None
    event: AlertEvent


class Leftover(NamedTuple):
    """The last number that the run before this one used, and the alerts that it did not trim."""

    epoch: str
    sequence: int
    records: list[Record]


_RECORD = TypeAdapter(Record)


class Journal:
    """A state folder's ring buffer of alerts. `leftover` is None after a reboot, and without shared memory.

    A kill at any point leaves it valid, since a line counts only once a single store has moved the end past it.
    """

    def __init__(self, state_dir: Path) -> None:
        self._file: int | None = None
        path = journal_path(state_dir)
        try:
            self._file = _open_private(path)
        except OSError as error:
            log.warning("cannot use %s (%s), so a crash may lose the latest alerts", path, error.strerror)
        self._memory = mmap.mmap(-1 if self._file is None else self._file, _HEADER_BYTES + CAPACITY_BYTES)
        self._counters = memoryview(self._memory)[_COUNTERS].cast("q")
        self._ring = memoryview(self._memory)[_HEADER_BYTES:]
        tag = _padded(f"drone-edge journal {_FORMAT} {BOOT_ID}")
        if self._memory[_TAG] != tag or not 0 <= self._used_bytes <= CAPACITY_BYTES:
            self._memory[:_HEADER_BYTES] = tag.ljust(_HEADER_BYTES, b"\0")
        self.leftover = self._read()

    @property
    def end(self) -> int:
        """The position after the last alert, for `trim`."""
        return self._counters[_END]

    def append(self, epoch: str, sequence: int, captured_s: float | None, payload: bytes) -> None:
        """Add an alert. If there is no room, only its number is kept."""
        line = b"[%s,%s]\n" % (json.dumps(captured_s).encode(), payload)
        if self._used_bytes + len(line) <= CAPACITY_BYTES:
            offset = self.end % CAPACITY_BYTES
            head = line[: CAPACITY_BYTES - offset]
            self._ring[offset : offset + len(head)] = head
            self._ring[: len(line) - len(head)] = line[len(head) :]
            self._counters[_END] += len(line)
        self.note_number(epoch, sequence)

    def note_number(self, epoch: str, sequence: int) -> None:
        """Record the last number that has been used."""
        self._memory[_EPOCH] = _padded(epoch)
        self._counters[_SEQUENCE] = sequence

    def trim(self, position: int) -> None:
        """Forget the alerts before a position."""
        self._counters[_START] = position

    def close(self) -> None:
        """Free the memory, unless it holds alerts. The last number stays, to show up an older copy of the folder."""
        is_empty = not self._used_bytes
        self._counters.release()
        self._ring.release()
        self._memory.close()
        if self._file is not None:
            if is_empty:
                os.ftruncate(self._file, _HEADER_BYTES)
            os.close(self._file)

    @property
    def _used_bytes(self) -> int:
        return self._counters[_END] - self._counters[_START]

    def _read(self) -> Leftover | None:
        offset = self._counters[_START] % CAPACITY_BYTES
        unrolled = bytes(self._ring[offset:]) + bytes(self._ring[:offset])
        records = []
        for line in unrolled[: self._used_bytes].splitlines():
            with suppress(ValidationError):  # a damaged line must not keep the service from starting
                records.append(_RECORD.validate_json(line))
        epoch = self._memory[_EPOCH].rstrip(b"\0").decode(errors="replace")
        # A kill may have come between a line and its number.
        numbers = [record.event.data.sequence for record in records if record.event.data.epoch == epoch]
        return Leftover(epoch, max([self._counters[_SEQUENCE], *numbers]), records) if epoch or records else None


def journal_path(state_dir: Path) -> Path:
    """Return where this user's journal of a state folder is."""
    digest = hashlib.sha256(bytes(state_dir.resolve())).hexdigest()[:16]
    return Path(os.environ.get(FOLDER_VARIABLE) or "/dev/shm", f"drone-edge-{os.geteuid()}-{digest}.journal")


def _open_private(path: Path) -> int:
    """Open and lock a file that only this user can read, in a folder that anyone may write to."""
    with ExitStack() as on_failure:
        file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        on_failure.callback(os.close, file)
        status = os.fstat(file)
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise PermissionError(0, "it is not private to this user")
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # two containers may share the folder and the path
        on_failure.callback(path.unlink)  # its last number would go out of date
        os.posix_fallocate(file, 0, _HEADER_BYTES + CAPACITY_BYTES)  # else a full tmpfs would be a SIGBUS later
        on_failure.pop_all()
    return file


def _padded(text: str) -> bytes:
    return text.encode()[:64].ljust(64, b"\0")
