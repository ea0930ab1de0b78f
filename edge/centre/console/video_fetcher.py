"""Ask nodes which clips they have, and fetch them."""

import logging
import sqlite3
import time
from contextlib import suppress
from dataclasses import dataclass

from pydantic import ValidationError

from drone_edge.centre.console.node_connection import NodeConnection, NodeMessage
from drone_edge.centre.console.video_converter import max_playable_bytes
from drone_edge.centre.console.video_download import Download
from drone_edge.centre.console.video_store import VideoStore
from drone_edge.centre.messages import MAX_NODES
from drone_edge.contract import ClipList, ClipQuery, Info, Refusal

log = logging.getLogger(__name__)

MAX_DOWNLOADS = 4
MAX_CLIP_BYTES = 1_000_000_000
MAX_NOTES_BYTES = 16_000_000
ASK_EVERY_S = 1.0  # the wait doubles while a node does not answer
LONGEST_WAIT_S = 60.0
OLDER_RELEASE = "older release"  # stands for a refusal
_QUERIES_PER_POLL = 20
_SILENT_AFTER = 3  # requests
_MAX_TIMEOUTS = 2  # in a row; then another node gets the turn


@dataclass
class _Node:
    refusal: str | None = None
    unanswered: int = 0  # requests in a row
    query_due_s: float = 0.0
    download_due_s: float = 0.0

    def next_try_s(self) -> float:
        wait_s = LONGEST_WAIT_S if self.refusal else ASK_EVERY_S * 2 ** min(self.unanswered, 10)
        return time.monotonic() + min(wait_s, LONGEST_WAIT_S)


class VideoFetcher:
    """Takes each clip from `listed` to `fetched`. One thread calls `poll` and `handle`."""

    def __init__(self, connection: NodeConnection, store: VideoStore) -> None:
        self._connection = connection
        self._store = store
        self._nodes: dict[str, _Node] = {}
        self._downloads: dict[str, Download] = {}  # by node
        self._mismatched: set[int] = set()  # the clips that are being fetched a second time

    def refusal(self, node: str) -> str | None:
        """Return why a node gives no video, if that is known."""
        return self._nodes.get(node, _Node()).refusal

    def is_silent(self, node: str) -> bool:
        return not self._connection.is_ready or self._nodes.get(node, _Node()).unanswered >= _SILENT_AFTER

    def poll(self) -> None:
        """Send the requests that are due."""
        if not self._connection.is_ready:
            self._downloads.clear()
            for node in self._nodes.values():
                node.query_due_s = node.download_due_s = 0.0
            return
        now = time.monotonic()
        due = [name for name in self._store.nodes_to_ask() if now >= self._node(name).query_due_s]
        for name in sorted(due, key=lambda name: self._node(name).unanswered)[:_QUERIES_PER_POLL]:
            self._ask(name)
        for name, download in list(self._downloads.items()):
            if download.is_overdue:
                self._time_out(name, download)
        for clip in self._store.newest_of_each_node("listed"):
            is_due = clip["node"] not in self._downloads and now >= self._node(clip["node"]).download_due_s
            if is_due and len(self._downloads) < MAX_DOWNLOADS:
                self._start(clip)

    def handle(self, message: NodeMessage) -> None:
        """Act on a node's message. One that cannot be read counts as no answer."""
        node = self._node(message.node)
        download = self._downloads.get(message.node)
        with suppress(ValidationError):
            if download and message.name == download.awaited_name:
                node.refusal = None
                node.unanswered = 0
                self._add_chunk(download, message.payload)
            elif message.name == "clips":
                self._store.add_list(message.node, ClipList.model_validate_json(message.payload))
                node.refusal = None
                node.unanswered = 0
                node.query_due_s = min(node.query_due_s, node.next_try_s())
            elif message.name == "refusal":
                node.refusal = Refusal.model_validate_json(message.payload).reason
                node.query_due_s = node.download_due_s = node.next_try_s()
                self._downloads.pop(message.node, None)
            elif message.name == "info":
                node.refusal = None if Info.model_validate_json(message.payload).remote else OLDER_RELEASE
                node.query_due_s = node.download_due_s = 0.0
            elif message.name == "availability" and message.payload == b"online":
                node.query_due_s = node.download_due_s = 0.0

    def abandon_downloads(self) -> None:
        """Stop the downloads. Each starts again from what its file holds."""
        self._downloads.clear()

    def _node(self, name: str) -> _Node:
        if name not in self._nodes:
            if len(self._nodes) >= MAX_NODES:
                del self._nodes[next(iter(self._nodes))]
            self._nodes[name] = _Node()
        return self._nodes[name]

    def _ask(self, name: str) -> None:
        if tracks := self._store.queries(name):
            self._connection.send(name, ClipQuery(session=self._connection.session, tracks=tracks))
            node = self._node(name)
            node.query_due_s = node.next_try_s()
            node.unanswered += 1

    def _start(self, clip: sqlite3.Row) -> None:
        notes_bytes = clip["size_bytes"] - clip["video_bytes"]
        needed_bytes = clip["size_bytes"] + max_playable_bytes(clip["video_bytes"])
        if not (0 < clip["video_bytes"] <= MAX_CLIP_BYTES and 0 <= notes_bytes <= MAX_NOTES_BYTES):
            self._store.drop(clip["id"], "damaged")
        elif clip["disk_bytes"] or self._store.reserve(clip["id"], needed_bytes):
            self._continue(Download(clip, self._store.original_path(clip["id"])))
        else:
            log.warning("there is no room for a video from %s", clip["node"])
            self._store.drop(clip["id"], "no room")

    def _continue(self, download: Download) -> None:
        name = download.clip["node"]
        if download.is_complete:
            self._finish(download)
        else:
            self._downloads[name] = download
            self._connection.send(name, download.request(self._connection.session))

    def _add_chunk(self, download: Download, chunk: bytes) -> None:
        del self._downloads[download.clip["node"]]
        clip = self._store.clip(download.clip["id"])
        if not clip or clip["state"] != "listed":  # it was deleted meanwhile
            return
        if chunk:
            download.add(chunk)
            self._continue(download)
        else:
            self._store.drop(clip["id"], "gone")

    def _time_out(self, name: str, download: Download) -> None:
        node = self._node(name)
        node.unanswered += 1
        download.note_timeout()
        if download.timeouts < _MAX_TIMEOUTS:
            self._continue(download)
        else:
            del self._downloads[name]
            node.download_due_s = node.next_try_s()

    def _finish(self, download: Download) -> None:
        clip_id = download.clip["id"]
        if download.matches_digest():
            header, boxes = download.read_notes()
            width, height = header.frame_size if header else (None, None)
            start_s = header and header.start_s
            self._store.update(clip_id, boxes, state="fetched", start_s=start_s, frame_width=width, frame_height=height)
        elif clip_id in self._mismatched:
            log.warning("a video from %s does not match its SHA-256", download.clip["node"])
            self._store.drop(clip_id, "damaged")
        else:
            self._mismatched.add(clip_id)
            self._store.drop(clip_id, "listed")
            return
        self._mismatched.discard(clip_id)
