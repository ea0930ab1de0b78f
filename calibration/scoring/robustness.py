"""How well drones are found under each augmentation."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.progress import progress
from drone_edge.calibration.samples import Reservoir, augmented_sample, spaced_samples
from drone_edge.calibration.scoring.matching import By, Classes, Counts, match
from drone_edge.core.options import Recipe
from drone_edge.inference.detector import Detector
from drone_edge.verification.policy import Policy

SAMPLES = 60


def measure_robustness(detector: Detector, clips: Sequence[Clip], policy: Policy, by: By) -> dict[str, Any]:
    classes, table = Classes(policy), {}
    with tempfile.TemporaryDirectory() as scratch:
        samples = Reservoir(SAMPLES, Path(scratch))
        for clip in progress(clips, "drawing frames to augment"):
            for _, sample in spaced_samples(clip.frames(), detector.model.spec, labelled=True):
                samples.offer(sample)
        for recipe in (None, *Recipe):
            counts, name = Counts(), recipe.value if recipe else "none"
            for number in progress(range(len(samples)), f"under {name}"):
                sample = augmented_sample(recipe, samples, number) if recipe else samples[number]
                rows = classes.drones(sample.detect(detector))
                scores, is_false = match(rows, classes.truth(sample.labels or ()).only(classes.drone), by)
                counts.add(scores, rows[is_false, 4])
            table[name] = counts.summary()
    return table
