"""Run a private Mosquitto broker on loopback."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from drone_edge.core.errors import DroneEdgeError

HOST = "127.0.0.1"


def free_port(kind: socket.SocketKind = socket.SOCK_STREAM) -> int:
    """Return a loopback port that is free at this moment."""
    with socket.socket(type=kind) as placeholder:
        placeholder.bind((HOST, 0))
        return placeholder.getsockname()[1]


@contextmanager
def mosquitto(folder: Path, port: int, settings: str = "") -> Iterator[subprocess.Popen[bytes]]:
    """Run Mosquitto until the block ends. `settings` are further lines for its config file."""
    program = shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
    if program is None:
        raise DroneEdgeError("the demo needs Mosquitto: sudo apt-get install mosquitto")
    config = folder / "mosquitto.conf"
    config.write_text(f"listener {port} {HOST}\nallow_anonymous true\nlog_dest none\n{settings}")
    with subprocess.Popen([program, "-c", config], start_new_session=True) as process:
        try:
            _wait_until_listening(port, process)
            yield process
        finally:
            process.kill()


def _wait_until_listening(port: int, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + 10
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((HOST, port)):
            return
        time.sleep(0.02)
    raise DroneEdgeError("Mosquitto did not start")
