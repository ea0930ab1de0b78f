"""Fetch one clip, a chunk at a time, and check it."""

import hashlib
import math
import os
import sqlite3
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from drone_edge.centre.console.video_store import Boxes
from drone_edge.contract import MAX_CHUNK_BYTES, ChunkRequest, ClipHeader, ClipNote

MIN_CHUNK_BYTES = 2000
CHUNK_S = 0.1  # how long a chunk may keep a link busy, and so how long an alert may wait behind it
ANSWER_S = 3.0
_MAX_NOTES = 10_000  # lines
_READ_BYTES = 1 << 20


class Download:
    """Appends chunks to a file, from wherever an earlier download stopped. Only one chunk is on its way at a time."""

    def __init__(self, clip: sqlite3.Row, path: Path) -> None:
        self.clip = clip
        self.timeouts = 0  # in a row
        self._path = path
        path.touch()
        self._offset = path.stat().st_size
        self._chunk_bytes = MIN_CHUNK_BYTES
        self._largest_bytes = 0  # that has arrived
        self._limit_bytes = MAX_CHUNK_BYTES
        self._asked_s = math.inf
        self._quickest_s = math.inf

    @property
    def is_complete(self) -> bool:
        return self._offset >= self.clip["size_bytes"]

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() - self._asked_s > ANSWER_S

    @property
    def awaited_name(self) -> str:
        return f"chunks/{self.clip['serial']}/{self._offset}"

    def request(self, session: str) -> ChunkRequest:
        """Return the request for the next chunk, which must now be sent."""
        self._asked_s = time.monotonic()
        return ChunkRequest(
            session=session, serial=self.clip["serial"], offset=self._offset, max_bytes=self._chunk_bytes
        )

    def add(self, chunk: bytes) -> None:
        """Store the awaited chunk, and fit the size of the next one to the link."""
        taken_s = time.monotonic() - self._asked_s
        with self._path.open("ab") as file:
            self._offset += file.write(chunk[: self.clip["size_bytes"] - self._offset])
        self._largest_bytes = max(self._largest_bytes, len(chunk))
        if not self.timeouts:  # or it may answer an earlier request
            self._quickest_s = min(self._quickest_s, taken_s)
            growth = min(CHUNK_S / max(taken_s - self._quickest_s, 1e-3), 2)
            self._chunk_bytes = max(min(round(self._chunk_bytes * growth), self._limit_bytes), MIN_CHUNK_BYTES)
        self.timeouts = 0

    def note_timeout(self) -> None:
        if self._chunk_bytes > self._largest_bytes > 0:  # a broker may drop large messages, and not say so
            self._limit_bytes = self._largest_bytes
        self._chunk_bytes = MIN_CHUNK_BYTES
        self.timeouts += 1

    def matches_digest(self) -> bool:
        digest = hashlib.sha256()
        with self._path.open("rb") as file:
            os.fsync(file)
            while data := file.read(_READ_BYTES):
                digest.update(data)
        return digest.hexdigest() == self.clip["sha256"]

    def read_notes(self) -> tuple[ClipHeader | None, Boxes]:
        """Return what follows the video. A line that a power cut has damaged is skipped."""
        header = None
        boxes: Boxes = {}
        with self._path.open("rb") as file:
            file.seek(self.clip["video_bytes"])
            with suppress(ValidationError):
                header = ClipHeader.model_validate_json(file.readline())
            for line in islice(file, _MAX_NOTES if header else 0):
                with suppress(ValidationError):
                    for track_id, more in ClipNote.model_validate_json(line).boxes.items():
                        boxes.setdefault(track_id, []).extend(more)
        return header, boxes
