"""Find the files that list a set's images: COCO documents, a data.yaml, and plain lists."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from drone_edge.calibration.data.conventions import Split, choose_split, split_of
from drone_edge.calibration.data.dataset import describe_split
from drone_edge.calibration.data.label_files import is_coco, read_head, read_label_text
from drone_edge.calibration.data.paths import FileTree, is_media
from drone_edge.calibration.data.yolo_index import USUAL_INDEX_NAMES, is_yolo_index, read_yolo_index
from drone_edge.core.errors import InputError


def find_indexes(tree: FileTree, root: Path, wanted: Split) -> tuple[list[Path], str]:
    """Return the indexes of one split that lie in or below a folder, and the words that say which split it is.

    An index hides those below its own folder.
    """
    by_folder: dict[Path, list[Path]] = {}
    for folder in tree.folders(root, lambda inner: inner.parent not in by_folder):
        if found := indexes_in(tree, folder):
            by_folder[folder] = found
    splits = {path: split_of(path.relative_to(root).parts) for found in by_folder.values() for path in found}
    chosen = choose_split(wanted, splits.values())
    if chosen != wanted and None in splits.values():  # such as holdout.json beside train.json
        chosen = None
    indexes = [_only_one([path for path in found if splits[path] == chosen]) for found in by_folder.values()]
    return [path for path in indexes if path], describe_split(chosen, wanted, splits.values())


def indexes_in(tree: FileTree, folder: Path) -> list[Path]:
    """Return the indexes in one folder. They are all of one format."""
    files = tree.listing(folder).files
    yolo = [path for path in files if is_yolo_index(path) and read_yolo_index(path).entries]
    usual = [path for name in USUAL_INDEX_NAMES for path in yolo if path.name.lower() == name]
    if found := usual[:1] or yolo or list(filter(is_coco, files)):
        return found
    lists = [path for path in files if path.stem.isalpha() and split_of([path.stem]) and is_image_list(path)]
    return lists if len(lists) > 1 else []


def is_image_list(path: Path) -> bool:
    """Return whether a file is text whose first line is the path of an image or a video."""
    if path.suffix.lower() != ".txt":
        return False
    first_line = read_head(path).strip().partition(b"\n")[0]
    return is_media(Path(first_line.decode("latin-1").strip().strip('"')))


def read_image_list(path: Path) -> list[str]:
    """Return the paths in a list that has one on each line."""
    return [name for line in read_label_text(path).splitlines() if (name := line.strip().strip('"'))]


def voc_splits(tree: FileTree, root: Path, wanted: Split) -> dict[str, Split]:
    """Return the split of each image, by its stem, as Pascal VOC's `ImageSets/Main` below a folder gives it."""
    stems: dict[Split, list[str]] = defaultdict(list)
    for folder in tree.folders(root):
        if folder.parts[-2:] == ("ImageSets", "Main"):
            for path in tree.listing(folder).files:
                if path.stem.isalpha() and path.stem != "trainval" and (split := split_of([path.stem])):
                    stems[split] += [name.rpartition("/")[2] for name in read_image_list(path)]
    in_order = sorted(stems, key=lambda split: split == wanted)  # an image that is in two lists stays in the wanted one
    return {stem: split for split in in_order for stem in stems[split]} if len(stems) > 1 else {}


def _only_one(indexes: Sequence[Path]) -> Path | None:
    """Return the one index of a split in a folder. COCO keeps its boxes in `instances_`, beside captions and poses."""
    boxes = [path for path in indexes if path.name.startswith("instances_")] or indexes
    if len(boxes) > 1:
        kind = "COCO files" if is_coco(boxes[0]) else "indexes"
        raise InputError(
            f"{boxes[0].parent} holds several {kind}; name one of {', '.join(path.name for path in boxes)}"
        )
    return boxes[0] if boxes else None
