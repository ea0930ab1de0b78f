"""Sensitivity analysis: find the layers that INT8 harms most."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from drone_edge.calibration.progress import progress
from drone_edge.calibration.samples import Sample
from drone_edge.inference.backend import Heads
from drone_edge.inference.detector import Detector

SAMPLE_COUNT = 8
_WORK_OFFSET = 0.002  # added to each layer's fraction of the work, so that the tiniest layers do not all rank first


def rank_layers_by_sensitivity(
    fp32: Detector,
    with_one_int8_layer: Callable[[str], Detector],
    work_fractions: Mapping[str, float],
    samples: Sequence[Sample],
) -> list[str]:
    """Return the layers, with those first that cause the most error for their fraction of the work.

    A layer's error is the change in the scores when only that layer is in INT8.
    Scores far below the threshold do not count.
    """
    min_score = fp32.min_score / 4

    def scores(detector: Detector) -> np.ndarray:
        heads: list[Heads] = []
        for sample in samples:
            sample.detect(detector, heads)
        raw = np.concatenate([scores.ravel() for _, scores in heads])
        return np.maximum(fp32.model.spec.head.probabilities(raw), min_score)

    fp32_scores = scores(fp32)
    errors = {
        layer: np.square(scores(with_one_int8_layer(layer)) - fp32_scores).sum()
        for layer in progress(work_fractions, "trying each layer")
    }
    return sorted(work_fractions, key=lambda layer: -errors[layer] / (work_fractions[layer] + _WORK_OFFSET))
