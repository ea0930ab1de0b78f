"""Read a data set in any layout: find its index if it has one, choose the split, and say what was read."""

import functools
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.data.coco import parse_coco
from drone_edge.calibration.data.conventions import Split, choose_split, split_of
from drone_edge.calibration.data.dataset import DataSet, count_of, describe_split
from drone_edge.calibration.data.indexes import find_indexes, indexes_in, is_image_list, read_image_list, voc_splits
from drone_edge.calibration.data.label_files import holds_labels, parse_errors_of, read_label_text
from drone_edge.calibration.data.locator import Locator
from drone_edge.calibration.data.pairing import pair_labels
from drone_edge.calibration.data.paths import FileTree, is_media, normalised
from drone_edge.calibration.data.sidecars import SidecarReader, around_folder, around_labels, around_media
from drone_edge.calibration.data.yolo_index import INDEX_SUFFIXES, YoloIndex, read_yolo_index
from drone_edge.core.errors import InputError

log = logging.getLogger(__name__)

_MAX_INDEXES_SHOWN = 3


def read_set(path: Path, split: Split = "train") -> list[Clip]:
    """Read a data set's labels, log a line that accounts for them, and return its clips. No image is decoded.

    If the set has splits, `split` chooses one.
    """
    return _read(path, _DatasetReader(path, split).read)


def read_labelled_set(path: Path, split: Split = "val") -> list[Clip]:
    """Return the clips that have labels. The default split is the one to measure on."""
    if clips := [clip for clip in read_set(path, split) if clip.truth]:
        return clips
    raise InputError(f"{path} has no labels; name a folder that holds them too, in a format that docs/data.md lists")


def read_footage(path: Path) -> list[Clip]:
    """Return the clips of a folder or a data set, without their labels."""
    return _read(path, _DatasetReader(path, "train").read_footage)


def _read(path: Path, read: Callable[[], DataSet]) -> list[Clip]:
    with parse_errors_of(path):
        if not path.exists():
            raise InputError(f"cannot read {path}: no such file or folder")
        dataset = read()
        if not dataset.clips:
            raise InputError(f"{path} holds no images or videos")
        log.info("%s: %s", path, dataset.describe())
    return dataset.clips


class _DatasetReader:
    """Reads one split of the data set at a path."""

    def __init__(self, path: Path, split: Split) -> None:
        self._top = normalised(path)
        self._split = split
        self._tree = FileTree()
        self._voc_splits = functools.cache(functools.partial(voc_splits, self._tree, wanted=split))

    def read(self) -> DataSet:
        top = self._top
        dataset = self._read_folder(top) if top.is_dir() else self._read_file(top)
        if not dataset.split and (split := split_of(top.parts[-2:])):
            dataset.split = f"the {split} split"
        return dataset

    def read_footage(self) -> DataSet:
        top = self._top
        if top.is_dir() and not indexes_in(self._tree, top):
            paths = pair_labels(around_folder(self._tree, top)).media
        else:
            paths = [top] if is_media(top) else [clip.path for clip in self.read().clips]
        return DataSet([Clip(path, {}) for path in paths])

    def _read_file(self, path: Path) -> DataSet:
        suffix = path.suffix.lower()
        with parse_errors_of(path):
            if suffix in INDEX_SUFFIXES:
                return self._read_yolo_index(read_yolo_index(path))
            if suffix == ".json" and not holds_labels(path):
                clips = parse_coco(read_label_text(path), self._locator(path).media)
                return DataSet(clips, {"COCO"}, notes=self._account_for([clip.path for clip in clips]))
            if is_media(path) or is_image_list(path):
                return self._read_entries([path])
        pairing = pair_labels(around_labels(self._tree, path))
        if not pairing.labels_by_media and not pairing.orphans:
            raise InputError(f"{path} is not an image, a video or labels in a format that docs/data.md lists")
        return SidecarReader(self._tree, path.parent).read(replace(pairing, media=list(pairing.labels_by_media)))

    def _read_folder(self, folder: Path) -> DataSet:
        indexes, split = find_indexes(self._tree, folder, self._split)
        if not indexes:
            return self._read_plain_folder(folder)
        parts = [self._read_file(index) for index in indexes]
        clips = [clip for part in parts for clip in part.clips]
        if len({clip.path for clip in clips}) < len(clips):
            raise InputError(f"{folder} has several label files for the same images; name one, such as {indexes[0]}")
        notes = []
        for index, part in list(zip(indexes, parts, strict=True))[:_MAX_INDEXES_SHOWN]:
            notes += [f"read {index.relative_to(folder)}", *part.notes]
        if len(indexes) > _MAX_INDEXES_SHOWN:
            notes.append(f"read {len(indexes) - _MAX_INDEXES_SHOWN} more")
        if not indexes_in(self._tree, folder):
            notes += self._account_for_rest(folder, indexes, clips)
        return DataSet(clips, set().union(*(part.formats for part in parts)), split or parts[0].split, notes)

    def _read_plain_folder(self, folder: Path, index: YoloIndex | None = None) -> DataSet:
        """Read a folder that has no index of its images. Folders' names, or VOC's lists, give its splits."""
        pairing = pair_labels(around_folder(self._tree, folder))
        split_at = self._splitter(folder)
        present = set(map(split_at, pairing.media))
        # An unlabelled split is passed over, unless it is the wanted one.
        splits = set(map(split_at, pairing.labels_by_media)) | (present & {self._split})
        chosen = choose_split(self._split, splits)
        split = describe_split(chosen, self._split, splits)
        kept = {chosen, None}
        if not pairing.labels_by_media:
            kept = present
        elif len(splits - {None}) > 1:
            kept = {chosen}
        elif None in splits and chosen == "train" != self._split:  # such as `holdout` beside `train`
            kept = {None}
            split = "the files outside the train split"
        elif None in splits and chosen:
            split = f"the {chosen} split and the files in no split"
        media = [path for path in pairing.media if split_at(path) in kept]
        orphans = [path for path in pairing.orphans if split_at(path) in (*kept, None, self._split)]
        is_voc_list = None not in kept and bool(self._voc_splits(folder))
        pairing_of_split = replace(pairing, media=media, orphans=orphans)
        dataset = SidecarReader(self._tree, folder, index).read(pairing_of_split, is_voc_list=is_voc_list)
        dataset.split = split
        if left_out := len(pairing.media) - len(media):
            dataset.notes.append(f"left out {count_of(left_out, 'file')} outside that split")
        return dataset

    def _splitter(self, folder: Path) -> Callable[[Path], Split | None]:
        """Return a function that gives the split of a file below a folder."""
        if by_stem := self._voc_splits(folder):
            return lambda path: by_stem.get(path.stem)
        by_folder = functools.cache(lambda inner: split_of(Path(os.path.relpath(inner, folder)).parts))
        return lambda path: by_folder(path.parent)

    def _read_yolo_index(self, index: YoloIndex) -> DataSet:
        folder = index.path.parent
        chosen = choose_split(self._split, index.entries)
        if chosen is None or (chosen != self._split and self._has_split_folder(folder)):
            return self._read_plain_folder(folder, index)
        entries = index.entries[chosen]
        locator = self._locator(index.path)
        paths = locator.media([str(Path(index.root, entry)) for entry in entries if is_media(Path(entry))])
        for entry in (entry for entry in entries if not is_media(Path(entry))):
            if path := locator.entry(entry, index.root, chosen):
                paths.append(path)
            elif len(entries) == 1 and self._has_split_folder(folder):  # the other machine had another layout
                dataset = self._read_plain_folder(folder, index)
                dataset.notes.append(f"could not find {entry}, so the folders' names gave the split")
                return dataset
            else:
                raise InputError(f"cannot find {entry}, which {index.path} lists")
        dataset = self._read_entries(paths, index)
        dataset.split = describe_split(chosen, self._split, index.entries)
        if chosen != "train" and entries == index.entries.get("train"):
            dataset.split = f"the {chosen} split, which is also the train split"
        if chosen == "train" != self._split and (other := self._labelled_outside(folder, dataset.clips)):
            raise InputError(f"{index.path} has no `val` entry, and {other} is not in `train`; add the entry")
        return dataset

    def _has_split_folder(self, root: Path) -> bool:
        """Return whether some images lie in a folder of the wanted split."""
        split_at = self._splitter(root)
        return any(is_media(path) and split_at(path) == self._split for path in self._tree.files(root))

    def _labelled_outside(self, root: Path, clips: Sequence[Clip]) -> Path | None:
        """Return an image or video below a folder that has a label file, and is none of these clips."""
        return min(pair_labels(self._tree.files(root)).labels_by_media.keys() - {c.path for c in clips}, default=None)

    def _read_entries(self, entries: Sequence[Path], index: YoloIndex | None = None) -> DataSet:
        """Read folders, lists of images, and single images or videos, with the label files that they have."""
        files = []
        listed = []
        for entry in entries:
            if entry.is_dir():
                files += around_folder(self._tree, entry)
            else:
                listed += [entry] if is_media(entry) else self._locator(entry).media(read_image_list(entry))
        files += around_media(self._tree, listed)
        pairing = pair_labels(files)
        root = (index.path if index else entries[0]).parent
        if index and not pairing.labels_by_media:  # then its folder of labels may have an unusual name
            whole = pair_labels([*files, *self._tree.files(root)])
            split_at = self._splitter(root)
            splits = {None, *map(split_at, pairing.media)}
            orphans = [path for path in whole.orphans if split_at(path) in splits]
            pairing = replace(whole, media=pairing.media, orphans=orphans)
        dataset = SidecarReader(self._tree, root, index).read(pairing)
        if len(listed) > 1:
            dataset.notes += self._account_for(listed)
        return dataset

    def _locator(self, index: Path) -> Locator:
        return Locator(self._tree, index, self._top)

    def _account_for(self, listed: Sequence[Path]) -> list[str]:
        """Return a note on where an index's files were found, and on how many beside them it does not list."""
        folders = {path.parent for path in listed}
        beside = {path for folder in folders for path in self._tree.nearby(folder).files if is_media(path)}
        unlisted = len(beside.difference(listed))
        rest = f", beside {count_of(unlisted, 'unlisted file')}" if unlisted else ""
        return [f"found in {os.path.commonpath(folders)}{rest}"] if folders else []

    def _account_for_rest(self, folder: Path, indexes: Sequence[Path], clips: Sequence[Clip]) -> list[str]:
        """Return a note on the images that no index below a folder covers. Raise `InputError` if they have labels."""
        covered = {index.parent for index in indexes} | {clip.path.parent for clip in clips}
        split_at = self._splitter(folder)
        files = self._tree.files(folder, lambda inner: inner not in covered)
        rest = pair_labels(path for path in files if split_at(path) in (None, self._split))
        if other := min(rest.labels_by_media, default=None):
            raise InputError(f"{folder} holds more than one set; name {indexes[0]}, or the folder of {other}")
        return [f"left out {count_of(len(rest.media), 'file')}, such as {path}" for path in rest.media[:1]]
