"""Decide when to tell people that a node is lost, and that it has recovered."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from drone_edge.centre.airspace import site_of
from drone_edge.centre.node_registry import NodeState
from drone_edge.centre.notifications.notice import MAX_SUMMARY_LINES, Notice

# How long a node must be in a state to count as lost. A restart of its service takes less than a minute.
LOSS_S = {"blind": 15.0, "offline": 15.0, "stopped": 60.0}
START_S = 45.0  # in place of `offline`'s, while nodes may not have reported to a console that has just connected
RECOVERY_S = (30.0, 120.0, 480.0, 1920.0)  # how long a node must work, after its first loss and after further ones
STEADY_S = 3600.0  # a node that has worked for this long starts again from the first of those
MAX_STEP_S = 5.0  # a longer time between two updates means that the console had no broker


@dataclass
class _Node:
    is_lost: bool = False  # as people were last told
    losses: int = 0
    loss_fraction: float = 0.0  # at 1 it is lost; short faults add up until it has worked for a while
    working_s: float = 0.0
    state: NodeState = "offline"
    causes: list[str] = field(default_factory=list)

    def advance(self, step_s: float, loss_s: float | None) -> None:
        """Count the time since the last update. `loss_s` is None if the node is working."""
        if loss_s:
            self.loss_fraction += step_s / loss_s
            self.working_s = 0.0
            return
        self.working_s += step_s
        if self.working_s >= RECOVERY_S[0]:
            self.loss_fraction = 0.0
        if self.working_s >= STEADY_S:
            self.losses = 0

    def recovery_left_s(self) -> float:
        return RECOVERY_S[min(max(self.losses, 1), len(RECOVERY_S)) - 1] - self.working_s


class NodeWatch:
    """Turns the nodes' states into notices. The nodes of a site that fail or recover together share one.

    `lost_nodes` is `Notifier.lost_nodes()`, so that a restart neither repeats a loss nor misses its recovery.
    """

    def __init__(self, lost_nodes: Iterable[str] = ()) -> None:
        self._nodes = {name: _Node(is_lost=True, losses=1) for name in lost_nodes}
        self._updated_s = -math.inf
        self._connected_s = -math.inf

    def update(self, states: Mapping[str, tuple[NodeState, list[str]]], now_s: float) -> list[Notice]:
        """Return the notices that are due. Call it each second with all nodes, unless the console has no broker."""
        step_s = now_s - self._updated_s
        self._updated_s = now_s
        if not 0 <= step_s <= MAX_STEP_S:
            self._connected_s = now_s
            step_s = min(abs(step_s), 1.0)
        loss_s = LOSS_S | {"offline": START_S} if now_s - self._connected_s < START_S else LOSS_S
        self._nodes = {name: node for name, node in self._nodes.items() if name in states or node.is_lost}
        failing: dict[tuple[str, str], dict[str, _Node]] = defaultdict(dict)
        recovering: dict[str, dict[str, _Node]] = defaultdict(dict)
        for name, (state, causes) in states.items():
            node = self._nodes.setdefault(name, _Node())
            node.state = state
            node.causes = causes
            node.advance(step_s, loss_s.get(state))
            if state in LOSS_S and not node.is_lost:
                failing[site_of(name), state][name] = node
            elif state not in LOSS_S and node.is_lost and node.recovery_left_s() < RECOVERY_S[0]:
                recovering[site_of(name)][name] = node
        notices = [
            _announce(site, state, nodes, now_s)
            for (site, state), nodes in failing.items()
            if any(node.loss_fraction >= 1 for node in nodes.values())
        ]
        return notices + [
            _announce(site, "working again", nodes, now_s)
            for site, nodes in recovering.items()
            if any(node.recovery_left_s() <= 0 for node in nodes.values())
        ]


def _announce(site: str, change: str, nodes: Mapping[str, _Node], now_s: float) -> Notice:
    """Mark some nodes of a site as lost or as recovered, and return the notice that says so."""
    is_lost = change in LOSS_S
    lines = []
    for name, node in sorted(nodes.items()):
        node.is_lost = is_lost
        node.losses += is_lost
        node.loss_fraction = 0.0
        line = f"{name} is {'working' if node.state == 'quiet' else node.state}"
        line += f": {'; '.join(node.causes)}." if node.causes else "."
        lines.append(line + (" It keeps failing." if is_lost and node.losses > 1 else ""))
    if len(lines) > MAX_SUMMARY_LINES:
        lines[MAX_SUMMARY_LINES:] = [f"And {len(lines) - MAX_SUMMARY_LINES} more."]
    subject = f"{next(iter(nodes))} is" if len(nodes) == 1 else f"{len(nodes)} nodes at {site} are"
    key = f"node/{site}/{change}/{now_s}"
    return Notice(
        key, "node", site, f"{subject} {change}", "\n".join(lines), None, now_s, dict.fromkeys(nodes, is_lost)
    )
