"""What the names of a data set's files and folders usually mean."""

import re
from collections.abc import Iterable
from typing import Literal

Split = Literal["train", "val", "test"]

_SPLITS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "validate": "val",
    "eval": "val",
    "test": "test",
    "testing": "test",
}
_PREFERRED_SPLITS: dict[Split, tuple[Split, ...]] = {
    "train": ("train", "val", "test"),
    "val": ("val", "test", "train"),
    "test": ("test", "val", "train"),
}
_MEDIA_FOLDERS = {"images", "image", "imgs", "img", "jpegimages", "videos", "sequences", "train_videos"}
# An image that has labels in two of these folders takes those of the earlier.
_LABEL_FOLDERS = ("labels", "annotations", "annos", "label", "annotation")
_FILLER_WORDS = {
    *_MEDIA_FOLDERS,
    *_LABEL_FOLDERS,
    *("coco", "yolo", "voc", "json", "txt", "v", "dev", "challenge"),
    *("data", "dataset", "set", "split", "list", "files", "frames", "dir", "path"),
}
_BACKGROUND_WORDS = {"background", "backgrounds", "bg", "negative", "negatives", "neg", "empty"}


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", name.lower())


def split_of(parts: Iterable[str]) -> Split | None:
    """Return the split that the parts of a path name, as `valid/images` and `instances_val2017.json` do.

    The split must be a name's last word of substance, so `train_station` names none.
    """
    for part in reversed(list(parts)):
        words = [word for word in _words(part) if word not in _FILLER_WORDS]
        if words and (split := _SPLITS.get(words[-1].removesuffix("set"))):
            return split
    return None


def choose_split(wanted: Split, present: Iterable[Split | None]) -> Split | None:
    """Return the wanted split, or else the best of those that a set has."""
    return min(filter(None, present), key=_PREFERRED_SPLITS[wanted].index, default=None)


def is_media_folder(name: str) -> bool:
    """Return whether a folder is named as one that holds a set's images or videos."""
    return name.lower() in _MEDIA_FOLDERS


def is_label_folder(name: str) -> bool:
    """Return whether a folder is named as one that holds a set's label files."""
    return name.lower() in _LABEL_FOLDERS


def label_folder_order(parts: Iterable[str]) -> int:
    """Return a number that is lowest for the label file to prefer. One beside its image comes first."""
    return max((_LABEL_FOLDERS.index(part.lower()) for part in parts if is_label_folder(part)), default=-1)


def names_backgrounds(parts: Iterable[str]) -> bool:
    """Return whether the parts of a path say that its images show no object."""
    return any(_BACKGROUND_WORDS.intersection(_words(part)) for part in parts)
