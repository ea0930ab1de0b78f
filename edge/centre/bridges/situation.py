"""What the bridges pass on."""

from dataclasses import dataclass, field

from drone_edge.centre.airspace import Airspace
from drone_edge.centre.node_registry import NodeRegistry
from drone_edge.centre.triangulation import Fix


@dataclass
class Situation:
    """The nodes, tracks and fixes at the Unix time `now_s`."""

    registry: NodeRegistry = field(default_factory=NodeRegistry)
    airspace: Airspace = field(default_factory=Airspace)
    fixes: list[Fix] = field(default_factory=list)
    broker_fault: str | None = None  # if set, the rest may be out of date
    now_s: float = 0.0
