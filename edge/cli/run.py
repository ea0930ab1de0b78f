"""The `run` command."""

import os
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from drone_edge.cli import shared
from drone_edge.cli.settings import ALL, GivenSettings, takes_settings

_SWITCH_S = 0.001  # Python's 5 ms would be added to an alert each time that its thread waits for a busy one


@takes_settings(*ALL)
def run(given: GivenSettings) -> None:
    """Watch cameras and publish drone alerts. SIGHUP reloads the models, masks, zones and poses."""
    stop = shared.stop_on_signals()
    reload_requested = shared.event_on_signals(signal.SIGHUP)
    from drone_edge.service.model_manager import Reload
    from drone_edge.service.node import run_node
    from drone_edge.service.systemd import log_with_priorities

    log_with_priorities()
    sys.setswitchinterval(_SWITCH_S)
    with _printer() as print_later:
        run_node(given.load(), print_later, stop, reload=Reload(reload_requested, given.load))


@contextmanager
def _printer() -> Iterator[Callable[[object], None]]:
    """Yield a function that prints a line without waiting. Lines are dropped while stdout is stalled or closed."""
    lines: queue.Queue[object] = queue.Queue(1000)

    def put(line: object) -> None:
        with suppress(queue.Full):
            lines.put_nowait(line)

    def drain() -> None:
        while (line := lines.get()) is not None:
            with suppress(OSError):  # unbuffered, as a buffer's lock would hang the exit
                os.write(sys.stdout.fileno(), f"{line}\n".encode())

    printer = threading.Thread(target=drain, daemon=True)
    printer.start()
    try:
        yield put
    finally:
        put(None)
        printer.join(0.3)
