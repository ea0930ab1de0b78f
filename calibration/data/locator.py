"""Find the files that an index lists. It may have been written on another machine, or the set may have been moved."""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from drone_edge.calibration.data.conventions import Split, is_label_folder, is_media_folder, split_of
from drone_edge.calibration.data.label_files import is_coco
from drone_edge.calibration.data.paths import (
    FileTree,
    Trie,
    best_by,
    common_length,
    fold,
    is_media,
    is_readable,
    key_of,
    normalised,
    outermost,
)
from drone_edge.core.errors import InputError

_FEW_FOLDERS = 4  # a folder with no more than this many may be one set
_LEVELS_UP = 2  # how far above an index the paths in it may start


class Locator:
    """Finds files by the longest matching tail of the paths in one index. `top` is the path that the user named."""

    def __init__(self, tree: FileTree, index: Path, top: Path) -> None:
        self._tree = tree
        self._index = index
        self._top = top
        self._index_split = split_of((index.parent.name, index.stem))
        self._way_down = functools.cache(self._find_way_down)

    def media(self, names: Sequence[str]) -> list[Path]:
        """Return the image, video or folder of frames that each name means. Each name must have one of its own."""
        names = list(map(_with_slashes, names))
        as_written = {name: path for name in names if (path := self._as_written(name))}
        found = as_written
        if unfound := [name for name in names if name not in as_written]:
            matches = next(filter(None, (self._by_tail(unfound, media) for media in self._media_near())), {})
            found = self._without_namesakes(as_written | matches) | as_written
        if missing := [name for name in names if name not in found]:
            others = f", nor {len(missing) - 1} more of its {len(names)} files" if len(missing) > 1 else ""
            raise InputError(f"cannot find {missing[0]}, which {self._index} lists{others}")
        first_names: dict[Path, str] = {}
        for name in names:
            if (other := first_names.setdefault(found[name], name)) != name:
                raise InputError(f"{self._index} lists both {other} and {name}, and only {found[name]} was found")
        return [found[name] for name in names]

    def entry(self, name: str, root: str, split: Split) -> Path | None:
        """Return the folder or list that a split's entry in a data.yaml means. `root` is where the entry starts."""
        here = self._index.parent
        name = _with_slashes(name)
        rooted = str(PurePosixPath(_with_slashes(root), name))
        # Roboflow writes `../valid/images` for a folder that lies beside the index.
        for spelling in (rooted.removeprefix("../"), rooted, name):
            if os.access(path := normalised(here / spelling), os.F_OK):
                return path
        named_split = split_of(PurePosixPath(name).parts[-2:])
        splits = [named_split] if named_split else [split, None]

        def is_possible(path: Path) -> bool:
            parts = path.relative_to(here).parts
            is_in_split = split_of(parts) in splits or split_of((here.name, *parts)) in splits
            return is_in_split and not (path.is_dir() and any(map(is_label_folder, parts)))

        folders = list(self._tree.folders(here))[1:]
        last_part = fold(PurePosixPath(name).name)
        namesakes = (path for path in (*folders, *self._tree.files(here)) if fold(path.name) == last_part)
        by_tail = self._by_tail([rooted], filter(is_possible, namesakes))
        return by_tail.get(rooted) or self._as_written(rooted) or self._as_written(f"./{name}")

    def _as_written(self, name: str) -> Path | None:
        """Return what a name means from the index's folder or, if it has folders of its own, from just above."""
        here = self._index.parent
        starts = (here, *here.parents[:_LEVELS_UP]) if "/" in name else (here,)
        return next((normalised(start / name) for start in starts if os.access(start / name, os.F_OK)), None)

    def _media_near(self) -> Iterator[Iterable[Path]]:
        """Yield the images and videos below the index, then those beside its folder, then all below `top`."""
        here = self._index.parent
        yield filter(is_media, self._tree.files(here, is_readable))
        # Beside a folder of labels are its images. But beside a set, in a folder such as Downloads, are strangers.
        root = here.parent.parent if is_label_folder(here.parent.name) else here.parent
        is_one_set = any(map(is_label_folder, here.parts[-2:])) or len(self._tree.nearby(root).folders) <= _FEW_FOLDERS

        def is_in_set(folder: Path) -> bool:
            is_usual = folder.parent != root or is_media_folder(folder.name) or self._is_named(folder.name)
            return is_readable(folder) and (is_usual or (is_one_set and not self._is_other_set(folder)))

        yield filter(is_media, self._tree.files(root, is_in_set))
        if self._top in here.parents:
            yield filter(is_media, self._tree.files(self._top, lambda folder: not self._is_other_set(folder)))

    def _is_other_set(self, folder: Path) -> bool:
        """Return whether a folder has labels of its own, so that its images are not this index's."""
        if folder in self._index.parents:
            return False
        files, folders = self._tree.listing(folder)
        has_index = any(path.suffix.lower() in (".yaml", ".yml") or is_coco(path) for path in files)
        return has_index or (not split_of([folder.name]) and any(is_label_folder(inner.name) for inner in folders))

    def _by_tail(self, names: Iterable[str], candidates: Iterable[Path]) -> dict[str, Path]:
        """Return the candidate that shares the longest tail with each name. Raise `InputError` for a tie."""
        trie = Trie((key_of(path)[::-1], path) for path in candidates)
        found = {}
        for name in names:
            listed = PurePosixPath(name)
            match = trie.longest_match(key_of(listed)[::-1])
            if not match.depth:
                continue
            best = match.items
            if len(best) > 1:
                best = outermost(best_by(best, functools.partial(self._rank, listed)), match.depth)
            if len(best) > 1:
                raise InputError(
                    f"{self._index} lists {name}, which could be {best[0]} or {best[1]}; give more of its path"
                )
            found[name] = best[0]
        return found

    def _rank(self, listed: PurePosixPath, path: Path) -> tuple[int, ...]:
        """Rank equal tails by whether the index's own name says that their folder is meant."""
        folders = self._way_down(path.parent)
        split = split_of(listed.parts[:-1]) or self._index_split
        is_in_split = split is not None and split_of(folders) == split
        is_usual = all(map(is_media_folder, folders))
        return any(map(self._is_named, folders)), is_in_split, is_usual, path.name == listed.name

    def _is_named(self, folder_name: str) -> bool:
        """Return whether the index's name ends in a folder's, as `instances_val2017.json` does in `val2017`."""
        return f"_{fold(self._index.stem)}".endswith(f"_{fold(folder_name)}")

    def _find_way_down(self, folder: Path) -> tuple[str, ...]:
        """Return the names that lead down to a folder, from the last folder that it shares with the index."""
        return folder.parts[common_length(folder.parts, self._index.parent.parts) :]

    def _without_namesakes(self, found: Mapping[str, Path]) -> dict[str, Path]:
        """Return the matches, but for those that only have the name of a missing file.

        The files of one index moved together. So they stay in their split, and lose the same start of their paths.
        """
        moves = {name: (name.rpartition("/")[0], path.parent) for name, path in found.items()}
        lost_starts = {}
        proven_starts = set()  # lost by a match that kept some of its folders
        for listed, folder in set(moves.values()):
            key = key_of(PurePosixPath(listed))
            kept = common_length(key[::-1], key_of(folder)[::-1])
            lost_starts[listed, folder] = key[: len(key) - kept]
            if kept:
                proven_starts.add(lost_starts[listed, folder])
        splits = {folder: split_of(self._way_down(folder)) for _, folder in lost_starts}
        usual_split = self._index_split if self._index_split in splits.values() else None

        @functools.cache
        def is_namesake(listed: str, folder: Path) -> bool:
            split = split_of(listed.split("/")[-2:]) or usual_split
            start = lost_starts[listed, folder]
            lost_more = any(start[:length] in proven_starts for length in range(len(start)))
            return lost_more or (split is not None and splits[folder] not in (None, split))

        return {name: path for name, path in found.items() if not is_namesake(*moves[name])}


def _with_slashes(name: str) -> str:
    return name.strip().replace("\\", "/")
