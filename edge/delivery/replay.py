"""Work out the reply to a centre's request for the messages that it lacks."""

import math

from drone_edge.alerts.events import outgoing_payload
from drone_edge.contract import ReplayRequest, Reply, SequenceRange
from drone_edge.delivery.outbox import Entry, Outbox

REPLY_BYTES = 32_000  # a live alert may wait behind one reply on a slow link
MAX_SCANNED = 2000  # alerts that one request may have the node look at
_EMPTY_REPLY_BYTES = 120
_RANGE_BYTES = 80


class ReplyDraft:
    """Chooses what goes into a reply. What finds no room is left unmentioned, and the centre asks again.

    Unless the outbox `is_complete`, the reply does not call a message lost merely because it is unknown.
    """

    def __init__(
        self, outbox: Outbox, request: ReplayRequest, now_s: float, *, max_bytes: int, is_complete: bool
    ) -> None:
        self.entries: list[Entry] = []  # whose payloads the reply needs
        self._outbox = outbox
        self._now_s = now_s
        self._is_complete = is_complete
        self._max_bytes = max_bytes - _EMPTY_REPLY_BYTES
        self._bytes_left = min(self._max_bytes, REPLY_BYTES)
        self._entries_left = request.max_messages
        self._scans_left = MAX_SCANNED
        self._reply = Reply(log=[] if request.asks_for_messages else outbox.held_ranges())
        for numbers in request.missing:
            self._add_range(numbers, -math.inf)
        for numbers in request.earlier:
            self._add_range(numbers, now_s - request.session_age_s)
        for track_id in request.snapshots:
            self._add_snapshot(track_id)

    def finish(self, topic: str) -> Reply:
        """Return the reply, with the payloads that are in memory."""
        for entry in self.entries:
            if entry.payload is None:
                continue
            if entry.is_snapshot:
                self._reply.snapshots[entry.track_id] = entry.payload
            else:
                payload = outgoing_payload(entry.payload, topic, entry.captured_s, self._now_s)
                self._reply.alerts.append(payload.decode(errors="replace"))
        return self._reply

    @property
    def _is_full(self) -> bool:
        return min(self._bytes_left, self._entries_left, self._scans_left) <= 0

    def _add_range(self, numbers: SequenceRange, skip_before_s: float) -> None:
        """Add the alerts of a range, but for those that a centre confirmed before `skip_before_s`."""
        if not (self._is_complete or self._outbox.has_epoch(numbers.epoch)):
            return
        expected = numbers.first
        for entry in self._outbox.alerts_in(numbers, self._scans_left):
            self._note(self._reply.lost, numbers.epoch, expected, entry.sequence - 1)
            expected = entry.sequence + 1
            if entry.confirmed_s is not None and entry.confirmed_s < skip_before_s:
                self._note(self._reply.skipped, numbers.epoch, entry.sequence, entry.sequence)
            elif _encoded_bytes(entry) <= self._max_bytes:
                self._take(entry)
            self._scans_left -= 1
            if self._is_full:
                return
        self._note(self._reply.lost, numbers.epoch, expected, numbers.last)

    def _add_snapshot(self, track_id: str) -> None:
        if self._is_full:
            return
        entry = self._outbox.snapshot(track_id)
        if entry and _encoded_bytes(entry) <= self._max_bytes:
            self._take(entry)
            return
        self._bytes_left -= _RANGE_BYTES
        if entry or (self._is_complete and track_id not in self._outbox.open_alerts):
            self._reply.snapshots[track_id] = None
        else:
            self._reply.later_snapshots.append(track_id)

    def _take(self, entry: Entry) -> None:
        size = _encoded_bytes(entry)
        if not self._is_full and (size <= self._bytes_left or not self.entries):
            self.entries.append(entry)
        self._bytes_left -= size
        self._entries_left -= 1

    def _note(self, ranges: list[SequenceRange], epoch: str, first: int, last: int) -> None:
        if first > last or self._is_full:
            return
        if ranges and (ranges[-1].epoch, ranges[-1].last) == (epoch, first - 1):
            ranges[-1].last = last
        else:
            ranges.append(SequenceRange(epoch=epoch, first=first, last=last))
            self._bytes_left -= _RANGE_BYTES


def _encoded_bytes(entry: Entry) -> int:
    """Return the most that a message takes in a reply, in Base64 or with its quotes escaped."""
    return math.ceil(1.34 * entry.size) + 100
