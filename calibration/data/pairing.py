"""Pair each label file with the image, video or folder of frames that it labels."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from drone_edge.calibration.data.conventions import is_label_folder, is_media_folder, label_folder_order, split_of
from drone_edge.calibration.data.label_files import LABEL_SUFFIXES, holds_labels
from drone_edge.calibration.data.paths import (
    MEDIA_SUFFIXES,
    Key,
    Trie,
    best_by,
    common_length,
    fold,
    is_media,
    key_of,
    outermost,
)
from drone_edge.camera.recording import is_image
from drone_edge.core.errors import InputError

_FRAME_FOLDER_LABELS = ("ir_label.json", "groundtruth.txt")  # these lie in the folder that they label


@dataclass
class Pairing:
    """Where each label file belongs."""

    media: list[Path] = field(default_factory=list)  # a folder of frames that has one label file stands for them
    labels_by_media: dict[Path, Path] = field(default_factory=dict)
    spare: list[Path] = field(default_factory=list)  # for an image that has another label file, which is preferred
    orphans: list[Path] = field(default_factory=list)  # hold labels, and have no image


def pair_labels(files: Iterable[Path]) -> Pairing:
    """Pair the label files among these files with the media among them. Raise `InputError` for a tie.

    Two files are a pair if their paths differ only in folders such as `images` and `labels`.
    Failing that, a label file takes the nearest image of its name, and then the one with the longest matching tail.
    """
    files = list(dict.fromkeys(files))
    media = list(filter(is_media, files))
    labels = [path for path in files if path.suffix.lower() in LABEL_SUFFIXES]
    finder = _MediaFinder(media)
    pairing = Pairing()
    claims = defaultdict(list)
    unplaced = []
    for path in labels:
        if target := finder.in_same_place(path):
            claims[target].append(path)
        else:
            unplaced.append(path)
    for target, paths in claims.items():
        _settle(target, paths, pairing)
    _pair_by_tail(unplaced, finder, pairing)
    clip_paths = (path.parent if is_image(path) and path.parent in pairing.labels_by_media else path for path in media)
    pairing.media = list(dict.fromkeys(clip_paths))
    return pairing


def _settle(target: Path, labels: Sequence[Path], pairing: Pairing) -> None:
    """Give an image the best of the label files that claim it."""

    def rank(path: Path) -> tuple[int, ...]:
        return -label_folder_order(path.parts), -LABEL_SUFFIXES.index(path.suffix.lower())

    best = labels
    if len(labels) > 1:
        best = best_by(list(filter(holds_labels, labels)) or labels, rank)
    if len(best) > 1:
        raise InputError(f"both {best[0]} and {best[1]} could be the labels of {target}; move one away")
    pairing.labels_by_media[target] = best[0]
    pairing.spare += [path for path in labels if path != best[0]]


def _pair_by_tail(labels: Sequence[Path], finder: "_MediaFinder", pairing: Pairing) -> None:
    """Place the label files of a set whose folders have other names, or are nested differently."""
    paired_folders = {path.parent for path in pairing.labels_by_media.values()}
    matches = {}
    best_in_folder: dict[Path, tuple[int, int]] = {}
    for path in labels:
        has_labels = holds_labels(path)
        is_empty = path.suffix.lower() == ".txt" and not has_labels and path.stat().st_size < 8
        # The other files of its folder were in their images' place, so a namesake elsewhere is another image.
        if (has_labels or is_empty) and path.parent not in paired_folders and (match := finder.nearest(path)):
            matches[path] = match
            best_in_folder[path.parent] = max(match[1], best_in_folder.get(path.parent, (0, 0)))
        elif has_labels:
            pairing.orphans.append(path)

    claims = defaultdict(list)
    for path, (target, closeness) in matches.items():
        other = pairing.labels_by_media.get(target)
        if closeness < best_in_folder[path.parent] or (other and _are_of_one_kind(path, other)):
            pairing.orphans += filter(holds_labels, [path])
        elif other:
            pairing.spare.append(path)
        else:
            claims[target].append(path)
    for target, paths in claims.items():
        closest = best_by(paths, lambda path: (*matches[path][1], -len(path.parts)))
        _settle(target, closest, pairing)
        pairing.orphans += [path for path in paths if path not in closest and holds_labels(path)]


def _are_of_one_kind(first: Path, second: Path) -> bool:
    """Return whether two label files belong to one labelling, and so cannot both be for one image."""
    return first.suffix == second.suffix and label_folder_order(first.parts) == label_folder_order(second.parts)


@functools.lru_cache(maxsize=1024)
def _place(folder: Path) -> Key:
    """Return a folder's path without the parts that only say what kind of file it holds."""
    return tuple(part for part in key_of(folder) if not (is_media_folder(part) or is_label_folder(part)))


def _labelled_names(labels: Path) -> list[str]:
    """Return the names that a label file's image may have, with its suffix or without."""
    stem = fold(labels.stem)
    return [stem, stem.removesuffix("_label")] if labels.suffix.lower() == ".json" else [stem]


class _MediaFinder:
    """Finds what a label file labels, among some images and videos and the folders of the images."""

    def __init__(self, media: Sequence[Path]) -> None:
        self._frame_folders = {path.parent: None for path in media if is_image(path)}
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._by_place: dict[tuple[Key, str], list[Path]] = defaultdict(list)
        for path in (*media, *self._frame_folders):
            name = fold(path.name if path in self._frame_folders else path.stem)
            self._by_name[name].append(path)
            self._by_place[_place(path.parent), name].append(path)
        self._by_head = functools.cache(lambda name: Trie((key_of(path.parent), path) for path in self._by_name[name]))
        self._by_tail = functools.cache(lambda near: Trie((_place(path.parent)[::-1], path) for path in near.items))

    def in_same_place(self, labels: Path) -> Path | None:
        """Return the media that lies where the label file does, but for the folders that name a kind of file."""
        if fold(labels.name) in _FRAME_FOLDER_LABELS and labels.parent in self._frame_folders:
            return labels.parent
        for name, suffix in map(_without_media_suffix, _labelled_names(labels)):
            found = self._by_place.get((_place(labels.parent), name), ())
            if fitting := [path for path in found if fold(path.name).endswith(suffix) and self._fits(labels, path)]:
                return self._choose(labels, fitting)
        return None

    def nearest(self, labels: Path) -> tuple[Path, tuple[int, int]] | None:
        """Return the best media of the label file's name, with how many first and last folders they share."""
        name, _ = _without_media_suffix(_labelled_names(labels)[-1])
        if name not in self._by_name:
            return None
        near = self._by_head(name).longest_match(key_of(labels.parent))
        match = self._by_tail(near).longest_match(_place(labels.parent)[::-1])
        split = split_of(labels.parent.parts[near.depth :])
        fitting = [
            path
            for path in match.items
            if self._fits(labels, path) and (not split or split_of(path.parent.parts[near.depth :]) in (None, split))
        ]
        if not fitting:
            return None
        return self._choose(labels, outermost(fitting, match.depth + 1)), (near.depth, match.depth)

    def _fits(self, labels: Path, media: Path) -> bool:
        """Return whether a file is of a kind that labels such media. A folder's namesake may be a list of images."""
        suffix = labels.suffix.lower()
        if media in self._frame_folders:
            return suffix != ".xml" and holds_labels(labels)
        if is_image(media):
            return suffix != ".json"
        return suffix == ".txt" or (suffix == ".json" and holds_labels(labels))

    def _choose(self, labels: Path, media: Sequence[Path]) -> Path:
        def rank(path: Path) -> tuple[int, ...]:
            shared_parts = common_length(path.parent.parts, labels.parent.parts)
            return path not in self._frame_folders, shared_parts, path.parent == labels.parent, path.stem == labels.stem

        best = best_by(media, rank) if len(media) > 1 else media
        if len(best) > 1:
            raise InputError(f"{labels} could be the labels of {best[0]} or of {best[1]}; move or rename one")
        return best[0]


def _without_media_suffix(name: str) -> tuple[str, str]:
    """Divide a name such as `a.jpg`, which is the stem of `a.jpg.txt`. Any other name is returned whole."""
    stem, dot, ending = name.rpartition(".")
    return (stem, dot + ending) if dot + ending in MEDIA_SUFFIXES else (name, "")
