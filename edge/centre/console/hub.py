"""The hub between the broker and the browsers: store what arrives, and broadcast each change to every open page."""

import json
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import asdict
from typing import Any

from drone_edge.centre.airspace import MAX_TRACKS, SILENT_S, Airspace, OpenTrack
from drone_edge.centre.console.history import MAX_COUNTED, MAX_LIVE_TRACKS, History, Verdict
from drone_edge.centre.consumer import Consumer
from drone_edge.centre.messages import Gap, Message, Unreadable
from drone_edge.centre.node_registry import NodeRecord, NodeRegistry
from drone_edge.centre.triangulation import Fix, TrackKey

log = logging.getLogger(__name__)

BATCH_S = 0.04  # arrivals gather for this long, and share one write to the disk and one redraw
AIRSPACE_INTERVAL_S = 0.25
NODES_INTERVAL_S = 1.0
RETRY_S = 1.0

Listener = Callable[[str], None]


class Hub:
    """Stores the consumer's messages in the history, and sends each change to its listeners.

    One thread calls `run`. Any thread may call the other methods. A listener is given JSON, and must not block.
    """

    def __init__(
        self, consumer: Consumer, history: History, keep_days: float, on_message: Callable[[Message], None]
    ) -> None:
        self._consumer = consumer
        self._history = history
        self._on_message = on_message
        self._keep_s = keep_days * 24 * 3600
        self._lock = threading.Lock()
        self._listeners: set[Listener] = set()
        self._airspace = Airspace()
        self._registry = NodeRegistry()
        self._stored_fixes: set[Fix] = set()
        self._sent_airspace: dict[str, Any] = {"bearings": [], "fixes": []}
        self._sent_nodes: dict[str, dict[str, Any]] = {}
        self._disk_fault: str | None = None
        self._airspace_updated_s = 0.0
        self._nodes_updated_s = 0.0

        self._registry.nodes = {name: NodeRecord() for name in history.nodes()}
        for track in history.tracks(history.open_ids(time.time() - SILENT_S, MAX_TRACKS)):
            self._airspace.update(history.alerts(track)[-1])

    def run(self, stop: threading.Event) -> None:
        """Process messages until `stop` is set. Those that cannot be stored are not acknowledged, and are retried."""
        while not stop.wait(RETRY_S if self._disk_fault else BATCH_S):
            try:
                with self._consumer.batch() as messages, self._lock:
                    self._process(messages)
            except sqlite3.DatabaseError as error:
                if not self._disk_fault:
                    log.error("cannot store alerts (%s); they wait at the broker and the nodes", error)
                with self._lock:
                    self._disk_fault = str(error)
                    self._broadcast({})
                continue
            self._disk_fault = None
            for message in messages:
                if isinstance(message, Gap | Unreadable):
                    log.warning("%s", message)
                self._on_message(message)

    def subscribe(self, listener: Listener) -> None:
        """Send a listener the whole state, and from then on each change."""
        with self._lock:
            state = self._live_tracks() | {"air": self._sent_airspace, "nodes": self._sent_nodes, "is_fresh": True}
            listener(self._encode(state))
            self._listeners |= {listener}

    def unsubscribe(self, listener: Listener) -> None:
        """Stop sending changes to a listener."""
        with self._lock:
            self._listeners -= {listener}

    def set_verdict(self, ids: Collection[int], verdict: Verdict | None, operator: str) -> None:
        """Store an operator's verdict on tracks, and broadcast it. None takes a verdict back."""
        with self._lock:
            self._history.set_verdict(ids, verdict, operator, time.time())
            self._broadcast(self._live_tracks() | {"tracks": self._history.tracks(list(ids)[:MAX_LIVE_TRACKS])})

    def acknowledge_all(self, up_to: int, operator: str) -> None:
        """Acknowledge every waiting track up to the id `up_to`. The operator has not seen the later ones.

        It works in steps, so that new alerts are stored in between.
        """
        while True:
            with self._lock:
                ids = self._history.waiting_ids(MAX_COUNTED, up_to)
            if not ids:
                return
            self.set_verdict(ids, "acknowledged", operator)
            time.sleep(BATCH_S)

    def labels(self) -> list[str]:
        """Return the class names of the nodes' model."""
        with self._lock:
            return next((node.info.labels for node in self._registry.nodes.values() if node.info), [])

    def _process(self, messages: list[Message]) -> None:
        now_s = time.time()
        monotonic_s = time.monotonic()
        changed = self._history.store(messages, now_s)
        for message in messages:
            self._airspace.update(message)
            self._registry.update(message)
        if changed:
            self._broadcast({"tracks": self._history.tracks(changed), "waiting": self._history.count_waiting()})
        if monotonic_s - self._airspace_updated_s > AIRSPACE_INTERVAL_S:
            self._airspace_updated_s = monotonic_s
            self._update_airspace(now_s)
        if monotonic_s - self._nodes_updated_s > NODES_INTERVAL_S:
            self._nodes_updated_s = monotonic_s
            self._update_nodes(now_s)
            self._history.prune(now_s - self._keep_s)

    def _update_airspace(self, now_s: float) -> None:
        fixes = self._airspace.fixes(now_s)
        self._history.store_fixes(set(fixes) - self._stored_fixes)
        bearings = [_bearing_json(key, track) for key, track in self._airspace.tracks.items() if track.bearings]
        airspace = {"bearings": bearings, "fixes": list(map(asdict, fixes))}
        if airspace != self._sent_airspace:
            self._broadcast({"air": airspace})
        self._sent_airspace = airspace
        self._stored_fixes = set(fixes)

    def _update_nodes(self, now_s: float) -> None:
        """Broadcast the nodes that have changed. It always sends an update, so a page knows silence is lost contact."""
        missing = self._consumer.missing_counts()
        nodes = {name: _node_json(node, missing.get(name, 0), now_s) for name, node in self._registry.nodes.items()}
        names = nodes.keys() | self._sent_nodes.keys()
        changed = {name: nodes.get(name) for name in names if nodes.get(name) != self._sent_nodes.get(name)}
        self._sent_nodes = nodes
        self._broadcast({"nodes": changed})

    def _live_tracks(self) -> dict[str, Any]:
        waiting_ids = self._history.waiting_ids(MAX_LIVE_TRACKS)
        open_ids = self._history.open_ids(time.time() - SILENT_S, MAX_LIVE_TRACKS)
        ids = {*waiting_ids, *open_ids}
        return {"board": self._history.tracks(ids), "waiting": self._history.count_waiting()}

    def _encode(self, changes: dict[str, Any]) -> str:
        faults = {"broker": self._consumer.fault, "disk": self._disk_fault}
        return json.dumps(changes | {"now_s": time.time(), "faults": faults})

    def _broadcast(self, changes: dict[str, Any]) -> None:
        update = self._encode(changes)
        for listener in self._listeners:
            listener(update)


def _bearing_json(key: TrackKey, track: OpenTrack) -> dict[str, Any]:
    bearing = track.bearings[-1]
    return {
        **key._asdict(),
        "azimuth_deg": bearing.azimuth_deg,
        "elevation_deg": bearing.elevation_deg,
        "error_deg": bearing.error_deg,
        **vars(bearing.camera),
        "is_test": track.alert.event.data.test,
    }


def _node_json(node: NodeRecord, missing_alerts: int, now_s: float) -> dict[str, Any]:
    state, causes = node.state(now_s)
    cameras = node.health.cameras if node.health else {}
    return {
        "state": state,
        "causes": causes,
        "heard_s": node.health_s,
        "cameras": {
            name: camera.model_dump(include={"fps", "sight", "smallest_drone_px"}) for name, camera in cameras.items()
        },
        "backlog": node.health.backlog if node.health else 0,
        "missing": missing_alerts,
        "poses": {name: vars(pose) for name, pose in node.info.pose.items()} if node.info else {},
    }
