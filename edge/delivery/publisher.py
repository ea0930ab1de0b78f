"""The MQTT publisher: the thread that numbers a node's alerts, sends them, and resends what a centre lacks."""

import logging
import math
import queue
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from drone_edge.alerts.engine import TrackAlert
from drone_edge.alerts.events import EventBuilder
from drone_edge.broker import Broker
from drone_edge.config.settings import Settings
from drone_edge.contract import AlertEvent, Receipt, utc
from drone_edge.delivery.connection import Connected, ConnectionEvent
from drone_edge.delivery.outbox import Outbox
from drone_edge.delivery.remote import RemoteResponder, Server
from drone_edge.delivery.responder import Responder
from drone_edge.delivery.sender import Sender
from drone_edge.delivery.session import MqttSession
from drone_edge.delivery.storage import Storage
from drone_edge.delivery.subscription import RequestSubscription

log = logging.getLogger(__name__)

_TICK_S = 0.1
_SHORT_TICK_S = 0.01  # while a request or a close-up waits for its turn
_DISCONNECT_S = 0.5
_BATCH = 256  # tasks between two turns of sending
_MAX_CLOSE_UPS = 32  # that wait for a slow link; the oldest gives way
_CLOSE_UP_LIFE_S = 2.0
_MAX_UNREPORTED = 10_000  # alerts that await `on_stored` while the disk hangs


class Publisher:
    """Stores and publishes a node's messages on the thread that calls `run`. No other public method blocks.

    That thread waits for neither the disk nor the network, so its queue stays short.
    `on_stored` gets each alert once the disk has it, or has failed.
    `on_delivered` gets the monotonic times of an alert's frame and of the broker's answer.
    `serve` answers the requests that the setting `remote` governs.
    """

    def __init__(
        self,
        settings: Settings,
        broker: Broker,
        on_stored: Callable[[AlertEvent], None],
        on_delivered: Callable[[float, float], None] = lambda *_: None,
        serve: Server | None = None,
    ) -> None:
        self.outbox = Outbox(settings.outbox_mb << 20)
        self._on_stored = on_stored
        self._require_subscriber = settings.require_subscriber
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._session = MqttSession(broker, settings.topic, partial(self._post, self._handle))
        self._storage = Storage(self.outbox, settings.state_dir, wake=partial(self._post, lambda: None))
        self._subscription = RequestSubscription(self._session)
        self._sender = Sender(self._session, self._storage, self._needs_subscriber, on_delivered)
        self._responder = Responder(self._session, self._storage, require_centre=settings.require_centre)
        self._remote = serve and RemoteResponder(self._session, serve, wake=partial(self._post, lambda: None))
        self._raised = Counter(new=0, update=0, end=0)
        self._unreported: deque[tuple[int, AlertEvent]] = deque(maxlen=_MAX_UNREPORTED)
        self._close_ups: deque[tuple[str, bytes, float]] = deque(maxlen=_MAX_CLOSE_UPS)
        self._logged_fault: str | None = None
        self._stop_by_s = math.inf

    @property
    def refused_snapshots(self) -> int:
        return self._sender.refused_snapshots

    def health_fields(self) -> dict[str, Any]:
        """Return the fields of `Health` that are about delivery."""
        centre = self._responder.centre
        return {
            "run_id": self._session.run_id,
            "connected": self._session.is_connected,
            "alerts": dict(self._raised),
            "delivered": self._sender.delivered,
            "backlog": self.outbox.backlog,
            "discarded": self.outbox.discarded,
            "unconfirmed": self.outbox.unconfirmed,
            "confirmed_by": centre and centre.name,
            "confirmed_at": centre and utc(centre.confirmed_unix_s),
            "log": self.outbox.held_ranges(),
        }

    def causes(self) -> list[str]:
        """Return the reasons why alerts are not getting through, or are not safe."""
        parts = self._sender, self._subscription, self._responder, self._storage
        return [*filter(None, [self._session.fault]), *(cause for part in parts for cause in part.causes())]

    def send_alert(self, alert: TrackAlert, builder: EventBuilder) -> None:
        """Number an alert, store it, and publish it on `alerts`."""
        self._post(self._add_alert, alert, builder)

    def send_snapshot(self, track_id: str, jpeg: bytes) -> None:
        """Store a snapshot, and publish it once no alert is waiting."""
        self._post(self.outbox.add_snapshot, track_id, jpeg, time.monotonic())

    def send_close_up(self, track_id: str, jpeg: bytes) -> None:
        """Publish a close-up at QoS 0 when the connection is idle. It is dropped if that takes too long."""
        self._post(self._close_ups.append, (track_id, jpeg, time.monotonic()))

    def send_once(self, subtopic: str, payload: str) -> None:
        """Publish at QoS 0, on the caller's thread and without the outbox. It is dropped while there is no broker."""
        self._session.publish_once(subtopic, payload.encode())

    def retain(self, subtopic: str, payload: str) -> None:
        """Publish a retained message now, and again on every new connection."""
        self._post(self._session.retain, subtopic, payload)

    def stop(self, within_s: float) -> None:
        """End `run` once the broker has all that was sent before, or after this long."""
        self._post(self._set_deadline, time.monotonic() + within_s)

    def run(self) -> None:
        """Publish until `stop`."""
        self._poll()
        while self._stop_by_s == math.inf or (self.outbox.backlog and time.monotonic() < self._stop_by_s):
            self._run_tasks()
            self._poll()
        self._disconnect()
        self._storage.close()
        if self._remote:
            self._remote.close()
        self._report_stored()
        if (backlog := self.outbox.backlog) and self._storage.fault:
            log.warning("up to %d undelivered messages are lost, as the outbox could not be stored", backlog)
        elif backlog:
            log.warning("%d undelivered messages stay queued for the next run", backlog)

    def _post(self, task: Callable[..., None], *arguments: Any) -> None:
        self._tasks.put(partial(task, *arguments))

    def _run_tasks(self) -> None:
        """Wait a little for a task, and run it and those that are already behind it."""
        is_waiting = self._responder.has_requests or self._close_ups or (self._remote and self._remote.is_waiting)
        tick_s = _SHORT_TICK_S if is_waiting else _TICK_S
        with suppress(queue.Empty):
            for index in range(_BATCH):
                self._tasks.get(block=not index, timeout=tick_s)()

    def _poll(self) -> None:
        """Let each part act. Their order is their priority on the connection."""
        self.outbox.expire(time.monotonic())
        self._storage.poll()
        self._subscription.poll()
        self._session.poll()
        self._sender.poll()
        self._responder.poll(has_clash=self._subscription.has_clash)
        self._publish_close_up()
        if self._remote:
            self._remote.poll()
        self._storage.save()
        self._report_stored()
        if (fault := self._session.fault) and fault != self._logged_fault:
            log.warning("%s; queueing alerts", fault)
        self._logged_fault = fault

    def _publish_close_up(self) -> None:
        while self._close_ups and time.monotonic() - self._close_ups[0][2] > _CLOSE_UP_LIFE_S:
            self._close_ups.popleft()
        if self._close_ups and self._session.is_idle:
            track_id, jpeg, _ = self._close_ups.popleft()
            self._session.publish_once(f"close-ups/{track_id}", jpeg)

    def _add_alert(self, alert: TrackAlert, builder: EventBuilder) -> None:
        event = self.outbox.add_alert(partial(builder.alert_event, alert), alert.time_s, time.monotonic())
        self._unreported.append((self.outbox.last_id, event))
        self._raised[alert.kind] += 1
        self._sender.try_at_once()

    def _set_deadline(self, stop_by_s: float) -> None:
        self._stop_by_s = stop_by_s

    def _report_stored(self) -> None:
        while self._unreported and (self._storage.fault or self._unreported[0][0] <= self._storage.synced_id):
            self._on_stored(self._unreported.popleft()[1])

    def _handle(self, event: ConnectionEvent) -> None:
        if not self._session.handle(event):
            return
        if isinstance(event, Connected):
            self._log_connection()
        request = self._subscription.handle(event)
        if isinstance(request, Receipt):
            self._responder.take(request)
        elif request and self._remote and not self._subscription.has_clash:  # the other box may have the clip
            self._remote.take(request)
        self._sender.handle(event)
        self._responder.handle(event)

    def _log_connection(self) -> None:
        log.info("connected to %s", self._session.broker)
        for limit in self._session.capabilities.limits():
            log.warning("%s %s", self._session.broker, limit)

    def _needs_subscriber(self) -> bool:
        return self._require_subscriber and not self._subscription.is_no_subscribers_wrong

    def _disconnect(self) -> None:
        self._session.retain("availability", "stopped")
        deadline = time.monotonic() + _DISCONNECT_S
        while not self._session.is_all_answered and time.monotonic() < deadline:
            self._session.poll()
            self._run_tasks()
        # If the process ended before the broker was told, the will would replace `stopped`.
        self._session.close(with_will=False, wait_s=_DISCONNECT_S)
