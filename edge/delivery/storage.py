"""Save the outbox in the background, so that a slow or failed disk holds up no alert."""

import logging
import math
import os
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from drone_edge.delivery.journal import Journal
from drone_edge.delivery.outbox import Entry, Outbox
from drone_edge.delivery.outbox_file import Changes, Contents, OutboxFile, State
from drone_edge.delivery.recovery import recover
from drone_edge.delivery.state_folder import lock_folder
from drone_edge.delivery.worker import Worker

log = logging.getLogger(__name__)

RETRY_S = 5
SLOW_S = 3.0
SAVE_CLOCK_S = 600
CACHE_BYTES = 8 << 20  # of payloads that stay in memory though the disk has them
LOW_DISK_BYTES = 16 << 20
LOSS_SHOWN_S = 3600


class Storage:
    """Loads an outbox from the state folder, and keeps the file up to date with it.

    Each alert is in the journal from the moment it has a number until the file has it, so it can be sent at once.
    One thread calls `poll` and `save`, and again after each `wake`. Only the constructor and `close` wait for the disk.
    """

    def __init__(self, outbox: Outbox, state_dir: Path, wake: Callable[[], None]) -> None:
        self.outbox = outbox
        self.fault: str | None = None  # why nothing can be written
        self.is_loaded = False
        self.synced_id = 0  # the entries up to this one survive a power cut
        self._written_id = 0
        self._started_id = 0  # the last entry that has been given to the writer
        self._changed: set[Entry] = set()
        self._written_state: State | None = None
        self._written_s = time.monotonic()
        self._failed_s = -math.inf
        self._read_failed_s = -math.inf
        self._cache: deque[Entry] = deque()
        self._cache_bytes = 0
        self._file = OutboxFile(state_dir)
        self._folder = lock_folder(state_dir)
        self._journal = Journal(state_dir)
        outbox.on_alert = self._journal.append
        outbox.on_change = self._note_change
        with ExitStack() as on_failure:
            on_failure.callback(os.close, self._folder)
            on_failure.callback(self._journal.close)
            with self._noting_failure():
                self._restore(self._file.load())
            on_failure.pop_all()
        # A slow sync must not hold up a write, nor a slow write the reading for a replay.
        self._writer, self._syncer, self._reader = (Worker(f"outbox {job}", wake) for job in ("write", "sync", "read"))

    @property
    def can_read(self) -> bool:
        return time.monotonic() - self._read_failed_s > RETRY_S

    def causes(self) -> list[str]:
        """Return what is wrong with the disk or the outbox. Any thread may call it."""
        now = time.monotonic()
        causes = [fault] if (fault := self.fault) else []
        if max(worker.busy_s for worker in (self._writer, self._syncer, self._reader)) > SLOW_S:
            causes.append("a slow disk has yet to store the latest alerts")
        if now - (self._file.repaired_s or -math.inf) < LOSS_SHOWN_S:
            causes.append("the outbox was corrupt, and has been repaired; `discarded` counts what was lost")
        if now - self.outbox.discarded_s < LOSS_SHOWN_S:
            causes.append("the outbox was full, and has dropped undelivered messages; raise outbox_mb")
        with suppress(OSError):  # a disk that has gone shows as `fault`
            if (disk := os.fstatvfs(self._folder)).f_bavail * disk.f_frsize < LOW_DISK_BYTES:
                causes.append("the disk is full, or nearly")
        return causes

    def poll(self) -> None:
        """Take the results of the jobs that have ended."""
        for worker in (self._writer, self._syncer, self._reader):
            worker.poll()

    def save(self) -> None:
        """Start to write what has changed, and to sync what is written. Call it after sending, which it would slow."""
        if not self._writer.is_busy and self._is_write_due():
            self._start_write()
        if not (self._syncer.is_busy or self.fault) and self.synced_id < self._written_id:
            self._syncer.start(self._file.sync, partial(self._on_synced, self._written_id))

    def fetch(self, entries: Sequence[Entry]) -> bool:
        """Start to read the payloads that are not in memory. Return whether they are worth waiting for."""
        absent = [entry for entry in entries if entry.payload is None]
        if absent and self.can_read and not self._reader.is_busy:
            self._reader.start(partial(self._file.read_payloads, absent), self._on_read)
        return bool(absent) and self.can_read

    def close(self) -> None:
        """Write all that is left, and wait for the disk."""
        self._writer.poll(wait=True)
        if not self.is_loaded:
            self._start_write()
            self._writer.poll(wait=True)
        if self.is_loaded:
            self._start_write()
            self._writer.poll(wait=True)
        if not self.fault:
            with self._noting_failure():
                self._file.sync()
                self.synced_id = self._written_id
        self._file.close()
        self._journal.close()
        for worker in (self._writer, self._syncer, self._reader):
            worker.close()
        os.close(self._folder)

    def _is_write_due(self) -> bool:
        now = time.monotonic()
        if self.fault:
            return now - self._failed_s > RETRY_S
        # A receipt comes every few seconds, and its time alone is not worth wearing the disk for.
        has_centre_changed = bool(self.outbox.centre) != bool(self._written_state and self._written_state.centre)
        has_entries = self.outbox.last_id > self._started_id or bool(self._changed)
        return has_entries or has_centre_changed or now - self._written_s > SAVE_CLOCK_S

    def _start_write(self) -> None:
        if not self.is_loaded:
            self._writer.start(self._file.load, self._on_loaded)
            return
        outbox = self.outbox
        added = list(filter(None, map(outbox.entries.get, range(self._started_id + 1, outbox.last_id + 1))))
        advanced = [entry for entry in added if entry.sent_s or entry.confirmed_s]
        changes = Changes(
            State(outbox.epoch, outbox.sequence, outbox.discarded, outbox.centre),
            added,
            updated=advanced + [entry for entry in self._changed if entry.id in outbox.entries],
            removed=[entry for entry in self._changed if entry.id not in outbox.entries],
            open_alerts={entry.track_id: outbox.open_alerts.get(entry.track_id) for entry in added if entry.epoch},
        )
        self._started_id = outbox.last_id
        self._changed = set()
        self._writer.start(partial(self._file.write, changes), partial(self._on_written, changes, self._journal.end))

    def _on_loaded(self, job: Future[Contents]) -> None:
        with self._noting_failure():
            self._restore(job.result())
            self._note_success()

    def _on_written(self, changes: Changes, journal_end: int, job: Future[None]) -> None:
        with self._noting_failure():
            job.result()
            self._journal.trim(journal_end)
            self._written_id = self._started_id
            self._written_state = changes.state
            self._written_s = time.monotonic()
            self._keep_in_cache(changes.added)
            self._note_success()
            return
        self._started_id = self._written_id
        unwritten = self._changed.union(changes.updated, changes.removed)
        self._changed = {entry for entry in unwritten if entry.id <= self._written_id}

    def _on_synced(self, last_id: int, job: Future[None]) -> None:
        with self._noting_failure():
            job.result()
            self.synced_id = last_id

    def _on_read(self, job: Future[dict[Entry, bytes | None]]) -> None:
        with self._noting_failure():
            for entry, payload in job.result().items():
                entry.payload = payload
                if payload is None:
                    self.outbox.remove(entry)
                else:
                    self._keep_in_cache([entry])
            return
        self._read_failed_s = time.monotonic()

    def _restore(self, contents: Contents) -> None:
        recover(self.outbox, contents, self._journal.leftover, time.monotonic())
        self._journal.note_number(self.outbox.epoch, self.outbox.sequence)
        self._written_state = contents.state
        self.is_loaded = True

    def _note_change(self, entry: Entry) -> None:
        if entry.id <= self._started_id:  # a later one has yet to be written at all
            self._changed.add(entry)

    def _keep_in_cache(self, entries: Sequence[Entry]) -> None:
        self._cache += entries
        self._cache_bytes += sum(entry.size for entry in entries)
        while self._cache_bytes > CACHE_BYTES and len(self._cache) > 1:
            oldest = self._cache.popleft()
            oldest.payload = None
            self._cache_bytes -= oldest.size

    def _note_success(self) -> None:
        if self.fault:
            log.info("the outbox is on the disk again")
        self.fault = None

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            fault = f"the outbox cannot be stored ({error}); alerts are held in memory"
            if fault != self.fault:
                log.error("%s", fault)
            self.fault = fault
            self._failed_s = time.monotonic()
            self._file.note_failure(error)
