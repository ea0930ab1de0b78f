"""Time the console under load, with a long history: python -m benchmarks.centre [--history N] [--seconds S]"""

import argparse
import io
import math
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from playwright.sync_api import Page, expect

from benchmarks.browser import chromium
from drone_edge.broker import Broker
from drone_edge.centre import geodesy
from drone_edge.centre.airspace import site_of
from drone_edge.centre.console.history import History
from drone_edge.centre.console.schema import MIGRATIONS
from drone_edge.contract import CLOSE_UP_PX, AlertEvent, Health, Info, Tracks, utc
from drone_edge.core.pose import Pose
from drone_edge.database import open_database
from drone_edge.demo.flight import FIELD
from drone_edge.demo.mosquitto import HOST, free_port, mosquitto
from drone_edge.evidence.snapshots import SCENE_PX
from drone_edge.synthetic.sky import SkyScene

NODES = 500
NODES_PER_SITE = 10
ALERTS_PER_S = 500
TRACKS_PER_S = 4  # the `tracks` messages of a node that follows something
KINDS = "new", "update", "update", "update", "end"
# Records the time of each incident's news when the frame after its message has been drawn.
TIMING_SCRIPT = """
window.shown = [];
window.WebSocket = class extends WebSocket {
  constructor(url) {
    super(url);
    this.addEventListener("message", ({ data }) => requestAnimationFrame(() => setTimeout(() => {
      for (const i of JSON.parse(data).incidents ?? []) shown.push([i.site, i.received_s, Date.now() / 1000]);
    })));
  }
};
"""


class SimulatedNode:
    """One of a ring of cameras that look inward, so that their bearings can be triangulated."""

    def __init__(self, index: int) -> None:
        self.name = f"site-{index // NODES_PER_SITE}/pole-{index % NODES_PER_SITE}"
        self._index = index
        side_deg = 360 * (index % NODES_PER_SITE) / NODES_PER_SITE
        position = geodesy.enu_to_geodetic(FIELD, 300 * geodesy.enu_direction(side_deg, 0))
        self.pose = Pose(**position.model_dump(), heading_deg=side_deg - 180, tilt_deg=10, field_of_view_deg=60)

    def alert(self, sequence: int, epoch: str = "live") -> AlertEvent:
        """Return the node's alert with this sequence number. Each track has one alert for each of `KINDS`."""
        step = (sequence + self._index) % len(KINDS)
        data = self._view() | self._track(sequence, epoch) | {"epoch": epoch, "sequence": sequence}
        data |= {"confidence": 0.9, "model": "0123456789abcdef"}
        envelope = {"id": f"{epoch}-{sequence}", "source": f"drone-edge/{self.name}", "time": utc(time.time())}
        return AlertEvent.model_validate(envelope | {"type": f"drone-edge.alert.{KINDS[step]}", "data": data})

    def tracks(self, sequence: int) -> Tracks:
        """Return the `tracks` message that follows the alert with this sequence number."""
        track = self._track(sequence, "live") | {"score": 0.9}
        return Tracks.model_validate(self._view() | {"time": utc(time.time()), "tracks": [track]})

    def _view(self) -> dict[str, Any]:
        return {"camera": "cam0", "frame_size": (1920, 1080), "camera_position": self.pose, "clock_synced": True}

    def _track(self, sequence: int, epoch: str) -> dict[str, Any]:
        track = (sequence + self._index) // len(KINDS)
        top = 535 + 200 * math.sin(time.time() / 5)  # the drone climbs and sinks in the middle of the ring
        box = (952, top, 968, top + 10)
        angles = self.pose.bearing(box, (1920, 1080))
        return {"track_id": f"{epoch}-{track}", "label": "drone", "box": box, **angles._asdict()}

    def connect(self, broker: Broker) -> None:
        """Connect, and publish the retained messages of a healthy node."""
        self.client = broker.client(reconnect=False)
        self.client.reconnect()
        self.client.loop_read()
        info = Info(versions={}, model="", labels=["drone"], cameras={"cam0": ""}, pose={"cam0": self.pose})
        self.publish("availability", "online", retain=True)
        self.publish("info", info.model_dump_json(), retain=True)
        self.publish_health()

    def publish_health(self) -> None:
        """Publish a health report with the status `ok`."""
        health = Health(
            status="ok", causes=[], time=utc(time.time()), cameras={}, backlog=0, discarded=0, temperatures_c={}
        )
        self.publish("health", health.model_dump_json(), retain=True)

    def publish(self, topic: str, payload: str | bytes, retain: bool = False) -> None:
        """Publish on the caller's thread, as 500 client threads would disturb the measurement."""
        self.client.loop_read()
        self.client.publish(f"drone-edge/{self.name}/{topic}", payload, qos=int(topic != "tracks"), retain=retain)


def fill_history(path: Path, alerts: int) -> None:
    """Write a history that is the worst case for a search: each alert is its own incident, and none has a verdict.

    It is written in format 1, so that the migration is timed too.
    """
    open_database(path, MIGRATIONS[:1]).close()
    payload = SimulatedNode(0).alert(0, "old").model_dump_json().encode()
    newest_s = time.time() - 60
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA journal_mode = OFF")
        db.execute(
            """WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT ?1),
                old(node, track, at_s) AS (
                    SELECT printf('site-%d/pole-%d', i / 10 % 50, i % 10), printf('%012x-1', i), ?2 - 2 * (?1 - i)
                    FROM n)
            INSERT INTO tracks (node, track_id, words, first_s, last_s, received_s, confidence, is_ended, is_late)
            SELECT node, track, node || '/cam0 drone ' || track, at_s, at_s, at_s, 0.9, 1, 0 FROM old""",
            (alerts, newest_s),
        )
        db.execute("INSERT INTO alerts SELECT id, 'old-' || id, first_s, first_s, ? FROM tracks", (payload,))
        db.commit()
    start_s = time.perf_counter()
    History(path).close()
    print(f"migrate {alerts} tracks: {time.perf_counter() - start_s:.1f} s")
    os.sync()


def send(nodes: list[SimulatedNode], seconds: int, tracking: int) -> Iterator[tuple[tuple[str, int], float]]:
    """Publish alerts at a steady rate. Yield each one's node and sequence number, and when it was published.

    The first `tracking` nodes also send `tracks`.
    """
    jpeg = io.BytesIO()
    Image.fromarray(SkyScene((SCENE_PX + CLOSE_UP_PX, 450)).render(6)).save(jpeg, "JPEG", quality=80)
    start_s = time.time()
    for index in range(seconds * ALERTS_PER_S):
        time.sleep(max(start_s + index / ALERTS_PER_S - time.time(), 0))
        sequence = index // len(nodes)
        node = nodes[index % len(nodes)]
        alert = node.alert(sequence)
        yield (node.name, sequence), time.time()
        node.publish("alerts", alert.model_dump_json())
        if alert.type.endswith("new"):
            node.publish(f"snapshots/{alert.data.track_id}", jpeg.getvalue())
        if (sequence + index) % 10 == 0:
            node.publish_health()
        for earlier in range(index, max(index - len(nodes), -1), -len(nodes) // TRACKS_PER_S):
            if earlier % len(nodes) < tracking:
                other = nodes[earlier % len(nodes)]
                other.publish("tracks", other.tracks(earlier // len(nodes)).model_dump_json())
    print(f"{seconds * ALERTS_PER_S / (time.time() - start_s):.0f} alerts a second from {len(nodes)} connections")


def time_browsing(page: Page, url: str) -> None:
    """Print how long the page takes to open, to search and to acknowledge."""

    def timed(name: str, act: Callable[[], Any], selector: str) -> None:
        start_s = time.perf_counter()
        act()
        page.evaluate(
            "async (s) => { while (!document.querySelector(s)) await new Promise(requestAnimationFrame); }", selector
        )
        print(f"{name}: {1000 * (time.perf_counter() - start_s):.0f} ms")

    timed("open the page", lambda: page.goto(url), "#cards .card")
    timed("open the history", lambda: page.evaluate("location.hash = 'history-view'"), "#found .card")
    timed("search that reads every track", lambda: page.fill("[name=text]", "nowhere"), "#none-found:not([hidden])")
    timed("search for one node", lambda: page.fill("[name=text]", "site-7/pole-3"), "#found .card")
    timed("acknowledge", lambda: page.dispatch_event("#found .primary", "click"), "#found .acknowledged")
    timed("open an incident", lambda: page.dispatch_event("#found .open", "click"), "#timeline li")
    page.evaluate("location.hash = ''")


def shown_times(
    history: Path, news: list[list[Any]], old_alerts: int
) -> Iterator[tuple[tuple[str, int], float | None]]:
    """Yield each stored alert's node and sequence number, and when the page first drew an incident that included it."""
    by_site = defaultdict(list)
    for site, received_s, at_s in news:
        by_site[site].append((received_s, at_s))
    query = (
        "SELECT node, alerts.id, alerts.received_s FROM alerts JOIN tracks ON tracks.id = track WHERE alerts.rowid > ?"
    )
    with closing(sqlite3.connect(history)) as db:
        for node, alert_id, received_s in db.execute(query, (old_alerts,)):
            later = (at_s for up_to_s, at_s in by_site[site_of(node)] if up_to_s >= received_s)
            yield (node, int(alert_id.removeprefix("live-"))), next(later, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--history", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--tracking", type=int, default=0, help="how many nodes also send `tracks`")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        port = free_port()
        history = folder / "console/history.sqlite"
        fill_history(history, options.history)
        stack.enter_context(mosquitto(folder, port, "set_tcp_nodelay true"))
        broker = Broker.parse(f"{HOST}:{port}")
        command = Path(sys.executable).with_name("drone-edge")
        arguments = "console", "--broker", str(broker), "--port", "0", "--state-dir", str(folder)
        console = stack.enter_context(subprocess.Popen([command, *arguments], stdout=subprocess.PIPE, text=True))
        stack.callback(console.terminate)
        assert console.stdout
        url = console.stdout.readline().split()[-1]
        nodes = list(map(SimulatedNode, range(NODES)))
        page = stack.enter_context(chromium()).new_page(viewport={"width": 1440, "height": 900})
        page.add_init_script(TIMING_SCRIPT)
        for node in nodes:
            node.connect(broker)
        time_browsing(page, url)
        expect(page.locator("#tally")).to_have_text(f"{NODES} quiet")

        sent = dict(send(nodes, options.seconds, options.tracking))
        page.wait_for_timeout(3000)
        shown = list(shown_times(history, page.evaluate("shown"), options.history))
        delays_ms = np.percentile([1000 * (at_s - sent[key]) for key, at_s in shown if at_s], [50, 99, 100])
        print(f"{len(sent)} sent, {len(shown)} stored, {sum(1 for _, at_s in shown if at_s)} reached the page")
        print("publish to page: median {:.0f} ms, p99 {:.0f} ms, worst {:.0f} ms".format(*delays_ms))


if __name__ == "__main__":
    main()
