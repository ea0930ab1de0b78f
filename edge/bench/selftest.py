"""Try, on this box, each part that needs NVIDIA's hardware: engines, the decoder, zero-copy, and eight cameras."""

import json
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from drone_edge.bench.measure import measure_node
from drone_edge.bench.sample_video import ENCODERS, FPS, SIZE, write_sample_video
from drone_edge.camera.capture import CapturePipeline
from drone_edge.camera.gst import has_element
from drone_edge.camera.live import FIRST_FRAME_S
from drone_edge.camera.source import Source
from drone_edge.config.settings import Settings
from drone_edge.core.errors import DroneEdgeError
from drone_edge.fleet.doctor.finding import Finding
from drone_edge.fleet.doctor.gpu import run_in_subprocess
from drone_edge.images import to_pil
from drone_edge.inference.scan import input_shape
from drone_edge.inference.tensorrt import system
from drone_edge.inference.tensorrt.detector_network import DetectorNetwork
from drone_edge.inference.tensorrt.search import EngineSearch
from drone_edge.model.file import load_model
from drone_edge.pipeline import Pipeline
from drone_edge.service.zero_copy import checked_nvmm_mapper
from drone_edge.verification.file import load_verifier
from drone_edge.verification.network import VerifierNetwork

CAMERAS = 8
_FULL_RATE = 0.95  # of the video's own
_MAX_COLOUR_ERROR = 1.5  # in grey levels; BT.601 in place of BT.709 gives 3 on the sample video
_FIX = "send us the report"

Trial = Callable[[Settings, Path], list[Finding]]  # takes the sample video


def run_trials(settings: Settings) -> Iterator[Finding]:
    """Yield the findings of each trial. Each runs in a subprocess, since a broken driver can crash or hang it."""
    has_gpu = not system.missing_packages()
    trials: list[tuple[str, Trial, str | None]] = [
        ("engines", try_engines, None if has_gpu else "TensorRT"),
        ("GPU alerts", try_alerts, None if has_gpu else "TensorRT"),
        ("decoder", try_decoder, None if has_element("nvv4l2decoder") else "NVIDIA's decoder"),
        ("zero-copy", try_zero_copy, None if has_gpu and has_element("nvvidconv") else "a Jetson"),
        ("speed", try_speed, None),
    ]
    with tempfile.TemporaryDirectory() as folder:
        video = Path(folder, "sample.mkv")
        try:
            encoder = run_in_subprocess(write_sample_video, video)
        except DroneEdgeError as error:
            yield Finding("sample video", "fail", str(error), _FIX)
            return
        if encoder == ENCODERS[-1]:
            yield Finding("sample video", "warn", "it is MJPEG, not H.264", "apt install gstreamer1.0-plugins-ugly")
        for name, trial, missing in trials:
            try:
                yield from (
                    [Finding(name, "skip", f"needs {missing}")]
                    if missing
                    else run_in_subprocess(trial, settings, video, builds=trial is try_engines)
                )
            except Exception as error:  # the other trials must still run
                yield Finding(name, "fail", str(error) or repr(error), _FIX)


def try_engines(settings: Settings, _video: Path) -> list[Finding]:
    """Build, check and time each variant of the detector's engine, and the verifier's."""
    model = load_model(settings.model)
    findings = []
    detector = DetectorNetwork(model, *input_shape(settings.scan, SIZE, model.spec))
    for network in (detector, VerifierNetwork(load_verifier(model))):
        search = EngineSearch(network, settings.state_dir)
        search.build_all()
        for variant, record in search.cache.records().items():
            name = f"{network.name}, {variant}"
            if record.failure:
                findings.append(Finding("engines", "fail", f"{name}: {record.failure}", _FIX))
            else:
                findings.append(Finding("engines", "ok", f"{name}: {record.inference_ms:.2f} ms"))
    return findings


def try_alerts(settings: Settings, video: Path) -> list[Finding]:
    """Check that the starter model raises as many alerts on the GPU as on the CPU."""

    def count_alerts(device: str) -> int:
        with Pipeline(device=device, state_dir=settings.state_dir) as pipeline:
            return sum(alert.kind == "new" for result in pipeline.process_file(video) for alert in result.alerts)

    on_gpu, on_cpu = count_alerts("gpu"), count_alerts("cpu")
    detail = f"{on_gpu} on the GPU, and {on_cpu} on the CPU"
    return [
        Finding("GPU alerts", "ok", detail) if on_gpu == on_cpu > 0 else Finding("GPU alerts", "fail", detail, _FIX)
    ]


def try_decoder(_settings: Settings, video: Path) -> list[Finding]:
    """Check that NVIDIA's decoder and converter give the colours that the software decoder gives."""
    source = Source("file", str(video))

    def first_frame(*, software: bool) -> np.ndarray:
        with closing(CapturePipeline(source, *source.launches(), paced=False, software=software)) as pipeline:
            image, _ = pipeline.next(FIRST_FRAME_S)
            if not (software or pipeline.decoder.is_fed):
                raise DroneEdgeError("NVIDIA's decoder was not used")
            return np.asarray(to_pil(image), np.float32)

    error = np.abs(first_frame(software=False) - first_frame(software=True)).mean(axis=(0, 1)).max()
    detail = f"its colours are {error:.1f} grey levels from the software decoder's"
    return [
        Finding("decoder", "ok", detail) if error <= _MAX_COLOUR_ERROR else Finding("decoder", "fail", detail, _FIX)
    ]


def try_zero_copy(_settings: Settings, _video: Path) -> list[Finding]:
    """Check that frames which stay in NVMM equal copied ones."""
    checked_nvmm_mapper()
    return [Finding("zero-copy", "ok", "mapped frames equal copied ones")]


def try_speed(settings: Settings, video: Path) -> list[Finding]:
    """Play the video as eight cameras of one node, and measure their rates."""
    kept = {name: getattr(settings, name) for name in ("model", "scan", "device", "state_dir", "alert_on", "zero_copy")}
    result = measure_node(Settings(camera=[str(video)] * CAMERAS, **kept), 60, threading.Event())
    slowest = min(result["fps"].values())
    detail = f"the slowest of {CAMERAS} 1080p cameras has {slowest:g} of {FPS} fps; {json.dumps(result['stage_ms'])}"
    is_full_rate = slowest >= _FULL_RATE * FPS
    return [Finding("speed", "ok", detail) if is_full_rate else Finding("speed", "warn", detail, "use fewer cameras")]
