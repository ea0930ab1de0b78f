"""Run a real node for each pole, and stream the generated flight to its camera."""

import io
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from drone_edge.config.settings import Settings
from drone_edge.demo.flight import POLES, PoleCamera
from drone_edge.demo.mosquitto import HOST, free_port
from drone_edge.files import default_state_dir, share_engines
from drone_edge.service.node import run_node

FPS = 25


def run_poles(broker: str, folder: Path, stop: threading.Event, flight_time_s: Callable[[], float]) -> None:
    """Run the nodes until `stop` is set, or until one fails. Each frame shows the flight at `flight_time_s()`."""
    cameras = {name: (PoleCamera(name), free_port(socket.SOCK_DGRAM)) for name in POLES}
    with ThreadPoolExecutor(len(cameras)) as pool:
        try:
            settings = [_node_settings(name, *camera, broker, folder) for name, camera in cameras.items()]
            nodes = [pool.submit(run_node, each, lambda _: None, stop) for each in settings]
            for node in nodes:
                node.add_done_callback(lambda _: stop.set())
            _stream_frames(list(cameras.values()), stop, flight_time_s)
        finally:
            stop.set()
    for node in nodes:
        node.result()


def _node_settings(name: str, camera: PoleCamera, port: int, broker: str, folder: Path) -> Settings:
    share_engines(default_state_dir(), folder / name)
    source = f"gst:udpsrc address={HOST} port={port} caps=image/jpeg,framerate={FPS}/1 ! queue ! jpegdec"
    cameras = {"cam0": {"source": source, "pose": camera.pose}}
    remote = {"remote": "setup", "clips_mb": 800}
    return Settings.model_validate(
        {"site": "demo", "node": name, "broker": broker, "state_dir": folder / name, "cameras": cameras, **remote}
    )


def _stream_frames(
    cameras: list[tuple[PoleCamera, int]], stop: threading.Event, flight_time_s: Callable[[], float]
) -> None:
    """Send each camera's frames to its UDP port.

    Each frame is drawn for the moment at which it is sent, so the cameras agree however busy the computer is.
    """
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        while not stop.wait(-time.monotonic() % (1 / FPS)):
            flight_s = max(flight_time_s(), 0)
            for camera, port in cameras:
                jpeg = io.BytesIO()
                camera.render(flight_s).save(jpeg, "JPEG", quality=90)
                sender.sendto(jpeg.getbuffer(), (HOST, port))
