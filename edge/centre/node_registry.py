"""The known nodes, and the state of each."""

from dataclasses import dataclass
from typing import Literal

from drone_edge.centre.messages import MAX_NODES, Alert, Availability, Message, Report, Unreadable
from drone_edge.contract import Health, Info

SILENT_S = 35.0  # three health reports; a node behind a broken bridge leaves no last will
_UNREADABLE_S = 600.0  # how long an unreadable message shows a node as degraded

NodeState = Literal["quiet", "degraded", "blind", "offline", "stopped"]


@dataclass
class NodeRecord:
    """The latest that one node has sent about itself."""

    availability: str = ""
    health: Health | None = None
    info: Info | None = None
    health_s: float | None = None  # when its health report was made
    unreadable: Unreadable | None = None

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
        if self.health.status == "ok":
            return "degraded" if causes != self.health.causes else "quiet", causes
        return self.health.status, causes


class NodeRegistry:
    """Keeps a record of each node, by its name `site/node`."""

    def __init__(self) -> None:
        self.nodes: dict[str, NodeRecord] = {}

    def update(self, message: Message) -> None:
        """Update a node's record from a message. Clearing its retained `availability` removes the node."""
        if message == Availability(message.node, ""):
            self.nodes.pop(message.node, None)
            return
        # A test alert or an unreadable message may come under any name, so neither adds a node.
        is_test = isinstance(message, Alert) and message.event.data.test
        if not is_test and isinstance(message, Alert | Availability | Report) and len(self.nodes) < MAX_NODES:
            self.nodes.setdefault(message.node, NodeRecord())
        if node := self.nodes.get(message.node):
            match message:
                case Availability(state=state):
                    node.availability = state
                case Report(body=Health() as health):
                    node.health = health
                    node.health_s = message.made_s
                case Report(body=Info() as info):
                    node.info = info
                case Unreadable():
                    node.unreadable = message
