"""The console's library of video: it fetches the clips of the tracks that it is given, and keeps them playable."""

import logging
import math
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from drone_edge.broker import Broker
from drone_edge.centre.console.node_connection import NodeConnection
from drone_edge.centre.console.video_converter import VideoConverter
from drone_edge.centre.console.video_fetcher import OLDER_RELEASE, VideoFetcher
from drone_edge.centre.console.video_store import Boxes, VideoStore
from drone_edge.centre.triangulation import TrackKey

log = logging.getLogger(__name__)

_POLL_S = 0.1
_TIDY_S = 1.0
_RETRY_S = 5.0
_MAX_UNSAVED = 10_000  # tracks, while the disk fails

_RECORDING = "The video comes a few seconds after the flight, or after every two minutes of a long one."
_SILENT = "The node does not answer. The video comes when it does."
_NOT_WANTED = "No video was kept of this flight."
_REFUSALS = {
    "remote off": 'This node gives no video. To turn that on, set remote = "view" in its config, and restart it.',
    "recording off": "This node records no video. To turn that on, set clips_mb = 2000 in its config, and restart it.",
    OLDER_RELEASE: 'This node runs an older release. For video, update it, and set remote = "view" in its config.',
}
_LOSSES = {
    "gone": "The node does not have this video. It was deleted to make room, or was never recorded.",
    "damaged": "The video arrived damaged.",
    "unplayable": "The node's video cannot be played here. The console's log says why.",
    "no room": "The console has no room for this video.",
    "deleted": "The video was deleted to make room for newer ones.",
}


@dataclass(frozen=True)
class Video:
    """One playable piece of one camera's video. Once it is stored, it never changes.

    Its `id` is 0 if it only says why there is no such piece, or none yet.
    """

    id: int
    node: str
    camera: str
    state: Literal["waiting", "fetching", "stored", "unavailable"]
    reason: str = ""  # plain words for a guard, unless it is stored
    fraction: float = 0.0  # fetched so far
    start_s: float | None = None  # the Unix time of its first frame, by the node's clock
    duration_s: float | None = None
    size: tuple[int, int] | None = None
    path: Path | None = None  # H.264 in MP4
    original: Path | None = None  # the node's own file
    boxes: Boxes = field(default_factory=dict)  # by track id: seconds into the video, x1, y1, x2, y2 in its pixels


class VideoLibrary:
    """Fetches and stores video on the thread that calls `run`. Any thread may call the other methods."""

    def __init__(self, broker: Broker, folder: Path, max_bytes: int, site: str | None = None) -> None:
        self._store = VideoStore(folder, max_bytes)
        self._connection = NodeConnection(broker, site)
        self._fetcher = VideoFetcher(self._connection, self._store)
        self._unsaved: deque[TrackKey] = deque(maxlen=_MAX_UNSAVED)
        self._disk_fault: str | None = None

    @property
    def fault(self) -> str | None:
        """Why no video can be fetched or stored."""
        return self._disk_fault or self._connection.fault

    def run(self, stop: threading.Event) -> None:
        """Work until `stop` is set."""
        with closing(self._connection), closing(VideoConverter(self._store)) as converter:
            while not stop.is_set():
                try:
                    self._work(converter, stop)
                    self._disk_fault = None
                except (OSError, sqlite3.DatabaseError) as error:
                    self._note_disk_fault(error)
                    self._fetcher.abandon_downloads()
                    stop.wait(_RETRY_S)

    def want(self, tracks: Iterable[TrackKey]) -> None:
        """Have the video of tracks fetched, now or after a restart. A failure only sets `fault`."""
        keys = list(tracks)
        try:
            self._store.want(keys)
        except sqlite3.DatabaseError as error:
            self._unsaved += keys
            self._note_disk_fault(error)

    def hold(self, tracks: Iterable[TrackKey], is_held: bool) -> None:
        """Keep the video of tracks from being deleted for the cap, or end that."""
        keys = list(tracks)
        if is_held:
            self._store.want(keys)
        self._store.hold(keys, is_held)

    def delete(self, tracks: Iterable[TrackKey]) -> None:
        """Delete the video of tracks, unless another track shares it. The files go within seconds."""
        self._store.forget(tracks)

    def videos(self, tracks: Iterable[TrackKey]) -> list[Video]:
        """Return the video of tracks, in time order, with only their boxes. Each camera has at least one entry."""
        by_camera: dict[tuple[str, str], list[TrackKey]] = {}
        for key in tracks:
            by_camera.setdefault((key.node, key.camera), []).append(key)
        videos = [video for keys in by_camera.values() for video in self._videos_of_camera(keys)]
        return sorted(videos, key=lambda video: math.inf if video.start_s is None else video.start_s)

    def video(self, id: int) -> Video | None:
        """Return one piece, with the boxes of all its tracks."""
        clip = self._store.clip(id) if 0 < id < 2**63 else None
        return self._describe(clip, None) if clip else None

    def _work(self, converter: VideoConverter, stop: threading.Event) -> None:
        """Tidy up, and then fetch and convert until that is due again."""
        self._store.tidy()
        if self._unsaved:
            self.want([self._unsaved.popleft() for _ in range(len(self._unsaved))])
        for _ in range(round(_TIDY_S / _POLL_S)):
            self._fetcher.poll()
            converter.poll()
            until_s = time.monotonic() + _POLL_S
            while not stop.is_set() and (left_s := until_s - time.monotonic()) > 0:
                for message in self._connection.receive(left_s):
                    self._fetcher.handle(message)

    def _note_disk_fault(self, error: Exception) -> None:
        if not self._disk_fault:
            log.error("cannot store video: %s", error)
        self._disk_fault = f"video cannot be stored: {getattr(error, 'strerror', None) or error}"

    def _videos_of_camera(self, keys: list[TrackKey]) -> list[Video]:
        node, camera, _ = keys[0]
        tracks = [track for key in keys if (track := self._store.track(key))]
        clips = {clip["id"]: clip for track in tracks for clip in self._store.clips_of(track)}
        track_ids = {key.track_id for key in keys}
        videos = [self._describe(clip, track_ids) for clip in sorted(clips.values(), key=lambda clip: clip["serial"])]
        if not all(track["is_listed"] for track in tracks):
            videos.append(self._with_obstacle(Video(0, node, camera, "waiting", _RECORDING)))
        return videos or [Video(0, node, camera, "unavailable", _LOSSES["gone"] if tracks else _NOT_WANTED)]

    def _with_obstacle(self, video: Video) -> Video:
        """Say why a video that is still to come does not, if there is a reason."""
        if refusal := self._fetcher.refusal(video.node):
            return replace(video, state="unavailable", reason=_REFUSALS.get(refusal, "This node gives no video."))
        if fault := self.fault:
            return replace(video, state="waiting", reason=f"For now, {fault}.")
        return replace(video, state="waiting", reason=_SILENT) if self._fetcher.is_silent(video.node) else video

    def _describe(self, clip: sqlite3.Row, track_ids: Collection[str] | None) -> Video:
        video = Video(clip["id"], clip["node"], clip["camera"], "fetching", start_s=clip["start_s"])
        original = self._store.original_path(video.id)
        path = self._store.playable_path(video.id)
        match clip["state"]:
            case "listed":
                with suppress(OSError):
                    video = replace(video, fraction=min(original.stat().st_size / max(clip["size_bytes"], 1), 1.0))
                return self._with_obstacle(replace(video, reason="The video is on its way from the node."))
            case "fetched":
                return replace(video, fraction=1.0, reason="The video is being made ready to play.")
            case "stored" if path.exists():
                size = clip["width"], clip["height"]
                boxes = _scaled(self._store.boxes(video.id, track_ids), clip)
                stored = replace(video, state="stored", fraction=1.0, path=path, original=original)
                return replace(stored, duration_s=clip["duration_s"], size=size, boxes=boxes)
            case "unplayable":
                video = replace(video, original=original)
        return replace(video, state="unavailable", reason=_LOSSES.get(clip["state"], "The video's file is missing."))


def _scaled(boxes: Boxes, clip: sqlite3.Row) -> Boxes:
    """Move boxes from the camera's pixels to the video's."""
    x = clip["width"] / (clip["frame_width"] or 1)
    y = clip["height"] / (clip["frame_height"] or 1)
    return {key: [(t, x1 * x, y1 * y, x2 * x, y2 * y) for t, x1, y1, x2, y2 in each] for key, each in boxes.items()}
