"""Count the alerts in clips that have no boxes: python -m benchmarks.field CLIPS.json

The file lists each clip's `file_name`, `subject`, `use` and what it `shows`. Only those marked `measure` are run.
A drone-free clip also runs mirrored, reversed and at half size.
"""

import argparse
import json
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.stats import chi2

from drone_edge.calibration.scoring.resample import Resampling
from drone_edge.camera.recording import read_frames
from drone_edge.core.frame import Frame
from drone_edge.pipeline import Pipeline

VARIANTS = ("as it is", "mirrored", "reversed", "half size")
_AIRCRAFT = {"drone", "airplane", "helicopter"}


@dataclass
class Outcome:
    """What the pipeline made of one clip."""

    alerts_s: list[float]
    seconds: float
    frames: int
    aircraft_frames: int  # in which a drone or an aircraft is reported
    labels: Counter[str]  # of the tracks, over all frames


def varied(frames: Iterable[Frame], variant: str) -> Iterable[Frame]:
    """Return a clip's frames in one of `VARIANTS`."""
    if variant == "mirrored":
        return map(_mirrored, frames)
    if variant == "reversed":
        copies = list(map(_copied, frames))
        return (replace(frame, image=other.image) for frame, other in zip(copies, reversed(copies), strict=True))
    if variant == "half size":
        return (frame for frame, _ in Resampling(scale=0.5).apply((frame, None) for frame in frames))
    return frames


def _copied(frame: Frame) -> Frame:
    return replace(frame, image=replace(frame.image, data=frame.image.data.copy()))


def _mirrored(frame: Frame) -> Frame:
    copy = _copied(frame)
    for _, samples in copy.image.components():
        samples[:] = np.fliplr(samples)
    return copy


def run_clip(pipeline: Pipeline, path: Path, variant: str) -> Outcome:
    """Run one variant of a clip, and print its line."""
    pipeline.reset()
    outcome = Outcome([], 0, 0, 0, Counter())
    for frame in varied(read_frames(path), variant):
        result = pipeline.process_frame(frame)
        outcome.alerts_s += [round(alert.time_s, 1) for alert in result.alerts if alert.kind == "new"]
        outcome.seconds = frame.captured.monotonic_s
        outcome.frames += 1
        outcome.aircraft_frames += any(found.label in _AIRCRAFT for found in result.detections)
        outcome.labels.update(track.label for track in result.tracks)
    print(f"{path.name}, {variant}: alerts at {outcome.alerts_s} s; {dict(outcome.labels.most_common())}", flush=True)
    return outcome


def summarise(name: str, outcomes: list[Outcome]) -> str:
    """Return a row of the table. The bound is the one-sided 95% limit of a Poisson rate."""
    alerts = sum(len(each.alerts_s) for each in outcomes)
    hours = sum(each.seconds for each in outcomes) / 3600 or math.nan
    fraction = sum(each.aircraft_frames for each in outcomes) / max(sum(each.frames for each in outcomes), 1)
    alerted = f"{sum(bool(each.alerts_s) for each in outcomes)} of {len(outcomes)}"
    rate = f"{alerts / hours:.0f}, at most {chi2.ppf(0.95, 2 * alerts + 2) / 2 / hours:.0f}"
    return f"| {name} | {60 * hours:.1f} | {alerted} | {alerts} | {rate} | {fraction:.1%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--sensitivity")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    args = parser.parse_args()
    groups: dict[str, list[Outcome]] = {}
    with Pipeline(args.model, sensitivity=args.sensitivity) as pipeline:
        for clip in json.loads(args.clips.read_bytes()):
            is_drone_free = clip["subject"] == "none"
            for variant in args.variants if clip["use"] == "measure" else ():
                if is_drone_free or variant == VARIANTS[0]:
                    outcome = run_clip(pipeline, args.clips.parent / clip["file_name"], variant)
                    names = [f"no drone, {variant}"] if is_drone_free else [clip["subject"]]
                    for name in names + ["roads"] * (is_drone_free and "road" in clip["shows"]):
                        groups.setdefault(name, []).append(outcome)
    print("| Clips | Minutes | Alerted | Alerts | An hour | Frames with a drone or an aircraft |\n|" + "---|" * 6)
    for name, outcomes in groups.items():
        print(summarise(name, outcomes))


if __name__ == "__main__":
    main()
