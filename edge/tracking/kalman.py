"""The Kalman filter that predicts where a tracked object will be."""

import math
from dataclasses import dataclass

INITIAL_SPEED_PX_S = 400.0  # raising it links faster objects, and more chance detections
PROCESS_NOISE_PX2_S3 = 4000.0  # raising it follows sharper turns, and widens the search after a miss


@dataclass(slots=True)
class KalmanFilter:
    """A constant-velocity Kalman filter. Points are complex numbers, x + iy, in pixels.

    Both axes have the same noise, so one set of variances serves for both.
    """

    position: complex
    position_variance: float
    velocity: complex = 0j
    covariance: float = 0.0
    velocity_variance: float = INITIAL_SPEED_PX_S**2
    innovation: complex = 0j  # how far the latest measurement was from its prediction

    def predict(self, seconds: float) -> None:
        """Move the state forward in time."""
        # A fast object is a near one, whose turns also cover more pixels.
        noise = (PROCESS_NOISE_PX2_S3 + 4 * abs(self.velocity) ** 2) * seconds
        self.position += self.velocity * seconds
        self.position_variance = self._coasting_variance(seconds) + seconds**2 * noise / 3
        self.covariance += seconds * (self.velocity_variance + noise / 2)
        self.velocity_variance += noise

    def expected_error(self, seconds: float) -> float:
        """Return how far off a prediction for this much later may be. It adds the last error, which shows a turn."""
        return math.sqrt(self._coasting_variance(seconds)) + abs(self.innovation)

    def update(self, measurement: complex, variance: float) -> None:
        """Correct the state with a measured position."""
        innovation = self.innovation = measurement - self.position
        innovation_variance = self.position_variance + variance
        self.position += innovation * self.position_variance / innovation_variance
        self.velocity += innovation * self.covariance / innovation_variance
        self.velocity_variance -= self.covariance**2 / innovation_variance
        self.position_variance *= variance / innovation_variance
        self.covariance *= variance / innovation_variance

    def _coasting_variance(self, seconds: float) -> float:
        """Return the position's variance this much later, if the object keeps its velocity."""
        return self.position_variance + seconds * (2 * self.covariance + seconds * self.velocity_variance)
