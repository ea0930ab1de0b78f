"""Measure the memory that each added camera costs `run` on the CPU: python -m benchmarks.memory VIDEO..."""

import argparse
import os
import subprocess
import sys
import tempfile
from getpass import getuser
from itertools import cycle, islice
from pathlib import Path

from drone_edge.demo.mosquitto import HOST, free_port, mosquitto

PROGRAM = Path(sys.executable).with_name("drone-edge")


def peak_mb(videos: list[Path]) -> float:
    """Play each video to its end as a camera of one node, and return the node's peak resident size."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder, mosquitto(Path(folder), port, f"user {getuser()}\n"):
        options = ["--device=cpu", f"--broker=mqtt://{HOST}:{port}", f"--state-dir={folder}/state"]
        cameras = [f"--camera={video}" for video in videos]
        log = Path(folder, "log")
        with log.open("w") as output:
            node = subprocess.Popen([PROGRAM, "run", *options, *cameras], stdout=output, stderr=output)
        _, status, usage = os.wait4(node.pid, 0)
        node.returncode = os.waitstatus_to_exitcode(status)
        if node.returncode:
            sys.exit(f"run ended with status {node.returncode}:\n{log.read_text()}")
    return usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--cameras", type=int, default=8, choices=range(2, 65), metavar="N")
    args = parser.parse_args()
    one, many = (peak_mb(list(islice(cycle(args.videos), count))) for count in (1, args.cameras))
    print(f"| 1 camera, MB | {args.cameras} cameras, MB | Each added camera, MB |\n|---|---|---|")
    print(f"| {one:.0f} | {many:.0f} | {(many - one) / (args.cameras - 1):.0f} |")


if __name__ == "__main__":
    main()
