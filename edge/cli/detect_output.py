"""Print what `detect` finds in one file, as text or as JSON."""

import json
import logging
import time
import uuid
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

from drone_edge.alerts.engine import TrackAlert
from drone_edge.alerts.events import EventBuilder
from drone_edge.camera.recording import is_image
from drone_edge.cli.explain import Explainer, explanation_lines
from drone_edge.cli.shared import show
from drone_edge.contract import DetectedObject, NodeName, centre_text
from drone_edge.pipeline import FrameResult

log = logging.getLogger(__name__)


def print_results(
    results: Iterable[FrameResult], file: Path, model_digest: str, as_json: bool, explainer: Explainer | None
) -> None:
    """Print each result as it comes, and then log the totals."""
    printer = _JsonPrinter(file, model_digest) if as_json else _TextPrinter(file)
    started_s = time.monotonic()
    frames = drones = truncated = 0
    try:
        for result in results:
            printer.print(result)
            for track in explainer.update(result) if explainer else ():
                printer.print_explanation(track)
            frames += 1
            drones += sum(alert.kind == "new" for alert in result.alerts)
            truncated += result.detections.is_truncated
    finally:  # a damaged file's tracks are explained too
        for track in explainer.finish() if explainer else ():
            printer.print_explanation(track)
    fps = frames / (time.monotonic() - started_s)
    log.info("%s: frames %d, drones alerted %d, %.1f fps", file, frames, drones, fps)
    if truncated:
        log.warning("%s: %d frames held more objects than the model can report", file, truncated)


class _JsonPrinter:
    def __init__(self, file: Path, model_digest: str) -> None:
        self._file = file
        self._builder = EventBuilder(NodeName().topic, model_digest)
        self._epoch = uuid.uuid4().hex[:16]
        self._sequence = count(1)

    def print(self, result: FrameResult) -> None:
        where = {"source": str(self._file), "frame": result.frame.number}
        detections = [DetectedObject(**found._asdict()).model_dump() for found in result.detections]
        show(json.dumps({"kind": "frame", **where, "detections": detections}))
        for alert in result.alerts:
            event = self._builder.alert_event(alert, self._epoch, next(self._sequence))
            show(json.dumps({"kind": "alert", **where, "event": event.model_dump()}))

    def print_explanation(self, track: dict[str, Any]) -> None:
        show(json.dumps({"kind": "track", "source": str(self._file), **track}))


class _TextPrinter:
    def __init__(self, file: Path) -> None:
        self._file = file

    def print(self, result: FrameResult) -> None:
        if is_image(self._file):  # a still raises no alert, so its detections are the result
            for found in result.detections:
                show(f"{self._file}  {found.label} {found.score:.0%} at {centre_text(found.box)}")
        for alert in result.alerts:
            show(f"{self._file}  frame {result.frame.number}  {alert.kind.upper():6}  {_describe(alert)}")

    def print_explanation(self, track: dict[str, Any]) -> None:
        heading, *details = explanation_lines(track)
        for line in (f"{self._file}  {heading}", *details):
            show(line)


def _describe(alert: TrackAlert) -> str:
    zones = f"  in {', '.join(alert.zones)}" if alert.zones else ""
    return f"{alert.label} {alert.confidence:.0%} at {centre_text(alert.box)}  track {alert.track_id}{zones}"
