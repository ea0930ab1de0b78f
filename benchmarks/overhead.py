"""Time `detect --scan whole` beside the bare runtime: python -m benchmarks.overhead MODEL.onnx VIDEO..."""

import argparse
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np
import onnxruntime

from benchmarks.speed import TURN_FRAMES, Run, take_turns, turns_of_ours
from drone_edge.camera.recording import read_frames
from drone_edge.core.options import Scan
from drone_edge.inference.cpu.backend import cores
from drone_edge.inference.scan import plan_scan
from drone_edge.model.file import load_model

SPIN_S = 0.2  # the runtime's threads spin after a run, which must not count against the other side


def turns_of_runtime(run: Run, path: Path, video: Path) -> Iterator[None]:
    """Time ONNX Runtime on a tensor that is ready, once for each of the video's frames."""
    model = load_model(path)
    rng = np.random.default_rng(0)
    size = plan_scan(Scan.WHOLE, next(read_frames(video)).image.size, model.spec).size
    feed = {name: rng.random(shape, np.float32) for name, shape in model.spec.input_shapes(size).items()}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()  # left to itself it pins its threads, which is often slower
    session = onnxruntime.InferenceSession(model.data, options, providers=["CPUExecutionProvider"])
    turns_s = []
    for _ in range(0, sum(1 for _ in read_frames(video)), TURN_FRAMES):
        session.run(None, feed)  # wakes the threads
        turns_s.append(timeit.timeit(lambda: session.run(None, feed), number=TURN_FRAMES))
        time.sleep(SPIN_S)
        yield
    run.seconds = fmean(turns_s) / TURN_FRAMES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("videos", type=Path, nargs="+")
    args = parser.parse_args()
    print("| Video | End to end, fps | Bare runtime, fps | Share |\n|---|---|---|---|")
    for video in args.videos:
        ours = Run()
        bare = Run()
        take_turns(
            turns_of_ours(ours, video, "--model", args.model, "--scan", "whole"),
            turns_of_runtime(bare, args.model, video),
        )
        print(f"| {video.stem} | {1 / ours.seconds:.1f} | {1 / bare.seconds:.1f} | {bare.seconds / ours.seconds:.0%} |")


if __name__ == "__main__":
    main()
