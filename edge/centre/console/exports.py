"""Export the history as CSV, and its false alarms as hard negatives for training."""

import csv
import io
import json
import logging
import re
from collections.abc import Iterator
from typing import IO, Any
from zipfile import ZipFile

from PIL import Image

from drone_edge.centre.console.history import History, Search, TrackRow
from drone_edge.centre.messages import Alert
from drone_edge.contract import CLOSE_UP_PX, AlertData, time_text, utc
from drone_edge.core.errors import InputError
from drone_edge.images import close_up_rect

log = logging.getLogger(__name__)

MAX_SNAPSHOT_PX = 4096
CANVAS_PX = 640  # YOLO's training size, so that it rescales nothing
CANVAS_GREY = (114, 114, 114)  # YOLO's padding
_MARGIN_PX = 16  # JPEG can smear the scene's drawn box this far into the close-up
_CHUNK_SIZE = 1 << 16
_FORMULA = re.compile(r"(?:^|[;\t\r\n])(?=[ \"]*[-+=@])")
_DATA = "camera", "label", "confidence", "azimuth_deg", "elevation_deg", "bearing_error_deg", "track_id", "sequence"
_FIX_DECIMALS = {"latitude_deg": 6, "longitude_deg": 6, "altitude_m": 1, "major_m": 1}
_COLUMNS = (
    *("time", "received", "kind", "node", *_DATA, "zones", "late", "test", "id", "verdict", "judged_by", "judged"),
    *(f"last_fix_{name}" for name in _FIX_DECIMALS),
)


def csv_chunks(history: History, search: Search) -> Iterator[bytes]:
    """Yield a CSV file in chunks, with a row for each alert of the tracks that the search finds."""
    text = io.StringIO()
    text.write("\ufeff")  # the byte order mark tells Excel that it is UTF-8
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    for track in history.search_all(search):
        writer.writerows(map(_escape_formula, _row(track, alert)) for alert in history.alerts(track))
        if text.tell() > _CHUNK_SIZE:
            yield text.getvalue().encode()
            text.truncate(text.seek(0))
    yield text.getvalue().encode()


def _row(track: TrackRow, alert: Alert) -> list[Any]:
    data = alert.event.data
    fix = track["fix"]
    return [
        *(_time(alert.captured_s), _time(alert.received_s), alert.kind, alert.node),
        *(getattr(data, name) for name in _DATA),
        *(", ".join(data.zones), alert.is_late, data.test, alert.event.id),
        *(track["verdict"], track["judged_by"], track["judged_s"] and _time(track["judged_s"])),
        *(fix and round(fix[name], decimals) for name, decimals in _FIX_DECIMALS.items()),
    ]


def _time(unix_s: float) -> str:
    return time_text(utc(unix_s))


def _escape_formula(cell: Any) -> Any:
    """Put a quote before text that a spreadsheet would run as a formula.

    Some spreadsheets split a cell at a semicolon or a tab, so the text after those is escaped too.
    """
    return _FORMULA.sub(r"\g<0>'", cell) if isinstance(cell, str) else cell


def write_negatives(history: History, search: Search, labels: list[str], file: IO[bytes]) -> None:
    """Write the false alarms that the search finds as a zipped YOLO data set, in which every image is a background."""
    count = 0
    with ZipFile(file, "w") as archive:
        for track in history.search_all(search.model_copy(update={"verdict": "false_alarm"})):
            first = history.alerts(track)[0]
            jpeg = history.snapshot(track["id"])
            if jpeg is None or first.kind != "new" or first.event.data.test:
                continue
            try:
                image = _negative_image(jpeg, first.event.data)
            except (OSError, ValueError, Image.DecompressionBombError) as error:
                log.warning("left out the snapshot of track %r: %s", track["track_id"], error)
                continue
            stem = f"false-alarm-{utc(track['first_s']):%Y%m%d-%H%M%S}-{track['id']}"
            with archive.open(f"images/{stem}.png", "w") as entry:
                image.save(entry, "PNG")
            archive.writestr(f"labels/{stem}.txt", "")
            labels = labels or [first.event.data.label]
            count += 1
        if not count:
            raise InputError("this search finds no false alarm that has a snapshot")
        dataset = {"description": "backgrounds, marked as false alarms at the drone-edge console", "names": labels}
        archive.writestr("data.yaml", json.dumps(dataset | {"train": "images", "val": "images"}, indent=2) + "\n")


def _negative_image(jpeg: bytes, alert: AlertData) -> Image.Image:
    """Return a snapshot's close-up on a grey canvas, at the size that the camera saw.

    The scene is left out, as it has a box drawn on it and may hold a real drone.
    """
    snapshot = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
    if max(snapshot.size) > MAX_SNAPSHOT_PX or snapshot.width <= CLOSE_UP_PX or snapshot.height < CLOSE_UP_PX:
        raise ValueError("it is not a scene and a close-up")
    left = snapshot.width - CLOSE_UP_PX
    close_up = snapshot.crop((left + _MARGIN_PX, _MARGIN_PX, snapshot.width - _MARGIN_PX, CLOSE_UP_PX - _MARGIN_PX))
    kept_fraction = 1 - 2 * _MARGIN_PX / CLOSE_UP_PX
    side = min(round(close_up_rect(alert.box, alert.frame_size).width * kept_fraction), CANVAS_PX)
    corner = (CANVAS_PX - side) // 2
    canvas = Image.new("RGB", (CANVAS_PX, CANVAS_PX), CANVAS_GREY)
    canvas.paste(close_up.resize((side, side), Image.Resampling.LANCZOS), (corner, corner))
    return canvas
