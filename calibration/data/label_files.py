"""Open label files, and tell them from the other files of a set."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import yaml

from drone_edge.core.errors import InputError
from drone_edge.files import read_text

MAX_LABEL_BYTES = 1_000_000_000
LABEL_SUFFIXES = (".xml", ".json", ".txt")  # of a file that labels one image or video, with the preferred one first
_HEAD_BYTES = 65_536
_ROW_OF_NUMBERS = re.compile(rb'^\W*(?:(?:\d[\d.e+-]*|nan)[ \t,;"-]+){3}[\d.n]', re.MULTILINE | re.IGNORECASE)
_EMPTY_FRAME_ROWS = re.compile(rb"(?:\d+ 0\s+)+\d*\s*")  # Drone-vs-Bird's, before any drone is in view


@contextmanager
def parse_errors_of(path: Path) -> Iterator[None]:
    """Turn any error from parsing a file into an `InputError` that names the file."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"cannot read {path}: an entry lacks {error}") from None
    except RecursionError:
        raise InputError(f"cannot read {path}: it is nested too deeply") from None
    except MemoryError:
        raise InputError(f"cannot read {path}: there is not enough memory for its labels; divide the set") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, ElementTree.ParseError, yaml.YAMLError) as error:
        raise InputError(f"cannot read {path}: {' '.join(str(error).split())}") from None


def read_label_text(path: Path) -> str:
    """Read a text file that may be as large as a set's labels."""
    return read_text(path, MAX_LABEL_BYTES)


def read_head(path: Path) -> bytes:
    """Return the start of a file, to tell its kind. UTF-16 is recognised too, so that it is refused and not skipped."""
    with parse_errors_of(path), path.open("rb") as file:
        return file.read(_HEAD_BYTES).replace(b"\0", b"")


def holds_labels(path: Path) -> bool:
    """Return whether a file looks like the labels of one image or video. An empty file does not."""
    head = read_head(path)
    if path.suffix.lower() == ".txt":
        return bool(_ROW_OF_NUMBERS.search(head) or _EMPTY_FRAME_ROWS.fullmatch(head))
    if path.suffix.lower() == ".xml":
        return re.search(rb"<annotation[\s>]", head) is not None
    return b'"gt_rect"' in head or b'"exist"' in head


def is_coco(path: Path) -> bool:
    """Return whether a file looks like a COCO document."""
    if path.suffix.lower() != ".json":
        return False
    head = read_head(path)
    keys = set(re.findall(rb'"(images|annotations|categories|videos)"\s*:\s*\[', head))
    return len(keys) > 1 or (bool(keys) and path.stat().st_size > _HEAD_BYTES)
