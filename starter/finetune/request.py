"""Find the clips that a fine-tuning is asked to use, and refuse those that it cannot."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.data.reader import read_labelled_set, read_set
from drone_edge.camera.recording import UNSTAMPED_FPS
from drone_edge.core.errors import InputError

MAX_FOOTAGE_MINUTES = 120


@dataclass(frozen=True)
class FinetuneRequest:
    """The footage to learn from, and for how long."""

    flights: Sequence[Path]
    background: Sequence[Path]
    check: Path | None
    minutes: float


def find_clips(request: FinetuneRequest) -> tuple[list[Clip], list[Clip], list[Clip]]:
    """Return the clips of flights, those of background, and those to check on."""
    if not request.flights and not request.background:
        raise InputError("name drone-free footage with --background, video of drones with --flights, or both")
    flights = {clip.path.resolve(): clip for path in request.flights for clip in read_set(path)}
    background = {clip.path.resolve(): Clip(clip.path, {}) for path in request.background for clip in read_set(path)}
    check = read_labelled_set(request.check) if request.check else []
    if both := flights.keys() & background.keys():
        raise InputError(f"{min(both)} is in both --flights and --background")
    if still := next((clip for clip in (*flights.values(), *check) if clip.is_still), None):
        raise InputError(f"{still.path} is a still, which raises no alert; --flights and --check take video")
    minutes = sum(map(_duration_s, (*flights.values(), *background.values(), *check))) / 60
    if minutes > MAX_FOOTAGE_MINUTES:
        raise InputError(f"the footage lasts {minutes:.0f} minutes, and the limit is {MAX_FOOTAGE_MINUTES}")
    return list(flights.values()), list(background.values()), check


def _duration_s(clip: Clip) -> float:
    if clip.is_still or clip.path.is_dir():
        return (1 if clip.is_still else len(list(clip.path.iterdir()))) / UNSTAMPED_FPS
    capture = cv2.VideoCapture(str(clip.path))
    return max(capture.get(cv2.CAP_PROP_FRAME_COUNT), 0) / max(capture.get(cv2.CAP_PROP_FPS), 1)
