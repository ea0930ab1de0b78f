"""Time `detect --scan whole` beside the bare runtime: python -m benchmarks.overhead MODEL.onnx VIDEO..."""

import argparse
import timeit
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.speed import Run, take_turns, turns_of_ours
from drone_edge.camera.recording import read_frames
from drone_edge.core.options import Scan
from drone_edge.inference.cpu.backend import cores
from drone_edge.inference.scan import plan_scan
from drone_edge.model.file import load_model

REPEATS = 6
RUNS = 50


def bare_seconds(path: Path, video: Path) -> float:
    """Return ONNX Runtime's best time on a tensor that is ready."""
    model = load_model(path)
    rng = np.random.default_rng(0)
    size = plan_scan(Scan.WHOLE, next(read_frames(video)).image.size, model.spec).size
    feed = {name: rng.random(shape, np.float32) for name, shape in model.spec.input_shapes(size).items()}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()  # left to itself it pins its threads, which is often slower
    session = onnxruntime.InferenceSession(model.data, options, providers=["CPUExecutionProvider"])
    return min(timeit.repeat(lambda: session.run(None, feed), number=RUNS, repeat=REPEATS)) / RUNS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("videos", type=Path, nargs="+")
    args = parser.parse_args()
    print("| Video | End to end, fps | Bare runtime, fps | Share |\n|---|---|---|---|")
    for video in args.videos:
        ours = Run()
        take_turns(turns_of_ours(ours, video, "--model", args.model, "--scan", "whole"))
        bare_s = bare_seconds(args.model, video)
        print(f"| {video.stem} | {1 / ours.seconds:.1f} | {1 / bare_s:.1f} | {bare_s / ours.seconds:.0%} |")


if __name__ == "__main__":
    main()
