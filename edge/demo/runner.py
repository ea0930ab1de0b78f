"""Stream a generated flight to two real nodes, and receive their alerts in the real console."""

import logging
import math
import os
import tempfile
import threading
import time
import webbrowser
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from drone_edge.broker import Broker
from drone_edge.centre.airspace import Airspace
from drone_edge.centre.association import MAX_GAP_S
from drone_edge.centre.console.server import ServerOptions, SiteOptions, run_console
from drone_edge.centre.messages import Alert, Message, Report
from drone_edge.contract import Health
from drone_edge.core.errors import DroneEdgeError
from drone_edge.demo.flight import DURATION_S, POLES, site_areas
from drone_edge.demo.mosquitto import HOST, free_port, mosquitto
from drone_edge.demo.poles import run_poles

log = logging.getLogger(__name__)

ENDING_S = 4.0  # of empty sky after a single flight, for the alerts to end
PAUSE_S = MAX_GAP_S + 5  # of empty sky between flights, so that each is an incident of its own
FIX_INTERVAL_S = 4.0


class _MessagePrinter:
    """Prints the alerts and fixes that reach the console, and records which nodes can see."""

    def __init__(self, show: Callable[[object], None]) -> None:
        self._show = show
        self._airspace = Airspace()
        self._fix_printed_s = 0.0
        self.ready_nodes: set[str] = set()
        self.has_alert = False

    def handle(self, message: Message) -> None:
        if isinstance(message, Alert):
            self.has_alert = True
            self._show(message)
        elif isinstance(message, Report) and isinstance(message.body, Health) and message.body.status != "blind":
            self.ready_nodes.add(message.node)
        self._airspace.update(message)
        if time.time() - self._fix_printed_s > FIX_INTERVAL_S:
            for fix in self._airspace.fixes(time.time()):
                self._fix_printed_s = time.time()
                position = f"{fix.latitude_deg:.5f}, {fix.longitude_deg:.5f} ±{fix.major_m:.0f} m"
                self._show(f"{time.strftime('%F %T')}  FIX     {position}, {fix.height_m:.0f} m above the cameras")


def run_demo(show: Callable[[object], None], stop: threading.Event, *, repeat: bool) -> None:
    """Run the demo for one flight or, with `repeat`, until `stop` is set. `show` prints a line."""
    printer = _MessagePrinter(show)
    take_off_s = math.inf

    def announce(url: str) -> None:
        show(f"The console is at {url}" + " until Ctrl-C" * repeat)
        # Without a display, a browser in text mode would take over the terminal.
        if repeat and (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    def flight_time_s() -> float:
        """The first flight starts when every node can see."""
        nonlocal take_off_s
        flight_s = time.monotonic() - take_off_s
        if flight_s > DURATION_S + ENDING_S and not repeat:
            if not printer.has_alert:
                raise DroneEdgeError("the flight is over, and no alert has reached the console; is this computer busy?")
            stop.set()
        elif flight_s > DURATION_S + PAUSE_S or (take_off_s == math.inf and len(printer.ready_nodes) == len(POLES)):
            log.info("three birds cross, and a drone comes down, hovers and leaves")
            take_off_s = time.monotonic()
        return flight_s

    port = free_port()
    url = f"mqtt://{HOST}:{port}"
    with tempfile.TemporaryDirectory() as name, mosquitto(folder := Path(name), port), ThreadPoolExecutor(1) as pool:
        arguments = Broker.parse(url), folder / "console", ServerOptions(), SiteOptions(areas=site_areas()), stop
        console = pool.submit(run_console, *arguments, on_ready=announce, on_message=printer.handle)
        console.add_done_callback(lambda _: stop.set())
        try:
            run_poles(url, folder, stop, flight_time_s)
        finally:
            stop.set()
        console.result()
