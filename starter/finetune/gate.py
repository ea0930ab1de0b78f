"""Compare a fine-tuned model with the shipped one, and say why it must be refused."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from drone_edge.calibration.data.clip import Clip, Label
from drone_edge.calibration.progress import progress
from drone_edge.model.file import Model
from drone_edge.pipeline import Pipeline
from drone_edge.starter.classes import FIXED_WING, MULTIROTOR
from drone_edge.starter.finetune.survey import Survey, survey
from drone_edge.starter.parallel import parallel_map
from drone_edge.starter.synthesis.library import Library
from drone_edge.starter.verifier.flights import generate_flight
from drone_edge.starter.verifier.paths import PathGenerator

GENERATED_FLIGHTS = 200
# Some generated flights are so near the threshold that any change of the weights decides them.
MAX_GENERATED_LOSS = 0.04


@dataclass(frozen=True)
class Score:
    """How one model does."""

    alerted: frozenset[str]  # the clips of drones that raise an alert
    false_alerts: int
    generated_alerted: int

    @classmethod
    def from_surveys(cls, drones: Mapping[Clip, Survey], drone_free: Mapping[Clip, Survey], generated: int) -> "Score":
        alerted = frozenset(str(clip.path) for clip, found in drones.items() if found.drone_alerts)
        false_alerts = sum(found.false_alerts for found in drones.values())
        false_alerts += sum(found.drone_alerts + found.false_alerts for found in drone_free.values())
        return cls(alerted, false_alerts, generated)

    def faults(self, before: "Score") -> list[str]:
        """Return each way in which this is worse than the score before."""
        faults = []
        if lost := sorted(before.alerted - self.alerted):
            faults.append(f"it loses the drone in {', '.join(lost)}")
        if self.generated_alerted < (1 - MAX_GENERATED_LOSS) * before.generated_alerted:
            faults.append(
                f"it alerts on {self.generated_alerted} generated flights, down from {before.generated_alerted}"
            )
        if self.false_alerts > before.false_alerts:
            faults.append(f"it raises {self.false_alerts} false alerts, up from {before.false_alerts}")
        return faults


def survey_clips(model: Model, clips: Sequence[Clip]) -> dict[Clip, Survey]:
    """Run a model over each clip."""
    with Pipeline(model, device="cpu") as pipeline:
        return {clip: survey(pipeline, clip.frames()) for clip in progress(clips, "running the model on clips")}


def count_generated_alerts(model: Model, library: Library) -> int:
    """Return how many generated drones alert as they fly through the library's scenes. Every model gets the same."""
    paths = PathGenerator([])
    open_pipeline = cache(lambda: Pipeline(model, device="cpu"))

    def alerts(rng: np.random.Generator) -> bool:
        library.forget_drawings()
        flight = generate_flight(library, paths, MULTIROTOR if rng.random() < 0.7 else FIXED_WING, rng)
        boxes = [rows[0, :4].tolist() for rows in flight.objects]
        labels = [(Label(x - w / 2, y - h / 2, x + w / 2, y + h / 2, "drone"),) for x, y, w, h in boxes]
        return survey(open_pipeline(), zip(flight.frames(), labels, strict=True)).drone_alerts > 0

    return sum(parallel_map(alerts, GENERATED_FLIGHTS, seed=0))
