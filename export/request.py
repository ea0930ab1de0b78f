"""What the user asks of an export, and what an importer returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from drone_edge.core.errors import InputError
from drone_edge.core.options import Arch, TemporalFusion
from drone_edge.model.file import Model
from drone_edge.model.spec import ModelSpec, Size
from drone_edge.plugins.head import Limits

Spec = TypeVar("Spec", bound=ModelSpec)


@dataclass(frozen=True)
class ExportRequest:
    """The options of `drone-edge export`. None keeps the source's own setting."""

    source: Path
    arch: Arch | None = None
    labels: tuple[str, ...] | None = None
    config: Path | None = None
    describe: Path | None = None
    size: Size | None = None
    anchor_sizes: Sequence[Sequence[float]] | None = None
    aspect_ratios: Sequence[Sequence[float]] | None = None
    temporal: TemporalFusion | None = None
    norm_eps: float | None = None
    lag: int | None = None
    min_score: float | None = None
    top_k: int | None = None
    iou: float | None = None
    max_detections: int | None = None
    check: Path | None = None
    may_run_code: Callable[[], bool] = lambda: False  # asked before any code in the source is run

    def reject_options(self, what: str, *names: str) -> None:
        """Raise `InputError` if any of the named options is given. `what` is the source that they do not apply to."""
        if given := [f"--{name.replace('_', '-')}" for name in self._given(*names)]:
            raise InputError(f"{', '.join(given)} does not apply to {what}")

    def labels_for(self, classes: int) -> tuple[str, ...]:
        """Return the labels. Raise `InputError` unless there is one for each class."""
        if len(self.labels or ()) != classes:
            raise InputError(f"it has {classes} classes; name each of them, in order, with --labels")
        return self.labels or ()

    def apply_overrides(self, spec: Spec) -> Spec:
        """Return `spec` with the score, NMS and lag settings that the user gave."""
        if self.lag and not spec.states:
            raise InputError("--lag applies only to a temporal model")
        try:
            head = replace(spec.head, **self._given("top_k", "iou", "max_detections"))
        except ValueError as error:
            raise InputError(str(error)) from None
        return type(spec).model_validate(dict(spec) | self._given("min_score", "lag") | {"head": head})

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}


@dataclass(frozen=True)
class ImportedModel:
    """A converted model, and a way to run its source for comparison.

    `detect` runs the source on an input and an earlier input. It returns rows as `detection_nms` does.
    """

    model: Model
    detect: Callable[[np.ndarray, np.ndarray, Limits], np.ndarray]
