"""Average the verifier's outputs over a track's life."""

import bisect
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from drone_edge.core.detections import clamp
from drone_edge.verification.classes import VERIFIER_CLASSES
from drone_edge.verification.sampler import TrackHistory

_AIRCRAFT = (2, 3)
_CLUTTER = 4

# A weight for each class. Birds differ from drones most in appearance, and far aircraft in flight.
APPEARANCE_WEIGHTS = (0, 1.5, 1, 1, 1)
FLIGHT_WEIGHTS = (0, 0.3, 1.2, 1.2, 0.5)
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
_APPEARANCE_MEMORY_S = 5.0
_FLIGHT_MEMORY_S = 1.0  # its path already spans several seconds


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


def interpolate(value: float, inputs: Sequence[float], outputs: Sequence[float]) -> float:
    """Return the output on the straight lines through some points. Beyond the first and the last, it is theirs."""
    index = bisect.bisect(inputs, value, 1, len(inputs) - 1)
    fraction = clamp((value - inputs[index - 1]) / (inputs[index] - inputs[index - 1]), 0, 1)
    return outputs[index - 1] + fraction * (outputs[index] - outputs[index - 1])


class _MovingAverage:
    """The mean of a row of logits, in which older rows count for less."""

    def __init__(self, memory_s: float) -> None:
        self._memory_s = memory_s
        self._sums = [0.0] * len(VERIFIER_CLASSES)
        self._weight = 0.0
        self._time_s = -math.inf

    def add(self, logits: list[float], time_s: float) -> list[float]:
        """Add a row, and return each class's mean log-odds against a drone."""
        decay = math.exp((self._time_s - time_s) / self._memory_s)
        self._time_s = time_s
        self._sums = [total * decay + logit for total, logit in zip(self._sums, logits, strict=True)]
        self._weight = self._weight * decay + 1
        return [(total - self._sums[0]) / self._weight for total in self._sums]


class ClassLogits:
    """The moving averages of one track's logits."""

    def __init__(self, history: TrackHistory) -> None:
        self.history = history
        self.evidence: Evidence | None = None
        self._appearance = _MovingAverage(_APPEARANCE_MEMORY_S)
        self._flight = _MovingAverage(_FLIGHT_MEMORY_S)

    def add(self, appearance: list[float], flight: list[float], time_s: float) -> None:
        """Add the network's two rows of logits to the moving averages."""
        span_px = self.history.span_px
        appearance = list(map(operator.mul, APPEARANCE_WEIGHTS, self._appearance.add(appearance, time_s)))
        for index in _AIRCRAFT:
            appearance[index] *= interpolate(span_px, SPANS_PX, SHAPE_WEIGHTS)

        flight = [clamp(logit, -MAX_FLIGHT_LOGIT, MAX_FLIGHT_LOGIT) for logit in self._flight.add(flight, time_s)]
        flight = list(map(operator.mul, FLIGHT_WEIGHTS, flight))
        is_static = self.history.is_static
        if is_static:
            flight[_CLUTTER] += interpolate(span_px, SPECK_PX, (STATIC_SPECK_LOGIT, 0))
            flight[_CLUTTER] += interpolate(self.history.count, LONG_STATIC_SAMPLES, (0, LONG_STATIC_LOGIT))
        self.evidence = Evidence(appearance, flight, self.history.count, span_px, is_static)
