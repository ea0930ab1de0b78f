"""Keep a camera's latest video in memory, so that a clip can start in the past."""

from collections import deque
from collections.abc import Iterator
from itertools import chain, islice

from drone_edge.camera.packets import Packet

MAX_BYTES = 64_000_000


class PacketRing:
    """Holds packets in groups that each start with a key frame. The oldest groups go at `MAX_BYTES`."""

    def __init__(self) -> None:
        self._groups: deque[list[Packet]] = deque()
        self._bytes = 0

    def add(self, packet: Packet, needed_from_s: float) -> None:
        """Add a packet, and drop the groups that end before `needed_from_s`."""
        groups = self._groups
        if packet.is_key:
            groups.append([])
        if groups:
            groups[-1].append(packet)
            self._bytes += len(packet.data)
        while self._bytes > MAX_BYTES or (len(groups) > 1 and groups[1][0].time_s <= needed_from_s):
            self._bytes -= sum(len(each.data) for each in groups.popleft())

    def since(self, time_s: float) -> Iterator[Packet]:
        """Return the packets from the last key frame at or before a time, or else all that there are."""
        earlier = sum(group[0].time_s <= time_s for group in self._groups)
        return chain.from_iterable(islice(self._groups, max(earlier - 1, 0), None))
