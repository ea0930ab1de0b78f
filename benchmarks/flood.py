"""Time a node's detection while its topic `requests` is flooded: python -m benchmarks.flood VIDEO"""

import argparse
import json
import logging
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from drone_edge.config.settings import Settings
from drone_edge.demo.mosquitto import HOST, free_port, mosquitto
from drone_edge.service.metrics import Timing
from drone_edge.service.node import run_node

_REQUEST = {"type": "receipt", "session": "s", "consumer": "flood", "request": {"snapshots": ["t"] * 64}}
# Each has a message, and the seconds between two of them. The slow ones stay just under the node's limit.
FLOODS = {
    "Junk, 5,000 a second": ("junk", 0.0002),
    "Junk of 30 kB, 90 a second": (json.dumps(list(range(5000))), 0.011),
    "Requests, 5,000 a second": (json.dumps(_REQUEST), 0.0002),
    "Requests, 90 a second": (json.dumps(_REQUEST), 0.011),
}


def measure(video: Path, flood: tuple[str, float] | None, subtopic: str = "requests") -> tuple[int, float, float]:
    """Return the frames of one run, their median latency in ms, and the process's CPU time for each in ms."""
    timings: list[Timing] = []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        port = free_port()
        stack.enter_context(mosquitto(folder, port))
        settings = Settings(camera=[str(video)], broker=f"{HOST}:{port}", state_dir=folder, require_subscriber=False)
        if flood:
            message, delay_s = flood
            command = [
                "mosquitto_pub",
                "-h",
                HOST,
                "-p",
                str(port),
                "-t",
                f"{settings.topic}/{subtopic}",
                "-m",
                message,
            ]
            flooder = stack.enter_context(
                subprocess.Popen([*command, "--repeat", "10000000", "--repeat-delay", str(delay_s)])
            )
            stack.callback(flooder.kill)
        started_s = time.process_time()
        run_node(settings, lambda _: None, threading.Event(), on_timing=timings.append)
        cpu_s = time.process_time() - started_s
    frames_s = [timing.seconds for timing in timings if timing.stage == "frame"]
    return len(frames_s), 1000 * median(frames_s), 1000 * cpu_s / len(frames_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    video = parser.parse_args().video
    logging.disable()
    measure(video, None)  # to warm up
    print("| Flood | Topic | Frames | Latency, ms | CPU for a frame, ms |\n|---|---|---|---|---|")
    for name, flood in FLOODS.items():
        for subtopic in ("elsewhere", "requests"):  # the first shows what the broker and the sender alone cost
            print("| {} | {} | {} | {:.1f} | {:.1f} |".format(name, subtopic, *measure(video, flood, subtopic)))


if __name__ == "__main__":
    main()
