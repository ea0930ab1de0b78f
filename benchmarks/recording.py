"""Measure what recording costs a node, and what a transfer costs its alerts: python -m benchmarks.recording PART"""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any, cast
from unittest.mock import patch

import av
import numpy as np

from drone_edge.alerts.engine import TrackAlert
from drone_edge.alerts.events import EventBuilder
from drone_edge.bench.sample_video import FPS, SIZE
from drone_edge.broker import Broker
from drone_edge.camera.tap import StreamTap
from drone_edge.centre.console.videos import VideoLibrary
from drone_edge.centre.triangulation import TrackKey
from drone_edge.config.settings import Settings
from drone_edge.core.frame import Timestamp
from drone_edge.delivery.publisher import Publisher
from drone_edge.delivery.remote import Server
from drone_edge.demo.mosquitto import HOST, free_port, mosquitto
from drone_edge.evidence.clip_folder import ClipFolder
from drone_edge.evidence.clip_server import ClipServer
from drone_edge.evidence.clips import ClipRecorder
from drone_edge.service.metrics import Timing
from drone_edge.service.node import run_node
from drone_edge.synthetic.sky import SkyScene

_RTSP_SERVER = Path(__file__).parents[1] / "tests/support/rtsp_server.py"
_WARM_UP_S = 6
_MEASURED_S = 15
_ALERTS = 60
_RECORDING_CALLS = [(StreamTap, "_copy"), (StreamTap, "offer"), (ClipRecorder, "add_result"), (ClipRecorder, "step")]


def write_flight(path: Path) -> None:
    """Write 1080p H.264 at 8 Mbit/s, in which a drone hovers."""
    scene = SkyScene(SIZE)
    pictures = [
        av.VideoFrame.from_ndarray(scene.render(5.5 + number / FPS)).reformat(format="yuv420p") for number in range(FPS)
    ]
    rate = "bitrate=8000:vbv-maxrate=8000:vbv-bufsize=8000:nal-hrd=cbr"
    with av.open(str(path), "w") as video:
        options = {"preset": "ultrafast", "g": str(2 * FPS), "x264-params": rate}
        stream = video.add_stream("libx264", FPS, options, width=SIZE[0], height=SIZE[1])
        for number in range(2 * (_WARM_UP_S + _MEASURED_S) * FPS):
            picture = [*pictures, *reversed(pictures)][number % (2 * FPS)]
            picture.pts = number
            video.mux(stream.encode(picture))
        video.mux(stream.encode())


@contextmanager
def rtsp_camera(video: Path) -> Iterator[str]:
    port = free_port()
    command = [sys.executable, str(_RTSP_SERVER), str(port), "viewer", "secret", "", f"plays {video}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout and server.stdout.readline()
            yield f"rtsp://viewer:secret@{HOST}:{port}/cam"
        finally:
            server.kill()


def measure_node(source: str, clips_mb: int) -> str:
    """Run a node with the starter model, and return its row of the table."""
    timings: list[Timing] = []
    recording_s: list[float] = []

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            started_s = time.thread_time()
            result = method(*arguments)
            recording_s.append(time.thread_time() - started_s)
            return result

        return call

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(mosquitto(folder, port := free_port()))
        for owner, name in _RECORDING_CALLS:
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name))))
        settings = Settings(camera=[source], broker=f"{HOST}:{port}", state_dir=folder, clips_mb=clips_mb)
        stop = threading.Event()
        with ThreadPoolExecutor() as pool:
            node = pool.submit(run_node, settings, lambda _: None, stop, on_timing=timings.append)
            time.sleep(_WARM_UP_S)
            timings.clear()
            recording_s.clear()
            started_s = time.process_time()
            time.sleep(_MEASURED_S)
            cpu_s = time.process_time() - started_s
            own_s = sum(recording_s)
            frames = sum(timing.stage == "frame" for timing in timings)
            stop.set()
            node.result()
        clip = max(folder.glob("clips/*.mkv"), default=None)
        figures = f"{frames / _MEASURED_S:.1f} | {cpu_s / _MEASURED_S:.1%} | {own_s / _MEASURED_S:.2%}"
        return f"{figures} | {own_s / (cpu_s - own_s):.1%} | {describe(clip) if clip else ''}"


def describe(clip: Path) -> str:
    with av.open(str(clip)) as video:
        times_s = [float(packet.pts * packet.time_base) for packet in video.demux() if packet.pts is not None]
        decoder = video.streams.video[0].codec_context
        rates = f"{(len(times_s) - 1) / max(times_s):.1f} fps, {clip.stat().st_size * 8e-6 / max(times_s):.1f} Mbit/s"
        return f"{decoder.width}x{decoder.height}, {rates}"


def measure_cost(folder: Path) -> None:
    write_flight(video := folder / "flight.mkv")
    print("| Camera | Recording | Detected fps | Node's CPU | Recording's CPU | It adds | Clip |")
    print("|---" * 7 + "|")
    for clips_mb in (0, 2000, 0, 2000):
        with rtsp_camera(video) as url:
            print(f"| RTSP | {'on' if clips_mb else 'off'} | {measure_node(url, clips_mb)} |", flush=True)
    raw = f"gst:filesrc location={video} ! parsebin ! avdec_h264 ! identity"
    print(f"| Raw | on | {measure_node(raw, 2000)} |")


def measure_transfer(folder: Path) -> None:
    """Time alerts from the publisher to the broker's answer, first alone and then beside a transfer."""
    (folder / "clips").mkdir()
    (folder / "clips/00000001-cam0-t.mkv").write_bytes(np.random.default_rng(0).bytes(100_000_000))
    delays_s: list[float] = []
    stop = threading.Event()
    with mosquitto(folder, port := free_port()), ThreadPoolExecutor() as pool:
        url = f"{HOST}:{port}"
        settings = Settings.model_validate(
            {"broker": url, "state_dir": folder, "remote": "view", "require_subscriber": False, "node": "pole"}
        )
        server = ClipServer(settings.remote, ClipFolder(folder / "clips", 10**9))
        publisher = Publisher(
            settings,
            Broker.parse(url),
            lambda _: None,
            lambda a, b: delays_s.append(b - a),
            cast(Server, server.answer),
        )
        library = VideoLibrary(Broker.parse(url), folder / "videos", 10**9)
        threads = [pool.submit(publisher.run), pool.submit(library.run, stop)]
        key = TrackKey("default/pole", "cam0", "t")
        for wanted in ([], [key]):
            library.want(wanted)
            time.sleep(3)
            delays_s.clear()
            started_s, before = time.monotonic(), library.videos([key])[0].fraction
            for number in range(_ALERTS):
                alert = TrackAlert("new", str(number), "cam0", "drone", 0.9, (0, 0, 9, 9), SIZE, Timestamp.now())
                publisher.send_alert(alert, EventBuilder(settings.topic, "model"))
                time.sleep(0.23)
            megabits = (library.videos([key])[0].fraction - before) * 800
            figures = {"median_ms": median(delays_s) * 1000, "worst_ms": max(delays_s) * 1000}
            print(json.dumps({"video_mbit_s": megabits / (time.monotonic() - started_s)} | figures))
        stop.set()
        publisher.stop(0)
        for thread in threads:
            thread.result()


def main() -> None:
    parts = {"cost": measure_cost, "transfer": measure_transfer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    measure = parts[parser.parse_args().part]
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder))


if __name__ == "__main__":
    main()
