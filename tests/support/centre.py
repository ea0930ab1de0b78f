"""Messages as nodes send them, and a console to send them to."""

import json
import math
import queue
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from drone_edge.broker import Broker
from drone_edge.centre import geodesy
from drone_edge.centre.console.server import ServerOptions, run_console
from drone_edge.centre.messages import MessageParser
from drone_edge.contract import utc
from drone_edge.core.pose import Position

NODE = "airport/north-3"
FIELD = Position(latitude_deg=51.47, longitude_deg=-0.45, altitude_m=25)


def event(sequence=1, kind="new", node=NODE, time_s=None, **data):
    """A topic and a payload."""
    data = {
        "schema": 1,
        "track_id": f"t-{sequence}",
        "epoch": "e",
        "sequence": sequence,
        "camera": "cam0",
        "label": "drone",
        "confidence": 0.93,
        "box": [812, 203.5, 829, 212],
        "frame_size": [1920, 1080],
        "model": "0123456789abcdef",
        "clock_synced": True,
    } | data
    head = {"id": f"{data['epoch']}-{sequence}", "source": f"drone-edge/{node}", "type": f"drone-edge.alert.{kind}"}
    when = utc(time.time() if time_s is None else time_s).isoformat()
    return f"drone-edge/{node}/alerts", json.dumps(head | {"time": when, "data": data}).encode()


def health(node=NODE, status="ok", causes=(), time_s=None, **fields):
    cameras = {"cam0": {"fps": 0 if status == "blind" else 30, "frames": 1, "dropped": 0, "runtime": "cpu"}}
    report = {"status": status, "causes": causes, "cameras": cameras, "backlog": 0, "discarded": 0}
    when = utc(time.time() if time_s is None else time_s).isoformat()
    return f"drone-edge/{node}/health", json.dumps(report | {"time": when, "temperatures_c": {}} | fields).encode()


def alert(*arguments, received_s=None, **fields):
    return MessageParser().read(*event(*arguments, **fields), received_s or time.time())


def sight(camera_m, object_m):
    """The fields of an alert from a camera at one place on `FIELD`, of an object at another."""
    east, north, up = np.subtract(object_m, camera_m)
    return {
        "camera_position": geodesy.enu_to_geodetic(FIELD, np.array(camera_m)).model_dump(),
        "azimuth_deg": math.degrees(math.atan2(east, north)) % 360,
        "elevation_deg": math.degrees(math.atan2(up, math.hypot(east, north))),
        "bearing_error_deg": 1.0,
    }


@contextmanager
def console(broker_url, folder, **listening):
    """Yields its address, without the last slash."""
    stop, ready = threading.Event(), queue.Queue()
    arguments = Broker.parse(broker_url), folder, ServerOptions(**listening), stop
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_console, *arguments, keep_days=30, on_ready=ready.put)
        running.add_done_callback(lambda _: ready.put(""))
        try:
            yield (ready.get(timeout=60) or running.result()).rstrip("/")
        finally:
            stop.set()
            running.result()


def fetch(url, body=None, context=None, **headers):
    """The response, whatever its status. A body is posted as JSON."""
    headers = {"Content-Type": "application/json"} | {name.replace("_", "-"): text for name, text in headers.items()}
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    try:
        return opener.open(request, timeout=30)
    except urllib.error.HTTPError as error:
        return error
