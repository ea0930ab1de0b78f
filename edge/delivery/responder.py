"""Take the centres' receipts, and answer their requests."""

import logging
import sys
import time

from drone_edge.contract import Receipt, ReplayRequest
from drone_edge.delivery.connection import Acknowledged, ConnectionEvent, Disconnected
from drone_edge.delivery.outbox import Centre
from drone_edge.delivery.replay import ReplyDraft
from drone_edge.delivery.session import MqttSession
from drone_edge.delivery.storage import Storage

log = logging.getLogger(__name__)

SILENT_S = 35.0  # a centre answers each health report, so this is three of them
REPLY_INTERVAL_S = 0.05
REQUEST_LIFE_S = 5.0  # by then the centre has asked again
MAX_REQUESTS = 32
_MIN_REPLY_BYTES = 4000  # room for an alert, even if a connection has ended for another reason than it seemed


class Responder:
    """Records what has been confirmed, and sends one reply at a time, at a limited rate.

    With `require_centre`, the node remembers that it has had a centre, and expects its receipts from then on.
    """

    def __init__(self, session: MqttSession, storage: Storage, *, require_centre: bool) -> None:
        self._session = session
        self._storage = storage
        self._outbox = storage.outbox
        self._require_centre = require_centre
        self._heard: Centre | None = None
        self._progress_s = time.monotonic()  # when a receipt last confirmed something, or left nothing unconfirmed
        self._requests: dict[str, tuple[ReplayRequest, float]] = {}  # each session's latest, and when it came
        self._packet_id: int | None = None
        self._reply_bytes = 0  # of that packet
        self._max_bytes = sys.maxsize  # for a broker that does not state its limit
        self._next_reply_s = 0.0

    @property
    def centre(self) -> Centre | None:
        """The consumer that last sent a receipt, in this run or an earlier one."""
        return self._heard or self._outbox.centre

    @property
    def has_requests(self) -> bool:
        return bool(self._requests)

    def causes(self) -> list[str]:
        """Return whether the centre has stopped confirming. Any thread may call it."""
        if (centre := self._outbox.centre) and time.monotonic() - self._progress_s > SILENT_S:
            return [f"the centre has stopped confirming alerts; the last receipt was from {centre.name}"]
        return []

    def take(self, receipt: Receipt) -> None:
        """Record what a receipt confirms, and queue its request."""
        now = time.monotonic()
        self._heard = Centre(receipt.consumer, time.time())
        if self._require_centre:
            self._outbox.set_centre(self._heard)
        confirmed = sum(self._outbox.confirm(numbers, now) for numbers in receipt.stored)
        if confirmed or not self._outbox.unconfirmed:
            self._progress_s = now
        if receipt.request and (receipt.session in self._requests or len(self._requests) < MAX_REQUESTS):
            self._requests[receipt.session] = receipt.request, now

    def poll(self, *, has_clash: bool) -> None:
        """Answer the oldest request, if the alerts have left room. Another box of this name may have what it asks."""
        if not self._require_centre:
            self._outbox.set_centre(None)
        now = time.monotonic()
        self._requests = {key: each for key, each in self._requests.items() if now - each[1] < REQUEST_LIFE_S}
        if not self._requests or self._packet_id or now < self._next_reply_s or self._session.room <= 0:
            return
        self._next_reply_s = now + REPLY_INTERVAL_S
        session_id, (request, _) = next(iter(self._requests.items()))
        subtopic = f"replies/{session_id}"
        is_complete = self._storage.is_loaded and not has_clash
        max_bytes = min(self._session.max_payload_bytes(subtopic), self._max_bytes)
        draft = ReplyDraft(self._outbox, request, now, max_bytes=max_bytes, is_complete=is_complete)
        if self._storage.fetch(draft.entries):
            return
        del self._requests[session_id]
        reply = draft.finish(self._session.topic).model_dump_json().encode()
        self._reply_bytes = len(reply)
        self._packet_id = self._session.publish(subtopic, reply)
        if request.info:
            self._session.republish("info")

    def handle(self, event: ConnectionEvent) -> None:
        """Act on an event of the present connection."""
        if isinstance(event, Disconnected) and self._packet_id:
            self._end_reply(is_too_large=self._packet_id == self._session.oversized_id)
        elif isinstance(event, Acknowledged) and event.packet_id == self._packet_id:
            self._end_reply(is_too_large=event.is_too_large)

    def _end_reply(self, *, is_too_large: bool) -> None:
        self._packet_id = None
        if is_too_large:  # the centre will ask again, and the same reply would fail in the same way
            self._max_bytes = max(self._reply_bytes * 3 // 4, _MIN_REPLY_BYTES)
            log.warning("the broker does not take a reply of %d bytes, so replies are made smaller", self._reply_bytes)
