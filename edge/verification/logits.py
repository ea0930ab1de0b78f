"""Average the verifier's outputs over a track's life."""

import math
from typing import NamedTuple

import numpy as np

from drone_edge.verification.classes import VERIFIER_CLASSES
from drone_edge.verification.sampler import TrackHistory

_AIRCRAFT = slice(2, 4)
_CLUTTER = 4

# A weight for each class. Birds differ from drones most in appearance, and far aircraft in flight.
APPEARANCE_WEIGHTS = np.array([0, 1.5, 1, 1, 1])
FLIGHT_WEIGHTS = np.array([0, 0.3, 1.2, 1.2, 0.5])
MAX_FLIGHT_LOGIT = 4.0
# The weight of an aircraft's appearance at each span. A dot has no shape, so only its flight can tell.
SPANS_PX = (2, 5, 14)
SHAPE_WEIGHTS = (0, 0.8, 1.2)
# A static speck is more often a lamp or a dead pixel than a drone that was hovering from the start.
STATIC_SPECK_LOGIT = 2.0
SPECK_PX = (6, 12)
# Over days, a doubtful static object would pass the threshold by chance. A hovering drone has alerted by then.
LONG_STATIC_LOGIT = 3.0
LONG_STATIC_SAMPLES = (40, 120)
_MEMORY_S = np.array([[5.0], [1.0]])  # of appearance, and of flight, whose path already spans several seconds


class Evidence(NamedTuple):
    """One track's log-odds of each of `VERIFIER_CLASSES` against a drone. `appearance` and `flight` add up."""

    appearance: list[float]
    flight: list[float]
    samples: int
    span_px: float
    is_static: bool


def probabilities(logits: list[float]) -> dict[str, float]:
    """Return the softmax of a row of logits, by class. It is plain Python, since NumPy is slow on five values."""
    highest = max(logits)
    likelihoods = [math.exp(logit - highest) for logit in logits]
    total = sum(likelihoods)
    return {name: likelihood / total for name, likelihood in zip(VERIFIER_CLASSES, likelihoods, strict=True)}


class ClassLogits:
    """The moving averages of one track's logits."""

    def __init__(self, history: TrackHistory) -> None:
        self.history = history
        self.evidence: Evidence | None = None
        self._sums = np.zeros((2, len(VERIFIER_CLASSES)))
        self._weights = np.zeros((2, 1))
        self._time_s = -math.inf

    def add(self, outputs: np.ndarray, time_s: float) -> None:
        """Add the network's two rows of logits to the moving averages."""
        decay = np.exp((self._time_s - time_s) / _MEMORY_S)
        self._time_s = time_s
        self._sums = self._sums * decay + outputs
        self._weights = self._weights * decay + 1
        means = self._sums / self._weights
        appearance, flight = means - means[:, :1]

        span_px = self.history.span_px
        appearance = APPEARANCE_WEIGHTS * appearance
        appearance[_AIRCRAFT] *= np.interp(span_px, SPANS_PX, SHAPE_WEIGHTS)
        flight = FLIGHT_WEIGHTS * flight.clip(-MAX_FLIGHT_LOGIT, MAX_FLIGHT_LOGIT)
        is_static = self.history.is_static
        if is_static:
            flight[_CLUTTER] += np.interp(span_px, SPECK_PX, (STATIC_SPECK_LOGIT, 0))
            flight[_CLUTTER] += np.interp(self.history.count, LONG_STATIC_SAMPLES, (0, LONG_STATIC_LOGIT))
        self.evidence = Evidence(appearance.tolist(), flight.tolist(), self.history.count, span_px, is_static)
