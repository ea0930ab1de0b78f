"""Score our INT8 model beside FP32 and ONNX Runtime's defaults: python -m benchmarks.int8 FP32 INT8 TRAIN VAL"""

import argparse
import logging
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import inliner
from onnxruntime.quantization import CalibrationDataReader, quantize_static

from drone_edge.calibration.data.reader import read_labelled_set, read_set
from drone_edge.calibration.quantise.gather import Frames
from drone_edge.calibration.quantise.qdq import Layers
from drone_edge.calibration.quantise.ranges import Ranges
from drone_edge.calibration.samples import spaced_samples
from drone_edge.calibration.scoring.matching import Classes, Counts, match
from drone_edge.core.options import Device
from drone_edge.inference.detector import Detector
from drone_edge.model.file import Model, load_model
from drone_edge.verification.policy import Policy


class Feeds(CalibrationDataReader):
    def __init__(self, feeds: Iterator[dict[str, np.ndarray]]) -> None:
        self._feeds = feeds

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def time_ranges(source: Detector, frames: Frames) -> Ranges:
    ranges, plain_s, ranges_s = Ranges(source, Layers(source.model).inputs.values()), 0.0, 0.0
    # In order of size, so that the plain detector is not slowed by setting itself up again.
    for sample in sorted(frames.calibration(), key=lambda sample: sample.image.size):
        started = time.perf_counter()
        sample.detect(source)
        between = time.perf_counter()
        ranges.add(sample)
        plain_s, ranges_s = plain_s + between - started, ranges_s + time.perf_counter() - between
    print(f"Ranges over {ranges.frames} frames: {ranges_s:.1f} s, {ranges_s / plain_s:.2f} times plain inference\n")
    return ranges


def with_defaults(model: Model, ranges: Ranges, frames: Frames, folder: Path) -> Model:
    """`quantize_static` on the same frames."""
    feeds = (feed for sample in frames.calibration() for feed in ranges.feeds(sample))
    onnx.save(inliner.inline_local_functions(model.graph()), folder / "in.onnx")
    quantize_static(folder / "in.onnx", folder / "out.onnx", Feeds(feeds))
    return Model.from_graph(onnx.load(folder / "out.onnx"), model.spec)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("fp32", "int8", "train", "val"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    model, ours = load_model(args.fp32), load_model(args.int8)
    source, classes = Detector(model, device=Device.CPU), Classes(Policy.for_model(model.spec))
    with tempfile.TemporaryDirectory() as scratch:
        frames = Frames(source, 500, 0, Path(scratch))
        frames.read(read_set(args.train), [])
        theirs = with_defaults(model, time_ranges(source, frames), frames, Path(scratch))
    share = (ours.spec.report or {})["int8_share"]
    models = {"FP32": model, f"Ours, {share:.0%} of the work in INT8": ours, "`quantize_static`": theirs}
    rows = {name: (Detector(m, device=Device.CPU), Counts(), Counts()) for name, m in models.items()}
    for clip in read_labelled_set(args.val):
        for _, sample in spaced_samples(clip.frames(), model.spec, labelled=True):
            truth = classes.truth(sample.labels or ())
            for detector, everything, drones in rows.values():
                found = classes.merged(sample.detect(detector))
                scores, is_false = match(found, truth, "centre")
                everything.add(scores, found[is_false, 4])
                drones.add(scores[truth.classes == classes.drone], scores[:0])
    print("| Model | Drone recall | Recall, all classes | False detections |\n|---|---|---|---|")
    for name, (_, everything, drones) in rows.items():
        recalls = (f"{counts.found / counts.objects:.1%} of {counts.objects}" for counts in (drones, everything))
        print(f"| {name} | {' | '.join(recalls)} | {everything.false} |")


if __name__ == "__main__":
    main()
