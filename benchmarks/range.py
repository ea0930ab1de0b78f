"""Count alerts at each width of a drone, as real clips are shrunk: python -m benchmarks.range LABELS"""

import statistics
import sys
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from PIL import Image

from drone_edge.calibration.data.clip import Clip, Label, corners
from drone_edge.calibration.data.reader import read_labelled_set
from drone_edge.calibration.scoring.matching import boxes_contain
from drone_edge.core.detections import centres
from drone_edge.core.image import ImageBuffer
from drone_edge.images import to_pil
from drone_edge.model.file import Model, load_model
from drone_edge.pipeline import Pipeline

SHRINKS = (1, 2, 3)
FRAMES = 120
WIDTHS_PX = (0, 4, 6, 8, 12, 1000)


def visible_width(image: Image.Image, label: Label) -> int:
    """Return the span of the columns that have a quarter of the highest contrast. The label itself is too loose."""
    grey = np.asarray(image.crop(label[:4]).convert("L"), np.float32)
    contrast = np.abs(grey - np.median(grey)).max(axis=0)
    return int(np.ptp(np.flatnonzero(contrast >= contrast.max() / 4))) + 1


def trials(clip: Clip, model: Model) -> list[tuple[float, bool]]:
    """Return, for each scale, the drone's median width and whether it raised an alert."""
    widths: list[int] = []
    alerted: set[int] = set()
    with ExitStack() as stack:
        pipelines = {shrink: stack.enter_context(Pipeline(model)) for shrink in SHRINKS}
        for frame, labels in islice(clip.frames(), FRAMES):
            image = to_pil(frame.image)
            drones = [label for label in labels or () if label.name == "drone"]
            widths += [visible_width(image, drone) for drone in drones]
            for shrink in set(SHRINKS) - alerted:
                small = replace(frame, image=ImageBuffer.from_array(np.asarray(image.reduce(shrink))))
                for alert in pipelines[shrink].process_frame(small).alerts:
                    if boxes_contain(corners(drones), centres(shrink * np.array([alert.box]))).any():
                        alerted.add(shrink)
    return [(statistics.median(widths) / shrink, shrink in alerted) for shrink in SHRINKS if widths]


def main() -> None:
    model = load_model()
    clips = read_labelled_set(Path(sys.argv[1]))
    with_drones = [c for c in clips if any(label.name == "drone" for labels in c.truth.values() for label in labels)]
    results = [trial for clip in with_drones if clip.group == "visible" for trial in trials(clip, model)]
    print("| Width, px | Alerted |\n|---|---|")
    for least, most in pairwise(WIDTHS_PX):
        outcomes = [has_alerted for width, has_alerted in results if least <= width < most]
        print(f"| {least} to {most} | {sum(outcomes)} of {len(outcomes)} |")


if __name__ == "__main__":
    main()
