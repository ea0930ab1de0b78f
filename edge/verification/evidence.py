"""What the verifier's network is told of a track, and what it makes of it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from drone_edge.plugins.track_crops import CROP_PX
from drone_edge.verification.classes import VERIFIER_CLASSES
from drone_edge.verification.crops import VIEW_PX, VIEWS
from drone_edge.verification.sampler import CROPS, PATH_SAMPLES, TrackHistory, distance_px

# The rows of the network's output. Each has a log-probability for each of `VERIFIER_CLASSES`.
CUES = ("outline", "appearance", "flight")
DECISIONS = ("track", "veto", "photo")  # from all the evidence; from the object's looks alone; from one image

MEMORY_SAMPLES = 40  # over how many samples the outline and the appearance are averaged


class Facts(NamedTuple):
    """The measurements of a track that say how much each cue is worth."""

    samples: float
    new_samples: float  # since the network last ran
    span_px: float
    contrast: float  # in grey levels, as is the next
    backdrop: float  # the roughness of what is behind the object
    speed_px_s: float
    reach_px: float


INPUT_SHAPES = {
    "crops": (CROPS, CROP_PX, CROP_PX),
    "views": (VIEWS, 3, VIEW_PX, VIEW_PX),
    "path": (PATH_SAMPLES, 5),
    "facts": (len(Facts._fields),),
    "scores": (len(VERIFIER_CLASSES),),  # the detector's mean score for each class
    "memory": (len(CUES), len(VERIFIER_CLASSES)),  # the cues of the last run
}
OUTPUT = "evidence"
OUTPUT_SHAPE = (len(CUES) + len(DECISIONS), len(VERIFIER_CLASSES))

_RING = np.abs(np.indices((CROP_PX, CROP_PX - 2)) - CROP_PX / 2 + 0.5).max(axis=0) > 0.38 * CROP_PX


@dataclass(frozen=True, eq=False)
class Evidence:
    """The result of one run of the network on one track."""

    facts: Facts
    scores: list[float]
    output: np.ndarray
    is_static: bool

    @property
    def cues(self) -> np.ndarray:
        return self.output[: len(CUES)]

    def probabilities(self, row: str) -> list[float]:
        """Return each class's probability by one of `CUES` or `DECISIONS`."""
        likelihoods = np.exp(self.output[(CUES + DECISIONS).index(row)], dtype=np.float64)
        return (likelihoods / likelihoods.sum()).tolist()


def measure(history: TrackHistory, earlier: Evidence | None) -> Facts:
    """Return the facts of a track. `earlier` is the result of the network's last run on it."""
    first = history.samples[0]
    last = history.samples[-1]
    return Facts(
        samples=history.count,
        new_samples=history.count - (earlier.facts.samples if earlier else 0),
        span_px=history.span_px,
        contrast=last.blob.contrast,
        backdrop=float(np.abs(last.crop[:, 2:] - last.crop[:, :-2])[_RING].mean()),
        speed_px_s=distance_px(first, last) / max(last.waypoint[0] - first.waypoint[0], 0.01),
        reach_px=history.reach_px,
    )
