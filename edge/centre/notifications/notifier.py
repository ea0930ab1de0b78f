"""Store notices, and send them to every target."""

import logging
import queue
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from drone_edge.centre.notifications.notice import Kind, Notice, dated, summary
from drone_edge.centre.notifications.store import NoticeStore
from drone_edge.centre.notifications.targets import Outcome, Target

log = logging.getLogger(__name__)

BURST = 5  # messages of one kind that a target may get in a row
REFILL_S = 60.0  # after those, the time between two
FIRST_RETRY_S = 1.0
MAX_RETRY_S = 60.0
PICTURE_ATTEMPTS = 3  # after this many refusals, the text is also tried alone
SLOW_S = 10.0  # an attempt that takes longer is shown as a fault
STOP_S = 5.0  # how long a stop waits for attempts in progress
POLL_S = 0.2


@dataclass(frozen=True)
class TargetState:
    """What is known of a target. It is known to work only if it has a `sent_s` and no `fault`."""

    name: str
    fault: str | None
    waiting: int
    sent_s: float | None  # the Unix time at which it last accepted a message


class Notifier:
    """Sends each notice to each target. Any thread may call its methods, and only `run` uses the network.

    Without a path, the notices wait in memory.
    """

    def __init__(self, targets: Sequence[Target], path: Path | None) -> None:
        self._store = NoticeStore(path if targets else None, [target.id for target in targets])
        self._workers = [_Worker(target, self._store) for target in targets]

    def run(self, stop: threading.Event) -> None:
        """Send until `stop` is set, on a thread for each target. Raise the error of a thread that fails."""
        errors: queue.SimpleQueue[Exception] = queue.SimpleQueue()
        # As daemons, because a receiver can hold a connection for ever.
        threads = [
            threading.Thread(target=worker.run, args=(stop, errors), name="notify", daemon=True)
            for worker in self._workers
        ]
        for thread in threads:
            thread.start()
        while not stop.wait(POLL_S):
            with suppress(queue.Empty):
                raise errors.get_nowait()
        deadline_s = time.monotonic() + STOP_S
        for thread in threads:
            thread.join(max(deadline_s - time.monotonic(), 0))

    def send(self, notices: Iterable[Notice]) -> None:
        """Store notices, to be sent. One whose key was given before is ignored."""
        if self._workers:
            self._store.add(notices, time.time())

    def send_test(self, operator: str) -> None:
        """Send a test message, and retry the failing targets at once."""
        body = f"{operator or 'An operator'} sent this test from the console. No drone was seen."
        self.send([Notice(uuid.uuid4().hex, "test", "", "Test from drone-edge", body)])
        for worker in self._workers:
            worker.retry_at_s = 0.0

    def states(self) -> list[TargetState]:
        """Return the state of each target."""
        return [worker.state() for worker in self._workers]

    def lost_nodes(self) -> set[str]:
        """Return the nodes whose loss has been notified, and whose recovery has not. A `NodeWatch` starts from them."""
        return self._store.lost_nodes()

    def close(self) -> None:
        self._store.close()


class _TokenBucket:
    """Allows `BURST` messages at once, and one more each `REFILL_S`."""

    def __init__(self) -> None:
        self._full_at_s = 0.0

    def tokens(self, now_s: float) -> float:
        return BURST - max(self._full_at_s - now_s, 0) / REFILL_S

    def take(self, now_s: float) -> None:
        self._full_at_s = max(self._full_at_s, now_s) + REFILL_S


class _Worker:
    """Sends one target's notices. Each kind has its own allowance, so that flapping nodes cannot delay an incident."""

    def __init__(self, target: Target, store: NoticeStore) -> None:
        self.retry_at_s = 0.0
        self._target = target
        self._store = store
        self._buckets = {kind: _TokenBucket() for kind in get_args(Kind)}
        self._retry_s = FIRST_RETRY_S
        self._refusals = 0
        self._unrecorded: tuple[Kind, int, Outcome] | None = None
        self._fault: str | None = None
        self._attempt_s: float | None = None  # when the attempt in progress began

    def state(self) -> TargetState:
        attempt_s = self._attempt_s
        is_slow = attempt_s is not None and time.monotonic() - attempt_s > SLOW_S
        waiting = sum(self._store.waiting(self._target.id).values())
        fault = "it does not answer" if is_slow else self._fault
        return TargetState(self._target.name, fault, waiting, self._store.sent_s(self._target.id))

    def run(self, stop: threading.Event, errors: queue.SimpleQueue[Exception]) -> None:
        try:
            while not stop.wait(POLL_S):
                try:
                    self._record_sent()
                    if time.monotonic() >= self.retry_at_s:
                        self._send_round()
                except sqlite3.DatabaseError as error:
                    self._fault = f"its queue cannot be stored: {error}"
        except Exception as error:
            errors.put(error)

    def _send_round(self) -> None:
        """Send one message of each kind that is waiting and allowed. Wait longer before the next round if one fails."""
        has_failed = False
        for kind, waiting in self._store.waiting(self._target.id).items():
            if waiting and self._buckets[kind].tokens(time.monotonic()) >= 1:
                outcome = self._send_next(kind)
                has_failed |= not outcome.is_sent
                if not (outcome.is_sent or outcome.is_refused):
                    break  # the other kinds would not reach it either
        if has_failed:
            self.retry_at_s = time.monotonic() + self._retry_s
            self._retry_s = min(2 * self._retry_s, MAX_RETRY_S)

    def _send_next(self, kind: Kind) -> Outcome:
        """Send the oldest notice of a kind, or a summary if more are waiting than the allowance covers."""
        newest, count = self._store.peek(self._target.id, kind)
        if count > self._buckets[kind].tokens(time.monotonic()):
            notice = summary(newest, count, self._target.max_length)
        else:
            notice = dated(newest[-1], time.time())
            count = 1
        self._attempt_s = time.monotonic()
        outcome = self._attempt(notice)
        self._attempt_s = None
        if outcome.fault and outcome.fault != self._fault:
            log.warning("notifying %s: %s", self._target.name, outcome.fault)
        elif self._fault and not outcome.fault:
            log.info("notifying %s works again", self._target.name)
        self._fault = outcome.fault
        if outcome.is_sent:
            self._buckets[kind].take(time.monotonic())
            self._retry_s = FIRST_RETRY_S
            self._unrecorded = kind, count, outcome
            self._record_sent()
        return outcome

    def _record_sent(self) -> None:
        """Take the last message off the queue. Until the disk allows that, no other is sent, so it is not repeated."""
        if self._unrecorded:
            kind, count, outcome = self._unrecorded
            self._store.mark_sent(self._target.id, kind, count, time.time())
            self._unrecorded = None
            self._fault = outcome.fault

    def _attempt(self, notice: Notice) -> Outcome:
        """Send a notice. If its picture may be why it keeps being refused, send its text alone."""
        outcome = self._target.send(notice)
        if notice.jpeg:
            self._refusals = self._refusals + 1 if outcome.is_refused else 0
            if self._refusals >= PICTURE_ATTEMPTS and self._target.send(replace(notice, jpeg=None)).is_sent:
                return Outcome(True, "it refuses pictures, so only the text was sent")
        return outcome
