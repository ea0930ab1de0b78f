"""Between the broker and the pages: store what arrives, then tell every open page what has changed."""

import json
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import asdict
from typing import Any

from drone_edge.centre.airspace import MAX_TRACKS, SILENT_S, Airspace
from drone_edge.centre.console.history import BOARD, MAX_COUNTED, History, Verdict
from drone_edge.centre.consumer import Consumer
from drone_edge.centre.messages import Gap, Message, Unreadable
from drone_edge.centre.roster import Member, Roster
from drone_edge.centre.triangulation import Fix

log = logging.getLogger(__name__)

BATCH_S = 0.04  # arrivals gather for this long, and share one write to the disk and one redraw
AIR_EVERY_S, NODES_EVERY_S = 0.25, 1.0
RETRY_S = 1.0

Listener = Callable[[str], None]


class Desk:
    """One thread calls `run`, and any other the rest. A listener is given JSON, and must not block."""

    def __init__(
        self, consumer: Consumer, history: History, keep_days: float, on_message: Callable[[Message], None]
    ) -> None:
        self._consumer, self._history, self._on_message = consumer, history, on_message
        self._keep_s = keep_days * 24 * 3600
        self._lock = threading.Lock()
        self._listeners: set[Listener] = set()
        self._airspace, self._roster = Airspace(), Roster()
        self._fixes: set[Fix] = set()
        self._air: dict[str, Any] = {"bearings": [], "fixes": []}
        self._nodes: dict[str, dict[str, Any]] = {}
        self._disk_fault: str | None = None
        self._air_s = self._nodes_s = 0.0

        self._roster.members = {name: Member() for name in history.nodes()}
        for track in history.tracks(history.open_since(time.time() - SILENT_S, MAX_TRACKS)):
            self._airspace.hear(history.alerts(track)[-1])

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(RETRY_S if self._disk_fault else BATCH_S):
            try:
                with self._consumer.batch() as messages, self._lock:
                    self._take(messages)
            except sqlite3.DatabaseError as error:
                if not self._disk_fault:
                    log.error("cannot store alerts (%s); they wait at the broker", error)
                with self._lock:
                    self._disk_fault = str(error)
                    self._tell({})
                continue
            self._disk_fault = None
            for message in messages:
                if isinstance(message, Gap | Unreadable):
                    log.warning("%s", message)
                self._on_message(message)

    def join(self, listener: Listener) -> None:
        """It is told everything, and from then on each change."""
        with self._lock:
            listener(self._news(self._board() | {"air": self._air, "nodes": self._nodes, "is_fresh": True}))
            self._listeners |= {listener}

    def leave(self, listener: Listener) -> None:
        with self._lock:
            self._listeners -= {listener}

    def judge(self, ids: Collection[int], verdict: Verdict | None, operator: str) -> None:
        with self._lock:
            self._history.judge(ids, verdict, operator, time.time())
            self._tell(self._board() | {"tracks": self._history.tracks(list(ids)[:BOARD])})

    def acknowledge_all(self, up_to: int, operator: str) -> None:
        """Tracks after `up_to` stay, as the operator has not seen them. Alerts go on arriving between the steps."""
        while True:
            with self._lock:
                ids = self._history.waiting(MAX_COUNTED, up_to)
            if not ids:
                return
            self.judge(ids, "acknowledged", operator)
            time.sleep(BATCH_S)

    def labels(self) -> list[str]:
        """The classes of the nodes' model."""
        with self._lock:
            return next((member.info.labels for member in self._roster.members.values() if member.info), [])

    def _take(self, messages: list[Message]) -> None:
        now_s, monotonic_s = time.time(), time.monotonic()
        changed = self._history.store(messages, now_s)
        for message in messages:
            self._airspace.hear(message)
            self._roster.hear(message)
        if changed:
            self._tell({"tracks": self._history.tracks(changed), "waiting": self._history.count_waiting()})
        if monotonic_s - self._air_s > AIR_EVERY_S:
            self._air_s = monotonic_s
            self._look_up(now_s)
        if monotonic_s - self._nodes_s > NODES_EVERY_S:
            self._nodes_s = monotonic_s
            self._call_roll(now_s)
            self._history.prune(now_s - self._keep_s)

    def _look_up(self, now_s: float) -> None:
        fixes = self._airspace.fixes(now_s)
        self._history.place(set(fixes) - self._fixes)
        bearings = [
            key._asdict()
            | {name: getattr(sighting.bearings[-1], name) for name in ("azimuth_deg", "elevation_deg", "error_deg")}
            | vars(sighting.bearings[-1].camera)
            | {"is_test": sighting.alert.event.data.test}
            for key, sighting in self._airspace.sightings.items()
            if sighting.bearings
        ]
        air = {"bearings": bearings, "fixes": list(map(asdict, fixes))}
        if air != self._air:
            self._tell({"air": air})
        self._air, self._fixes = air, set(fixes)

    def _call_roll(self, now_s: float) -> None:
        """Always tells the pages something, so that silence means lost contact."""
        missing, nodes = self._consumer.ledger.missing(), {}
        for name, member in self._roster.members.items():
            state, causes = member.state(now_s)
            cameras = member.health.cameras if member.health else {}
            nodes[name] = {
                "state": state,
                "causes": causes,
                "heard_s": member.heard_s,
                "cameras": {camera: {"fps": each.fps, "sight": each.sight} for camera, each in cameras.items()},
                "backlog": member.health.backlog if member.health else 0,
                "missing": missing.get(name, 0),
                "poses": {camera: vars(pose) for camera, pose in member.info.pose.items()} if member.info else {},
            }
        changed = [name for name in nodes.keys() | self._nodes.keys() if nodes.get(name) != self._nodes.get(name)]
        self._nodes = nodes
        self._tell({"nodes": {name: nodes.get(name) for name in changed}})

    def _board(self) -> dict[str, Any]:
        ids = {*self._history.waiting(BOARD), *self._history.open_since(time.time() - SILENT_S, BOARD)}
        return {"board": self._history.tracks(ids), "waiting": self._history.count_waiting()}

    def _news(self, changes: dict[str, Any]) -> str:
        faults = {"broker": self._consumer.fault, "disk": self._disk_fault}
        return json.dumps(changes | {"now_s": time.time(), "faults": faults})

    def _tell(self, changes: dict[str, Any]) -> None:
        news = self._news(changes)
        for listener in self._listeners:
            listener(news)
