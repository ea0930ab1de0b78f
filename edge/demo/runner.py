"""Stream a generated flight to two real nodes, and receive their alerts in the real console."""

import io
import logging
import math
import os
import socket
import tempfile
import threading
import time
import webbrowser
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from drone_edge.broker import Broker
from drone_edge.centre.airspace import Airspace
from drone_edge.centre.console.server import ServerOptions, run_console
from drone_edge.centre.messages import Alert, Message, Report
from drone_edge.config.settings import Settings
from drone_edge.contract import Health
from drone_edge.demo.flight import DURATION_S, POLES, PoleCamera
from drone_edge.demo.mosquitto import HOST, free_port, mosquitto
from drone_edge.files import default_state_dir, share_engines
from drone_edge.service.node import run_node

log = logging.getLogger(__name__)

FPS = 25
ENDING_S = 4.0  # of empty sky after a single flight, for the alerts to end
PAUSE_S = 15.0  # of empty sky between flights
FIX_INTERVAL_S = 4.0


class _MessagePrinter:
    """Prints the alerts and fixes that reach the console, and records which nodes can see."""

    def __init__(self, show: Callable[[object], None]) -> None:
        self._show = show
        self._airspace = Airspace()
        self._fix_printed_s = 0.0
        self.ready_nodes: set[str] = set()

    def handle(self, message: Message) -> None:
        if isinstance(message, Alert):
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

    def announce(url: str) -> None:
        show(f"The console is at {url}" + " until Ctrl-C" * repeat)
        # Without a display, a browser in text mode would take over the terminal.
        if repeat and (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        port = free_port()
        stack.enter_context(mosquitto(folder, port))
        url = f"mqtt://{HOST}:{port}"
        printer = _MessagePrinter(show)
        cameras = {name: (PoleCamera(name), free_port(socket.SOCK_DGRAM)) for name in POLES}
        with ThreadPoolExecutor(len(cameras) + 1) as pool:
            console = Broker.parse(url), folder / "console", ServerOptions(), stop
            futures = [pool.submit(run_console, *console, keep_days=1, on_ready=announce, on_message=printer.handle)]
            try:
                for name, (camera, udp_port) in cameras.items():
                    settings = _node_settings(name, camera, udp_port, url, folder)
                    futures.append(pool.submit(run_node, settings, lambda _: None, stop))
                for future in futures:
                    future.add_done_callback(lambda _: stop.set())
                _stream_frames(list(cameras.values()), printer, stop, repeat)
            finally:
                stop.set()
        for future in futures:
            future.result()


def _node_settings(name: str, camera: PoleCamera, port: int, broker: str, folder: Path) -> Settings:
    share_engines(default_state_dir(), folder / name)
    source = f"gst:udpsrc address={HOST} port={port} caps=image/jpeg,framerate={FPS}/1 ! queue ! jpegdec"
    cameras = {"cam0": {"source": source, "pose": camera.pose}}
    video = {"remote": "view", "clips_mb": 800}
    return Settings.model_validate(
        {"site": "demo", "node": name, "broker": broker, "state_dir": folder / name, "cameras": cameras, **video}
    )


def _stream_frames(
    cameras: list[tuple[PoleCamera, int]], printer: _MessagePrinter, stop: threading.Event, repeat: bool
) -> None:
    """Send each camera's frames to its UDP port. The first flight starts when every node can see.

    Each frame is drawn for the moment at which it is sent, so the cameras agree however busy the computer is.
    """
    take_off_s = math.inf
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        while not stop.wait(-time.monotonic() % (1 / FPS)):
            flight_s = time.monotonic() - take_off_s
            if flight_s > DURATION_S + ENDING_S and not repeat:
                return
            is_first_flight_due = take_off_s == math.inf and len(printer.ready_nodes) == len(cameras)
            if is_first_flight_due or flight_s > DURATION_S + PAUSE_S:
                log.info("three birds cross, and a drone comes down, hovers and leaves")
                take_off_s = time.monotonic()
            for camera, port in cameras:
                jpeg = io.BytesIO()
                camera.render(max(flight_s, 0)).save(jpeg, "JPEG", quality=90)
                sender.sendto(jpeg.getbuffer(), (HOST, port))
