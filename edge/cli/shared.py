"""Options and helpers that several commands share."""

import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Option

from drone_edge.core.errors import InputError
from drone_edge.core.options import MAX_SIDE_PX

AsCameraOption = Annotated[
    str | None, Option(metavar="NAME", help="The camera in --config whose table applies, if it has several.")
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON, one object a line.")]
ModelOption = Annotated[Path | None, Option(help="A model file, or a YOLO's ONNX file. [default: the starter model]")]
OutputOption = Annotated[Path, Option("--output", "-o", help="The model file to write.")]
SiteFilterOption = Annotated[str | None, Option(help="Only this site's alerts.")]


def parse_size(text: str) -> tuple[int, int]:
    """Read the value of `--size`, such as 1920x1080."""
    sides = re.fullmatch(r"([1-9][0-9]{0,5}) *[xX] *([1-9][0-9]{0,5})", text.strip())
    if not sides or max(map(int, sides.groups())) > MAX_SIDE_PX:
        raise InputError(f"--size is a width and a height of up to {MAX_SIDE_PX}, such as 1920x1080, not {text}")
    return int(sides[1]), int(sides[2])


def check_output(output: Path, *sources: Path) -> None:
    """Refuse an output path that cannot be written or is the input. Call it before the long work."""
    if not output.parent.is_dir() or output.is_dir() or output.resolve() in map(Path.resolve, sources):
        raise InputError(f"cannot write {output}: name a file, other than the input, in a folder that exists")


def event_on_signals(*signals: signal.Signals) -> threading.Event:
    """Return an event that any of these signals sets."""
    event = threading.Event()
    for number in signals:
        # From a thread, because the handler may interrupt this one while it holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=event.set).start())
    return event


def stop_on_signals() -> threading.Event:
    """Return an event that Ctrl-C or SIGTERM sets."""
    return event_on_signals(signal.SIGINT, signal.SIGTERM)


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Let SIGTERM end the block as an exception does, so that its unfinished files are removed."""
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def show(line: object) -> None:
    """Print one line of results."""
    print(line, flush=True)


def show_table(title: str, columns: list[str], rows: list[list[str]]) -> None:
    """Print a table of results."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False).print(title, table, "")
