"""Run a node for a while against a broker of its own, so that no alert reaches a command centre."""

import logging
import tempfile
import threading
from collections import defaultdict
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
    """The time runs from the first frame, so that building an engine does not count."""
    timings: list[Timing] = []
    watts: dict[str, list[float]] = defaultdict(list)
    free_mb = [board.available_mb()]
    with ExitStack() as stack:
        node = stack.enter_context(ThreadPoolExecutor(1))
        private = _private(settings, Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        running = node.submit(run_node, private, lambda _: None, stop, on_timing=timings.append)
        stack.callback(wait, [running])
        stack.callback(stop.set)
        while not wait([running], _POLL_S).done:
            free_mb.append(board.available_mb())
            for rail, power in board.power_w().items() if timings else ():
                watts[rail].append(power)
            if timings and timings[-1].captured_s - timings[0].captured_s > WARM_UP_S + seconds:
                stop.set()
        running.result()
    return _summarise(timings) | {
        "memory_mb": {
            "peak_resident": round(board.peak_resident_mb()),
            "taken_from_system": round(free_mb[0] - min(free_mb)),
        },
        "power_w": {rail: round(fmean(samples), 2) for rail, samples in watts.items()},
    }


def _private(settings: Settings, folder: Path, stack: ExitStack) -> Settings:
    """The same work, with an outbox of its own."""
    port = free_port()
    try:
        stack.enter_context(mosquitto(folder, port))
    except DroneEdgeError:
        log.warning("Mosquitto is not at hand, so the time to the broker is not measured")
    share_engines(settings.state_dir, folder)
    own = {"state_dir": folder, "broker": f"mqtt://{HOST}:{port}", "require_subscriber": False, "metrics": None}
    return Settings.model_validate({name: value for name, value in settings if not name.startswith("broker")} | own)


def _summarise(timings: list[Timing]) -> dict[str, Any]:
    started_s = min((timing.captured_s for timing in timings), default=0) + WARM_UP_S
    stages: dict[str, list[Timing]] = defaultdict(list)
    for timing in timings:
        if timing.captured_s >= started_s:
            stages[timing.stage].append(timing)
    frames, inferences, alerts = (stages.pop(stage, []) for stage in ("frame", "inference", "alert"))
    if len(frames) < 2:
        raise DroneEdgeError(f"too few frames came to measure: the first {WARM_UP_S:g} s are left out")

    captures_s = defaultdict(list)
    for frame in frames:
        captures_s[frame.camera].append(frame.captured_s)
    inference_s = {timing.captured_s: timing.seconds for timing in inferences}
    alerts = [alert for alert in alerts if alert.captured_s in inference_s]
    stage_ms = {stage: 1000 * sum(timing.seconds for timing in each) / len(frames) for stage, each in stages.items()}
    latencies_s = {
        "inference": list(inference_s.values()),
        "capture to decision": [frame.seconds for frame in frames],
        "capture to broker": [alert.seconds for alert in alerts],
        "capture to broker, less inference": [alert.seconds - inference_s[alert.captured_s] for alert in alerts],
    }
    return {
        "frames": len(frames),
        "fps": {name: round((len(s) - 1) / (s[-1] - s[0]), 1) for name, s in captures_s.items() if len(s) > 1},
        "capacity_fps": round(1000 / sum(stage_ms.values()), 1),
        "latency_ms": {name: _spread(seconds) for name, seconds in latencies_s.items() if seconds},
        "stage_ms": {stage: round(milliseconds, 2) for stage, milliseconds in stage_ms.items()},
    }


def _spread(seconds: list[float]) -> dict[str, float]:
    p50, p99 = (1000 * np.percentile(seconds, [50, 99])).round(1).tolist()
    return {"p50": p50, "p99": p99, "count": len(seconds)}
