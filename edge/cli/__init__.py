"""The `drone-edge` command. Commands import what they need late, so that `--help` is instant."""

import atexit
import logging
import os
import sys

import typer

from drone_edge.cli import (
    accept_view,
    add_user,
    augment,
    bench,
    bridge,
    build,
    bundle,
    calibrate,
    console,
    demo,
    detect,
    doctor,
    evaluate,
    export,
    finetune,
    harvest,
    run,
    selftest,
    test_alert,
    watch,
    zones,
)
from drone_edge.core.errors import DroneEdgeError

_NODE_COMMANDS = {"run", "bench", "demo"}
# The extra that each command needs.
_EXTRAS = {
    "export": "export",
    "finetune": "starter",
    "console": "centre",
    "add-user": "centre",
    "bridge": "centre",
    "demo": "centre",
}

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in (
    run.run,
    detect.detect,
    zones.zones,
    accept_view.accept_view,
    export.export,
    calibrate.calibrate,
    build.build,
    evaluate.evaluate,
    augment.augment,
    harvest.harvest,
    finetune.finetune,
    bench.bench,
    doctor.doctor,
    selftest.selftest,
    bundle.bundle,
    test_alert.test_alert,
    watch.watch,
    console.console,
    add_user.add_user,
    bridge.bridge,
    demo.demo,
):
    app.command("eval" if _command is evaluate.evaluate else None)(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("drone-edge"))
        raise typer.Exit


@app.callback()
def _global_options(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Show the version."),
) -> None:
    """Detect small drones on camera and report them over MQTT."""


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("drone_edge").setLevel(logging.INFO)
    # NVIDIA's camera and decoder libraries print to descriptor 1, which would land among our results.
    sys.stdout = os.fdopen(os.dup(1), "w", errors="backslashreplace")
    os.dup2(2, 1)
    status = 1
    try:
        status = _run(sys.argv[1:] or ["--help"])
    finally:
        if _NODE_COMMANDS.intersection(sys.argv[1:2]):
            # Skip the unloading of libraries, which is slow, and hangs if a thread is stuck inside one.
            # `atexit` lets any traceback be printed first.
            atexit.register(os._exit, status)
    sys.exit(status)


def _run(arguments: list[str]) -> int:
    """Run a command, print any error as one line, and return the exit status."""
    try:
        return app(arguments, standalone_mode=False) or 0
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(arguments[0], "calibration")
        print(f"error: {error.name} is missing; install the extra: pip install '.[{extra}]'", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # stdout may be what failed, and a normal exit would write to it again
    except typer.TyperException as error:
        print(f"error: {error.format_message()}", file=sys.stderr)
        return 2
    except DroneEdgeError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
