"""The console's record of which video it wants and has, and the folder that holds it."""

import json
import math
import shutil
import sqlite3
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from drone_edge.centre.triangulation import TrackKey
from drone_edge.contract import MAX_QUERIED_TRACKS, ClipList, TimedBox, TrackQuery
from drone_edge.database import open_database

MAX_TRACKS = 100_000  # beyond this, the oldest that have no video here are forgotten
MAX_CLIPS_OF_TRACK = 1000
SPARE_DISK_BYTES = 256 << 20  # for the history
NO_CLIP_S = 15.0  # a node is asked for this long before its having no clip is believed

# A clip goes from `listed` through `fetched` to `stored`, or ends in one of the other states.
ClipState = Literal["listed", "fetched", "stored", "gone", "damaged", "unplayable", "no room", "deleted"]
Boxes = dict[str, list[TimedBox]]

_SCHEMA = """
CREATE TABLE tracks (
    id INTEGER PRIMARY KEY AUTOINCREMENT, node TEXT, camera TEXT, track_id TEXT, wanted_s REAL,
    is_held INTEGER DEFAULT 0,
    is_listed INTEGER DEFAULT 0,  -- whether the node has named all its clips
    last_serial INTEGER DEFAULT 0,
    answered_s REAL DEFAULT 0,
    UNIQUE (node, camera, track_id)
);
CREATE INDEX tracks_to_ask ON tracks (node, answered_s, id DESC) WHERE NOT is_listed;
CREATE TABLE clips (
    id INTEGER PRIMARY KEY AUTOINCREMENT, node TEXT, camera TEXT,
    serial INTEGER, size_bytes INTEGER, video_bytes INTEGER, sha256 TEXT,
    state TEXT DEFAULT 'listed',
    disk_bytes INTEGER DEFAULT 0,  -- taken, or set aside
    start_s REAL, frame_width INTEGER, frame_height INTEGER, duration_s REAL, width INTEGER, height INTEGER,
    UNIQUE (node, camera, sha256)
);
CREATE INDEX clips_by_state ON clips (state, node);
CREATE INDEX clips_on_disk ON clips (id, disk_bytes) WHERE disk_bytes;
CREATE TABLE links (
    track INTEGER REFERENCES tracks ON DELETE CASCADE, clip INTEGER REFERENCES clips, PRIMARY KEY (track, clip)
);
CREATE INDEX links_by_clip ON links (clip);
CREATE TABLE boxes (
    clip INTEGER REFERENCES clips ON DELETE CASCADE, track_id TEXT, boxes TEXT, PRIMARY KEY (clip, track_id)
);
"""
_IS_KEY = "(node, camera, track_id) = (?, ?, ?)"
_IS_HELD = "EXISTS (SELECT 1 FROM links JOIN tracks ON tracks.id = track WHERE clip = clips.id AND is_held)"


class VideoStore:
    """Keeps the index in SQLite, and each clip as ID.mkv and ID.mp4.

    Any thread may call it, but only one may call the methods that delete files: `reserve`, `drop` and `tidy`.
    """

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._db = open_database(folder / "videos.sqlite", [_SCHEMA])
        # No commit waits for the disk. What a power cut takes back is fetched again.
        self._db.executescript("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;")
        # SQLite's log counts towards the cap.
        self._db.executescript("PRAGMA wal_autocheckpoint = 64; PRAGMA journal_size_limit = 300000;")
        self._nodes_to_ask = {row[0] for row in self._select("SELECT DISTINCT node FROM tracks WHERE NOT is_listed")}
        self._may_have_unwanted = True
        kept = {str(row[0]) for row in self._select("SELECT id FROM clips WHERE disk_bytes")}
        for path in (*folder.glob("*.mkv"), *folder.glob("*.mp4")):
            if path.stem.isdigit() and path.stem not in kept:
                path.unlink()
        with self._transaction() as db:
            _retry_for_room(db)
            db.execute(
                "UPDATE clips SET state = 'fetched' WHERE state = 'unplayable'"
            )  # the fault may be the console's

    def original_path(self, clip_id: int) -> Path:
        return self._folder / f"{clip_id}.mkv"

    def playable_path(self, clip_id: int) -> Path:
        return self._folder / f"{clip_id}.mp4"

    def want(self, keys: Collection[TrackKey]) -> None:
        with self._transaction() as db:
            rows = [(*key, time.time()) for key in keys]
            db.executemany("INSERT OR IGNORE INTO tracks (node, camera, track_id, wanted_s) VALUES (?, ?, ?, ?)", rows)
            self._nodes_to_ask.update(key.node for key in keys)

    def hold(self, keys: Iterable[TrackKey], is_held: bool) -> None:
        with self._transaction() as db:
            db.executemany(f"UPDATE tracks SET is_held = ? WHERE {_IS_KEY}", [(is_held, *key) for key in keys])
            _retry_for_room(db)

    def forget(self, keys: Iterable[TrackKey]) -> None:
        """Forget tracks. The next `tidy` deletes the clips that no other track has."""
        with self._transaction() as db:
            db.executemany(f"DELETE FROM tracks WHERE {_IS_KEY}", keys)
            self._may_have_unwanted = True

    def track(self, key: TrackKey) -> sqlite3.Row | None:
        return next(iter(self._select(f"SELECT * FROM tracks WHERE {_IS_KEY}", *key)), None)

    def clips_of(self, track: sqlite3.Row) -> list[sqlite3.Row]:
        return self._select("SELECT clips.* FROM links JOIN clips ON clip = id WHERE track = ?", track["id"])

    def clip(self, clip_id: int) -> sqlite3.Row | None:
        """Return a clip, if a track still wants it."""
        query = "SELECT * FROM clips WHERE id = ? AND EXISTS (SELECT 1 FROM links WHERE clip = id)"
        return next(iter(self._select(query, clip_id)), None)

    def boxes(self, clip_id: int, track_ids: Collection[str] | None) -> Boxes:
        """Return the boxes of some tracks, or with None of all, in the camera's pixels."""
        rows = self._select("SELECT track_id, boxes FROM boxes WHERE clip = ?", clip_id)
        return {key: json.loads(boxes) for key, boxes in rows if track_ids is None or key in track_ids}

    def nodes_to_ask(self) -> list[str]:
        with self._lock:
            return list(self._nodes_to_ask)

    def queries(self, node: str) -> list[TrackQuery]:
        """Return the tracks to ask a node about: first the newest, and then in turns."""
        with self._lock:
            query = "SELECT * FROM tracks WHERE node = ? AND NOT is_listed ORDER BY answered_s, id DESC LIMIT ?"
            if not (rows := self._db.execute(query, (node, MAX_QUERIED_TRACKS)).fetchall()):
                self._nodes_to_ask.discard(node)
        return [TrackQuery(camera=row["camera"], track_id=row["track_id"], after=row["last_serial"]) for row in rows]

    def add_list(self, node: str, answer: ClipList) -> None:
        """Record the clips that a node has named."""
        now_s = time.time()
        with self._transaction() as db:
            for listed in answer.tracks:
                key = node, listed.camera, listed.track_id
                if not (track := db.execute(f"SELECT * FROM tracks WHERE {_IS_KEY} AND NOT is_listed", key).fetchone()):
                    continue
                for file in listed.clips:
                    identity = node, listed.camera, file.sha256
                    db.execute(
                        "INSERT OR IGNORE INTO clips (node, camera, sha256, serial, size_bytes, video_bytes)"
                        " VALUES (?, ?, ?, ?, ?, ?)",
                        (*identity, file.serial, file.size_bytes, file.video_bytes),
                    )
                    db.execute(
                        "INSERT OR IGNORE INTO links SELECT ?, id FROM clips WHERE (node, camera, sha256) = (?, ?, ?)",
                        (track["id"], *identity),
                    )
                (count,) = db.execute("SELECT count(*) FROM links WHERE track = ?", (track["id"],)).fetchone()
                is_too_early = not count and abs(now_s - track["wanted_s"]) < NO_CLIP_S
                is_listed = count >= MAX_CLIPS_OF_TRACK or not (listed.has_more or is_too_early)
                last_serial = max([track["last_serial"], *(file.serial for file in listed.clips)])
                db.execute(
                    "UPDATE tracks SET is_listed = ?, last_serial = ?, answered_s = ? WHERE id = ?",
                    (is_listed, last_serial, now_s, track["id"]),
                )

    def newest_of_each_node(self, state: ClipState) -> list[sqlite3.Row]:
        """Return each node's newest clip in a state, newest first."""
        newest = "SELECT max(id) FROM clips WHERE state = ? GROUP BY node"
        return self._select(f"SELECT * FROM clips WHERE id IN ({newest}) ORDER BY id DESC", state)

    def update(self, clip_id: int, boxes: Boxes | None = None, **columns: Any) -> None:
        """Set columns of a clip, and add its boxes."""
        with self._transaction() as db:
            assignments = ", ".join(f"{name} = :{name}" for name in columns)
            db.execute(f"UPDATE clips SET {assignments} WHERE id = :id", columns | {"id": clip_id})
            rows = [(clip_id, key, json.dumps(each, separators=(",", ":"))) for key, each in (boxes or {}).items()]
            db.executemany("INSERT OR REPLACE INTO boxes VALUES (?, ?, ?)", rows)

    def reserve(self, clip_id: int, size_bytes: int) -> bool:
        """Set room aside for a clip, and return whether that was possible. Older clips give way, unless held."""
        (is_held,) = self._select(f"SELECT {_IS_HELD} FROM clips WHERE id = ?", clip_id)[0]
        excess_bytes = self._excess_bytes() + size_bytes
        victims = self._victims(excess_bytes, before_id=math.inf if is_held else clip_id)
        if sum(victims.values()) < excess_bytes:
            return False
        for victim in victims:
            self._evict(victim)
        self.update(clip_id, disk_bytes=size_bytes)
        return True

    def drop(self, clip_id: int, state: ClipState) -> None:
        """Delete a clip's files, and record why."""
        with self._transaction() as db:
            db.execute("UPDATE clips SET state = ?, disk_bytes = 0 WHERE id = ?", (state, clip_id))
            db.execute("DELETE FROM boxes WHERE clip = ?", (clip_id,))
        self._unlink(clip_id)

    def tidy(self) -> None:
        """Delete what no track wants, and what is over the limits."""
        with self._transaction() as db:
            has_video = (
                "EXISTS (SELECT 1 FROM links JOIN clips ON clips.id = clip WHERE track = tracks.id AND disk_bytes)"
            )
            is_old = "id <= (SELECT max(id) FROM tracks) - ?"
            pruned = db.execute(f"DELETE FROM tracks WHERE {is_old} AND NOT is_held AND NOT {has_video}", (MAX_TRACKS,))
            unwanted = []
            if pruned.rowcount or self._may_have_unwanted:
                self._may_have_unwanted = False
                unwanted = db.execute("SELECT id FROM clips WHERE id NOT IN (SELECT clip FROM links)").fetchall()
                db.executemany("DELETE FROM clips WHERE id = ?", unwanted)
        for (clip_id,) in unwanted:
            self._unlink(clip_id)
        for victim in self._victims(self._used_bytes() - self._max_bytes, before_id=math.inf):
            self._evict(victim)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._db:
            yield self._db

    def _select(self, query: str, *values: Any) -> list[sqlite3.Row]:
        with self._lock:
            return self._db.execute(query, values).fetchall()

    def _used_bytes(self) -> int:
        index_bytes = sum(path.stat().st_size for path in self._folder.glob("videos.sqlite*"))
        return index_bytes + round(self._select("SELECT total(disk_bytes) FROM clips WHERE disk_bytes")[0][0])

    def _excess_bytes(self) -> int:
        """Return by how much the folder is over its cap, or the disk too full. It is negative if there is room."""
        return max(self._used_bytes() - self._max_bytes, SPARE_DISK_BYTES - shutil.disk_usage(self._folder).free)

    def _victims(self, needed_bytes: int, before_id: float) -> dict[int, int]:
        """Return the sizes, by id, of the oldest clips that are not held, until they add up to enough."""
        victims = {}
        with self._lock:
            query = f"SELECT id, disk_bytes FROM clips WHERE disk_bytes AND id < ? AND NOT {_IS_HELD} ORDER BY id"
            for clip_id, disk_bytes in self._db.execute(query, (before_id,)) if needed_bytes > 0 else ():
                victims[clip_id] = disk_bytes
                if (needed_bytes := needed_bytes - disk_bytes) <= 0:
                    break
        return victims

    def _evict(self, clip_id: int) -> None:
        """Delete a clip for the cap, unless it has just been held."""
        with self._transaction() as db:
            query = f"UPDATE clips SET state = 'deleted' WHERE id = ? AND NOT {_IS_HELD}"
            is_evicted = db.execute(query, (clip_id,)).rowcount
        if is_evicted:
            self.drop(clip_id, "deleted")

    def _unlink(self, clip_id: int) -> None:
        self.original_path(clip_id).unlink(missing_ok=True)
        self.playable_path(clip_id).unlink(missing_ok=True)


def _retry_for_room(db: sqlite3.Connection) -> None:
    """List again the clips that found no room, and the held ones that gave way, which their nodes may still have."""
    db.execute(f"UPDATE clips SET state = 'listed' WHERE state = 'no room' OR (state = 'deleted' AND {_IS_HELD})")
