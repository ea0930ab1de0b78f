"""Which sequence numbers a consumer has received from each node, and which are missing.

A stream is one epoch of one node. A hole is a range of its numbers that have not arrived.
A hole is *earlier* if it is from before the consumer knew of the stream, so that it need not be a loss.
"""

import sqlite3
from typing import NamedTuple

from drone_edge.centre.messages import Alert, Gap
from drone_edge.contract import SequenceRange

ASK_DELAY_S = 1.0  # a node sends live alerts ahead of its backlog, so a new hole may still be filled
GAP_DELAY_S = 10.0
REPLY_WAIT_S = 7 * 24 * 3600  # a node that replies says itself what it has lost, unless it never comes back
SHOWN_S = 24 * 3600  # how long a gap counts as missing

Stream = tuple[str, str]

_OF_STREAM = "(node, epoch) = (:node, :epoch)"
# The seconds since a hole was opened or its stream's backlog last arrived. The clock may have been set back.
_QUIET_S = """abs(:now_s - max(opened_s,
    (SELECT filled_s FROM streams WHERE (node, epoch) = (holes.node, holes.epoch))))"""


class _Hole(NamedTuple):
    first: int
    last: int
    opened_s: float
    is_reported: bool = False
    is_earlier: bool = False
    is_lost: bool = False


class Sequences:
    """Keeps the streams and their holes in a session's database."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def record_alert(self, alert: Alert, *, is_replayed: bool = False) -> None:
        """Record that an alert has arrived."""
        stream = alert.node, alert.event.data.epoch
        number = alert.event.data.sequence
        now_s = alert.received_s
        if is_replayed and self._shorten_hole(stream, number):
            return
        if self._widen(stream, number, number, now_s, is_held=False):
            return
        for hole in self._take_holes(stream, number, number):
            # What follows an alert on its topic should arrive there too.
            above = hole._replace(first=number + 1, is_earlier=hole.is_earlier and is_replayed)
            self._add_holes(stream, hole._replace(last=number - 1), above)
        if not is_replayed:
            self._db.execute("UPDATE streams SET filled_s = ? WHERE (node, epoch) = (?, ?)", (now_s, *stream))

    def record_held(self, node: str, numbers: SequenceRange, now_s: float) -> None:
        """Record that a node holds a range of alerts. Those that have not arrived become holes."""
        self._widen((node, numbers.epoch), numbers.first, numbers.last, now_s, is_held=True)

    def record_skipped(self, node: str, numbers: SequenceRange) -> None:
        """Record that a range of alerts is from before this consumer's time."""
        self._cut((node, numbers.epoch), numbers)

    def record_lost(self, node: str, numbers: SequenceRange, now_s: float) -> list[Gap]:
        """Record that a node no longer has a range of alerts, and return the gaps that this shows."""
        stream = node, numbers.epoch
        holes = [hole for hole in self._cut(stream, numbers) if not hole.is_earlier]
        self._add_holes(
            stream, *(_Hole(hole.first, hole.last, now_s, is_reported=True, is_lost=True) for hole in holes)
        )
        return [Gap(*stream, hole.first, hole.last) for hole in holes if not hole.is_reported]

    def record_reply(self, node: str) -> None:
        """Record that a node replies to this consumer."""
        self._db.execute("INSERT OR IGNORE INTO replying_nodes VALUES (?)", (node,))

    def stored(self, node: str, epoch: str, limit: int) -> list[SequenceRange]:
        """Return the last ranges of a stream that hold no number that is still wanted."""
        stream = {"node": node, "epoch": epoch, "limit": limit}
        if not (
            known := self._db.execute(f"SELECT lowest, highest FROM streams WHERE {_OF_STREAM}", stream).fetchone()
        ):
            return []
        query = f"SELECT first, last FROM holes WHERE {_OF_STREAM} AND NOT is_lost ORDER BY first DESC LIMIT :limit"
        holes = self._db.execute(query, stream).fetchall()
        firsts = [*(last + 1 for _, last in holes), known["lowest"]][:limit]
        lasts = [known["highest"], *(first - 1 for first, _ in holes)]
        return [SequenceRange(epoch=epoch, first=a, last=b) for a, b in zip(firsts, lasts, strict=False) if a <= b]

    def has_holes(self, node: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM holes WHERE node = ? AND NOT is_lost", (node,)).fetchone())

    def overdue(self, node: str, now_s: float, limit: int, *, is_earlier: bool) -> list[SequenceRange]:
        """Return the holes that are worth asking a node for, the newest first."""
        rows = self._db.execute(
            f"""SELECT epoch, first, last FROM holes WHERE node = :node AND is_earlier = :is_earlier AND NOT is_lost
            AND {_QUIET_S} > :delay_s ORDER BY opened_s DESC LIMIT :limit""",
            {"node": node, "is_earlier": is_earlier, "now_s": now_s, "delay_s": ASK_DELAY_S, "limit": limit},
        )
        return [SequenceRange(**row) for row in rows]

    def new_gaps(self, now_s: float) -> list[Gap]:
        """Return the holes that have lasted too long, and that no reply will explain. Each is returned once."""
        self._db.execute("DELETE FROM holes WHERE is_lost AND opened_s < ?", (now_s - SHOWN_S,))
        rows = self._db.execute(
            f"""UPDATE holes SET is_reported = TRUE WHERE NOT (is_reported OR is_earlier)
            AND {_QUIET_S} > iif(node IN replying_nodes, :reply_wait_s, :delay_s) RETURNING node, epoch, first, last""",
            {"now_s": now_s, "reply_wait_s": REPLY_WAIT_S, "delay_s": GAP_DELAY_S},
        )
        return [Gap(*row) for row in rows]

    def missing_counts(self, now_s: float) -> dict[str, int]:
        """Return, for each node, how many alerts of the last day are overdue or lost."""
        rows = self._db.execute(
            f"""SELECT node, total(last - first + 1) FROM holes WHERE NOT is_earlier
            AND iif(is_reported, opened_s > :now_s - :shown_s, {_QUIET_S} > :delay_s) GROUP BY node""",
            {"now_s": now_s, "shown_s": SHOWN_S, "delay_s": GAP_DELAY_S},
        )
        return {node: round(count) for node, count in rows}

    def _widen(self, stream: Stream, first: int, last: int, now_s: float, *, is_held: bool) -> bool:
        """Make a stream reach from `first` to `last`, and return whether it had to grow.

        If the range `is_held`, its new numbers become holes. Otherwise it has arrived, and only the way to it does.
        """
        known = self._db.execute("SELECT * FROM streams WHERE (node, epoch) = (?, ?)", stream).fetchone()
        if known and known["lowest"] <= first and last <= known["highest"]:
            return False
        lowest, highest, filled_s = known[2:] if known else (last + 1, last, 0.0)
        margin = 0 if is_held else 1
        below = _Hole(first + margin, lowest - 1, now_s, is_earlier=is_held)
        self._add_holes(stream, below, _Hole(highest + 1, last - margin, now_s))
        filled_s = now_s if known and first < lowest and not is_held else filled_s
        row = *stream, min(lowest, first), max(highest, last), filled_s
        self._db.execute("REPLACE INTO streams VALUES (?, ?, ?, ?, ?)", row)
        return True

    def _shorten_hole(self, stream: Stream, number: int) -> bool:
        """Take a number off the start of a longer hole, and return whether it was there. Replies come in this order."""
        query = "UPDATE holes SET first = first + 1 WHERE (node, epoch, first) = (?, ?, ?) AND last > first"
        return bool(self._db.execute(query, (*stream, number)).rowcount)

    def _cut(self, stream: Stream, numbers: SequenceRange) -> list[_Hole]:
        """Take a range out of the holes, and return the parts that it covered."""
        holes = self._take_holes(stream, numbers.first, numbers.last) if numbers.first <= numbers.last else []
        for hole in holes:
            self._add_holes(stream, hole._replace(last=numbers.first - 1), hole._replace(first=numbers.last + 1))
        return [
            hole._replace(first=max(hole.first, numbers.first), last=min(hole.last, numbers.last)) for hole in holes
        ]

    def _take_holes(self, stream: Stream, first: int, last: int) -> list[_Hole]:
        """Delete and return the holes that overlap a range."""
        rows = self._db.execute(
            f"""DELETE FROM holes WHERE {_OF_STREAM} AND last >= :first AND first <= :last
            AND first >= coalesce((SELECT max(first) FROM holes WHERE {_OF_STREAM} AND first <= :first), :first)
            RETURNING {", ".join(_Hole._fields)}""",
            {"node": stream[0], "epoch": stream[1], "first": first, "last": last},
        )
        return sorted(map(_Hole._make, rows))

    def _add_holes(self, stream: Stream, *holes: _Hole) -> None:
        if rows := [(*stream, *hole) for hole in holes if hole.first <= hole.last]:
            self._db.executemany("INSERT INTO holes VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
