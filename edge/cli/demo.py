"""The `demo` command."""

import signal
import sys
from typing import Annotated

from typer import Option

from drone_edge.cli import shared


def demo(
    repeat: Annotated[
        bool | None, Option(help="Open a browser, and fly again until Ctrl-C. [default: on a terminal]")
    ] = None,
) -> None:
    """Watch a generated flight through two nodes, a private broker and the console."""
    # A closed terminal sends SIGHUP, which would leave the broker running.
    stop = shared.event_on_signals(signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    from drone_edge.demo.runner import run_demo

    run_demo(shared.show, stop, repeat=sys.stdout.isatty() if repeat is None else repeat)
