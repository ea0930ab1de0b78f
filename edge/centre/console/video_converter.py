"""Have the fetched clips made playable, one at a time, by a child process."""

import json
import logging
import os
import sqlite3
import subprocess
import sys

from drone_edge.centre.console.video_store import VideoStore

log = logging.getLogger(__name__)

_MODULE = "drone_edge.centre.console.video_conversion"


def max_playable_bytes(video_bytes: int) -> int:
    """Return how large the MP4 of a clip may be. H.264 needs more than H.265 for the same picture."""
    return 2 * video_bytes + 200_000


class VideoConverter:
    """Takes each clip from `fetched` to `stored`. One thread calls `poll`."""

    def __init__(self, store: VideoStore) -> None:
        self._store = store
        self._running: tuple[sqlite3.Row, subprocess.Popen[str]] | None = None

    def poll(self) -> None:
        """Record the outcome of a conversion that has ended, or start the next."""
        if self._running:
            clip, child = self._running
            if child.poll() is not None:
                self._running = None
                self._finish(clip, child)
        elif clips := self._store.newest_of_each_node("fetched"):
            self._start(clips[0])

    def close(self) -> None:
        """End the present conversion. The next run starts it again."""
        if self._running:
            self._running[1].kill()
            self._running[1].communicate()
        self._running = None

    def _start(self, clip: sqlite3.Row) -> None:
        original = self._store.original_path(clip["id"]).absolute()
        if not original.exists():
            self._store.drop(clip["id"], "listed")
            return
        os.truncate(original, clip["video_bytes"])  # its notes are in the index now
        playable = self._store.playable_path(clip["id"]).absolute()
        command = [
            sys.executable,
            "-m",
            _MODULE,
            str(original),
            str(playable),
            str(max_playable_bytes(clip["video_bytes"])),
        ]
        # In a session of its own, so that Ctrl-C does not look like a bad clip.
        child = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
        self._running = clip, child

    def _finish(self, clip: sqlite3.Row, child: subprocess.Popen[str]) -> None:
        output = child.communicate()[0].strip()
        playable = self._store.playable_path(clip["id"])
        present = self._store.clip(clip["id"])
        if not present or present["state"] != "fetched":  # it was deleted meanwhile
            playable.unlink(missing_ok=True)
        elif child.returncode == 0:
            with playable.open("rb") as file:
                os.fsync(file)
            duration_s, width, height = json.loads(output)
            disk_bytes = clip["video_bytes"] + playable.stat().st_size
            self._store.update(
                clip["id"], state="stored", disk_bytes=disk_bytes, duration_s=duration_s, width=width, height=height
            )
        else:
            playable.unlink(missing_ok=True)
            log.warning("a video from %s cannot be played: %s", clip["node"], output or f"status {child.returncode}")
            self._store.update(clip["id"], state="unplayable", disk_bytes=clip["video_bytes"])
