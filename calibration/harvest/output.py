"""The second pass over the footage: decode the selected frames again, and write them with their contact sheets."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from PIL import Image

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.data.writer import writing_set
from drone_edge.calibration.harvest.contact_sheet import draw_contact_sheet, draw_tile
from drone_edge.calibration.harvest.pseudo_labels import FrameCategory
from drone_edge.calibration.harvest.selection import MAX_DOUBTFUL_FRAMES, FrameSelector, SelectedFrame
from drone_edge.calibration.progress import progress
from drone_edge.core.errors import InputError
from drone_edge.core.options import DatasetFormat
from drone_edge.images import to_pil
from drone_edge.model.file import Model

SHEET_CATEGORIES = FrameCategory.USABLE, FrameCategory.FALSE_ALARM, FrameCategory.DOUBTFUL
MAX_TILES = MAX_DOUBTFUL_FRAMES  # on one sheet, so that every doubtful frame is shown


def write_selected_frames(
    selector: FrameSelector, clips: Sequence[Clip], folder: Path, set_format: DatasetFormat, model: Model
) -> None:
    """Write the training set, a separate set of the doubtful frames, and the contact sheets."""
    frames = [frame for category in FrameCategory for frame in selector.selected(category)]
    on_sheets = {
        (frame.clip_index, frame.candidate.number)
        for category in SHEET_CATEGORIES
        for frame in selector.selected(category)[:MAX_TILES]
    }
    tiles: dict[FrameCategory, list[Image.Image]] = defaultdict(list)
    class_names = model.spec.labels
    description = f"model-labelled by drone-edge harvest with model {model.digest}"
    doubtful_description = f"doubtful drafts, not for training; {description}"
    with (
        writing_set(folder, set_format, class_names, description) as add_to_training,
        writing_set(folder / "doubtful", set_format, class_names, doubtful_description) as add_to_doubtful,
    ):
        for frame, image in progress(_read_images(frames, clips), "frames written"):
            candidate = frame.candidate
            clip_name = clips[frame.clip_index].path.stem.encode(errors="replace").decode()
            prefix = f"{frame.clip_index:03d}-"  # cameras often give different recordings the same name
            suffix = f"-{candidate.number:06d}"
            add = add_to_doubtful if frame.category == FrameCategory.DOUBTFUL else add_to_training
            add(prefix + clip_name[:50] + suffix, image, candidate.labels)
            if (frame.clip_index, candidate.number) in on_sheets:
                tiles[frame.category].append(draw_tile(image, candidate.main_object, prefix + clip_name[:12] + suffix))
    for category, images in tiles.items():
        draw_contact_sheet(images).save(folder / f"{category.value}.jpg", quality=90)


def _read_images(frames: list[SelectedFrame], clips: Sequence[Clip]) -> Iterator[tuple[SelectedFrame, Image.Image]]:
    """Yield each selected frame with its image, in the order of the footage."""
    by_clip: dict[int, dict[int, SelectedFrame]] = defaultdict(dict)
    for selected in frames:
        by_clip[selected.clip_index][selected.candidate.number] = selected
    for clip_index, wanted in sorted(by_clip.items()):
        clip = clips[clip_index]
        for frame, _ in progress(islice(clip.frames(), max(wanted) + 1), f"{clip.path.name}, frames read again"):
            if frame.number in wanted:
                yield wanted.pop(frame.number), to_pil(frame.image)
        if wanted:
            raise InputError(f"{clip.path} changed while it was being harvested")
