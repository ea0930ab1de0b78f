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
from drone_edge.calibration.quantise.calibration_frames import CalibrationFrames
from drone_edge.calibration.quantise.observers import RangeCollector
from drone_edge.calibration.quantise.qdq import QdqQuantiser
from drone_edge.calibration.samples import spaced_samples
from drone_edge.calibration.scoring.matching import ClassMap, MatchCounts, match_detections
from drone_edge.core.options import Device
from drone_edge.inference.detector import Detector
from drone_edge.model.file import Model, load_model
from drone_edge.verification.policy import Policy


class FeedReader(CalibrationDataReader):
    """Gives our calibration inputs to ONNX Runtime's quantiser."""

    def __init__(self, feeds: Iterator[dict[str, np.ndarray]]) -> None:
        self._feeds = feeds

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def time_range_collection(fp32: Detector, frames: CalibrationFrames) -> RangeCollector:
    """Collect the ranges, and print how long that takes beside plain inference."""
    collector = RangeCollector(fp32, QdqQuantiser(fp32.model).layer_inputs.values())
    plain_s = 0.0
    ranges_s = 0.0
    # In order of size, so that the plain detector is not slowed by setting itself up again.
    for sample in sorted(frames.calibration_samples(), key=lambda sample: sample.image.size):
        started_s = time.perf_counter()
        sample.detect(fp32)
        detected_s = time.perf_counter()
        collector.add(sample)
        ranges_s += time.perf_counter() - detected_s
        plain_s += detected_s - started_s
    slowdown = ranges_s / plain_s
    print(f"Ranges over {collector.frame_count} frames: {ranges_s:.1f} s, {slowdown:.2f} times plain inference\n")
    return collector


def quantise_with_defaults(model: Model, collector: RangeCollector, frames: CalibrationFrames, folder: Path) -> Model:
    """Run ONNX Runtime's `quantize_static` with its default settings, on the same frames."""
    feeds = (feed for sample in frames.calibration_samples() for feed in collector.feeds(sample))
    onnx.save(inliner.inline_local_functions(model.graph()), folder / "in.onnx")
    quantize_static(folder / "in.onnx", folder / "out.onnx", FeedReader(feeds))
    return Model.from_graph(onnx.load(folder / "out.onnx"), model.spec)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("fp32", "int8", "train", "val"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    model = load_model(args.fp32)
    ours = load_model(args.int8)
    fp32 = Detector(model, device=Device.CPU)
    class_map = ClassMap(Policy.for_model(model.spec))
    with tempfile.TemporaryDirectory() as scratch:
        frames = CalibrationFrames(fp32, max_calibration_frames=500, max_check_frames=0, scratch=Path(scratch))
        frames.add_clips(read_set(args.train), check=[])
        collector = time_range_collection(fp32, frames)
        theirs = quantise_with_defaults(model, collector, frames, Path(scratch))

    int8_fraction = (ours.spec.report or {})["int8_share"]
    models = {"FP32": model, f"Ours, {int8_fraction:.0%} of the work in INT8": ours, "`quantize_static`": theirs}
    rows = {name: (Detector(each, device=Device.CPU), MatchCounts(), MatchCounts()) for name, each in models.items()}
    for clip in read_labelled_set(args.val):
        for _, sample in spaced_samples(clip.frames(), model.spec, labelled=True):
            truth = class_map.ground_truth(sample.labels or ())
            for detector, all_classes, drones in rows.values():
                found = class_map.merge_drone_classes(sample.detect(detector))
                scores, is_false = match_detections(found, truth, "centre")
                all_classes.add(scores, found[is_false, 4])
                drones.add(scores[truth.classes == class_map.drone_id], false_scores=np.empty(0))
    print("| Model | Drone recall | Recall, all classes | False detections |\n|---|---|---|---|")
    for name, (_, all_classes, drones) in rows.items():
        recalls = (f"{counts.found / counts.objects:.1%} of {counts.objects}" for counts in (drones, all_classes))
        print(f"| {name} | {' | '.join(recalls)} | {all_classes.false} |")


if __name__ == "__main__":
    main()
