"""Probe a broker over a separate connection, which leaves a running service's outbox and sequence alone."""

import queue
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import cast

from drone_edge.alerts.engine import AlertKind, TrackAlert
from drone_edge.alerts.events import EventBuilder
from drone_edge.broker import Broker
from drone_edge.contract import AlertEvent, Payload
from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.frame import Timestamp
from drone_edge.delivery.connection import Acknowledged, Connection, ConnectionEvent, Disconnected
from drone_edge.delivery.session import ANSWER_S

_FRAME_SIZE = (1920, 1080)
_CENTRE_BOX = (950.0, 535.0, 970.0, 545.0)


def send_test_alert(
    broker: Broker, builder: EventBuilder, camera: str, *, require_subscriber: bool = True
) -> list[AlertEvent]:
    """Publish a `new` and its `end` at the centre of the camera's view, under an epoch of their own.

    Raises with the reason unless the broker accepts both.
    """
    epoch = f"test-{uuid.uuid4().hex[:11]}"
    kinds: tuple[AlertKind, ...] = ("new", "end")
    events = []
    with probe_connection(broker) as publish:
        for sequence, kind in enumerate(kinds, 1):
            alert = TrackAlert(kind, epoch, camera, "drone", 1.0, _CENTRE_BOX, _FRAME_SIZE, Timestamp.now())
            event = builder.alert_event(alert, epoch, sequence)
            event.data.test = True
            if refusal := publish(f"{builder.topic}/alerts", event).refusal(require_subscriber):
                raise DroneEdgeError(f"{refusal} on {broker}")
            events.append(event)
    return events


@contextmanager
def probe_connection(broker: Broker) -> Iterator[Callable[[str, Payload], Acknowledged]]:
    """Connect, and yield a function that publishes on a topic and returns the answer. Both raise if that fails."""
    events: queue.SimpleQueue[ConnectionEvent] = queue.SimpleQueue()

    def next_event() -> ConnectionEvent:
        try:
            event = events.get(timeout=ANSWER_S)
        except queue.Empty:
            event = Disconnected(connection, "it does not answer")
        if isinstance(event, Disconnected):
            raise DroneEdgeError(f"no connection to {broker}: {event.reason}")
        return event

    def publish(topic: str, payload: Payload) -> Acknowledged:
        connection.publish(topic, payload.model_dump_json().encode())
        return cast(Acknowledged, next_event())

    with closing(Connection(broker, events.put)) as connection:
        next_event()
        yield publish
