"""Make an INT8 or FP16 model that passes the check, or refuse."""

import functools
import logging
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.progress import progress
from drone_edge.calibration.quantise import sensitivity
from drone_edge.calibration.quantise.check import Check
from drone_edge.calibration.quantise.equalise import equalised
from drone_edge.calibration.quantise.gather import Frames
from drone_edge.calibration.quantise.qdq import Layers
from drone_edge.calibration.quantise.ranges import Ranges
from drone_edge.calibration.scoring.matching import Classes
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.core.options import Device, Method, Reduced, Scan
from drone_edge.inference.detector import Detector
from drone_edge.model.file import Model
from drone_edge.model.precision import to_fp16
from drone_edge.verification.policy import Policy

log = logging.getLogger(__name__)

MIN_TARGET_FRAMES = 20
FLOAT_SHARES = (0.05, 0.2, 0.35, 0.5)  # of the work; beyond half, FP16 serves as well


@dataclass(frozen=True)
class Job:
    model: Model
    precision: Reduced
    data: Sequence[Clip]
    check: Sequence[Clip] | None = None
    camera: str | None = None
    camera_s: float = 60.0
    method: Method = Method.MIN_MAX
    frames: int = 500
    check_frames: int = 2000
    augment: bool = False
    scan: Scan = Scan.AUTO
    alert_on: Sequence[str] = ()


def calibrate(job: Job, scratch: Path) -> Model:
    """The frames are kept in a temporary folder under `scratch`. The report goes into the model."""
    if job.model.spec.precision != "fp32":
        raise InputError(f"the model is already {job.model.spec.precision}; start from the FP32 one")
    detector = functools.partial(Detector, scan=job.scan, device=Device.CPU)
    source, classes = detector(job.model), Classes(Policy.for_model(job.model.spec, job.alert_on))
    classes.check(job.check or ())
    with tempfile.TemporaryDirectory(prefix=".partial.frames.", dir=scratch) as folder:
        frames = _gather(job, source, Path(folder))
        check = Check(source, frames.check, classes)
        is_int8 = job.precision == Reduced.INT8
        balanced = equalised(source, progress(frames.calibration(), "balancing channels")) if is_int8 else job.model
        layers = Layers(balanced)
        ranges = Ranges(detector(balanced), layers.inputs.values())
        for sample in progress(frames.calibration(), "collecting ranges"):
            ranges.add(sample)
        ceiling = math.inf if is_int8 else float(np.finfo(np.float16).max)
        if overflow := [name for name, spread in ranges.spreads.items() if spread.peak >= ceiling]:
            raise DroneEdgeError(f"refused: the values of {overflow[0]} are too large for {job.precision.name}")

        candidates = _int8(job, layers, ranges, frames, detector) if is_int8 else _fp16(job.model)
        for model, notes in candidates:
            report = notes | check.report(detector(model))
            report["calibration_frames"] = ranges.frames
            if not report["faults"]:
                return Model.from_graph(model.graph(), model.spec.model_copy(update={"report": report}))
            log.info("%s%s", _share_note(notes), "; ".join(report["faults"]))
    advice = ". Use the model as it is: a Jetson builds it in FP16" if is_int8 else ""
    raise DroneEdgeError(f"refused: {_share_note(report)}{'; '.join(report['faults'])}{advice}")


def _share_note(notes: dict[str, Any]) -> str:
    return f"with {notes['int8_share']:.0%} of the work in INT8, " if "int8_share" in notes else ""


def _gather(job: Job, source: Detector, folder: Path) -> Frames:
    frames = Frames(source, job.frames, job.check_frames, folder)
    if job.camera:
        frames.watch(job.camera, job.camera_s)
    # A site seldom has drones to hand, so the labelled set lends some if there is no other data.
    frames.read(job.data or job.check or (), job.check)
    if len(frames.targets) < MIN_TARGET_FRAMES:
        found = f"{len(frames.targets)} calibration frames show a target, and {MIN_TARGET_FRAMES} are needed"
        raise DroneEdgeError(f"too few objects: {found}; give --data or --check footage with drones in it")
    if job.augment:
        frames.augment()
    return frames


def _fp16(model: Model) -> Iterator[tuple[Model, dict[str, Any]]]:
    graph = model.graph()
    to_fp16(graph)
    yield Model.from_graph(graph, model.spec.model_copy(update={"precision": "fp16"})), {}


def _int8(
    job: Job, layers: Layers, ranges: Ranges, frames: Frames, detector: Callable[[Model], Detector]
) -> Iterator[tuple[Model, dict[str, Any]]]:
    """Wholly in INT8 first, then with more and more of the sensitive layers left out."""
    limits = {name: spread.limit(job.method) for name, spread in progress(ranges.spreads.items(), "choosing scales")}

    def without(floating: list[str]) -> tuple[Model, dict[str, Any]]:
        share = round(1 - sum(layers.shares[layer] for layer in floating), 4)
        notes = {"method": job.method.value, "int8_share": share, "float_layers": floating}
        return layers.quantised(limits, [layer for layer in layers.shares if layer not in floating]), notes

    yield without([])
    samples = frames.targets[:: max(1, len(frames.targets) // sensitivity.SAMPLES)][: sensitivity.SAMPLES]
    order = sensitivity.by_harm(
        detector(job.model), lambda layer: detector(layers.quantised(limits, [layer])), layers.shares, samples
    )
    tried: list[list[str]] = [[]]
    for budget in FLOAT_SHARES:
        floating = []
        for layer in order:
            if layers.shares[layer] <= budget:
                floating.append(layer)
                budget -= layers.shares[layer]
        if floating not in tried:
            tried.append(floating)
            yield without(floating)
