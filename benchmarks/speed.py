"""Time and score `drone-edge detect` beside its peers: python -m benchmarks.speed PEER.onnx LABELS.json...

The peers are no dependency of ours. Install ultralytics, sahi and openvino elsewhere, and give --peer-python.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from subprocess import PIPE

import numpy as np

from drone_edge.calibration.data.clip import Clip, corners
from drone_edge.calibration.data.reader import read_set
from drone_edge.calibration.scoring.matching import boxes_contain
from drone_edge.core.detections import centres

PEERS = ("SAHI", "Ultralytics", "OpenVINO")
OURS = ("drone-edge", "drone-edge, starter")
FIRST_SCORED = 30  # a second in
TURN_FRAMES = 20


@dataclass
class Run:
    seconds: float = 0.0  # for each frame
    megabytes: float = 0.0
    boxes: dict[int, list[list[float]]] = field(default_factory=dict)


@contextmanager
def started(run: Run, *command: str | Path) -> Iterator[subprocess.Popen[str]]:
    """Start a command, and wait for its end after the block. Its peak resident memory goes into `run`."""
    environment = os.environ | {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, bufsize=1, env=environment) as process:
        try:
            yield process
        except BaseException:
            process.kill()  # it may be stopped
            raise
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    run.megabytes = usage.ru_maxrss * 1024 / 1e6


def turns_of_ours(run: Run, video: Path, *options: str | Path) -> Iterator[None]:
    """Time `detect` from its first frame's line to its last, so that decoding, tracking and printing all count.

    The process is stopped between its turns.
    """
    command = (Path(sys.executable).with_name("drone-edge"), "detect", video, "--json", "--device", "cpu")
    seconds = since_s = 0.0
    with started(run, *command, *options) as process:
        for number, line in enumerate(line for line in process.stdout or () if '"kind": "frame"' in line):
            seconds += time.perf_counter() - since_s if number else 0
            if number % TURN_FRAMES == 0:
                os.kill(process.pid, signal.SIGSTOP)
                yield
                os.kill(process.pid, signal.SIGCONT)
            since_s = time.perf_counter()
            run.boxes[number] = [found["box"] for found in json.loads(line)["detections"]]
    run.seconds = seconds / (len(run.boxes) - 1)


def turns_of_peer(run: Run, python: str, name: str, model: Path, video: Path, every: int) -> Iterator[None]:
    with started(run, python, Path(__file__).with_name("peers.py"), name, model, video, str(every)) as process:
        for result in (json.loads(line) for line in process.stdout or () if line.startswith("{")):
            run.seconds = result["seconds"]
            run.boxes[result["frame"]] = result["boxes"]
            if result["frame"] % TURN_FRAMES < every:
                yield
            print(file=process.stdin)


def take_turns(*pipelines: Iterator[None]) -> None:
    """Run the pipelines to their ends, a few frames of each in turn. A change in the cores' speed then hits all."""
    for _ in zip_longest(*pipelines):
        pass


def run_pipelines(video: Path, args: argparse.Namespace) -> dict[str, Run]:
    options: dict[str, list[str]] = {OURS[0]: ["--model", str(args.peer_model)], OURS[1]: []}
    if args.tiles:
        options[f"{OURS[1]}, tiles"] = ["--scan", "tiles"]
    runs = {name: Run() for name in (*options, *args.peers)}
    take_turns(
        *(turns_of_peer(runs[name], args.peer_python, name, args.peer_model, video, args.every) for name in args.peers),
        *(turns_of_ours(runs[name], video, *options[name]) for name in options),
    )
    return runs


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
        by_clip = [run_pipelines(clip.path, args) for clip in clips]
        runs = {name: [each[name] for each in by_clip] for name in by_clip[0]}
        fps = {name: len(clips) / sum(run.seconds for run in each) for name, each in runs.items()}
        for name, each in runs.items():
            counts = np.sum([score(run, clip, args.every) for run, clip in zip(each, clips, strict=True)], axis=0)
            ratios = [f"{fps[ours] / fps[name]:.1f}x" * (name in PEERS) for ours in OURS]
            figures = f"{fps[name]:.1f} | {counts[0] / counts[1]:.3f} | {counts[2] / counts[3]:.3f}"
            memory = max(run.megabytes for run in each)
            print(f"| {labels.stem} | {name} | {figures} | {memory:.0f} | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
