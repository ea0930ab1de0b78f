"""Tell a video file that is cut short from one that has ended."""

import math
import os
from pathlib import Path
from typing import BinaryIO

from drone_edge.core.errors import InputError

_MATROSKA = b"\x1a\x45\xdf\xa3"


def check_index(path: Path) -> None:
    """Raise `InputError` for an MP4 file that lacks its index.

    A recorder that loses power leaves such a file, and a demuxer may wait for the index for ever.
    """
    if path.is_file():
        with path.open("rb") as file:
            ends = _box_ends(file)
        if ends and ends.get(b"moov", math.inf) > path.stat().st_size:
            raise InputError("it is cut short, and lacks the index that an MP4 needs")


def check_ending(path: Path, played_s: float, stated_s: float) -> None:
    """Raise `InputError` if a file is shorter than it states. `stated_s` is its stated duration, or 0."""
    if _is_truncated(path, played_s, stated_s):
        whole = f" of {stated_s:.0f} s" if round(stated_s) > round(played_s) else ""
        raise InputError(f"it is cut short, after {played_s:.0f} s{whole}")


def _is_truncated(path: Path, played_s: float, stated_s: float) -> bool:
    if path.is_file():
        with path.open("rb") as file:
            stated_bytes = _stated_bytes(file)
        if stated_bytes is not None:
            return stated_bytes > path.stat().st_size
    return played_s + 2 < 0.8 * stated_s  # generous, because a sound track may outlast the images


def _stated_bytes(file: BinaryIO) -> int | None:
    """Return the size that an AVI, Matroska or MP4 file states for itself, if it states one."""
    start = file.read(12)
    if start.startswith(b"RIFF"):
        return _riff_end(file)
    if start.startswith(_MATROSKA):
        file.seek(4)
        file.seek((_matroska_length(file) or 0) + 4, os.SEEK_CUR)  # past the header, and the id of the segment
        segment = _matroska_length(file)
        return None if segment is None else file.tell() + segment
    return _box_ends(file).get(b"mdat")  # phones add trailers of their own after it


def _riff_end(file: BinaryIO) -> int | None:
    """Return the stated end of the last RIFF chunk. An AVI file starts a new one after each gigabyte or two."""
    end = 0
    while file.seek(end) == end and file.read(4) == b"RIFF":
        length = int.from_bytes(file.read(4), "little")
        if length == 0xFFFFFFFF:
            return None
        end += 8 + length
    return end


def _matroska_length(file: BinaryIO) -> int | None:
    """Read an EBML length. Its leading zero bits count the bytes that follow, and all ones mean "unknown"."""
    first = file.read(1)
    width = 9 - int.from_bytes(first, "big").bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(first + file.read(width - 1), "big") & unknown
    return None if length == unknown else length


def _box_ends(file: BinaryIO) -> dict[bytes, int]:
    """Return the stated end of the last top-level MP4 box of each type. The result is empty for any other file."""
    ends: dict[bytes, int] = {}
    position = 0
    while file.seek(position) == position and len(header := file.read(16)) >= 8:
        box_type = header[4:8]
        if not ends and box_type != b"ftyp":
            break
        length = int.from_bytes(header[:4], "big")
        if length == 1:  # a 64-bit length follows
            length = int.from_bytes(header[8:], "big")
        position += length
        ends[box_type] = position
        if not 8 <= length < 1 << 40:
            break
    return ends
