"""Film a generated flight for two real nodes, and receive their alerts in the real console."""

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
from drone_edge.centre.console.server import Listening, run_console
from drone_edge.centre.messages import Alert, Message, Report
from drone_edge.config.settings import Settings
from drone_edge.contract import Health
from drone_edge.demo.flight import DURATION_S, POLES, PoleCamera
from drone_edge.demo.mosquitto import HOST, free_port, mosquitto
from drone_edge.files import default_state_dir, share_engines
from drone_edge.service.node import run_node

log = logging.getLogger(__name__)

FPS = 25
ENDING_S, REST_S = 4.0, 15.0  # of empty sky: for the alerts to end, and between flights
FIX_EVERY_S = 4.0


class _Narrator:
    """Prints what reaches the console, and notes which nodes can see."""

    def __init__(self, show: Callable[[object], None]) -> None:
        self._show, self._airspace, self._fix_s = show, Airspace(), 0.0
        self.seeing: set[str] = set()

    def hear(self, message: Message) -> None:
        if isinstance(message, Alert):
            self._show(message)
        elif isinstance(message, Report) and isinstance(message.body, Health) and message.body.status != "blind":
            self.seeing.add(message.node)
        self._airspace.hear(message)
        if time.time() - self._fix_s > FIX_EVERY_S:
            for fix in self._airspace.fixes(time.time()):
                self._fix_s = time.time()
                place = f"{fix.latitude_deg:.5f}, {fix.longitude_deg:.5f} ±{fix.major_m:.0f} m"
                self._show(f"{time.strftime('%F %T')}  FIX     {place}, {fix.height_m:.0f} m above the cameras")


def run_demo(show: Callable[[object], None], stop: threading.Event, *, repeat: bool) -> None:
    def announce(url: str) -> None:
        show(f"The console is at {url}" + " until Ctrl-C" * repeat)
        # Without a display, a browser in text mode would take over the terminal.
        if repeat and (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    with ExitStack() as stack:
        folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        stack.enter_context(mosquitto(folder, port))
        url, narrator = f"mqtt://{HOST}:{port}", _Narrator(show)
        cameras = {name: (PoleCamera(name), free_port(socket.SOCK_DGRAM)) for name in POLES}
        with ThreadPoolExecutor(len(cameras) + 1) as pool:
            console = Broker.parse(url), folder / "console", Listening(), stop
            parts = [pool.submit(run_console, *console, keep_days=1, on_ready=announce, on_message=narrator.hear)]
            try:
                for name, camera in cameras.items():
                    parts.append(pool.submit(run_node, _settings(name, *camera, url, folder), lambda _: None, stop))
                for part in parts:
                    part.add_done_callback(lambda _: stop.set())
                _film(list(cameras.values()), narrator, stop, repeat)
            finally:
                stop.set()
        for part in parts:
            part.result()


def _settings(name: str, camera: PoleCamera, port: int, broker: str, folder: Path) -> Settings:
    share_engines(default_state_dir(), folder / name)
    source = f"gst:udpsrc address={HOST} port={port} caps=image/jpeg,framerate={FPS}/1 ! jpegdec"
    cameras = {"cam0": {"source": source, "pose": camera.pose}}
    return Settings.model_validate(
        {"site": "demo", "node": name, "broker": broker, "state_dir": folder / name, "cameras": cameras}
    )


def _film(cameras: list[tuple[PoleCamera, int]], narrator: _Narrator, stop: threading.Event, repeat: bool) -> None:
    """Each frame is drawn for the moment at which it is sent, so the cameras agree however busy the computer is."""
    take_off_s = math.inf
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        while not stop.wait(-time.monotonic() % (1 / FPS)):
            flown_s = time.monotonic() - take_off_s
            if flown_s > DURATION_S + ENDING_S and not repeat:
                return
            if flown_s > DURATION_S + REST_S or (take_off_s == math.inf and len(narrator.seeing) == len(cameras)):
                log.info("three birds cross, and a drone comes down, hovers and leaves")
                take_off_s = time.monotonic()
            for camera, port in cameras:
                camera.render(max(flown_s, 0)).save(jpeg := io.BytesIO(), "JPEG", quality=90)
                sender.sendto(jpeg.getbuffer(), (HOST, port))
