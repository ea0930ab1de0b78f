"""One object, followed from frame to frame."""

import math
from dataclasses import dataclass, field

from drone_edge.core.detections import Box, side_px
from drone_edge.tracking.kalman import KalmanFilter

CONFIRM_HITS = 3
EXPIRY_MISSES = 3
LIFE_PER_HIT_S = 0.2  # each hit lets a track go unseen for this much longer
MAX_UNSEEN_S = 3.0
SCORE_MEMORY_S = 3.0  # raising it steadies the class, and delays a change of class


@dataclass(slots=True)
class HitCount:
    """Counts a track's detections, and the frames that have passed since the last one."""

    hits: int = 0
    streak: int = 0  # the hits in a row, up to the last
    misses: int = 0
    first_hit_s: float = math.inf
    last_hit_s: float = math.inf

    def add_hit(self, time_s: float) -> None:
        if not self.hits:
            self.first_hit_s = time_s
        self.hits += 1
        self.streak = 1 if self.misses > 1 else self.streak + 1
        self.misses = 0
        self.last_hit_s = time_s

    def has_expired(self, time_s: float) -> bool:
        """Return whether the last hit is too long ago. Before the first hit it never is."""
        if self.misses < EXPIRY_MISSES:
            return False
        return time_s - self.last_hit_s > min(LIFE_PER_HIT_S * self.hits, MAX_UNSEEN_S)


@dataclass(eq=False, slots=True)
class Track:
    """One object's position, its detections so far, and the classes that they gave it."""

    id_prefix: str
    number: int
    box: Box  # as last detected
    kalman: KalmanFilter
    detected: HitCount = field(default_factory=HitCount)  # only detections that reach the minimum score
    matched: HitCount = field(default_factory=HitCount)  # faint detections too
    # Each class's score summed over time, and the time in which the track was detected. Both decay.
    class_scores: dict[int, float] = field(default_factory=dict)
    detected_s: float = 0.0
    latest_score: float = 0.0
    latest_match: tuple[float, float] = (0.0, 0.0)  # the score and the class id of its last box, even if that was faint
    crop_due_s: float = -math.inf  # the focus scan spends no crop on the track before this time
    priority: float = 0.5  # how likely it is to be a drone. A full tracker drops the lowest, and never an infinite one

    @property
    def id(self) -> str:
        return f"{self.id_prefix}-{self.number}"

    @property
    def is_confirmed(self) -> bool:
        return self.detected.hits >= CONFIRM_HITS

    @property
    def is_visible(self) -> bool:
        """Whether the track is confirmed, and was detected in the latest frame."""
        return self.is_confirmed and not self.detected.misses

    @property
    def has_alert(self) -> bool:
        return self.priority == math.inf

    @property
    def best_class(self) -> int:
        return max(self.class_scores, key=self.class_scores.__getitem__)

    @property
    def confidence(self) -> float:
        """The mean score of its best class."""
        return self.mean_score(self.class_scores[self.best_class])

    @property
    def measurement_variance(self) -> float:
        """The variance of a detected centre, in square pixels. A larger box has a less certain centre."""
        return (1.5 + 0.1 * side_px(self.box)) ** 2

    def mean_score(self, summed_score: float) -> float:
        """Turn a sum of `class_scores` into a mean score from 0 to 1."""
        return min(summed_score / self.detected_s, 1.0) if self.detected_s else 0.0

    def predicted_box(self, seconds: float = 0.0) -> Box:
        """Return where the box will be, this long after the latest frame."""
        x1, y1, x2, y2 = self.box
        centre = self.kalman.position + self.kalman.velocity * seconds
        across = centre.real - (x1 + x2) / 2
        down = centre.imag - (y1 + y2) / 2
        return x1 + across, y1 + down, x2 + across, y2 + down

    def predict(self, seconds: float) -> None:
        """Move on to the next frame, which counts as a miss until a detection is matched."""
        decay = math.exp(-seconds / SCORE_MEMORY_S)
        self.kalman.predict(seconds)
        self.detected.misses += 1
        self.matched.misses += 1
        for class_id in self.class_scores:
            self.class_scores[class_id] *= decay
        self.detected_s *= decay

    def add_score(self, class_id: int, score: float, time_s: float, frame_s: float) -> None:
        """Count a detection that reaches the minimum score. `frame_s` is the time that its frame stands for."""
        weight_s = frame_s if self.detected.hits else 0.0
        self.class_scores[class_id] = self.class_scores.get(class_id, 0.0) + score * weight_s
        self.detected_s += weight_s
        self.latest_score = score
        self.detected.add_hit(time_s)
