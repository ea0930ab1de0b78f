"""Make an INT8 or FP16 model that passes the accuracy check, or refuse."""

import logging
import math
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.progress import progress
from drone_edge.calibration.quantise.accuracy_check import AccuracyCheck
from drone_edge.calibration.quantise.calibration_frames import CalibrationFrames
from drone_edge.calibration.quantise.cross_layer_equalisation import equalise_across_layers
from drone_edge.calibration.quantise.observers import RangeCollector
from drone_edge.calibration.quantise.qdq import QdqQuantiser
from drone_edge.calibration.quantise.score_probe import ScoreProbe
from drone_edge.calibration.quantise.sensitivity import rank_layers_by_sensitivity
from drone_edge.calibration.quantise.softmax import expand_softmaxes
from drone_edge.calibration.scoring.matching import ClassMap
from drone_edge.config.detection import AlertOptions
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.core.options import CalibrationMethod, Device, ReducedPrecision, Scan
from drone_edge.inference.cpu.backend import open_session
from drone_edge.inference.detector import Detector
from drone_edge.model.file import Model
from drone_edge.model.precision import to_fp16
from drone_edge.verification.policy import Policy

log = logging.getLogger(__name__)

MIN_TARGET_FRAMES = 20
# How much of the work each further try leaves in floating point. Beyond half, FP16 serves as well.
FLOAT_FRACTIONS = (0.05, 0.2, 0.35, 0.5)
# A method is skipped if its error on the probe is over this many times that of one that failed.
# Raising it costs time. Lowering it may leave layers in floating point that need not be.
HOPELESS_ERROR_RATIO = 1.5
_WEIGHTED_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


class Attempt(NamedTuple):
    """A model to check, and the entries that it adds to the report."""

    model: Model
    details: dict[str, Any]
    probe_error: float = 0.0
    is_quoted: bool = False  # whether a refusal gives its figures, so that it must be checked on every frame


@dataclass(frozen=True)
class CalibrationJob:
    """The arguments of `drone-edge calibrate`."""

    model: Model
    precision: ReducedPrecision
    data: Sequence[Clip]
    check: Sequence[Clip] | None = None
    camera: str | None = None
    camera_s: float = 60.0
    method: CalibrationMethod | None = None  # None tries each
    frames: int = 500
    check_frames: int = 2000
    augment: bool = False
    scan: Scan = Scan.AUTO
    alert_on: Sequence[str] = ()


def calibrate(job: CalibrationJob, scratch: Path) -> Model:
    """Return the model in INT8 or FP16, with its report. Raise `DroneEdgeError` if it fails the accuracy check.

    The frames are kept in temporary files under `scratch`.
    """
    if job.model.spec.precision != "fp32":
        raise InputError(f"the model is already {job.model.spec.precision}; start from the FP32 one")
    is_int8 = job.precision == ReducedPrecision.INT8
    if is_int8 and _has_fp16_weights(job.model):
        raise InputError("the model's weights are FP16; export it in FP32 (without `half`), and calibrate that file")
    fp32 = _detector(job, job.model)
    class_map = ClassMap(Policy.for_model(job.model.spec, AlertOptions(alert_on=list(job.alert_on))))
    class_map.check_names(job.check or ())
    for leftover in scratch.glob(".partial.frames.*"):  # release 0.1.0 left its frames there when it was killed
        shutil.rmtree(leftover, ignore_errors=True)
    frames = _collect_frames(job, fp32, scratch)
    check = AccuracyCheck(fp32, frames.check_samples, class_map)
    for attempt in (_int8_attempts if is_int8 else _fp16_attempts)(job, fp32, frames):
        report = attempt.details | check.run(_detector(job, attempt.model), may_stop_early=not attempt.is_quoted)
        if not report["faults"]:
            return Model.from_graph(attempt.model.graph(), attempt.model.spec.model_copy(update={"report": report}))
        log.info("%s", _describe_faults(report))
        if attempt.is_quoted:
            refusal = _describe_faults(report)
    advice = ". Use the model as it is: a Jetson builds it in FP16" if is_int8 else ""
    raise DroneEdgeError(f"refused: {refusal}{advice}")


def _has_fp16_weights(model: Model) -> bool:
    graph = model.graph().graph
    halves = {tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT16}
    return any(node.op_type == "Conv" and node.input[1] in halves for node in graph.node)


def _detector(job: CalibrationJob, model: Model) -> Detector:
    """Return a detector that measures a model. Its own `model` may be rewritten for speed, so it is not for saving."""
    return Detector(expand_softmaxes(model), scan=job.scan, device=Device.CPU)


def _describe_faults(report: dict[str, Any]) -> str:
    prefix = (
        f"by {report['method']}, with {report['int8_share']:.0%} of the work in INT8, " if "method" in report else ""
    )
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


def _collect_ranges(
    detector: Detector, tensors: Iterable[str], frames: CalibrationFrames, limit: float
) -> RangeCollector:
    """Observe the tensors on the calibration frames. Raise `DroneEdgeError` if a value reaches the limit."""
    collector = RangeCollector(detector, tensors)
    for sample in progress(frames.calibration_samples(), "collecting ranges"):
        collector.add(sample)
    for name, observer in collector.observers.items():
        if observer.peak >= limit:
            precision = "INT8" if math.isinf(limit) else "FP16"
            raise DroneEdgeError(f"refused: the values of {name} are too large for {precision}")
    return collector


def _fp16_attempts(job: CalibrationJob, fp32: Detector, frames: CalibrationFrames) -> Iterator[Attempt]:
    graph = job.model.graph()
    weights = {tensor.name for tensor in graph.graph.initializer}
    layers = [node for node in graph.graph.node if node.op_type in _WEIGHTED_LAYERS]
    tensors = {name for node in layers for name in node.input[:2]} - weights
    collector = _collect_ranges(fp32, sorted(tensors), frames, float(np.finfo(np.float16).max))
    to_fp16(graph)
    model = Model.from_graph(graph, job.model.spec.model_copy(update={"precision": "fp16"}))
    yield Attempt(model, {"calibration_frames": collector.frame_count}, is_quoted=True)


def _int8_attempts(job: CalibrationJob, fp32: Detector, frames: CalibrationFrames) -> Iterator[Attempt]:
    """Yield the model wholly in INT8, and then with more and more of its sensitive layers in floating point.

    At each step, the method that changes the scores least comes first.
    """
    source = Detector(job.model, scan=job.scan, device=Device.CPU)
    prepared = equalise_across_layers(source, progress(frames.calibration_samples(), "equalising channels"))
    quantiser = QdqQuantiser(prepared)
    work_fractions = quantiser.work_fractions
    collector = _collect_ranges(_detector(job, prepared), quantiser.layer_inputs.values(), frames, math.inf)
    amaxes_by_method = _distinct_amaxes(collector, [job.method] if job.method else CalibrationMethod)
    frame_count = collector.frame_count
    del collector  # its session holds memory for every activation
    probe = ScoreProbe(fp32, frames.target_samples)

    def attempts(float_layers: list[str]) -> list[Attempt]:
        int8_layers = [layer for layer in work_fractions if layer not in float_layers]
        details = {
            "int8_share": round(1 - sum(work_fractions[layer] for layer in float_layers), 4),
            "float_layers": float_layers,
            "calibration_frames": frame_count,
        }
        by_method = []
        for method, amaxes in amaxes_by_method.items():
            model = quantiser.quantise(amaxes, int8_layers)
            error = probe.error(open_session(model.data))
            by_method.append(Attempt(model, {"method": method.value} | details, error))
        return sorted(by_method, key=lambda attempt: attempt.probe_error)

    wholly_int8 = attempts([])
    yield from _without_hopeless(wholly_int8)
    amaxes = amaxes_by_method[CalibrationMethod(wholly_int8[0].details["method"])]
    ranked = rank_layers_by_sensitivity(expand_softmaxes(prepared), amaxes, work_fractions, probe)
    *steps, last_step = _float_layer_choices(ranked, work_fractions)
    for float_layers in steps:
        yield attempts(float_layers)[0]
    best, *others = attempts(last_step)
    yield best._replace(is_quoted=True)
    yield from others


def _distinct_amaxes(
    collector: RangeCollector, methods: Iterable[CalibrationMethod]
) -> dict[CalibrationMethod, dict[str, float]]:
    """Return each method's range for each tensor. A method that gives the same as an earlier one is left out."""
    amaxes_by_method: dict[CalibrationMethod, dict[str, float]] = {}
    for method in methods:
        observers = progress(collector.observers.items(), "choosing scales")
        amaxes = {name: observer.amax(method) for name, observer in observers}
        if amaxes not in amaxes_by_method.values():
            amaxes_by_method[method] = amaxes
    return amaxes_by_method


def _without_hopeless(attempts: Sequence[Attempt]) -> Iterator[Attempt]:
    """Yield the first attempt, which has the least error on the probe, and then those that come close to it."""
    for attempt in attempts:
        if attempt.probe_error <= HOPELESS_ERROR_RATIO * attempts[0].probe_error:
            yield attempt
        else:
            log.info("skipping %s, which changes the scores far more than a failed try", attempt.details["method"])


def _float_layer_choices(ranked: Sequence[str], work_fractions: Mapping[str, float]) -> list[list[str]]:
    """Return the most sensitive layers that fit each of `FLOAT_FRACTIONS`, with no choice twice."""
    choices: list[list[str]] = []
    for budget in FLOAT_FRACTIONS:
        float_layers = []
        for layer in ranked:
            if work_fractions[layer] <= budget:
                float_layers.append(layer)
                budget -= work_fractions[layer]
        if float_layers not in choices:
            choices.append(float_layers)
    return [choice for choice in choices if choice] or [[]]
