"""Check TensorRT, the kernels and the engine. Each runs in a subprocess, since a broken driver can crash it."""

import multiprocessing
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from drone_edge.core.errors import DroneEdgeError
from drone_edge.fleet.doctor.finding import Finding
from drone_edge.inference.tensorrt import build_process, selftest
from drone_edge.inference.tensorrt.system import describe_platform, expects_gpu, missing_packages
from drone_edge.model.file import Model

STEP_LIMIT_S = 1800  # enough to build the starter model's engines on the way
_EXIT_S = 5
_FIX_REINSTALL = "run the bundle's install.sh, which adds python3-libnvinfer and pycuda"
_FIX_REPORT = 'report it with the archive from `drone-edge doctor --support`; until then, device = "cpu" keeps watch'


def check_gpu(is_jetson: bool, models: list[Model], state_dir: Path, *, is_required: bool = False) -> Iterator[Finding]:
    """Check that TensorRT finds a GPU, and that the kernels and each model's engine agree with their references."""
    if missing := missing_packages():
        detail = f"not installed: {', '.join(missing)}"
        if is_jetson:
            yield Finding("tensorrt", "fail", detail, _FIX_REINSTALL)
        elif is_required or expects_gpu():
            yield Finding("tensorrt", "fail", detail, f"pip install {' '.join(missing)}")
        else:
            yield Finding("tensorrt", "skip", detail)
        return
    try:
        found = run_in_subprocess(describe_platform)
    except DroneEdgeError as error:
        yield Finding("tensorrt", "fail", str(error), f"put the groups right and reboot; then {_FIX_REINSTALL}")
        return
    yield Finding("tensorrt", "ok", f"TensorRT {found['TensorRT']} on {found['GPU']}")
    yield from _run_selftest("kernel", selftest.check_kernels)
    for model in models:
        yield from _run_selftest("engine", selftest.check_engine, model, state_dir)


def _run_selftest(
    check: str, test: Callable[..., list[tuple[str, str | None]]], *arguments: object
) -> Iterator[Finding]:
    """Yield a finding for each result of a self-test. A result is a name, and a problem or None."""
    try:
        results = run_in_subprocess(test, *arguments, builds=check == "engine")
    except DroneEdgeError as error:
        results = [("the test itself", str(error))]
    for name, problem in results:
        yield Finding(check, "fail", f"{name}: {problem}", _FIX_REPORT) if problem else Finding(check, "ok", name)


def run_in_subprocess(function: Callable[..., Any], *arguments: object, builds: bool = False) -> Any:
    """Return what the function returns in a new process, or raise what it raises. End the process if it hangs.

    A function that `builds` the engines of the user's model also gets the builder's time limit.
    """
    limit_s = STEP_LIMIT_S + (build_process.TIMEOUT_S if builds else 0)
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_send_outcome, args=(sender, function, *arguments))
    child.start()
    sender.close()
    try:
        if not receiver.poll(limit_s):
            raise DroneEdgeError(f"it has hung, and was ended after {limit_s} s")
        result, error = receiver.recv()
        child.join(_EXIT_S)
    except EOFError:
        raise DroneEdgeError("the process crashed") from None
    finally:
        receiver.close()
        child.kill()
        child.join(_EXIT_S)  # a process that is stuck in a driver may outlast the signal
    if error:
        raise error
    return result


def _send_outcome(sender: Connection, function: Callable[..., Any], *arguments: object) -> None:
    try:
        sender.send((function(*arguments), None))
    except (Exception, KeyboardInterrupt) as error:
        sender.send((None, error))
