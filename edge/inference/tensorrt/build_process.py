"""Run the builder in a child process, and keep all that it prints."""

import logging
import pickle
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from drone_edge.core.errors import DroneEdgeError
from drone_edge.inference.tensorrt import child

log = logging.getLogger(__name__)

TIMEOUT_S = 2 * 3600
PROGRESS_EVERY_S = 60
CHILD = [sys.executable, "-m", child.__name__]
_POLL_S = 0.1


class BuilderCrashError(DroneEdgeError):
    """The builder died or hung, and gave no reason."""


def run_builder(job: child.BuildJob, work: Path, log_path: Path, stop: threading.Event) -> child.BuildResult | None:
    """Build in the folder `work`, and write the builder's output to `log_path`. Return None if `stop` is set first."""
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    try:
        (work / child.JOB).write_bytes(pickle.dumps(job))
        # The child watches its stdin, and ends when this process closes it or dies.
        with (
            log_path.open("wb") as output,
            subprocess.Popen([*CHILD, work], stdin=subprocess.PIPE, stdout=output, stderr=output) as builder,
        ):
            try:
                _wait(builder, stop)
            finally:
                builder.kill()
        if stop.is_set():
            return None
        if (work / child.ERROR).exists():
            raise DroneEdgeError((work / child.ERROR).read_text())
        if builder.returncode:
            raise BuilderCrashError(f"the builder crashed with status {builder.returncode}")
        return child.BuildResult(**pickle.loads((work / child.RESULT).read_bytes()))
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _wait(builder: subprocess.Popen[bytes], stop: threading.Event) -> None:
    started_s = logged_s = time.monotonic()
    while builder.poll() is None and not stop.is_set():
        with suppress(subprocess.TimeoutExpired):
            builder.wait(_POLL_S)
        now = time.monotonic()
        if now - started_s > TIMEOUT_S:
            raise BuilderCrashError("the builder hung")
        if now - logged_s > PROGRESS_EVERY_S:
            logged_s = now
            log.info("still building, after %.0f minutes", (now - started_s) / 60)
