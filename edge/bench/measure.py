"""Run a node for a while against a broker of its own, so that no alert reaches a command centre."""

import logging
import math
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from drone_edge.bench import board
from drone_edge.config.settings import Settings
from drone_edge.core.errors import DroneEdgeError
from drone_edge.demo.mosquitto import HOST, free_port, mosquitto
from drone_edge.files import share_engines
from drone_edge.service.metrics import Timing
from drone_edge.service.node import run_node

log = logging.getLogger(__name__)

WARM_UP_S = 1.0
_POLL_S = 0.2


def measure_node(settings: Settings, seconds: float, stop: threading.Event) -> dict[str, Any]:
    """Run a node, and return its speed, latency, memory and power.

    `seconds` starts after the first frame and a warm-up, so that building an engine does not count.
    """
    timings: list[Timing] = []
    watts: dict[str, list[float]] = defaultdict(list)
    free_mb = [board.available_mb()]
    with ExitStack() as stack:
        executor = stack.enter_context(ThreadPoolExecutor(1))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        isolated = _isolated_settings(settings, folder, stack)
        running = executor.submit(
            run_node, isolated, lambda _: None, stop, on_timing=timings.append, builds_in_background=False
        )
        stack.callback(wait, [running])
        stack.callback(stop.set)
        while not wait([running], _POLL_S).done:
            free_mb.append(board.available_mb())
            if (started_s := _started_s(timings)) == math.inf:
                continue
            for rail, power in board.power_w().items():
                watts[rail].append(power)
            if timings[-1].captured_s > started_s + seconds:
                stop.set()
        running.result()
    return _summarise(timings, settings.named_cameras) | {
        "memory_mb": {
            "peak_resident": round(board.peak_resident_mb()),
            "taken_from_system": round(free_mb[0] - min(free_mb)),
        },
        "power_w": {rail: round(fmean(samples), 2) for rail, samples in watts.items()},
    }


def _isolated_settings(settings: Settings, folder: Path, stack: ExitStack) -> Settings:
    """Start a private broker, and return settings that use it and a state folder of their own."""
    port = free_port()
    try:
        stack.enter_context(mosquitto(folder, port))
    except DroneEdgeError:
        log.warning("Mosquitto is not at hand, so the time to the broker is not measured")
    share_engines(settings.state_dir, folder)
    overrides = {"state_dir": folder, "broker": f"mqtt://{HOST}:{port}", "require_subscriber": False, "metrics": None}
    kept = {name: value for name, value in settings if not name.startswith("broker")}
    return Settings.model_validate(kept | overrides)


def _started_s(timings: list[Timing]) -> float:
    """Return when the warm-up ends. It begins once the first frame is done, which may be minutes after its capture."""
    done_s = (timing.captured_s + timing.seconds for timing in timings if timing.stage == "frame")
    return next(done_s, math.inf) + WARM_UP_S


def _summarise(timings: list[Timing], cameras: Iterable[str]) -> dict[str, Any]:
    started_s = _started_s(timings)
    stages: dict[str, list[Timing]] = defaultdict(list)
    for timing in timings:
        if timing.captured_s >= started_s:
            stages[timing.stage].append(timing)
    frames = stages.pop("frame", [])
    inferences = stages.pop("inference", [])
    alerts = stages.pop("alert", [])
    if len(frames) < 2:
        raise DroneEdgeError(f"too few frames came to measure: the first {WARM_UP_S:g} s are left out")

    captures_s = defaultdict(list)
    for frame in frames:
        captures_s[frame.camera].append(frame.captured_s)
    inference_s = {timing.captured_s: timing.seconds for timing in inferences}
    verifier_s = {timing.captured_s: timing.seconds for timing in stages["verifier"]}
    alerts = [alert for alert in alerts if alert.captured_s in inference_s]
    stage_ms = {stage: 1000 * sum(timing.seconds for timing in each) / len(frames) for stage, each in stages.items()}
    latencies_s = {
        "inference": list(inference_s.values()),
        "capture to decision": [frame.seconds for frame in frames],
        "capture to broker": [alert.seconds for alert in alerts],
        "capture to broker, less inference": [alert.seconds - inference_s[alert.captured_s] for alert in alerts],
        "capture to broker, less inference and verifier": [
            alert.seconds - inference_s[alert.captured_s] - verifier_s[alert.captured_s] for alert in alerts
        ],
    }
    return {
        "frames": len(frames),
        "fps": {name: _fps(captures_s[name]) for name in cameras},
        "capacity_fps": round(1000 / sum(stage_ms.values()), 1),
        "latency_ms": {name: _percentiles_ms(seconds) for name, seconds in latencies_s.items() if seconds},
        "stage_ms": {stage: round(milliseconds, 2) for stage, milliseconds in stage_ms.items()},
    }


def _fps(times_s: list[float]) -> float:
    return round((len(times_s) - 1) / (times_s[-1] - times_s[0]), 1) if len(times_s) > 1 else 0.0


def _percentiles_ms(seconds: list[float]) -> dict[str, float]:
    p50, p99 = (1000 * np.percentile(seconds, [50, 99])).round(1).tolist()
    return {"p50": p50, "p99": p99, "count": len(seconds)}
