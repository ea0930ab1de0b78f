"""Send each node receipts for what a consumer has stored, and ask for what it lacks."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from drone_edge.centre.messages import MAX_NODES, Alert
from drone_edge.centre.session import Session
from drone_edge.contract import MAX_RANGES, MAX_SESSION_AGE_S, Health, Receipt, ReplayRequest, Reply, SequenceRange

RECEIPT_INTERVAL_S = 1.0
REPLY_WAIT_S = 5.0
# At the broker, live alerts wait behind the replies that are on their way. These two bound that delay.
MAX_OPEN_REQUESTS = 4
MAX_MESSAGES = 50
_TURN_S = 1.0  # after this, a node that has not replied lets another be asked
_RECHECK_S = 0.5
_ASKED_AT_ONCE = 16  # ranges, or snapshots


@dataclass
class _Node:
    """Where the exchange with one node stands. Its times are on the monotonic clock."""

    epochs: set[str] = field(default_factory=set)  # that the next receipt is about
    is_receipt_due: bool = False
    next_receipt_s: float = 0.0
    keeps_log: bool = False  # a node of release 0.1.0 does not
    is_replying: bool = False
    has_info: bool = False
    request: ReplayRequest | None = None  # that awaits its reply
    requested_s: float = 0.0
    next_request_s: float = 0.0
    max_messages: int = MAX_MESSAGES


class ReceiptSender:
    """Decides when each node gets a receipt. What it confirms and asks for comes from the session alone.

    A node is first sent a request for nothing, and is asked for messages only once it has replied to that.
    """

    def __init__(
        self, session: Session, name: str, publish: Callable[[str, Receipt], None], *, wants_info: bool
    ) -> None:
        self._session = session
        self._name = name
        self._publish = publish
        self._wants_info = wants_info
        self._nodes: dict[str, _Node] = {}
        self._active: dict[str, _Node] = {}  # the nodes for which something may be due, in the order of their turns

    def reset(self) -> None:
        """Start again with every node, as the connection is new."""
        for node in self._nodes.values():
            node.is_replying = False
            node.request = None

    def note_alert(self, alert: Alert) -> None:
        node = self._activate(alert.node)
        node.epochs.add(alert.event.data.epoch)
        node.is_receipt_due = True
        if alert.event.data.test:  # someone is waiting for it
            node.next_receipt_s = 0.0

    def note_health(self, name: str, health: Health) -> None:
        """Answer a health report, so that the node knows that its centre is there."""
        if health.log:
            node = self._activate(name)
            node.epochs.update(held.epoch for held in health.log if held.unconfirmed)
            node.keeps_log = True
            node.is_receipt_due = True

    def note_info(self, name: str) -> None:
        self._activate(name).has_info = True

    def note_reply(self, name: str, reply: Reply) -> None:
        node = self._activate(name)
        has_news = reply.alerts or reply.snapshots or reply.later_snapshots or reply.lost or reply.skipped or reply.log
        node.next_request_s = 0.0 if has_news else time.monotonic() + REPLY_WAIT_S
        node.max_messages = min(2 * node.max_messages, MAX_MESSAGES)
        node.is_replying = True
        node.request = None

    def send_due(self, read_up_to_s: float) -> None:
        """Send what is due. All that arrived before `read_up_to_s` must have been stored."""
        now = time.monotonic()
        asked = [node for node in self._active.values() if node.request and node.request.asks_for_messages]
        free_turns = MAX_OPEN_REQUESTS - sum(now - node.requested_s < _TURN_S for node in asked)
        for name, node in list(self._active.items()):
            if node.request and now - node.requested_s > REPLY_WAIT_S:
                self._give_up(node)
            is_receipt_due = node.is_receipt_due and now >= node.next_receipt_s
            request = None
            if node.is_replying and not node.request and free_turns > 0 and now >= node.next_request_s:
                request = self._request_for_messages(name, node, read_up_to_s)
                free_turns -= bool(request)
            if not request and is_receipt_due and not node.request:
                request = self._request_for_nothing(node)
            if request or is_receipt_due:
                self._send(name, node, request)
            elif not (node.is_receipt_due or node.request) and (
                not node.is_replying or node.next_request_s == math.inf
            ):
                del self._active[name]

    def flush(self) -> None:
        """Send the receipts that are waiting for their time."""
        for name, node in list(self._active.items()):
            if node.is_receipt_due:
                self._send(name, node, None)

    def _activate(self, name: str) -> _Node:
        if name not in self._nodes and len(self._nodes) >= MAX_NODES:
            return _Node()
        node = self._active[name] = self._nodes.get(name) or self._nodes.setdefault(name, _Node())
        if node.next_request_s == math.inf:
            node.next_request_s = time.monotonic() + _RECHECK_S
        return node

    def _give_up(self, node: _Node) -> None:
        if node.request and node.request.asks_for_messages:
            node.max_messages = 1  # the reply may have been too large for a broker on its way
            node.is_receipt_due = True
        node.request = None
        node.is_replying = False

    def _request_for_nothing(self, node: _Node) -> ReplayRequest | None:
        lacks_info = self._wants_info and not node.has_info  # some brokers keep no retained messages
        return ReplayRequest(info=lacks_info) if node.keeps_log and (lacks_info or not node.is_replying) else None

    def _request_for_messages(self, name: str, node: _Node, now_s: float) -> ReplayRequest | None:
        session = self._session
        if not session.lacks_anything(name):
            node.next_request_s = math.inf
            return None
        node.next_request_s = time.monotonic() + _RECHECK_S
        request = ReplayRequest(
            missing=session.sequences.overdue(name, now_s, _ASKED_AT_ONCE, is_earlier=False),
            earlier=session.sequences.overdue(name, now_s, _ASKED_AT_ONCE, is_earlier=True),
            snapshots=session.overdue_snapshots(name, now_s, _ASKED_AT_ONCE),
            session_age_s=min(max(session.age_s(time.time()), 0), MAX_SESSION_AGE_S),
            max_messages=node.max_messages,
        )
        return request if request.asks_for_messages else None

    def _send(self, name: str, node: _Node, request: ReplayRequest | None) -> None:
        stored: list[SequenceRange] = []
        while node.epochs and len(stored) < MAX_RANGES:
            stored += self._session.sequences.stored(name, node.epochs.pop(), MAX_RANGES - len(stored))
        node.is_receipt_due = bool(node.epochs)
        node.next_receipt_s = time.monotonic() + RECEIPT_INTERVAL_S
        if request:
            node.request = request
            node.requested_s = time.monotonic()
            self._active[name] = self._active.pop(name)
        self._publish(
            name, Receipt(session=self._session.client_id, consumer=self._name, stored=stored, request=request)
        )
