"""The `demo` command."""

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
    stop = shared.stop_on_signals()
    from drone_edge.demo.runner import run_demo

    run_demo(shared.show, stop, repeat=sys.stdout.isatty() if repeat is None else repeat)
