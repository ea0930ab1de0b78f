"""A loss of sight is an alarm of its own, until someone acknowledges it or the node sees again."""

import json
import sqlite3
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from drone_edge.centre.console.quiet import Quiet
from drone_edge.centre.node_registry import NodeRecord

GRACE_S = 2.0
RESTART_GRACE_S = 30.0  # for a node that was shut down, or has yet to report
WHOLE_NODE = ""  # stands where a camera's name would


@dataclass
class Outage:
    """The cameras of one node that cannot see."""

    since_s: float
    cameras: frozenset[str]
    is_alarming: bool = False
    is_excused: bool = False  # by maintenance


class OutageWatch:
    """Finds the nodes that have lost sight. Call it inside the history's transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.outages: dict[str, Outage] = {}
        self._db = db

    def update(self, nodes: Mapping[str, NodeRecord], quiets: Sequence[Quiet], now_s: float) -> None:
        """Bring `outages` up to date."""
        rows = self._db.execute("SELECT name, acknowledged FROM nodes WHERE acknowledged NOT NULL")
        acknowledged = {name: set(json.loads(cameras)) for name, cameras in rows}
        outages = {}
        for name, node in nodes.items():
            if cameras := _failing_cameras(node, now_s):
                since_s = min(self.outages[name].since_s, now_s) if name in self.outages else now_s
                grace_s = RESTART_GRACE_S if node.availability == "stopped" or not node.health else GRACE_S
                is_excused = all(_is_excused(name, node, camera, quiets) for camera in cameras)
                known = acknowledged.get(name, set())
                is_news = not (is_excused or cameras <= known or WHOLE_NODE in known)
                outages[name] = Outage(since_s, cameras, is_news and now_s - since_s >= grace_s, is_excused)
            elif name in acknowledged:
                self._db.execute("UPDATE nodes SET acknowledged = NULL WHERE name = ?", (name,))
        self.outages = outages

    def acknowledge(self, nodes: Collection[str]) -> list[str]:
        """Stop the alarm of these nodes' outages, and return those that had one."""
        alarming = [name for name in nodes if name in self.outages and self.outages[name].is_alarming]
        for name in alarming:
            cameras = json.dumps(sorted(self.outages[name].cameras))
            self._db.execute("REPLACE INTO nodes VALUES (?, ?)", (name, cameras))
        return alarming


def _failing_cameras(node: NodeRecord, now_s: float) -> frozenset[str]:
    state, _ = node.state(now_s)
    if state in ("offline", "stopped") or not node.health:
        return frozenset([WHOLE_NODE])
    sights = {name: camera.sight for name, camera in node.health.cameras.items()}
    failing = frozenset(name for name, sight in sights.items() if sight not in ("ok", "starting"))
    is_blind = state == "blind" and "starting" not in sights.values()
    return failing or frozenset([WHOLE_NODE] if is_blind else [])


def _is_excused(name: str, node: NodeRecord, camera: str, quiets: Sequence[Quiet]) -> bool:
    """Return whether maintenance covers a camera or, for a whole node, every camera of it."""
    cameras = [camera] if camera != WHOLE_NODE else list(node.health.cameras if node.health else []) or [WHOLE_NODE]
    return all(any(quiet.excuses(name, each) for quiet in quiets) for each in cameras)
