"""The outbox: a node's log of alerts and snapshots, and how far each has got. It does no I/O."""

import math
import uuid
from bisect import bisect_left, bisect_right, insort
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from drone_edge.contract import MAX_EPOCHS, AlertEvent, HeldRange, SequenceRange

MAX_BYTES = 64 << 20  # about 100,000 alerts
KEEP_S = 7 * 24 * 3600  # after the broker has accepted a message
LIVE_S = 30.0  # alerts younger than this go ahead of a backlog

# The priorities. A full outbox drops the lowest first, but only after all that has been delivered.
SNAPSHOT, UPDATE, NEW_OR_END = range(3)
_DELIVERED = -1

MakeEvent = Callable[[str, int], AlertEvent]  # from an epoch and a sequence number
OnAlert = Callable[[str, int, float | None, bytes], None]  # an epoch, a sequence number, a capture time and a payload
_sequence = attrgetter("sequence")


@dataclass(slots=True, eq=False)
class Entry:
    """An alert or a snapshot. Its times are on the monotonic clock."""

    id: int
    priority: int
    track_id: str
    size: int
    payload: bytes | None = None  # None while only the disk has it
    epoch: str | None = None  # None for a snapshot, and for an alert that is damaged
    sequence: int = 0
    captured_s: float | None = None  # None if the clock has started again since
    sent_s: float | None = None  # when the broker accepted it
    confirmed_s: float | None = None  # when a centre first confirmed it

    @property
    def is_snapshot(self) -> bool:
        return self.priority == SNAPSHOT


class Centre(NamedTuple):
    """The consumer that last sent a receipt."""

    name: str
    confirmed_unix_s: float


@dataclass
class _Epoch:
    """The alerts of one epoch, sorted by sequence."""

    held: list[Entry] = field(default_factory=list)
    unconfirmed: list[Entry] = field(default_factory=list)


class Outbox:
    """Numbers alerts, and keeps messages until they have expired or their room is needed.

    A message is delivered once the broker has accepted it and, if the node has a centre, that has confirmed it.
    One thread may change the outbox. Any thread may read its counts and `held_ranges`.
    """

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self.epoch = new_epoch()
        self.sequence = 0
        self.centre: Centre | None = None
        self.discarded = 0
        self.discarded_s = -math.inf  # when the cap last cost a message that was not delivered
        self.open_alerts: dict[str, bytes] = {}  # the last alert of each track that this run has yet to end
        self.entries: dict[int, Entry] = {}
        self.last_id = 0
        self.on_alert: OnAlert = lambda *_: None  # when an alert has got its number
        self.on_change: Callable[[Entry], None] = lambda _: None  # when an entry is sent, confirmed or removed
        self._max_bytes = max_bytes
        self._live: deque[tuple[Entry, float]] = deque()  # recent alerts, each with the time it was added
        self._rebuild()

    @property
    def backlog(self) -> int:
        """How many messages the broker has yet to accept."""
        return len(self._unsent_alerts) + len(self._unsent_snapshots)

    @property
    def unconfirmed(self) -> int:
        """How many alerts no centre has confirmed."""
        return sum(len(epoch.unconfirmed) for epoch in list(self._epochs.values()))

    def held_ranges(self) -> list[HeldRange]:
        """Return the numbers that are held of each epoch. The present one comes last, even if it has no alert."""
        epochs = dict(self._epochs)
        present = epochs.pop(self.epoch, _Epoch())
        ranges = [
            HeldRange(epoch=name, first=held[0].sequence, last=held[-1].sequence, unconfirmed=len(epoch.unconfirmed))
            for name, epoch in epochs.items()
            if (held := epoch.held[:1] + epoch.held[-1:])
        ]
        ranges.sort(key=lambda each: each.unconfirmed > 0)
        first = next(map(_sequence, present.held), self.sequence + 1)
        ranges.append(
            HeldRange(epoch=self.epoch, first=first, last=self.sequence, unconfirmed=len(present.unconfirmed))
        )
        return ranges[-MAX_EPOCHS:]

    def add_alert(self, make_event: MakeEvent, captured_s: float | None, now_s: float) -> AlertEvent:
        """Number an alert and add it. One without a capture time is not live."""
        event = make_event(self.epoch, self.sequence + 1)
        self.sequence += 1
        self.on_alert(self.epoch, self.sequence, captured_s, self.add_event(event, captured_s, now_s))
        return event

    def add_event(self, event: AlertEvent, captured_s: float | None, now_s: float) -> bytes:
        """Add an alert that already has its number, and return its payload."""
        self.last_id += 1
        data = event.data
        track_id = data.track_id
        payload = event.model_dump_json().encode()
        if event.type.endswith("end"):
            self.open_alerts.pop(track_id, None)
        else:
            self.open_alerts[track_id] = payload
        priority = UPDATE if event.type.endswith("update") else NEW_OR_END
        entry = Entry(self.last_id, priority, track_id, len(payload), payload, data.epoch, data.sequence, captured_s)
        if captured_s is not None:
            self._live.append((entry, now_s))
        self._add(entry, now_s)
        return payload

    def add_snapshot(self, track_id: str, jpeg: bytes, now_s: float) -> None:
        self.last_id += 1
        self._add(Entry(self.last_id, SNAPSHOT, track_id, len(jpeg), jpeg), now_s)

    def restore(self, entries: Iterable[Entry], now_s: float) -> None:
        """Add the entries of earlier runs. Their ids are 0 or less, and rise."""
        self.entries = {entry.id: entry for entry in entries} | self.entries
        self._rebuild()
        self._make_room(now_s)

    def unsent_alerts(self) -> Iterator[Entry]:
        """Yield the alerts that the broker has yet to accept. Live tracks come first, each in its own order."""
        yielded = set()
        for live, _ in self._live:
            for entry in self._unsent_by_track.get(live.track_id, ()):
                if entry.id > live.id:
                    break
                if entry not in yielded:
                    yielded.add(entry)
                    yield entry
        yield from (entry for entry in self._unsent_alerts if entry not in yielded)

    def unsent_snapshots(self) -> Iterator[Entry]:
        return iter(self._unsent_snapshots)

    def has_epoch(self, epoch: str) -> bool:
        return epoch == self.epoch or epoch in self._epochs

    def alerts_in(self, numbers: SequenceRange, limit: int) -> list[Entry]:
        """Return the first alerts that are held of a range."""
        held = self._epochs.get(numbers.epoch, _Epoch()).held
        span = _span(held, numbers.first, numbers.last)
        return held[span.start : min(span.stop, span.start + limit)]

    def snapshot(self, track_id: str) -> Entry | None:
        return self._snapshots.get(track_id)

    def mark_sent(self, entry: Entry, now_s: float) -> None:
        """Record that a message need not be offered to the broker again."""
        if entry.id in self.entries and entry.sent_s is None:
            self._drop_from_unsent(entry)
            entry.sent_s = now_s
            self._rank(entry)
            self.on_change(entry)

    def confirm(self, numbers: SequenceRange, now_s: float) -> int:
        """Record that a centre has stored a range of alerts. Return how many of them were unconfirmed."""
        if numbers.epoch == self.epoch and numbers.last > self.sequence:
            self.epoch = new_epoch()  # the state folder is an older copy, so the next numbers have been used
        unconfirmed = self._epochs.get(numbers.epoch, _Epoch()).unconfirmed
        span = _span(unconfirmed, numbers.first, numbers.last)
        entries = unconfirmed[span]
        del unconfirmed[span]
        for entry in entries:
            entry.confirmed_s = now_s
            self._count_down(entry.track_id)
            self._rank(entry)
            self.on_change(entry)
        return len(entries)

    def set_centre(self, centre: Centre | None) -> None:
        """Record who confirms the alerts. Without a centre, a message is delivered once the broker has it."""
        had_centre = bool(self.centre)
        self.centre = centre
        if had_centre != bool(centre):
            self._rebuild()

    def expire(self, now_s: float) -> None:
        """Remove the delivered messages that are old, and stop treating older alerts as live."""
        while self._live and (self._live[0][0].sent_s is not None or now_s - self._live[0][1] > LIVE_S):
            self._live.popleft()
        delivered = self._ranks[_DELIVERED]
        while delivered and now_s - ((oldest := next(iter(delivered))).sent_s or 0) > KEEP_S:
            self.remove(oldest)

    def remove(self, entry: Entry) -> bool:
        """Remove a message. Return whether that is a loss, which `discarded` then counts."""
        if not self.entries.pop(entry.id, None):
            return False
        is_loss = entry not in self._ranks[_DELIVERED]
        del self._ranks[entry.priority if is_loss else _DELIVERED][entry]
        self.discarded += is_loss
        self._bytes -= entry.size
        if entry.sent_s is None:
            self._drop_from_unsent(entry)
        if self._snapshots.get(entry.track_id) is entry:
            del self._snapshots[entry.track_id]
        if entry.epoch is not None:
            epoch = self._epochs[entry.epoch]
            _remove_sorted(epoch.held, entry)
            if entry.confirmed_s is None:
                _remove_sorted(epoch.unconfirmed, entry)
                self._count_down(entry.track_id)
            if not epoch.held:
                del self._epochs[entry.epoch]
        self.on_change(entry)
        return is_loss

    def _add(self, entry: Entry, now_s: float) -> None:
        self.entries[entry.id] = entry
        self._index(entry)
        self._make_room(now_s)

    def _make_room(self, now_s: float) -> None:
        while self._bytes > self._max_bytes:
            if self.remove(next(entry for rank in self._ranks.values() for entry in rank)):
                self.discarded_s = now_s

    def _rebuild(self) -> None:
        """Make every index anew. An `OrderedDict` serves as a set that gives its oldest item quickly."""
        self._bytes = 0
        self._epochs: dict[str, _Epoch] = defaultdict(_Epoch)
        self._snapshots: dict[str, Entry] = {}
        self._unconfirmed_by_track: Counter[str] = Counter()
        self._unsent_alerts: OrderedDict[Entry, None] = OrderedDict()
        self._unsent_snapshots: OrderedDict[Entry, None] = OrderedDict()
        self._unsent_by_track: dict[str, list[Entry]] = defaultdict(list)
        self._ranks: dict[int, OrderedDict[Entry, None]] = {
            rank: OrderedDict() for rank in (_DELIVERED, SNAPSHOT, UPDATE, NEW_OR_END)
        }
        for entry in self.entries.values():
            self._index(entry)

    def _index(self, entry: Entry) -> None:
        self._bytes += entry.size
        if entry.is_snapshot:
            self._snapshots[entry.track_id] = entry
        if entry.sent_s is None and entry.is_snapshot:
            self._unsent_snapshots[entry] = None
        elif entry.sent_s is None:
            self._unsent_alerts[entry] = None
            self._unsent_by_track[entry.track_id].append(entry)
        if entry.epoch is not None:
            epoch = self._epochs[entry.epoch]
            insort(epoch.held, entry, key=_sequence)
            if entry.confirmed_s is None:
                insort(epoch.unconfirmed, entry, key=_sequence)
                self._unconfirmed_by_track[entry.track_id] += 1
        self._ranks[_DELIVERED if self._is_delivered(entry) else entry.priority][entry] = None

    def _is_delivered(self, entry: Entry) -> bool:
        if entry.is_snapshot:  # a centre asks for it soon after it has the track's alerts
            is_unconfirmed = entry.track_id in self._unconfirmed_by_track
        else:
            is_unconfirmed = entry.epoch is not None and entry.confirmed_s is None
        return entry.sent_s is not None and not (self.centre and is_unconfirmed)

    def _rank(self, entry: Entry) -> None:
        """Put a message among the first to be dropped, if it has now been delivered."""
        if entry in self._ranks[entry.priority] and self._is_delivered(entry):
            del self._ranks[entry.priority][entry]
            self._ranks[_DELIVERED][entry] = None

    def _count_down(self, track_id: str) -> None:
        self._unconfirmed_by_track[track_id] -= 1
        if not self._unconfirmed_by_track[track_id]:
            del self._unconfirmed_by_track[track_id]
            if snapshot := self._snapshots.get(track_id):
                self._rank(snapshot)

    def _drop_from_unsent(self, entry: Entry) -> None:
        if entry.is_snapshot:
            del self._unsent_snapshots[entry]
            return
        del self._unsent_alerts[entry]
        self._unsent_by_track[entry.track_id].remove(entry)
        if not self._unsent_by_track[entry.track_id]:
            del self._unsent_by_track[entry.track_id]


def new_epoch() -> str:
    return uuid.uuid4().hex[:16]


def _span(entries: list[Entry], first: int, last: int) -> slice:
    return slice(bisect_left(entries, first, key=_sequence), bisect_right(entries, last, key=_sequence))


def _remove_sorted(entries: list[Entry], entry: Entry) -> None:
    del entries[entries.index(entry, bisect_left(entries, entry.sequence, key=_sequence))]
