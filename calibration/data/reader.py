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
_YOLO_INDEX_FILES = ("data.yaml", "data.yml", "dataset.yaml")
_CLASS_NAME_FILES = (*_YOLO_INDEX_FILES, "classes.txt", "obj.names", "classes.names")
_FRAME_FOLDER_LABELS = ("IR_label.json", "groundtruth.txt")

Split = Literal["train", "val"]


def read_set(path: Path, split: Split = "train") -> list[Clip]:
    """Read a data set's labels, and return its clips. No image is decoded. `split` chooses within a YOLO data.yaml."""
    if not path.exists():
        raise InputError(f"cannot read {path}: no such file or folder")
    clips = _DatasetReader().read(Path(os.path.abspath(path)), split)  # noqa: PTH100 - links keep their place in the layout
    if not clips:
        raise InputError(f"{path} holds no images or videos")
    # In a YOLO set, an image without a label file is a background.
    if any(clip.relative for clip in clips):
        return [replace(clip, truth={0: ()}) if clip.is_still and not clip.truth else clip for clip in clips]
    return clips


def read_labelled_set(path: Path) -> list[Clip]:
    """Return the clips that have labels, for measuring. From a YOLO data.yaml, it reads `val`."""
    if clips := [clip for clip in read_set(path, "val") if clip.truth]:
        return clips
    raise InputError(f"{path} has no labels beside its images or videos; docs/data.md lists the layouts")


def is_media(path: Path) -> bool:
    """Return whether a file's name is that of an image or a video."""
    return is_image(path) or path.suffix.lower() in VIDEO_SUFFIXES


@contextmanager
def _parse_errors_of(path: Path) -> Iterator[None]:
    """Turn any error from parsing a file into an `InputError` that names the file."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"cannot read {path}: an entry lacks {error}") from None
    except (ValueError, TypeError, AttributeError, RecursionError, ElementTree.ParseError, yaml.YAMLError) as error:
        raise InputError(f"cannot read {path}: {' '.join(str(error).split())}") from None


def _read_label_text(path: Path) -> str:
    return read_text(path, MAX_LABEL_BYTES)


def _yaml_names(document: dict[str, Any]) -> list[str]:
    names = document["names"]
    return [names[str(class_id)] for class_id in range(len(names))] if isinstance(names, dict) else list(names)


def _read_yaml(path: Path) -> dict[str, Any]:
    """Read YAML with every value as text, so that a class named `no` does not become False."""
    return yaml.load(read_text(path), yaml.BaseLoader) or {}


def _list_folder(folder: Path) -> dict[str, Path]:
    """Return a folder's entries by their names in lower case."""
    return {path.name.lower(): path for path in folder.iterdir()} if folder.is_dir() else {}


class _DatasetReader:
    """Reads one data set, and caches what it learns of the folders."""

    def __init__(self) -> None:
        self._names: Sequence[str] | None = None
        self._listing = functools.cache(_list_folder)  # each folder is listed once, or a large set would be slow
        self._names_near = functools.cache(self._find_names)

    def read(self, path: Path, split: Split) -> list[Clip]:
        if path.is_dir():
            return self._read_folder(path, split)
        if is_media(path):
            return [self._read_media(path)]
        with _parse_errors_of(path):
            if path.suffix.lower() in (".yaml", ".yml"):
                return self._read_yolo_index(path, split)
            if path.suffix.lower() == ".json" and "gt_rect" not in (document := json.loads(_read_label_text(path))):
                return formats.parse_coco(document, functools.partial(self._locate, path))
        return [self._read_labelled_media(self._find_media(path), path)]

    def _read_folder(self, folder: Path, split: Split) -> list[Clip]:
        listing = self._listing(folder)
        if index := next((listing[name] for name in _YOLO_INDEX_FILES if name in listing), None):
            with _parse_errors_of(index):
                if split in _read_yaml(index):
                    return self._read_yolo_index(index, split)
        indexes = [path for name, path in listing.items() if name.endswith(".json") and self._is_coco(path)]
        if len(indexes) > 1:
            names = ", ".join(sorted(path.name for path in indexes))
            raise InputError(f"{folder} holds several COCO files; name one of {names}")
        return self.read(indexes[0], split) if indexes else list(self._walk(folder))

    @staticmethod
    def _is_coco(path: Path) -> bool:
        data = path.read_bytes()
        return not path.name.startswith(".") and b'"images"' in data and b'"annotations"' in data

    def _walk(self, folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Clip]:
        listing = self._listing(folder)
        if any(map(is_image, listing.values())) and (labels := self._find_label_file(folder)):
            yield self._read_labelled_media(folder, labels)
            return
        for path in sorted(folder.iterdir()):
            if path.name.startswith((".", "__MACOSX")):
                continue
            if path.is_dir() and path.resolve() not in ancestors:
                yield from self._walk(path, ancestors | {folder.resolve()})
            elif is_media(path):
                yield self._read_media(path)

    def _read_media(self, media: Path) -> Clip:
        labels = self._find_label_file(media)
        return self._read_labelled_media(media, labels) if labels else Clip(media, {})

    def _find_label_file(self, media: Path) -> Path | None:
        """Look for labels beside the media, or at the same place under a folder of labels."""
        stem = media.name if media.is_dir() else media.stem
        # Beside a folder of stills, a file of its name is an index such as train.txt, not its labels.
        folders = [] if media.is_dir() else [media.parent]
        for parent in media.parents[:3]:
            if parent.name.lower() in _MEDIA_FOLDERS:
                folders += [parent.with_name(name) / media.parent.relative_to(parent) for name in _LABEL_FOLDERS]
        folders += [media.parent / name for name in _LABEL_FOLDERS]
        endings = (".xml", ".txt") if is_image(media) else ("_label.json", ".json", ".txt")
        candidates = [(media, name) for name in _FRAME_FOLDER_LABELS if media.is_dir()]
        candidates += [(folder, stem + ending) for folder in folders for ending in endings]
        for folder, name in candidates:
            if path := self._listing(folder).get(name.lower()):
                return path
        return None

    def _find_media(self, labels: Path) -> Path:
        parent = labels.parent
        media_folders = [path for name, path in self._listing(parent.parent).items() if name in _MEDIA_FOLDERS]
        folders = [parent, parent.parent, *media_folders]
        for path in (path for folder in folders for path in self._listing(folder).values()):
            if path.stem in (labels.stem, labels.stem.removesuffix("_label")) and (is_media(path) or path.is_dir()):
                return path
        if labels.name in _FRAME_FOLDER_LABELS:
            return parent
        raise InputError(f"cannot find the image, video or folder of frames that {labels} belongs to")

    def _read_labelled_media(self, media: Path, labels: Path) -> Clip:
        with _parse_errors_of(labels):
            if labels.suffix.lower() == ".xml":
                objects, size = formats.parse_voc(labels.read_bytes())
                return Clip(media, {0: objects}, size=size)
            text = _read_label_text(labels)
            if labels.suffix.lower() == ".json":
                return Clip(media, formats.parse_anti_uav_json(json.loads(text)))
            if not is_image(media):
                return Clip(media, formats.parse_video_text(text))
            if re.match(r"\s*-?\d+(\s*,\s*-?\d+){5}", text):  # six whole numbers with commas
                return Clip(media, {0: formats.parse_visdrone_still(text)})
            names = self._names or self._names_near(labels.parent)
            return Clip(media, {0: formats.parse_yolo(text, names)}, relative=True)

    def _find_names(self, folder: Path) -> Sequence[str]:
        listings = map(self._listing, (folder, *folder.parents[:3]))
        path = next((listing[name] for listing in listings for name in _CLASS_NAME_FILES if name in listing), None)
        if path is None:
            return ()
        with _parse_errors_of(path):
            if path.name.lower() in _YOLO_INDEX_FILES:
                return _yaml_names(_read_yaml(path))
            return [name.strip() for name in read_text(path).strip().splitlines()]

    def _read_yolo_index(self, path: Path, split: Split) -> list[Clip]:
        document = _read_yaml(path)
        self._names = _yaml_names(document)
        entries = document[split]
        clips: list[Clip] = []
        for entry in [entries] if isinstance(entries, str) else entries:
            listed = self._locate(path, entry, document.get("path", ""))
            if listed.is_dir():
                clips += self._walk(listed)
            else:
                lines = [line.strip() for line in _read_label_text(listed).splitlines()]
                clips += [self._read_media(self._locate(listed, line)) for line in lines if line]
        return clips

    def _locate(self, index: Path, name: str, root: str = "") -> Path:
        """Find a file that an index lists. Tools write its path from the index's folder, or from where they ran."""
        name = name.replace("\\", "/")
        here = index.parent
        split = index.stem.rpartition("_")[2]  # COCO keeps the images of instances_val2017.json in val2017
        folders = here / root, here, here / "images", here.parent, here.parent / "images", here.parent / split
        for spelling in (name, name.removeprefix("../"), Path(name).name):
            for folder in folders:
                if (folder / spelling).exists():
                    return Path(os.path.normpath(folder / spelling))
        raise InputError(f"cannot find {name}, which {index} lists")
