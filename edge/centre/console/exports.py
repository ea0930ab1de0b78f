"""The history as CSV, and its false alarms as a training set."""

import csv
import io
import json
import logging
import re
from collections.abc import Iterator
from typing import IO, Any
from zipfile import ZipFile

from PIL import Image

from drone_edge.centre.console.history import History, Search, Track
from drone_edge.centre.messages import Alert
from drone_edge.contract import CLOSE_UP_PX, AlertData, time_text, utc
from drone_edge.core.errors import InputError
from drone_edge.images import close_up_rect

log = logging.getLogger(__name__)

MAX_SNAPSHOT_PX = 4096
CANVAS_PX, CANVAS_GREY = 640, (114, 114, 114)  # YOLO's training size and padding, so that it rescales nothing
_SEAM_PX = 16  # JPEG can smear the scene's drawn box this far into the close-up
_CHUNK = 1 << 16
_FORMULA = re.compile(r"(?:^|[;\t\r\n])(?=[ \"]*[-+=@])")
_DATA = "camera", "label", "confidence", "azimuth_deg", "elevation_deg", "bearing_error_deg", "track_id", "sequence"
_FIX = {"latitude_deg": 6, "longitude_deg": 6, "altitude_m": 1, "major_m": 1}  # and their decimals
_COLUMNS = (
    *("time", "received", "kind", "node", *_DATA, "zones", "late", "test", "id", "verdict", "judged_by", "judged"),
    *(f"last_fix_{name}" for name in _FIX),
)


def csv_chunks(history: History, search: Search) -> Iterator[bytes]:
    """A row for each alert of the tracks found. The byte order mark tells Excel that it is UTF-8."""
    text = io.StringIO()
    text.write("\ufeff")
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    for track in history.search_all(search):
        writer.writerows(map(_inert, _row(track, alert)) for alert in history.alerts(track))
        if text.tell() > _CHUNK:
            yield text.getvalue().encode()
            text.truncate(text.seek(0))
    yield text.getvalue().encode()


def _row(track: Track, alert: Alert) -> list[Any]:
    data, fix = alert.event.data, track["fix"]
    return [
        *(_time(alert.captured_s), _time(alert.received_s), alert.kind, alert.node),
        *(getattr(data, name) for name in _DATA),
        *(", ".join(data.zones), alert.is_late, data.test, alert.event.id),
        *(track["verdict"], track["judged_by"], track["judged_s"] and _time(track["judged_s"])),
        *(fix and round(fix[name], decimals) for name, decimals in _FIX.items()),
    ]


def _time(unix_s: float) -> str:
    return time_text(utc(unix_s))


def _inert(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, and some split a cell at a semicolon or a tab."""
    return _FORMULA.sub(r"\g<0>'", cell) if isinstance(cell, str) else cell


def write_negatives(history: History, search: Search, labels: list[str], file: IO[bytes]) -> None:
    """A ZIP of a YOLO set in which every image is a background."""
    count = 0
    with ZipFile(file, "w") as archive:
        for track in history.search_all(search.model_copy(update={"verdict": "false_alarm"})):
            first, jpeg = history.alerts(track)[0], history.snapshot(track["id"])
            if jpeg is None or first.kind != "new" or first.event.data.test:
                continue
            try:
                image = _as_the_camera_saw(jpeg, first.event.data)
            except (OSError, ValueError, Image.DecompressionBombError) as error:
                log.warning("left out the snapshot of track %r: %s", track["track_id"], error)
                continue
            stem = f"false-alarm-{utc(track['first_s']):%Y%m%d-%H%M%S}-{track['id']}"
            with archive.open(f"images/{stem}.png", "w") as entry:
                image.save(entry, "PNG")
            archive.writestr(f"labels/{stem}.txt", "")
            labels, count = labels or [first.event.data.label], count + 1
        if not count:
            raise InputError("this search finds no false alarm that has a snapshot")
        index = {"description": "backgrounds, marked as false alarms at the drone-edge console", "names": labels}
        archive.writestr("data.yaml", json.dumps(index | {"train": "images", "val": "images"}, indent=2) + "\n")


def _as_the_camera_saw(jpeg: bytes, alert: AlertData) -> Image.Image:
    """The close-up alone, at its first size. The scene has a box drawn on it, and may hold a real drone."""
    sheet = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
    if max(sheet.size) > MAX_SNAPSHOT_PX or sheet.width <= CLOSE_UP_PX or sheet.height < CLOSE_UP_PX:
        raise ValueError("it is not a scene and a close-up")
    clean = sheet.width - CLOSE_UP_PX + _SEAM_PX, _SEAM_PX, sheet.width - _SEAM_PX, CLOSE_UP_PX - _SEAM_PX
    side = min(round(close_up_rect(alert.box, alert.frame_size).width * (1 - 2 * _SEAM_PX / CLOSE_UP_PX)), CANVAS_PX)
    canvas = Image.new("RGB", (CANVAS_PX, CANVAS_PX), CANVAS_GREY)
    canvas.paste(sheet.crop(clean).resize((side, side), Image.Resampling.LANCZOS), ((CANVAS_PX - side) // 2,) * 2)
    return canvas
