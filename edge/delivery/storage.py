"""Keep an outbox in the state folder, and carry on in memory when the disk or the file fails."""

import fcntl
import logging
import math
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TypeVar

from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.delivery.outbox import MAX_BYTES, Outbox

log = logging.getLogger(__name__)

RETRY_S = 5
LOW_DISK_BYTES = 16 << 20
CORRUPTION_SHOWN_S = 3600
Result = TypeVar("Result")


class Storage:
    """Owns the node's `outbox`. While the disk fails, that is one in memory with its own epoch, and `fault` says so."""

    def __init__(self, state_dir: Path, max_bytes: int = MAX_BYTES) -> None:
        self.fault: str | None = None
        self._path = state_dir / "outbox.sqlite"
        self._max_bytes = max_bytes
        self._folder = _lock_folder(state_dir)
        self._failed_s = -math.inf
        self._corrupt_s = -math.inf
        # The counts of the outbox on a disk that has failed.
        self._backlog_on_disk = 0
        self._discarded_on_disk = 0
        self._has_ended_abandoned = False
        self.outbox = Outbox(None, max_bytes)
        self._move_to_disk()
        if self.fault and not self._path.exists():  # a corrupt file has been set aside
            self._move_to_disk()

    @property
    def backlog(self) -> int:
        return self._backlog_on_disk + self.outbox.backlog

    @property
    def discarded(self) -> int:
        return self._discarded_on_disk + self.outbox.discarded

    def causes(self) -> list[str]:
        """Return what is wrong with the disk or the outbox."""
        causes = [fault] if (fault := self.fault) else []
        if time.monotonic() - self._corrupt_s < CORRUPTION_SHOWN_S:
            causes.append("the outbox was corrupt, and has been set aside with any alerts in it")
        with suppress(OSError):  # a disk that has gone shows as `fault`
            if (disk := os.fstatvfs(self._folder)).f_bavail * disk.f_frsize < LOW_DISK_BYTES:
                causes.append("the disk is full, or nearly")
        return causes

    def use(self, action: Callable[[Outbox], Result]) -> Result:
        """Apply an action to the outbox. If that fails, switch to an outbox in memory, and apply it there."""
        try:
            return action(self.outbox)
        except (sqlite3.DatabaseError, OSError) as error:
            failed = self.outbox
            failed.close()
            self.outbox = Outbox(None, self._max_bytes)
            self.outbox.open_alerts = failed.open_alerts
            self._backlog_on_disk = failed.backlog
            self._discarded_on_disk = failed.discarded
            self._note_failure(error)
            return action(self.outbox)

    def recover(self, *, now: bool = False) -> None:
        """Try the disk again if it has failed: at once, or else every few seconds."""
        if self.fault and (now or time.monotonic() - self._failed_s > RETRY_S):
            self._move_to_disk()

    def close(self) -> None:
        self.outbox.close()
        os.close(self._folder)

    def _move_to_disk(self) -> None:
        try:
            with ExitStack() as on_failure:
                stored = on_failure.enter_context(closing(Outbox(self._path, self._max_bytes)))
                if not self._has_ended_abandoned and (ended := stored.end_abandoned()):
                    log.warning("ending %d alerts that the last run left open", ended)
                self._has_ended_abandoned = True
                stored.absorb(self.outbox)
                on_failure.pop_all()
        except (sqlite3.DatabaseError, OSError) as error:
            self._note_failure(error)
            return
        if self.fault:
            log.info("the outbox is on the disk again")
        self.outbox.close()
        self.outbox = stored
        self.fault = None
        self._backlog_on_disk = 0
        self._discarded_on_disk = 0

    def _note_failure(self, error: Exception) -> None:
        fault = f"the outbox cannot be stored ({error}); alerts are held in memory"
        # A missing table is an operational error too, but `database.connect` names it as corruption at the next try.
        if not isinstance(error, OSError | sqlite3.OperationalError):
            self._set_aside(error)
        elif fault != self.fault:
            log.error("%s", fault)
        self.fault = fault
        self._failed_s = time.monotonic()

    def _set_aside(self, error: Exception) -> None:
        prefix = f"corrupt-{time.time_ns()}-"
        log.error("the outbox is corrupt (%s); it is kept as %s", error, prefix + self._path.name)
        self._corrupt_s = time.monotonic()
        self._backlog_on_disk = 0
        with suppress(OSError):
            for file in list(self._path.parent.glob(f"{self._path.name}*")):
                file.rename(file.with_name(prefix + file.name))


def _lock_folder(state_dir: Path) -> int:
    """Lock the folder itself, and return its descriptor. Unlike a lock file, this works on a full or read-only disk."""
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = os.open(state_dir, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"cannot use the state folder {state_dir}: {error.strerror}") from None
    with ExitStack() as on_failure:
        on_failure.callback(os.close, folder)
        if not os.access(state_dir, os.W_OK) and not os.fstatvfs(folder).f_flag & os.ST_RDONLY:
            raise InputError(f"cannot use the state folder {state_dir}: this user may not write to it")
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DroneEdgeError(
                f"another drone-edge is using {state_dir}; give this one its own --state-dir"
            ) from None
        on_failure.pop_all()
    return folder
