"""The second pass: decode the chosen frames again, and write them with their contact sheets."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from PIL import Image

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.data.writer import writing_set
from drone_edge.calibration.harvest.judge import Kind
from drone_edge.calibration.harvest.sheet import contact_sheet, tile
from drone_edge.calibration.harvest.shortlist import MAX_DOUBTFUL, Pick, Shortlist
from drone_edge.calibration.progress import progress
from drone_edge.core.errors import InputError
from drone_edge.core.options import SetFormat
from drone_edge.images import to_pil
from drone_edge.model.file import Model

SHEETS = Kind.USABLE, Kind.FALSE_ALARM, Kind.DOUBTFUL


def store(shortlist: Shortlist, clips: Sequence[Clip], folder: Path, form: SetFormat, model: Model) -> None:
    picks = {kind: shortlist.best_first(kind) for kind in Kind}
    shown = {(pick.clip, pick.verdict.number) for kind in SHEETS for pick in picks[kind][:MAX_DOUBTFUL]}
    tiles: dict[Kind, list[Image.Image]] = defaultdict(list)
    names, credit = model.spec.labels, f"model-labelled by drone-edge harvest with model {model.digest}"
    with (
        writing_set(folder, form, names, credit) as keep,
        writing_set(folder / "doubtful", form, names, f"doubtful drafts, not for training; {credit}") as set_aside,
    ):
        for pick, image in progress(_images([pick for kind in Kind for pick in picks[kind]], clips), "frames written"):
            verdict, name = pick.verdict, clips[pick.clip].path.stem.encode(errors="replace").decode()
            # The clip's number keeps apart the recordings that cameras give the same name.
            start, end = f"{pick.clip:03d}-", f"-{verdict.number:06d}"
            (set_aside if pick.kind == Kind.DOUBTFUL else keep)(start + name[:50] + end, image, verdict.labels)
            if (pick.clip, verdict.number) in shown:
                tiles[pick.kind].append(tile(image, verdict.lead, start + name[:12] + end))
    for kind, images in tiles.items():
        contact_sheet(images).save(folder / f"{kind.value}.jpg", quality=90)


def _images(picks: list[Pick], clips: Sequence[Clip]) -> Iterator[tuple[Pick, Image.Image]]:
    by_clip: dict[int, dict[int, Pick]] = defaultdict(dict)
    for pick in picks:
        by_clip[pick.clip][pick.verdict.number] = pick
    for index, wanted in sorted(by_clip.items()):
        clip = clips[index]
        for frame, _ in progress(islice(clip.frames(), max(wanted) + 1), f"{clip.path.name}, frames read again"):
            if frame.number in wanted:
                yield wanted.pop(frame.number), to_pil(frame.image)
        if wanted:
            raise InputError(f"{clip.path} changed while it was being harvested")
