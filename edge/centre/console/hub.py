"""The hub between the broker and the browsers: store what arrives, and broadcast each change to every open page."""

import heapq
import json
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace

from drone_edge.centre.airspace import site_of
from drone_edge.centre.areas import Area
from drone_edge.centre.console import views
from drone_edge.centre.console.actions import Actions
from drone_edge.centre.console.announcer import Announcer
from drone_edge.centre.console.event_publisher import EventPublisher
from drone_edge.centre.console.history import History, track_keys
from drone_edge.centre.console.incident_manager import Changes, IncidentManager
from drone_edge.centre.console.incident_store import Incident
from drone_edge.centre.console.outages import OutageWatch
from drone_edge.centre.console.retention import Retention
from drone_edge.centre.console.site_pictures import SitePictures
from drone_edge.centre.console.standby import StandbyNotifier
from drone_edge.centre.console.videos import VideoLibrary
from drone_edge.centre.console.views import Json
from drone_edge.centre.consumer import Consumer
from drone_edge.centre.messages import CloseUp, Gap, Message, Unreadable
from drone_edge.centre.node_registry import NodeRecord, NodeRegistry
from drone_edge.centre.notifications import NodeWatch, Notice, Notifier

log = logging.getLogger(__name__)

BATCH_S = 0.01  # arrivals gather for this long, and share one write to the disk and one redraw
MAX_BATCH_S = 0.04  # or for up to this long, while there are tracks to take in
NODES_INTERVAL_S = 1.0
RETRY_S = 1.0
MAX_LISTED = 200  # of the waiting, the open and the lately judged incidents, that a page is sent at once
JUDGED_LISTED_S = 600.0
MAX_CLOSE_UPS = 500
_TRACKS_AT_ONCE = 20
_TRACKS_POLL_S = 0.005
BROKER = "The console's link to its broker"  # people are told of its loss as of a node's

Listener = Callable[[str], None]


@dataclass(frozen=True)
class Parts:
    """What the hub works with."""

    consumer: Consumer
    history: History
    retention: Retention
    publisher: EventPublisher
    notifier: Notifier
    standby: StandbyNotifier
    announcer: Announcer
    videos: VideoLibrary
    areas: Sequence[Area]
    site_pictures: SitePictures
    site: str | None  # the only one that it watches, if there is one


class Hub:
    """Stores the consumer's messages in the history, and sends each change to its listeners.

    One thread calls `run`. Any thread may call the other methods. A listener is given JSON, and must not block.
    """

    def __init__(self, parts: Parts, on_message: Callable[[Message], None]) -> None:
        self.parts = parts
        self._history = parts.history
        self._on_message = on_message
        self._lock = threading.Lock()
        self._listeners: set[Listener] = set()
        self._manager = IncidentManager(parts.history, parts.areas, parts.announcer)
        self._registry = NodeRegistry()
        watched = [name for name in parts.history.nodes() if not parts.site or site_of(name) == parts.site]
        self._registry.nodes = {name: NodeRecord() for name in watched}
        self._outages = OutageWatch(parts.history.db)
        self._node_watch = NodeWatch(parts.notifier.lost_nodes())
        self._broker_watch = NodeWatch(parts.notifier.lost_nodes() & {BROKER})
        self._unstored_notices: list[Notice] = []  # a watch gives each only once, and the disk may fail
        self._close_ups: dict[tuple[str, str], bytes] = {}  # by node and track id, the oldest first
        self._close_ups_s: dict[tuple[str, str], float] = {}
        self._sent: dict[str, dict[str, Json]] = {"air": {}, "nodes": {}, "quiets": {}, "targets": {}, "pictures": {}}
        self._missing_counts: dict[str, int] = {}
        self._disk_fault: str | None = None
        self._nodes_updated_s = 0.0

    def run(self, stop: threading.Event) -> None:
        """Process messages until `stop` is set. Those that cannot be stored are not acknowledged, and are retried."""
        while not stop.is_set():
            self._store_batch()
            stored_s = time.monotonic()
            longest_s = RETRY_S if self._disk_fault else MAX_BATCH_S
            while (waited_s := time.monotonic() - stored_s) < longest_s and not stop.is_set():
                if self._follow_tracks():
                    continue
                if (waited_s > BATCH_S or self.parts.consumer.has_backlog) and not self._disk_fault:
                    break
                stop.wait(_TRACKS_POLL_S)

    def subscribe(self, listener: Listener) -> None:
        """Send a listener the whole state, and from then on each change."""
        with self._lock:
            state = self._board() | self._sent | {"areas": views.areas_json(self.parts.areas), "is_fresh": True}
            listener(self._encode(state))
            self._listeners |= {listener}

    def unsubscribe(self, listener: Listener) -> None:
        """Stop sending changes to a listener."""
        with self._lock:
            self._listeners -= {listener}

    def act(self, operator: str, action: Callable[[Actions], list[Incident]]) -> list[Incident]:
        """Do one of an operator's actions, broadcast its result, and return the incidents that it has changed."""
        parts = self.parts
        with self._lock:
            now_s = time.time()
            with self._history.transaction():
                changed = action(Actions(self._history, parts.announcer, self._outages, parts.areas, operator, now_s))
                parts.announcer.flush(now_s)
                self._watch_nodes(now_s)
            self._manager.note_verdicts(changed)
            incidents = {"incidents": self._incidents_json(changed[:MAX_LISTED])}
            self._broadcast(self._status_json(now_s) | self._board() | incidents)
            return changed

    def hold_videos(self, incident: Incident) -> None:
        """Hold an incident's videos back from deletion, or release them, as the incident is."""
        with self._lock:
            self._hold_videos(incident)

    def close_up(self, node: str, track_id: str) -> bytes | None:
        """Return the latest close-up of a track."""
        return self._close_ups.get((node, track_id))

    def labels(self) -> list[str]:
        """Return the class names of the nodes' model."""
        with self._lock:
            return next((node.info.labels for node in self._registry.nodes.values() if node.info), [])

    def nodes_of(self, site: str) -> dict[str, NodeRecord]:
        """Return a copy of the record of each of a site's nodes."""
        with self._lock:
            return {name: replace(node) for name, node in self._registry.nodes.items() if name.startswith(f"{site}/")}

    def _store_batch(self) -> None:
        try:
            with self.parts.consumer.batch(with_tracks=False) as messages, self._lock:
                self._process(messages)
        except sqlite3.DatabaseError as error:
            if not self._disk_fault:
                log.error("cannot store alerts (%s); they wait at the broker and the nodes", error)
            with self._lock:
                self._disk_fault = str(error)
                self._broadcast({})
            self.parts.standby.poll(self.parts.consumer.unacknowledged())
        else:
            self.parts.standby.close()
            self._pass_on(messages)

    def _follow_tracks(self) -> bool:
        """Take in a few tracks and close-ups while the next alerts gather, and return whether there were any."""
        messages = self.parts.consumer.take_tracks(_TRACKS_AT_ONCE)
        with self._lock:
            for message in messages:
                self._registry.update(message)
                self._manager.airspace.update(message)
                if isinstance(message, CloseUp):
                    self._keep_close_up(message, time.time())
        self._pass_on(messages)
        return bool(messages)

    def _pass_on(self, messages: list[Message]) -> None:
        for message in messages:
            if isinstance(message, Gap | Unreadable):
                log.warning("%s", message)
            self._on_message(message)

    def _process(self, messages: list[Message]) -> None:
        parts = self.parts
        now_s = time.time()
        if self._disk_fault:  # the manager has seen what the history has not kept
            self._manager = IncidentManager(self._history, parts.areas, parts.announcer)
        for message in messages:
            self._registry.update(message)
        is_status_due = time.monotonic() - self._nodes_updated_s > NODES_INTERVAL_S
        with self._history.transaction():
            parts.publisher.poll()
            changes = self._manager.process(messages, now_s)
            if changes.new_tracks:
                parts.videos.want(changes.new_tracks)
            if is_status_due:
                self._nodes_updated_s = time.monotonic()
                self._missing_counts = parts.consumer.missing_counts()
                if deleted := parts.retention.prune(now_s):
                    parts.videos.delete(deleted)
                self._watch_nodes(now_s)
            parts.announcer.flush(now_s)
        self._disk_fault = None
        for incident in changes.incidents.values():
            if incident.is_held:  # a track may have joined it
                self._hold_videos(incident)
        status = self._status_json(now_s) if is_status_due else {}
        if update := status | self._changes_json(changes):
            self._broadcast(update)

    def _keep_close_up(self, close_up: CloseUp, now_s: float) -> None:
        key = close_up.node, close_up.track_id
        self._close_ups_s.pop(key, None)
        self._close_ups_s[key] = now_s
        self._close_ups[key] = close_up.jpeg
        if len(self._close_ups_s) > MAX_CLOSE_UPS:
            oldest = next(iter(self._close_ups_s))
            del self._close_ups_s[oldest], self._close_ups[oldest]

    def _hold_videos(self, incident: Incident) -> None:
        self.parts.videos.hold(track_keys(self._history.tracks(incident.id)), incident.is_held)

    def _watch_nodes(self, now_s: float) -> None:
        """Find the nodes that have lost sight, and tell people of them."""
        parts = self.parts
        nodes = self._registry.nodes
        fault = parts.consumer.fault
        notices = self._unstored_notices
        notices += self._broker_watch.update({BROKER: ("offline", [fault]) if fault else ("quiet", [])}, now_s)
        if not (fault or self._disk_fault):  # either one holds up the nodes' reports
            self._outages.update(nodes, self._history.quiets.at(now_s), now_s)
            excused = {name for name, outage in self._outages.outages.items() if outage.is_excused}
            states = {name: node.state(now_s) for name, node in nodes.items() if name not in excused}
            notices += self._node_watch.update(states, now_s)
        if notices:
            parts.notifier.send(notices)
            notices.clear()

    def _status_json(self, now_s: float) -> Json:
        """Return what has changed in the nodes, the quiet periods and the notifications' targets.

        It is never empty, so that a page can take silence for lost contact.
        """
        nodes = self._registry.nodes
        outages = self._outages.outages
        missing = self._missing_counts
        present = {
            "nodes": {n: views.node_json(node, outages.get(n), missing.get(n, 0), now_s) for n, node in nodes.items()},
            "quiets": {str(quiet.id): views.quiet_json(quiet) for quiet in self._history.quiets.at(now_s)},
            "targets": {target.name: asdict(target) for target in self.parts.notifier.states()},
            "pictures": self.parts.site_pictures.placed,
        }
        return {kind: self._difference(kind, items, {*items, *self._sent[kind]}) for kind, items in present.items()}

    def _changes_json(self, changes: Changes) -> Json:
        airspace = self._manager.airspace
        air = {}
        for name in changes.sites & airspace.sites.keys():
            tracks = {key: track for key, track in airspace.sites[name].tracks.items() if key in airspace.tracks}
            if site := views.airspace_json(tracks, self._manager.fixes.get(name, []), self._close_ups_s):
                air[name] = site
        update: Json = {}
        if changed_air := self._difference("air", air, changes.sites):
            update["air"] = changed_air
        if changes.incidents or changes.merged:
            latest = heapq.nlargest(
                MAX_LISTED, changes.incidents.values(), key=lambda each: (each.is_waiting, each.seen_s)
            )
            update["incidents"] = self._incidents_json(latest)
            update["merged"] = changes.merged
            update["waiting"] = self._history.incidents.count_waiting()
        return update

    def _difference(self, kind: str, items: dict[str, Json], names: Iterable[str]) -> Json:
        """Return those of the named items that the pages do not have yet. One that is gone is None."""
        sent = self._sent[kind]
        changed = {name: items.get(name) for name in names if items.get(name) != sent.get(name)}
        self._sent[kind] = {name: item for name, item in (sent | changed).items() if item is not None}
        return changed

    def _board(self) -> Json:
        store = self._history.incidents
        now_s = time.time()
        judged_ids = store.judged_ids(now_s - JUDGED_LISTED_S, now_s, MAX_LISTED)
        ids = {*store.waiting_ids(MAX_LISTED), *store.latest_open_ids(MAX_LISTED), *judged_ids}
        return {"board": self._incidents_json(store.get(ids)), "waiting": store.count_waiting()}

    def _incidents_json(self, incidents: Iterable[Incident]) -> list[Json]:
        return [views.incident_json(self._history.incidents, incident) for incident in incidents]

    def _encode(self, changes: Json) -> str:
        parts = self.parts
        faults = {"broker": parts.consumer.fault, "disk": self._disk_fault}
        faults |= {
            "incidents": parts.publisher.fault,
            "videos": parts.videos.fault,
            "tracks": parts.consumer.tracks_fault,
        }
        return json.dumps(changes | {"now_s": time.time(), "faults": faults})

    def _broadcast(self, changes: Json) -> None:
        update = self._encode(changes)
        for listener in self._listeners:
            listener(update)
