"""Measure what stills cost a running node: `python -m benchmarks.stills [MODEL]`."""

import queue
import statistics
import sys
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from drone_edge.broker import Broker
from drone_edge.config.settings import Settings
from drone_edge.demo.mosquitto import HOST, free_port, mosquitto
from drone_edge.service.metrics import Timing
from drone_edge.service.node import run_node
from drone_edge.setup_contract import CAMERA_ANSWER, Region, StillRequest

SOURCE = "gst:videotestsrc is-live=true ! video/x-raw,format=NV12,width=1920,height=1080,framerate=10/1"
ROUNDS = 3  # the cases take turns, so that other load falls on all alike
ROUND_S = 4.0
# The seconds between two requests, and the region.
CASES: dict[str, tuple[float, Region | None] | None] = {
    "Nobody looks": None,
    "The whole frame, each second": (1.0, None),
    "640x360 of it, each second": (1.0, (640, 360, 640, 360)),
    "The whole frame, without a pause": (0.0, None),
}


def main(model: str | None = None) -> None:
    timings: list[Timing] = []
    answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    latencies_s: dict[str, list[float]] = {name: [] for name in CASES}
    stills = dict.fromkeys(CASES, 0)
    cpu_s = dict.fromkeys(CASES, 0.0)
    stop = threading.Event()
    port = free_port()
    with tempfile.TemporaryDirectory() as folder, mosquitto(Path(folder), port), ThreadPoolExecutor() as pool:
        settings = Settings.model_validate(
            {
                "camera": SOURCE,
                "model": model,
                "broker": f"{HOST}:{port}",
                "state_dir": folder,
                "remote": "view",
                "clips_mb": 0,
            }
        )
        client = Broker.parse(settings.broker).client(reconnect=False)
        client.on_message = lambda _client, _data, message: answers.put(bytes(message.payload))
        client.loop_start()
        node = pool.submit(run_node, settings, lambda _: None, stop, on_timing=timings.append)
        try:
            while len(timings) < 100 and not node.done():
                time.sleep(0.1)
            client.subscribe(f"{settings.topic}/answers/#")
            (thread,) = (each for each in threading.enumerate() if each.name == "remote")
            clock = time.pthread_getcpuclockid(thread.ident or 0)
            for name, case in list(CASES.items()) * ROUNDS:
                timings.clear()
                cpu_s[name] -= time.clock_gettime(clock)
                end_s = time.monotonic() + ROUND_S
                while (now_s := time.monotonic()) < end_s:
                    if case:
                        asked = StillRequest(session="s", request_id=uuid.uuid4().hex, camera="cam0", region=case[1])
                        client.publish(f"{settings.topic}/requests", asked.model_dump_json())
                        stills[name] += CAMERA_ANSWER.validate_json(answers.get(timeout=10)).type == "still"
                    time.sleep(max(now_s + (case[0] if case else ROUND_S) - time.monotonic(), 0))
                cpu_s[name] += time.clock_gettime(clock)
                latencies_s[name] += [timing.seconds for timing in timings if timing.stage == "frame"]
        finally:
            stop.set()
    print("| | Stills a second | Share of a core | Frame latency, median | 95th percentile |")
    for name, seconds in latencies_s.items():
        median_ms = 1000 * statistics.median(seconds)
        high_ms = 1000 * statistics.quantiles(seconds, n=20)[-1]
        rate, share = (total[name] / (ROUNDS * ROUND_S) for total in (stills, cpu_s))
        print(f"| {name} | {rate:.1f} | {share:.1%} | {median_ms:.0f} ms | {high_ms:.0f} ms |")


if __name__ == "__main__":
    main(*sys.argv[1:])
