"""Answer a centre's requests for clips."""

from contextlib import suppress

from drone_edge.contract import (
    MAX_CHUNK_BYTES,
    MAX_LISTED_CLIPS,
    Answer,
    ChunkRequest,
    ClipFile,
    ClipList,
    ClipQuery,
    ClipRequest,
    Refusal,
    TrackClips,
    TrackQuery,
)
from drone_edge.core.options import Remote
from drone_edge.evidence.clip_folder import ClipFolder


class ClipServer:
    """Gives out what `remote` allows. A request names only tracks and serial numbers, which are looked up in memory."""

    def __init__(self, remote: Remote, folder: ClipFolder) -> None:
        self._remote = remote
        self._folder = folder

    def answer(self, request: ClipRequest, max_bytes: int) -> Answer:
        """Return the answer to a request, in at most `max_bytes`. This waits for the disk."""
        max_bytes = min(max_bytes, MAX_CHUNK_BYTES)
        if self._remote == Remote.OFF or not self._folder.max_bytes:
            refusal = Refusal(reason="remote off" if self._remote == Remote.OFF else "recording off")
            return Answer("refusal", refusal.model_dump_json().encode())
        if isinstance(request, ClipQuery):
            return Answer("clips", self._list(request, max_bytes))
        return Answer(f"chunks/{request.serial}/{request.offset}", self._read(request, max_bytes))

    def _list(self, query: ClipQuery, max_bytes: int) -> bytes:
        """List as many of the tracks as fit. The centre asks again for the rest."""
        tracks = [self._describe(track) for track in query.tracks]
        while len(payload := ClipList(tracks=tracks).model_dump_json().encode()) > max_bytes and tracks:
            tracks.pop()
        return payload

    def _describe(self, track: TrackQuery) -> TrackClips:
        clips, has_more = self._folder.find(track.camera, track.track_id)
        later = [clip for clip in clips if clip.serial > track.after]
        files: list[ClipFile] = []
        for clip in later:
            if len(files) == MAX_LISTED_CLIPS:
                has_more = True
                break
            with suppress(FileNotFoundError):
                files.append(clip.description)
        return TrackClips(camera=track.camera, track_id=track.track_id, clips=files, has_more=has_more)

    def _read(self, request: ChunkRequest, max_bytes: int) -> bytes:
        """Return a chunk, which is empty if the clip is gone."""
        with suppress(FileNotFoundError):
            if clip := self._folder.closed_clip(request.serial):
                return clip.read(request.offset, min(request.max_bytes, max_bytes))
        return b""
