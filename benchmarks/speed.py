"""Time and score `drone-edge detect` beside its peers: python -m benchmarks.speed PEER.onnx LABELS.json...

The peers are no dependency of ours. Install ultralytics, sahi and openvino elsewhere, and give --peer-python.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from drone_edge.calibration.data.clip import Clip, corners
from drone_edge.calibration.data.reader import read_set
from drone_edge.calibration.scoring.matching import boxes_contain
from drone_edge.core.detections import centres

PEERS = ("SAHI", "Ultralytics", "OpenVINO")
OURS = ("drone-edge", "drone-edge, starter")
FIRST_SCORED = 30  # a second in


@dataclass
class Run:
    seconds: float = 0.0  # for each frame
    megabytes: float = 0.0
    boxes: dict[int, list[list[float]]] = field(default_factory=dict)


def lines_of(run: Run, *command: str | Path) -> Iterator[str]:
    """Yield a command's output as it comes. Its peak resident memory goes into `run`."""
    environment = os.environ | {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        yield from process.stdout or ()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    run.megabytes = usage.ru_maxrss * 1024 / 1e6


def run_ours(video: Path, *options: str | Path) -> Run:
    """Time `detect` from its first frame's line to its last, so that decoding, tracking and printing all count."""
    run = Run()
    command = (Path(sys.executable).with_name("drone-edge"), "detect", video, "--json", "--device", "cpu")
    lines = [(time.perf_counter(), line) for line in lines_of(run, *command, *options) if '"kind": "frame"' in line]
    run.seconds = (lines[-1][0] - lines[0][0]) / (len(lines) - 1)
    run.boxes = {n: [found["box"] for found in json.loads(line)["detections"]] for n, (_, line) in enumerate(lines)}
    return run


def run_peer(python: str, name: str, model: Path, video: Path, every: int) -> Run:
    run = Run()
    *_, line = lines_of(run, python, Path(__file__).with_name("peers.py"), name, model, video, str(every))
    result = json.loads(line)
    run.seconds = result["seconds"]
    run.boxes = {int(number): boxes for number, boxes in result["boxes"].items()}
    return run


def score(run: Run, clip: Clip, every: int) -> np.ndarray:
    """Count the objects found, all objects, the true detections and all detections. A hit may have any class."""
    counts = np.zeros(4)
    for number in (number for number in run.boxes if number >= FIRST_SCORED and number % every == 0):
        inside = boxes_contain(corners(clip.truth.get(number, ())), centres(np.reshape(run.boxes[number], (-1, 4))))
        counts += inside.any(axis=0).sum(), inside.shape[1], inside.any(axis=1).sum(), inside.shape[0]
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_model", type=Path)
    parser.add_argument("labels", type=Path, nargs="+")
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--every", type=int, default=5, help="peers keep no state, so they run on one frame in so many")
    parser.add_argument("--tiles", action="store_true", help="also run the starter under --scan tiles")
    args = parser.parse_args()
    print("| Videos | Pipeline | fps | Recall | Precision | MB | Ours is | Starter is |\n" + "|---" * 8 + "|")
    for labels in args.labels:
        clips = read_set(labels)
        runs = {"drone-edge": [run_ours(clip.path, "--model", args.peer_model) for clip in clips]}
        for name in args.peers:
            runs[name] = [run_peer(args.peer_python, name, args.peer_model, clip.path, args.every) for clip in clips]
        runs["drone-edge, starter"] = [run_ours(clip.path) for clip in clips]
        if args.tiles:
            runs["drone-edge, starter, tiles"] = [run_ours(clip.path, "--scan", "tiles") for clip in clips]
        fps = {name: len(clips) / sum(run.seconds for run in each) for name, each in runs.items()}
        for name, each in runs.items():
            counts = np.sum([score(run, clip, args.every) for run, clip in zip(each, clips, strict=True)], axis=0)
            ratios = [f"{fps[ours] / fps[name]:.1f}x" * (name in PEERS) for ours in OURS]
            figures = f"{fps[name]:.1f} | {counts[0] / counts[1]:.3f} | {counts[2] / counts[3]:.3f}"
            memory = max(run.megabytes for run in each)
            print(f"| {labels.stem} | {name} | {figures} | {memory:.0f} | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
