"""Read a set in which each image or video has a label file of its own, and account for every file."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from drone_edge.calibration.data import formats, yolo
from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.data.conventions import is_label_folder, is_media_folder, names_backgrounds
from drone_edge.calibration.data.dataset import DataSet, count_of
from drone_edge.calibration.data.label_files import parse_errors_of, read_label_text
from drone_edge.calibration.data.pairing import Pairing
from drone_edge.calibration.data.paths import FileTree, fold, is_media
from drone_edge.calibration.data.yolo_index import YoloIndex, is_name_file, is_yolo_index, read_yolo_index
from drone_edge.camera.recording import is_image
from drone_edge.core.errors import InputError

FEW_IMAGES = 3  # this many without a label file can always be backgrounds
_LEVELS_UP = 3  # how far above its labels a set's class names may be
_VISDRONE_ROW = re.compile(r"\s*-?\d+(\s*,\s*-?\d+){5}")  # six whole numbers with commas
_UNREAD_SUFFIXES = (".json", ".csv")
_ADVICE = "give each background an empty label file, and move unlabelled images away"


def around_folder(tree: FileTree, folder: Path) -> list[Path]:
    """Return the files below a folder, and those below the folders of labels that mirror it."""
    return [path for each in (folder, *_mirrors(tree, folder)) for path in tree.files(each)]


def around_media(tree: FileTree, media: Sequence[Path]) -> list[Path]:
    """Return these images or videos, and the files of the same names that may label them."""
    folders = []
    for folder in dict.fromkeys(path.parent for path in media):
        folders += [folder, *_label_folders_in(tree, folder), *_mirrors(tree, folder)]
    names = {fold(name) for path in media for name in (path.stem, path.name, f"{path.stem}_label")}
    files = (path for folder in dict.fromkeys(folders) for path in tree.nearby(folder).files)
    return [*media, *(path for path in files if fold(path.stem) in names and not is_media(path))]


def around_labels(tree: FileTree, labels: Path) -> list[Path]:
    """Return a label file, and the images and videos that it may label."""
    folder = labels.parent
    files = [path for near in (folder, folder.parent, folder / labels.stem) for path in tree.nearby(near).files]
    for ancestor in labels.parents:
        if is_label_folder(ancestor.name) or ancestor == folder:
            siblings = tree.nearby(ancestor.parent).folders
            files += [path for each in siblings if is_media_folder(each.name) for path in tree.files(each)]
    return [labels, *filter(is_media, files)]


def _mirrors(tree: FileTree, folder: Path) -> list[Path]:
    """Return the folders whose paths have a name such as `labels` where this one has one such as `images`."""
    ancestors = [ancestor for ancestor in (folder, *folder.parents) if is_media_folder(ancestor.name)]
    mirrors = [
        sibling / folder.relative_to(ancestor)
        for ancestor in ancestors
        for sibling in _label_folders_in(tree, ancestor.parent)
    ]
    return [mirror for mirror in mirrors if mirror.is_dir()]


def _label_folders_in(tree: FileTree, folder: Path) -> list[Path]:
    return [inner for inner in tree.nearby(folder).folders if is_label_folder(inner.name)]


class SidecarReader:
    """Parses the label files of the set in the folder `root`. `index` is its data.yaml, if it was read through one."""

    def __init__(self, tree: FileTree, root: Path, index: YoloIndex | None = None) -> None:
        self._tree = tree
        self._root = root
        self._index = index
        self._read_index = functools.cache(read_yolo_index)
        self._name_files_in = functools.cache(self._find_name_files)
        self._index_near = functools.cache(self._find_index)
        self._unread_in = functools.cache(self._find_unread)

    def read(self, pairing: Pairing, *, is_voc_list: bool = False) -> DataSet:
        """Return a clip for each image and video. Raise `InputError` if labels or images seem to be missing.

        An image with no label file is a background in a YOLO set, and in one that VOC's `ImageSets` list.
        """
        media = pairing.media
        _refuse_orphans(pairing)
        dataset = DataSet([])
        clips = {}
        yolo_rows = {}
        for path in media:
            if labels := pairing.labels_by_media.get(path):
                with parse_errors_of(labels):
                    text = "" if labels.suffix.lower() == ".xml" else read_label_text(labels)
                    if labels.suffix.lower() == ".txt" and is_image(path) and not _VISDRONE_ROW.match(text):
                        yolo_rows[path] = yolo.parse_rows(text)
                    else:
                        clips[path] = _parse_other(path, labels, text, dataset)
        is_yolo = bool(yolo_rows) and (any(yolo_rows.values()) or not clips)
        if is_yolo:
            clips |= self._yolo_clips(yolo_rows, pairing.labels_by_media, dataset)
        else:  # an empty file is a background in any format
            clips |= {path: Clip(path, {0: ()}) for path in yolo_rows}
        if is_yolo or (is_voc_list and "Pascal VOC" in dataset.formats):
            clips |= self._backgrounds([path for path in media if is_image(path)], pairing, dataset)
        if pairing.spare:
            spare = count_of(len(pairing.spare), "label file")
            dataset.notes.append(f"passed over {spare} whose image has another, such as {pairing.spare[0]}")
        dataset.clips = [clips.get(path) or Clip(path, {}) for path in media]
        return dataset

    def _yolo_clips(
        self, rows_by_image: Mapping[Path, Sequence[yolo.YoloRow]], files: Mapping[Path, Path], dataset: DataSet
    ) -> dict[Path, Clip]:
        images_by_index = defaultdict(list)
        indexes = {}
        for image in rows_by_image:
            index = self._index_near(files[image].parent, image.parent)
            indexes[index and index.path] = index
            images_by_index[index and index.path].append(image)
        clips = {}
        for key, images in images_by_index.items():
            index = indexes[key]
            names = index.names if index else {}
            stated_shape = (self._index and self._index.shape) or (index and index.shape)
            shape = stated_shape or yolo.choose_shape({files[image]: rows_by_image[image] for image in images})
            class_names = names or {row.class_id: str(row.class_id) for image in images for row in rows_by_image[image]}
            for image in images:
                with parse_errors_of(files[image]):
                    labels = tuple(row.label(shape, names) for row in rows_by_image[image])
                clips[image] = Clip(image, {0: labels}, relative=True, class_names=class_names)
            dataset.formats.add("YOLO" if shape == "box" else "YOLO polygon")
        sources = [str(index.path) for index in indexes.values() if index and index.names]
        if sources:
            dataset.notes.append(f"class names from {sources[0]}" + " and others" * (len(sources) > 1))
        if len(sources) < len(indexes):
            dataset.notes.append("found no class names in a data.yaml or a classes.txt")
        return clips

    def _find_index(self, label_folder: Path, image_folder: Path) -> YoloIndex | None:
        """Return the nearest file that names the classes, or else the nearest that says anything of the labels."""
        if self._index and self._index.names:
            return self._index
        unnamed = self._index
        named_folders = (folder for folder in (label_folder, *label_folder.parents) if is_label_folder(folder.name))
        outermost = min(label_folder, next(named_folders, label_folder), self._root, key=lambda each: len(each.parts))
        min_depth = min(len(label_folder.parts) - _LEVELS_UP, len(outermost.parts) - 1)
        above = (folder for folder in label_folder.parents if len(folder.parts) >= min_depth)
        for folder in (label_folder, image_folder, *above):
            if unnamed and folder in unnamed.path.parent.parents:  # what lies above an index is another set's
                break
            for index in map(self._read_index, self._name_files_in(folder)):
                if index.names:
                    return index
                unnamed = unnamed or index
        return unnamed

    def _find_name_files(self, folder: Path) -> list[Path]:
        files = self._tree.nearby(folder).files
        return [*filter(is_yolo_index, files), *filter(is_name_file, files)]

    def _backgrounds(self, images: Sequence[Path], pairing: Pairing, dataset: DataSet) -> dict[Path, Clip]:
        """Return the images without a label file as backgrounds. Raise `InputError` if they are too many for that."""
        missing = [path for path in images if path not in pairing.labels_by_media]
        if not missing:
            return {}
        labelled_folders = {path.parent for path in images if path in pairing.labels_by_media}
        shared_depth = min(len(folder.parts) for folder in labelled_folders) - 1
        doubtful = [path for path in missing if not names_backgrounds(path.parts[shared_depth:])]
        by_folder = defaultdict(list)
        for path in doubtful:
            if unread := self._unread_in(path.parent).get(path.stem):
                raise InputError(f"{path} has no label file, and {unread} is not in a format that can be read")
            by_folder[path.parent].append(path)
        for folder, paths in by_folder.items():
            if folder not in labelled_folders and len(paths) > FEW_IMAGES:
                raise InputError(f"none of the {len(paths)} images in {folder} has a label file; {_ADVICE}")
        if len(doubtful) > max(len(images) - len(missing), FEW_IMAGES):
            raise InputError(
                f"{len(doubtful)} of {len(images)} images have no label file, such as {doubtful[0]}, "
                f"which is too many to take for backgrounds; {_ADVICE}"
            )
        dataset.notes.append(f"took {count_of(len(missing), 'image')} with no label file as background")
        return {path: Clip(path, {0: ()}) for path in missing}

    def _find_unread(self, folder: Path) -> dict[str, Path]:
        return {path.stem: path for path in self._tree.nearby(folder).files if path.suffix.lower() in _UNREAD_SUFFIXES}


def _refuse_orphans(pairing: Pairing) -> None:
    if orphans := pairing.orphans:
        others = f", nor for {count_of(len(orphans) - 1, 'more label file')}" if len(orphans) > 1 else ""
        raise InputError(
            f"cannot find the image, video or folder of frames for {orphans[0]}{others}; "
            "add what is missing, or move those labels away"
        )


def _parse_other(media: Path, labels: Path, text: str, dataset: DataSet) -> Clip:
    """Parse a label file of any format but YOLO, and add that format to the set's."""
    if labels.suffix.lower() == ".xml":
        dataset.formats.add("Pascal VOC")
        objects, size = formats.parse_voc(labels.read_bytes())
        return Clip(media, {0: objects}, size=size)
    if labels.suffix.lower() == ".json":
        dataset.formats.add("Anti-UAV")
        return Clip(media, formats.parse_anti_uav_json(json.loads(text)))
    if is_image(media):
        dataset.formats.add("VisDrone")
        return Clip(media, {0: formats.parse_visdrone_still(text)})
    name, truth = formats.parse_video_text(text)
    dataset.formats.add(name)
    return Clip(media, truth)
