"""Average the verifier's outputs over a track's life."""

import math

import numpy as np

from drone_edge.verification.sampler import TrackHistory

VERIFIER_CLASSES = ("drone", "bird", "airplane", "helicopter", "clutter")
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


class ClassLogits:
    """One track's log-odds of each of `VERIFIER_CLASSES` against a drone. `appearance` and `flight` add up."""

    def __init__(self, history: TrackHistory) -> None:
        self.history = history
        self.appearance = np.zeros(len(VERIFIER_CLASSES))
        self.flight = np.zeros(len(VERIFIER_CLASSES))
        self.is_static = False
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
        self.appearance = APPEARANCE_WEIGHTS * appearance
        self.appearance[_AIRCRAFT] *= np.interp(span_px, SPANS_PX, SHAPE_WEIGHTS)
        self.flight = FLIGHT_WEIGHTS * flight.clip(-MAX_FLIGHT_LOGIT, MAX_FLIGHT_LOGIT)
        self.is_static = self.history.is_static
        if self.is_static:
            self.flight[_CLUTTER] += np.interp(span_px, SPECK_PX, (STATIC_SPECK_LOGIT, 0))
            self.flight[_CLUTTER] += np.interp(self.history.count, LONG_STATIC_SAMPLES, (0, LONG_STATIC_LOGIT))
