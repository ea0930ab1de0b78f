"""Measure how well drones are found under each augmentation."""

from collections.abc import Sequence
from typing import Any

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.progress import progress
from drone_edge.calibration.samples import Reservoir, augment_sample, spaced_samples
from drone_edge.calibration.scoring.matching import ClassMap, MatchCounts, MatchRule, match_detections
from drone_edge.core.options import Recipe
from drone_edge.inference.detector import Detector
from drone_edge.verification.policy import Policy

SAMPLE_COUNT = 60


def measure_robustness(detector: Detector, clips: Sequence[Clip], policy: Policy, rule: MatchRule) -> dict[str, Any]:
    """Return the drone precision, recall and F1 without augmentation, and under each recipe."""
    class_map = ClassMap(policy)
    by_recipe = {}
    samples = Reservoir(SAMPLE_COUNT)
    for clip in progress(clips, "drawing frames to augment"):
        for _, sample in spaced_samples(clip.frames(), detector.model.spec, labelled=True):
            samples.offer(sample)
    for recipe in (None, *Recipe):
        name = recipe.value if recipe else "none"
        counts = MatchCounts()
        for index in progress(range(len(samples)), f"under {name}"):
            sample = augment_sample(recipe, samples, index) if recipe else samples[index]
            rows = class_map.drone_rows(sample.detect(detector))
            drones = class_map.ground_truth(sample.labels or ()).of_class(class_map.drone_id)
            scores, is_false = match_detections(rows, drones, rule)
            counts.add(scores, rows[is_false, 4])
        by_recipe[name] = counts.summary()
    return by_recipe
