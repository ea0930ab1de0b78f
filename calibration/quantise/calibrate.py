"""Make an INT8 or FP16 model that passes the accuracy check, or refuse."""

import logging
import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.progress import progress
from drone_edge.calibration.quantise import sensitivity
from drone_edge.calibration.quantise.accuracy_check import AccuracyCheck
from drone_edge.calibration.quantise.calibration_frames import CalibrationFrames
from drone_edge.calibration.quantise.cross_layer_equalisation import equalise_across_layers
from drone_edge.calibration.quantise.observers import RangeCollector
from drone_edge.calibration.quantise.qdq import QdqQuantiser
from drone_edge.calibration.scoring.matching import ClassMap
from drone_edge.config.detection import AlertOptions
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.core.options import CalibrationMethod, Device, ReducedPrecision, Scan
from drone_edge.inference.detector import Detector
from drone_edge.model.file import Model
from drone_edge.model.precision import to_fp16
from drone_edge.verification.policy import Policy

log = logging.getLogger(__name__)

MIN_TARGET_FRAMES = 20
# How much of the work each further try leaves in floating point. Beyond half, FP16 serves as well.
FLOAT_FRACTIONS = (0.05, 0.2, 0.35, 0.5)

Attempt = tuple[Model, dict[str, Any]]  # a model to check, and the entries that it adds to the report


@dataclass(frozen=True)
class CalibrationJob:
    """The arguments of `drone-edge calibrate`."""

    model: Model
    precision: ReducedPrecision
    data: Sequence[Clip]
    check: Sequence[Clip] | None = None
    camera: str | None = None
    camera_s: float = 60.0
    method: CalibrationMethod = CalibrationMethod.MIN_MAX
    frames: int = 500
    check_frames: int = 2000
    augment: bool = False
    scan: Scan = Scan.AUTO
    alert_on: Sequence[str] = ()


def calibrate(job: CalibrationJob, scratch: Path) -> Model:
    """Return the model in INT8 or FP16, with its report. Raise `DroneEdgeError` if it fails the accuracy check.

    The frames are kept in a temporary folder under `scratch`.
    """
    if job.model.spec.precision != "fp32":
        raise InputError(f"the model is already {job.model.spec.precision}; start from the FP32 one")
    is_int8 = job.precision == ReducedPrecision.INT8
    fp32 = _detector(job, job.model)
    class_map = ClassMap(Policy.for_model(job.model.spec, AlertOptions(alert_on=list(job.alert_on))))
    class_map.check_names(job.check or ())
    with tempfile.TemporaryDirectory(prefix=".partial.frames.", dir=scratch) as folder:
        frames = _collect_frames(job, fp32, Path(folder))
        check = AccuracyCheck(fp32, frames.check_samples, class_map)
        prepared = job.model
        if is_int8:
            prepared = equalise_across_layers(fp32, progress(frames.calibration_samples(), "equalising channels"))
        quantiser = QdqQuantiser(prepared)
        collector = RangeCollector(_detector(job, prepared), quantiser.layer_inputs.values())
        for sample in progress(frames.calibration_samples(), "collecting ranges"):
            collector.add(sample)
        _refuse_overflow(collector, job.precision)

        attempts = _int8_attempts(job, quantiser, collector, frames) if is_int8 else _fp16_attempts(job.model)
        for model, details in attempts:
            report = details | check.run(_detector(job, model))
            report["calibration_frames"] = collector.frame_count
            if not report["faults"]:
                return Model.from_graph(model.graph(), model.spec.model_copy(update={"report": report}))
            log.info("%s", _describe_faults(report))
    advice = ". Use the model as it is: a Jetson builds it in FP16" if is_int8 else ""
    raise DroneEdgeError(f"refused: {_describe_faults(report)}{advice}")


def _detector(job: CalibrationJob, model: Model) -> Detector:
    return Detector(model, scan=job.scan, device=Device.CPU)


def _describe_faults(report: dict[str, Any]) -> str:
    prefix = f"with {report['int8_share']:.0%} of the work in INT8, " if "int8_share" in report else ""
    return prefix + "; ".join(report["faults"])


def _collect_frames(job: CalibrationJob, fp32: Detector, folder: Path) -> CalibrationFrames:
    frames = CalibrationFrames(fp32, job.frames, job.check_frames, folder)
    if job.camera:
        frames.add_camera(job.camera, job.camera_s)
    # A site's camera seldom shows a drone, so the labelled set supplies some if there is no other data.
    frames.add_clips(job.data or job.check or (), job.check)
    if len(frames.target_samples) < MIN_TARGET_FRAMES:
        found = f"{len(frames.target_samples)} calibration frames show a target, and {MIN_TARGET_FRAMES} are needed"
        raise DroneEdgeError(f"too few objects: {found}; give --data or --check footage with drones in it")
    if job.augment:
        frames.add_augmented()
    return frames


def _refuse_overflow(collector: RangeCollector, precision: ReducedPrecision) -> None:
    max_value = math.inf if precision == ReducedPrecision.INT8 else float(np.finfo(np.float16).max)
    for name, observer in collector.observers.items():
        if observer.peak >= max_value:
            raise DroneEdgeError(f"refused: the values of {name} are too large for {precision.name}")


def _fp16_attempts(model: Model) -> Iterator[Attempt]:
    graph = model.graph()
    to_fp16(graph)
    yield Model.from_graph(graph, model.spec.model_copy(update={"precision": "fp16"})), {}


def _int8_attempts(
    job: CalibrationJob, quantiser: QdqQuantiser, collector: RangeCollector, frames: CalibrationFrames
) -> Iterator[Attempt]:
    """Yield the model wholly in INT8, and then with more and more of its sensitive layers in floating point."""
    observers = progress(collector.observers.items(), "choosing scales")
    amaxes = {name: observer.amax(job.method) for name, observer in observers}
    work_fractions = quantiser.work_fractions

    def attempt(float_layers: list[str]) -> Attempt:
        int8_layers = [layer for layer in work_fractions if layer not in float_layers]
        int8_fraction = round(1 - sum(work_fractions[layer] for layer in float_layers), 4)
        details = {"method": job.method.value, "int8_share": int8_fraction, "float_layers": float_layers}
        return quantiser.quantise(amaxes, int8_layers), details

    def with_one_int8_layer(layer: str) -> Detector:
        return _detector(job, quantiser.quantise(amaxes, [layer]))

    yield attempt([])
    step = max(1, len(frames.target_samples) // sensitivity.SAMPLE_COUNT)
    samples = frames.target_samples[::step][: sensitivity.SAMPLE_COUNT]
    fp32 = _detector(job, job.model)
    ranked = sensitivity.rank_layers_by_sensitivity(fp32, with_one_int8_layer, work_fractions, samples)
    tried: list[list[str]] = [[]]
    for budget in FLOAT_FRACTIONS:
        float_layers = []
        for layer in ranked:
            if work_fractions[layer] <= budget:
                float_layers.append(layer)
                budget -= work_fractions[layer]
        if float_layers not in tried:
            tried.append(float_layers)
            yield attempt(float_layers)
