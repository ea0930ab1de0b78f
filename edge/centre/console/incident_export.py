"""Export one incident as a ZIP that stands alone: a report, the evidence, and a SHA-256 sum of each file."""

import hashlib
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile, ZipInfo

import jinja2
import numpy as np

from drone_edge.centre import geodesy
from drone_edge.centre.console import pictures, tables
from drone_edge.centre.console.history import History
from drone_edge.centre.console.negatives import negative_files
from drone_edge.centre.console.record import IncidentRecord
from drone_edge.centre.console.videos import Video
from drone_edge.clock import is_clock_synced

_PLAN_PX = 500

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["utc"] = tables.utc_text


class _SummedArchive:
    """Writes files into a ZIP, and keeps the sum of each."""

    def __init__(self, archive: ZipFile) -> None:
        self.sums: dict[str, str] = {}
        self._archive = archive

    def add(self, name: str, chunks: Iterable[bytes]) -> str:
        digest = hashlib.sha256()
        with self._archive.open(ZipInfo(name, time.localtime()[:6]), "w", force_zip64=True) as entry:
            for chunk in chunks:
                entry.write(chunk)
                digest.update(chunk)
        self.sums[name] = digest.hexdigest()
        return name

    def add_file(self, stem: str, path: Path) -> str:
        with path.open("rb") as file:
            return self.add(stem + path.suffix, iter(partial(file.read, 1 << 20), b""))


def write_export(
    history: History, record: IncidentRecord, videos: Sequence[Video], labels: list[str], file: IO[bytes]
) -> None:
    """Write an incident's ZIP. That of a false alarm also holds a data set of backgrounds, for training."""
    incident = record.incident
    with ZipFile(file, "w") as zip_file:
        archive = _SummedArchive(zip_file)
        shown = {
            "videos": list(_add_videos(archive, videos)),
            "pictures": list(_add_pictures(archive, history, record)),
        }
        archive.add("path.csv", tables.path_csv(record.points))
        archive.add("path.kml", [_render("path.kml", record)])
        archive.add("log.csv", tables.log_csv(record.log))
        archive.add("alerts.csv", tables.alerts_csv((incident, alert) for alert in record.alerts))
        archive.add("alerts.jsonl", (b" ".join(alert.payload.splitlines()) + b"\n" for alert in record.alerts))
        if incident.verdict == "false_alarm":
            for name, content in negative_files(history, record.tracks, labels):
                archive.add(f"training/{name}", [content])
        state = {"console": history.console_id, "version": version("drone-edge"), "sources": _sources(record)}
        clock = {"now_s": time.time(), "is_clock_synced": is_clock_synced(time.time())}
        archive.add("report.html", [_render("report.html", record, plan=_plan(record), **shown, **state, **clock)])
        archive.add("SHA256SUMS", ["".join(f"{digest}  {name}\n" for name, digest in archive.sums.items()).encode()])


def _render(name: str, record: IncidentRecord, **values: Any) -> bytes:
    return _templates.get_template(name).render(record=record, incident=record.incident, **values).encode()


def _add_videos(archive: _SummedArchive, videos: Sequence[Video]) -> Iterator[tuple[Video, str | None]]:
    """Add the videos, and yield each with its name, or with None if it is missing. No name comes from a node."""
    for number, video in enumerate(videos, 1):
        try:
            name = archive.add_file(f"video/{number}", video.path) if video.path else None
            if video.original:
                archive.add_file(f"originals/video-{number}", video.original)
        except FileNotFoundError:
            yield replace(video, reason="it has just been deleted to make room"), None
        else:
            yield video, name


def _add_pictures(archive: _SummedArchive, history: History, record: IncidentRecord) -> Iterator[tuple[Any, str]]:
    for number, track in enumerate(record.tracks, 1):
        if snapshot := history.snapshot(track["id"]):
            archive.add(f"originals/snapshot-{number}.jpg", [snapshot[0]])
            yield track, archive.add(f"pictures/{number}.jpg", [pictures.side_by_side(*snapshot)])


def _sources(record: IncidentRecord) -> list[tuple[str, str, str, bool]]:
    """Return each camera, with each model and state of its clock that its alerts name."""
    alerts = [(alert.node, alert.event.data) for alert in record.alerts]
    return list(dict.fromkeys((node, data.camera, data.model, data.clock_synced) for node, data in alerts))


def _plan(record: IncidentRecord) -> dict[str, Any] | None:
    """Return the path and the cameras as points of a square drawing, with north up."""
    if not (fixes := record.fixes):
        return None
    landmarks = record.landmarks
    positions = [*landmarks.values(), *(fix.position for fix in fixes)]
    points_m = np.array([geodesy.geodetic_to_enu(positions[0], each)[:2] for each in positions]) * (1, -1)
    side_m = 1.3 * max(np.ptp(points_m, axis=0).max(), 50)
    centre_m = (points_m.min(axis=0) + points_m.max(axis=0)) / 2
    points = (_PLAN_PX * ((points_m - centre_m) / side_m + 0.5)).round(1).tolist()
    cameras = dict(zip(landmarks, points, strict=False))
    return {"side_px": _PLAN_PX, "side_m": side_m, "cameras": cameras, "path": points[len(landmarks) :]}
