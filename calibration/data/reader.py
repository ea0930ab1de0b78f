"""Find a data set's images and pair them with their labels, whatever its layout."""

import functools
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import yaml

from drone_edge.calibration.data import formats
from drone_edge.calibration.data.clip import Clip
from drone_edge.camera.recording import is_image
from drone_edge.core.errors import InputError
from drone_edge.files import read_text

VIDEO_SUFFIXES = {
    ".avi",
    ".flv",
    ".h264",
    ".m2ts",
    ".m4v",
    ".mkv",
    ".mov",
    ".mp4",
    ".mpeg",
    ".mpg",
    ".mts",
    ".ts",
    ".webm",
    ".wmv",
}
MAX_LABEL_BYTES = 1_000_000_000
_MEDIA_FOLDERS = {"images", "jpegimages", "videos", "sequences", "train_videos"}
_LABEL_FOLDERS = ("labels", "annotations", "Annotations", "annos")
_NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names", "classes.names")
_SEQUENCE_LABELS = ("IR_label.json", "groundtruth.txt")

Split = Literal["train", "val"]


def read_set(path: Path, split: Split = "train") -> list[Clip]:
    """Reads the labels, but no pixels. `split` chooses within a YOLO data.yaml."""
    if not path.exists():
        raise InputError(f"cannot read {path}: no such file or folder")
    clips = _Reader().read(Path(os.path.abspath(path)), split)  # noqa: PTH100 - links keep their place in the layout
    if not clips:
        raise InputError(f"{path} holds no images or videos")
    # In a YOLO set, an image without a label file is a background.
    if any(clip.relative for clip in clips):
        return [replace(clip, truth={0: ()}) if clip.is_still and not clip.truth else clip for clip in clips]
    return clips


def read_labelled_set(path: Path) -> list[Clip]:
    """The labelled part, for measuring."""
    if clips := [clip for clip in read_set(path, "val") if clip.truth]:
        return clips
    raise InputError(f"{path} has no labels beside its images or videos; docs/data.md lists the layouts")


def is_media(path: Path) -> bool:
    return is_image(path) or path.suffix.lower() in VIDEO_SUFFIXES


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"cannot read {path}: an entry lacks {error}") from None
    except (ValueError, TypeError, AttributeError, RecursionError, ElementTree.ParseError, yaml.YAMLError) as error:
        raise InputError(f"cannot read {path}: {' '.join(str(error).split())}") from None


def _text(path: Path) -> str:
    return read_text(path, MAX_LABEL_BYTES)


def _yaml_names(document: dict[str, Any]) -> list[str]:
    names = document["names"]
    return [names[str(number)] for number in range(len(names))] if isinstance(names, dict) else list(names)


def _yaml(path: Path) -> dict[str, Any]:
    """Every value stays text, so that a class called `no` does."""
    return yaml.load(read_text(path), yaml.BaseLoader) or {}


class _Reader:
    def __init__(self) -> None:
        self._names: Sequence[str] | None = None
        # Each folder is listed once, so that pairing takes no longer than the set is large.
        self._listing = functools.cache(
            lambda folder: {p.name.lower(): p for p in folder.iterdir()} if folder.is_dir() else {}
        )
        self._names_near = functools.cache(self._find_names)

    def read(self, path: Path, split: Split) -> list[Clip]:
        if path.is_dir():
            return self._folder(path, split)
        if is_media(path):
            return [self._clip(path)]
        with _blaming(path):
            if path.suffix.lower() in (".yaml", ".yml"):
                return self._yolo_index(path, split)
            if path.suffix.lower() == ".json" and "gt_rect" not in (document := json.loads(_text(path))):
                return formats.coco(document, functools.partial(self._locate, path))
        return [self._labelled(self._media_of(path), path)]

    def _folder(self, folder: Path, split: Split) -> list[Clip]:
        listing = self._listing(folder)
        if index := next((listing[name] for name in _NAME_FILES[:3] if name in listing), None):
            with _blaming(index):
                if split in _yaml(index):
                    return self._yolo_index(index, split)
        indexes = [path for name, path in listing.items() if name.endswith(".json") and self._is_coco(path)]
        if len(indexes) > 1:
            raise InputError(
                f"{folder} holds several COCO files; name one of {', '.join(sorted(p.name for p in indexes))}"
            )
        return self.read(indexes[0], split) if indexes else list(self._walk(folder))

    @staticmethod
    def _is_coco(path: Path) -> bool:
        data = path.read_bytes()
        return not path.name.startswith(".") and b'"images"' in data and b'"annotations"' in data

    def _walk(self, folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Clip]:
        listing = self._listing(folder)
        if any(map(is_image, listing.values())) and (labels := self._labels_of(folder)):
            yield self._labelled(folder, labels)
            return
        for path in sorted(folder.iterdir()):
            if path.name.startswith((".", "__MACOSX")):
                continue
            if path.is_dir() and path.resolve() not in above:
                yield from self._walk(path, above | {folder.resolve()})
            elif is_media(path):
                yield self._clip(path)

    def _clip(self, media: Path) -> Clip:
        labels = self._labels_of(media)
        return self._labelled(media, labels) if labels else Clip(media, {})

    def _labels_of(self, media: Path) -> Path | None:
        """Beside the media, or at the same place under a folder of labels."""
        stem, folders = media.name if media.is_dir() else media.stem, [media.parent]
        for parent in media.parents[:3]:
            if parent.name.lower() in _MEDIA_FOLDERS:
                folders += [parent.with_name(name) / media.parent.relative_to(parent) for name in _LABEL_FOLDERS]
        folders += [media.parent / name for name in _LABEL_FOLDERS]
        endings = (".xml", ".txt") if is_image(media) else ("_label.json", ".json", ".txt")
        candidates = [(media, name) for name in _SEQUENCE_LABELS if media.is_dir()]
        # Beside a folder of stills, a file of its name is an index such as train.txt, not its labels.
        folders = folders[1:] if media.is_dir() else folders
        candidates += [(folder, stem + ending) for folder in folders for ending in endings]
        return next(filter(None, (self._listing(folder).get(name.lower()) for folder, name in candidates)), None)

    def _media_of(self, labels: Path) -> Path:
        parent = labels.parent
        folders = [
            parent,
            parent.parent,
            *(p for name, p in self._listing(parent.parent).items() if name in _MEDIA_FOLDERS),
        ]
        for path in (path for folder in folders for path in self._listing(folder).values()):
            if path.stem in (labels.stem, labels.stem.removesuffix("_label")) and (is_media(path) or path.is_dir()):
                return path
        if labels.name in _SEQUENCE_LABELS:
            return parent
        raise InputError(f"cannot find the image, video or folder of frames that {labels} belongs to")

    def _labelled(self, media: Path, labels: Path) -> Clip:
        with _blaming(labels):
            if labels.suffix.lower() == ".xml":
                objects, size = formats.voc(labels.read_bytes())
                return Clip(media, {0: objects}, size=size)
            text = _text(labels)
            if labels.suffix.lower() == ".json":
                return Clip(media, formats.anti_uav_json(json.loads(text)))
            if not is_image(media):
                return Clip(media, formats.moving(text))
            if re.match(r"\s*-?\d+(\s*,\s*-?\d+){5}", text):
                return Clip(media, {0: formats.visdrone_still(text)})
            names = self._names or self._names_near(labels.parent)
            return Clip(media, {0: formats.yolo(text, names)}, relative=True)

    def _find_names(self, folder: Path) -> Sequence[str]:
        listings = map(self._listing, (folder, *folder.parents[:3]))
        path = next((listing[name] for listing in listings for name in _NAME_FILES if name in listing), None)
        if path is None:
            return ()
        with _blaming(path):
            is_yaml = path.suffix.lower().startswith(".y")
            return (
                _yaml_names(_yaml(path)) if is_yaml else [name.strip() for name in read_text(path).strip().splitlines()]
            )

    def _yolo_index(self, path: Path, split: Split) -> list[Clip]:
        document = _yaml(path)
        self._names, entries = _yaml_names(document), document[split]
        clips: list[Clip] = []
        for entry in [entries] if isinstance(entries, str) else entries:
            place = self._locate(path, entry, document.get("path", ""))
            if place.is_dir():
                clips += self._walk(place)
            else:
                clips += [
                    self._clip(self._locate(place, line.strip())) for line in _text(place).splitlines() if line.strip()
                ]
        return clips

    def _locate(self, index: Path, name: str, root: str = "") -> Path:
        """Where an index's entry really is. Tools write it from the index's folder, or from where they ran."""
        name, here = name.replace("\\", "/"), index.parent
        split = index.stem.rpartition("_")[2]
        folders = here / root, here, here / "images", here.parent, here.parent / "images", here.parent / split
        for spelling in (name, name.removeprefix("../"), Path(name).name):
            for folder in folders:
                if (folder / spelling).exists():
                    return Path(os.path.normpath(folder / spelling))
        raise InputError(f"cannot find {name}, which {index} lists")
