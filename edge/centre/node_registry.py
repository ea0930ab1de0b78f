"""The known nodes, and the state of each."""

import math
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from drone_edge.centre.messages import MAX_NODES, Alert, Availability, Message, Report, Unreadable
from drone_edge.contract import Health, Info

SILENT_S = 35.0  # three health reports; a node behind a broken bridge leaves no last will
_UNREADABLE_S = 600.0  # how long an unreadable message shows a node as degraded
_OVERTAKING_S = 2.0  # through a bridge, a node's last health report may arrive this long after its `availability`

NodeState = Literal["quiet", "degraded", "blind", "offline", "stopped"]


@dataclass
class NodeRecord:
    """The latest that one node has sent about itself."""

    availability: str = ""
    health: Health | None = None
    info: Info | None = None
    health_s: float | None = None  # when its health report was made
    unreadable: Unreadable | None = None
    availability_s: float = -math.inf  # on the monotonic clock
    run_ids: deque[str | None] = field(default_factory=lambda: deque(maxlen=8))  # in the order of their reports
    clash_s: float = -math.inf  # when a run last reported after another had taken its place

    def note_health(self, health: Health, report: Report) -> None:
        """Take a health report. One that is live shows that the node is online, whatever another box's will said."""
        self.health = health
        self.health_s = report.made_s
        if report.is_retained:
            return
        if time.monotonic() - self.availability_s > _OVERTAKING_S:
            self.availability = "online"
        if not self.run_ids or health.run_id != self.run_ids[-1]:
            if health.run_id in self.run_ids:
                self.clash_s = report.made_s
            self.run_ids.append(health.run_id)

    def state(self, now_s: float) -> tuple[NodeState, list[str]]:
        """Return the node's state, and the causes of it."""
        if self.availability == "stopped":
            return "stopped", ["it was shut down"]
        if self.availability == "offline":
            return "offline", ["the broker has lost it"]
        if self.health is None or self.health_s is None or now_s - self.health_s > SILENT_S:
            return "offline", ["it sends no health report"]
        causes = list(self.health.causes)
        if self.unreadable and now_s - self.unreadable.received_s < _UNREADABLE_S:
            causes.append(f"sent an unreadable message ({self.unreadable.reason})")
        if now_s - self.clash_s < SILENT_S:
            causes.append("two boxes report under this name")
        if self.health.status == "ok":
            return "degraded" if causes != self.health.causes else "quiet", causes
        return self.health.status, causes


class NodeRegistry:
    """Keeps a record of each node, by its name `site/node`."""

    def __init__(self) -> None:
        self.nodes: dict[str, NodeRecord] = {}

    def update(self, message: Message) -> None:
        """Update a node's record from a message. Clearing its retained `availability` removes the node."""
        if isinstance(message, Availability) and not message.state:
            self.nodes.pop(message.node, None)
            return
        # A test alert or an unreadable message may come under any name, so neither adds a node.
        if message.node not in self.nodes and len(self.nodes) < MAX_NODES:
            is_test = isinstance(message, Alert) and message.event.data.test
            if not is_test and isinstance(message, Alert | Availability | Report):
                self.nodes[message.node] = NodeRecord()
        if node := self.nodes.get(message.node):
            match message:
                case Availability(state=state):
                    node.availability = state
                    node.availability_s = time.monotonic()
                case Report(body=Health() as health):
                    node.note_health(health, message)
                case Report(body=Info() as info):
                    node.info = info
                case Unreadable():
                    node.unreadable = message
