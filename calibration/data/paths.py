"""List a data set's files, and find a file by the longest matching tail of its path."""

import operator
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Generic, NamedTuple, TypeVar

from drone_edge.camera.recording import IMAGE_SUFFIXES
from drone_edge.core.errors import InputError

VIDEO_SUFFIXES = {
    ".264",
    ".265",
    ".3gp",
    ".asf",
    ".avi",
    ".flv",
    ".h264",
    ".h265",
    ".hevc",
    ".m2ts",
    ".m4v",
    ".mkv",
    ".mov",
    ".mp4",
    ".mpeg",
    ".mpg",
    ".mts",
    ".ogv",
    ".ts",
    ".webm",
    ".wmv",
}
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
MAX_FILES = 5_000_000

Key = tuple[str, ...]  # the parts of a path, as `fold` gives them
Item = TypeVar("Item")


def fold(name: str) -> str:
    """Return a name in the form in which it is compared. Windows ignores case, and macOS splits accents off."""
    return unicodedata.normalize("NFC", name).casefold()


def key_of(path: PurePath) -> Key:
    """Return a path's parts in the form in which they are compared."""
    return tuple(map(fold, path.parts))


def normalised(path: Path) -> Path:
    """Return an absolute path without `..`. Links are not followed, so that they keep their place in the layout."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def is_media(path: Path) -> bool:
    """Return whether a file's name is that of an image or a video."""
    return path.suffix.lower() in MEDIA_SUFFIXES


def is_readable(folder: Path) -> bool:
    """Return whether a folder exists, and we may list it."""
    return os.access(folder, os.R_OK | os.X_OK) and folder.is_dir()


def common_length(first: Key, second: Key) -> int:
    """Return how many leading parts two paths share."""
    return sum(1 for _ in takewhile(bool, map(operator.eq, first, second)))


class Listing(NamedTuple):
    """What one folder holds, in sorted order and without hidden entries."""

    files: list[Path]
    folders: list[Path]


class FileTree:
    """Lists each folder once, so that the time to read a set grows no faster than the set."""

    def __init__(self) -> None:
        self._listings: dict[Path, Listing] = {}
        self._entry_count = 0

    def listing(self, folder: Path) -> Listing:
        """List a folder. Raise `InputError` if it cannot be read."""
        if folder not in self._listings:
            try:
                self._listings[folder] = self._list(folder)
            except OSError as error:
                raise InputError(f"cannot read {folder}: {error.strerror}") from None
        return self._listings[folder]

    def nearby(self, folder: Path) -> Listing:
        """List a folder that the user did not name. It counts as empty if it is missing or closed to us."""
        return self.listing(folder) if folder in self._listings or is_readable(folder) else Listing([], [])

    def folders(self, root: Path, is_wanted: Callable[[Path], bool] = lambda _: True) -> Iterator[Path]:
        """Yield a folder and those below it, each before its own folders. A link back up the tree is not followed."""
        stack = [(root, frozenset[Path]())]
        while stack:
            folder, ancestors = stack.pop()
            if (real := folder.resolve()) in ancestors or not is_wanted(folder):
                continue
            yield folder
            stack += [(inner, ancestors | {real}) for inner in reversed(self.listing(folder).folders)]

    def files(self, root: Path, is_wanted: Callable[[Path], bool] = lambda _: True) -> list[Path]:
        """Return the files in a folder and below it."""
        return [path for folder in self.folders(root, is_wanted) for path in self.listing(folder).files]

    def _list(self, folder: Path) -> Listing:
        with os.scandir(folder) as entries:
            shown = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
        self._entry_count += len(shown)
        if self._entry_count > MAX_FILES:
            raise InputError(f"the search reached its limit of {MAX_FILES:,} files at {folder}; name a smaller folder")
        listing = Listing([], [])
        for entry in sorted(shown, key=lambda entry: entry.name):
            (listing.folders if entry.is_dir() else listing.files).append(folder / entry.name)
        return listing


class Trie(Generic[Item]):
    """Finds the items whose keys start most like a given key. A branch is built when it is first needed."""

    def __init__(self, entries: Iterable[tuple[Key, Item]], depth: int = 0) -> None:
        self.depth = depth  # how many parts the keys of its items share
        self._entries = list(entries)
        self._branches: dict[str, Trie[Item]] | None = None

    @property
    def items(self) -> list[Item]:
        return [item for _, item in self._entries]

    def longest_match(self, key: Key) -> "Trie[Item]":
        """Return the branch whose items share the most leading parts with `key`."""
        node = self
        while node.depth < len(key) and (branch := node._branch(key[node.depth])):
            node = branch
        return node

    def _branch(self, part: str) -> "Trie[Item] | None":
        if self._branches is None:
            groups = defaultdict(list)
            for entry in self._entries:
                if len(entry[0]) > self.depth:
                    groups[entry[0][self.depth]].append(entry)
            self._branches = {name: Trie(group, self.depth + 1) for name, group in groups.items()}
        return self._branches.get(part)


def best_by(items: Iterable[Item], rank: Callable[[Item], tuple[int, ...]]) -> list[Item]:
    """Return the items that share the highest rank."""
    ranked = [(rank(item), item) for item in items]
    highest = max((value for value, _ in ranked), default=None)
    return [item for value, item in ranked if value == highest]


def outermost(paths: list[Path], tail_length: int) -> list[Path]:
    """Of paths that end alike, return only `a/b.jpg` if all the others lie deeper in `a`. Otherwise return them all."""
    starts = [path.parts[:-tail_length] for path in paths]
    shortest = min(starts, key=len)
    if starts.count(shortest) == 1 and all(start[: len(shortest)] == shortest for start in starts):
        return [paths[starts.index(shortest)]]
    return paths
