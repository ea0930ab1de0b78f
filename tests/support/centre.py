"""Messages as nodes send them, and a console to send them to."""

import itertools
import json
import math
import queue
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import shapely

from drone_edge.broker import Broker
from drone_edge.centre import geodesy
from drone_edge.centre.console.actions import Actions
from drone_edge.centre.console.announcer import Announcer
from drone_edge.centre.console.history import History
from drone_edge.centre.console.incident_manager import IncidentManager
from drone_edge.centre.console.search import Search
from drone_edge.centre.console.server import ServerOptions, SiteOptions, run_console
from drone_edge.centre.geojson import read_areas
from drone_edge.centre.incidents import IncidentEvent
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
def console(broker_url, folder, options=None, **listening):
    """Yields its address, without the last slash."""
    stop, ready = threading.Event(), queue.Queue()
    arguments = Broker.parse(broker_url), folder, ServerOptions(**listening), options or SiteOptions(), stop
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_console, *arguments, on_ready=ready.put)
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


def box_of(seen):
    """A box that moves with a bearing, as in a camera that sees 30 pixels to the degree."""
    x, y = 30 * ((seen["azimuth_deg"] + 180) % 360 - 180), 540 - 30 * seen["elevation_deg"]
    return x, y, x + 17, y + 9


def tracks(node, time_s, sights):
    """A `tracks` message. `sights` has the fields of `sight` for each track, by its id."""
    listed = [
        {"track_id": key, "label": "drone", "score": 0.9, "box": box_of(seen)} | seen for key, seen in sights.items()
    ]
    position = next((seen.get("camera_position") for seen in sights.values()), None)
    report = {"camera": "cam0", "time": utc(time_s).isoformat(), "frame_size": [1920, 1080], "clock_synced": True}
    return f"drone-edge/{node}/tracks", json.dumps(report | {"tracks": listed, "camera_position": position}).encode()


def shape(polygons):
    return shapely.geometry.shape({"type": "MultiPolygon", "coordinates": polygons})


def square(name, centre_m, half_m, **properties):
    """A GeoJSON feature on `FIELD`."""
    offsets = (-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)
    corners = [geodesy.enu_to_geodetic(FIELD, np.append(centre_m + half_m * np.array(each), 0)) for each in offsets]
    geometry = {"type": "Polygon", "coordinates": [[[each.longitude_deg, each.latitude_deg] for each in corners]]}
    return {"type": "Feature", "properties": {"name": name, **properties}, "geometry": geometry}


def plan(path, *features):
    """Saves features as GeoJSON, and returns their areas."""
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return read_areas(path)


class OfflineConsole:
    """The console's history, incident manager and actions, on a clock that the test moves."""

    def __init__(self, path=None, areas=(), now_s=1_800_000_000.0, remind_after_s=None):
        self.history, self.areas, self.now_s, self.notices = History(path), areas, now_s, []
        self.announcer = Announcer(self.history, SimpleNamespace(send=self.notices.extend), remind_after_s)
        self._sequence, self._open = itertools.count(1), set()
        self.restart()

    def restart(self):
        self.manager = IncidentManager(self.history, self.areas, self.announcer)

    def receive(self, *messages):
        """Each is a message, or a topic and a payload."""
        parsed = [MessageParser().read(*each, self.now_s) if isinstance(each, tuple) else each for each in messages]
        with self.history.transaction():
            self.manager.process(parsed, self.now_s)
            self.announcer.flush(self.now_s)

    def alert(self, kind="new", **fields):
        self.receive(event(next(self._sequence), kind, **{"time_s": self.now_s} | fields))

    def wait(self, seconds):
        for _ in range(round(2 * seconds)):
            self.now_s += 0.5
            self.receive()

    def fly(self, seconds, views, **fields):
        """`views` has a camera's place and a drone's path, a function of the time, for each node and track id."""
        start_s = self.now_s
        for step in range(round(4 * seconds)):
            self.now_s = start_s + (step + 1) / 4
            seen = {key: sight(camera, path(self.now_s - start_s)) for key, (camera, path) in views.items()}
            for node in dict.fromkeys(node for node, _ in views):
                self.receive(tracks(node, self.now_s, {key[1]: each for key, each in seen.items() if key[0] == node}))
            for node, track_id in (key for key in views if key not in self._open):
                self._open.add((node, track_id))
                self.alert(
                    node=node, track_id=track_id, box=box_of(seen[node, track_id]), **seen[node, track_id], **fields
                )

    def end(self, only=None, **fields):
        """Ends the tracks of `fly`, or only one node's, as the nodes do."""
        self.wait(3)
        for node, track_id in sorted(key for key in self._open if only in (None, key[0])):
            self.alert("end", node=node, track_id=track_id, **fields)
            self._open.remove((node, track_id))

    def act(self, name, *arguments, operator="night"):
        actions = Actions(self.history, self.announcer, None, self.areas, operator, self.now_s)
        with self.history.transaction():
            changed = getattr(actions, name)(*arguments)
        self.manager.note_verdicts(changed)
        return changed

    def incidents(self, **search):
        """Oldest first."""
        return sorted(Search(**search).all(self.history), key=lambda incident: incident.id)

    def events(self):
        rows = self.history.db.execute("SELECT payload FROM events ORDER BY id")
        return [IncidentEvent.model_validate_json(payload) for (payload,) in rows]
