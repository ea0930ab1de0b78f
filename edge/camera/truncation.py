"""Tell a video file that is cut short from one that has ended."""

import math
import os
from pathlib import Path
from typing import BinaryIO

from drone_edge.core.errors import InputError

_MATROSKA = b"\x1a\x45\xdf\xa3"


def check_index(path: Path) -> None:
    """A recorder that loses its power leaves an MP4 without the index, for which a demuxer may wait for ever."""
    if path.is_file():
        with path.open("rb") as file:
            if (ends := _box_ends(file)) and ends.get(b"moov", math.inf) > path.stat().st_size:
                raise InputError("it is cut short, and lacks the index that an MP4 needs")


def check_ending(path: Path, played_s: float, stated_s: float) -> None:
    """`stated_s` is the length that the file claims, or 0."""
    stated_bytes = None
    if path.is_file():
        with path.open("rb") as file:
            stated_bytes = _stated_bytes(file)
    # By time the test is generous, because a sound track may outlast the images.
    if played_s + 2 < 0.8 * stated_s if stated_bytes is None else stated_bytes > path.stat().st_size:
        whole = f" of {stated_s:.0f} s" if round(stated_s) > round(played_s) else ""
        raise InputError(f"it is cut short, after {played_s:.0f} s{whole}")


def _stated_bytes(file: BinaryIO) -> int | None:
    start = file.read(12)
    if start.startswith(b"RIFF"):
        length = int.from_bytes(start[4:8], "little")
        return None if length == 0xFFFFFFFF else 8 + length
    if start.startswith(_MATROSKA):
        file.seek(4)
        file.seek((_matroska_length(file) or 0) + 4, os.SEEK_CUR)  # past the header, and the id of the segment
        segment = _matroska_length(file)
        return None if segment is None else file.tell() + segment
    return _box_ends(file).get(b"mdat")  # phones add trailers of their own after it


def _matroska_length(file: BinaryIO) -> int | None:
    """The leading zeros count the bytes that follow. All ones mean that the writer did not know."""
    first = file.read(1)
    width = 9 - int.from_bytes(first, "big").bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(first + file.read(width - 1), "big") & unknown
    return None if length == unknown else length


def _box_ends(file: BinaryIO) -> dict[bytes, int]:
    """Where the last of each kind of an MP4's boxes says that it ends. Any other file has none."""
    ends: dict[bytes, int] = {}
    position = 0
    while file.seek(position) == position and len(header := file.read(16)) >= 8 and (ends or header[4:8] == b"ftyp"):
        length = int.from_bytes(header[:4], "big")
        length = int.from_bytes(header[8:], "big") if length == 1 else length
        position = ends[header[4:8]] = position + length
        if not 8 <= length < 1 << 40:
            break
    return ends
