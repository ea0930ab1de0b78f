"""Build, check and time one engine. This runs in a process of its own, so that a crash or a leak ends with it.

Its argument is a work folder that holds the pickled `BuildJob`. It adds the pickled `BuildResult`, or an error's text.
"""

import logging
import os
import pickle
import signal
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from drone_edge.inference.tensorrt.cache import BuiltEngine
from drone_edge.inference.tensorrt.gpu import Gpu
from drone_edge.inference.tensorrt.network import Network
from drone_edge.inference.tensorrt.variant import Variant
from drone_edge.inference.tensorrt.worker import EngineWorker

log = logging.getLogger("drone_edge")

JOB = "job"
RESULT = "result"
ERROR = "error"
_TIMING_ROUNDS = 7
_RUNS_PER_ROUND = 10
_NICENESS = 10  # the CPU may be detecting meanwhile


@dataclass(frozen=True)
class BuildJob:
    """What to build, and the engine that it must beat."""

    network: Network
    variant: Variant
    timing_cache: Path
    rival: BuiltEngine | None


@dataclass(frozen=True)
class BuildResult:
    """A checked plan, with its time for one inference and the rival's. A rival that does not load takes for ever."""

    plan: bytes
    inference_s: float
    rival_s: float


def build(job: BuildJob) -> BuildResult:
    """Build a plan, and return it if its engine agrees with ONNX Runtime."""
    from drone_edge.inference.tensorrt.builder import build_plan

    with Gpu():
        plan = build_plan(job.network.graph(job.variant), job.variant, job.timing_cache)
    engine = EngineWorker(job.network, plan, job.variant)
    job.network.check(engine)
    engines = [engine, *_load_rival(job)]
    # By turns, because the GPU's clock and its other work change from minute to minute.
    rounds = [[each.time_s(_RUNS_PER_ROUND) for each in engines] for _ in range(_TIMING_ROUNDS)]
    inference_s, *rival_s = map(min, zip(*rounds, strict=True))
    return BuildResult(plan, inference_s, min(rival_s, default=float("inf")))


def _load_rival(job: BuildJob) -> list[EngineWorker]:
    if job.rival is None:
        return []
    try:
        rival = EngineWorker(job.network, job.rival.plan, job.rival.variant)
        job.network.check(rival)  # so that both are timed on the same input
    except Exception:  # the new engine has been proved, so it may replace one that fails
        log.exception("the cached engine fails")
        return []
    return [rival]


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(work: Path) -> None:
    # Ctrl-C and systemd signal this process too. If that ended it, its parent would record a failed build.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.DEBUG)
    os.nice(_NICENESS)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        result = build(pickle.loads((work / JOB).read_bytes()))
    except Exception as error:
        log.exception("the build failed")
        (work / ERROR).write_text(str(error) or repr(error))
    else:
        (work / RESULT).write_bytes(pickle.dumps(vars(result)))
    os._exit(0)  # libraries that crash as they unload must not spoil a good engine


if __name__ == "__main__":
    main(Path(sys.argv[1]))
