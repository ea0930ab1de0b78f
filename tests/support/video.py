"""Clips for tests, and a node that serves them without a camera."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
from PIL import Image

from drone_edge.camera.packets import Packet, VideoFormat, jpeg_caps
from drone_edge.config.settings import Settings
from drone_edge.core.detections import Detections
from drone_edge.core.frame import Frame, Timestamp
from drone_edge.delivery.publisher import Publisher
from drone_edge.evidence.clip_folder import ClipFolder
from drone_edge.evidence.clip_server import ClipServer
from drone_edge.evidence.clips import ClipRecorder
from tests.support.alerts import alert
from tests.support.delivery import NAMES

FPS = 10
UNIX_S = 1.8e9


def jpeg_packet(time_s, size=(64, 48), padding=0):
    """Its grey level is four times its second. Decoders ignore the padding."""
    Image.new("L", size, round(time_s * 4) % 256).convert("RGB").save(jpeg := io.BytesIO(), "JPEG")
    return Packet(jpeg.getvalue() + bytes(padding), time_s, True, VideoFormat(jpeg_caps(size), size, True, 0.0))


def result_at(time_s, flights):
    """Each flight has the seconds of its first sighting, its alert and its end. Its box's x1 is the time."""
    seen = [name for name, (first_s, _, end_s) in flights.items() if first_s <= time_s < end_s]
    rows = np.array([[time_s, 8, time_s + 4, 12, 1, 0]] * len(seen), np.float32).reshape(-1, 6)
    return SimpleNamespace(
        frame=Frame(None, 0, Timestamp(time_s, UNIX_S + time_s), time_s),
        raw_detections=Detections(rows, track_ids=tuple(seen)),
        alerts=[],
        open_alerts=[alert("update", name) for name in seen if time_s >= flights[name][1]],
    )


def record(folder, seconds, flights, packet=jpeg_packet, stop=True):
    """Run a recorder as fast as it goes, and return it."""
    recorder = ClipRecorder("cam0", folder)
    for number in range(seconds * FPS):
        recorder.add_packet(packet(number / FPS))
        recorder.add_result(result_at(number / FPS, flights))
        recorder.step()
    if stop:
        recorder.stop()
        recorder.step()
    return recorder


@contextmanager
def serving(url, state_dir, on_request=lambda _: None, **options):
    """Yields the publisher of a node whose clips are in `state_dir`."""
    settings = Settings(broker=url, state_dir=state_dir, **NAMES | {"remote": "view"} | options)
    server = ClipServer(settings.remote, ClipFolder(state_dir / "clips", settings.clips_mb * 10**6))

    def serve(request, max_bytes):
        on_request(request)
        return server.answer(request, max_bytes)

    publisher = Publisher(settings, settings.secured_broker(), lambda _: None, serve=serve)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(publisher.run)
        try:
            yield publisher
        finally:
            publisher.stop(0)
            running.result()


@contextmanager
def running(library):
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(library.run, stop)
        try:
            yield library
        finally:
            stop.set()
            outcome.result()
