"""Turn false alarms into hard negatives for training: a YOLO data set in which every image is a background."""

import io
import json
import logging
from collections.abc import Iterable, Iterator
from typing import IO
from zipfile import ZipFile

from PIL import Image

from drone_edge.centre.console import pictures
from drone_edge.centre.console.history import History, Row
from drone_edge.centre.console.search import Search
from drone_edge.centre.messages import Alert
from drone_edge.contract import CLOSE_UP_PX, utc
from drone_edge.core.errors import InputError
from drone_edge.images import close_up_rect

log = logging.getLogger(__name__)

CANVAS_PX = 640  # YOLO's training size, so that it rescales nothing
CANVAS_GREY = (114, 114, 114)  # YOLO's padding
_MARGIN_PX = 16  # JPEG can smear the scene's drawn box this far into the close-up


def write_negatives(history: History, search: Search, labels: list[str], file: IO[bytes]) -> None:
    """Write the false alarms that a search finds as a zipped data set."""
    false_alarms = search.model_copy(update={"verdict": "false_alarm"}).all(history)
    incidents = false_alarms if search.verdict in ("", "false_alarm") else ()
    tracks = (t for incident in incidents for t in history.tracks(incident.id) if search.node in ("", t["node"]))
    with ZipFile(file, "w") as archive:
        for name, content in negative_files(history, tracks, labels):
            archive.writestr(name, content)
        if not archive.filelist:
            raise InputError("this search finds no false alarm that has a snapshot")


def negative_files(history: History, tracks: Iterable[Row], labels: list[str]) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the content of each file of the data set that some tracks give. There may be none."""
    names = []
    for track in tracks:
        jpeg, first = history.snapshot(track["id"]) or (b"", None)
        if first is None or first.kind != "new" or first.event.data.test:
            continue
        try:
            _negative_image(jpeg, first).save(png := io.BytesIO(), "PNG")
        except pictures.UNREADABLE as error:
            log.warning("left out the snapshot of track %r: %s", track["track_id"], error)
            continue
        stem = f"false-alarm-{utc(track['first_s']):%Y%m%d-%H%M%S}-{track['id']}"
        yield f"images/{stem}.png", png.getvalue()
        yield f"labels/{stem}.txt", b""
        names = labels or [first.event.data.label]
    if names:
        dataset = {"description": "backgrounds, marked as false alarms at the drone-edge console", "names": names}
        yield "data.yaml", json.dumps(dataset | {"train": "images", "val": "images"}, indent=2).encode() + b"\n"


def _negative_image(jpeg: bytes, alert: Alert) -> Image.Image:
    """Return a snapshot's close-up on a grey canvas, at the size that the camera saw.

    The scene is left out, as it has a box drawn on it and may hold a real drone.
    """
    _, close_up = pictures.split(jpeg, alert)
    close_up = close_up.crop((_MARGIN_PX, _MARGIN_PX, CLOSE_UP_PX - _MARGIN_PX, CLOSE_UP_PX - _MARGIN_PX))
    kept_fraction = 1 - 2 * _MARGIN_PX / CLOSE_UP_PX
    data = alert.event.data
    side = min(round(close_up_rect(data.box, data.frame_size).width * kept_fraction), CANVAS_PX)
    corner = (CANVAS_PX - side) // 2
    canvas = Image.new("RGB", (CANVAS_PX, CANVAS_PX), CANVAS_GREY)
    canvas.paste(close_up.resize((side, side), Image.Resampling.LANCZOS), (corner, corner))
    return canvas
