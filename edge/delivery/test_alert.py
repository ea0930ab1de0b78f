"""Send test alerts, and find out how far they get."""

import logging
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import NamedTuple

from drone_edge.alerts.engine import AlertKind, TrackAlert
from drone_edge.alerts.events import EventBuilder
from drone_edge.config.settings import Settings
from drone_edge.contract import ALERT_CONTENT_TYPE, AlertEvent, SequenceRange
from drone_edge.core.detections import Box
from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.frame import Timestamp
from drone_edge.delivery.connection import Acknowledged
from drone_edge.delivery.outbox_file import stored_centre
from drone_edge.delivery.probe import Probe

log = logging.getLogger(__name__)

EXPECTED_RECEIPT_S = 10.0
POSSIBLE_RECEIPT_S = 1.5  # if the node has had no centre


class View(NamedTuple):
    """What a camera sees. The alert's box is at its centre."""

    frame_size: tuple[int, int] = (1920, 1080)
    snapshot: bytes | None = None

    @property
    def box(self) -> Box:
        x, y = (side / 2 for side in self.frame_size)
        return x - 10, y - 5, x + 10, y + 5


def send_test_alerts(
    settings: Settings,
    builders: Mapping[str, EventBuilder],
    views: Mapping[str, View],
    on_sent: Callable[[AlertEvent], None],
) -> str:
    """Publish a `new`, its snapshot and its `end` for each camera, under an epoch of their own.

    Return a sentence that says how far they got. Raise `DroneEdgeError` if that is not as far as it should be.
    """
    numbers = SequenceRange(epoch=f"test-{uuid.uuid4().hex[:11]}", first=1, last=2 * len(views))
    centre = stored_centre(settings.state_dir) if settings.require_centre else None
    with closing(Probe(settings)) as probe:
        probe.connect()
        if fault := probe.subscription.topic_fault:
            raise DroneEdgeError(fault)
        started_s = time.monotonic()
        answers = _publish(probe, builders, numbers.epoch, views, on_sent)
        probe.wait_until(lambda: _first_receipt(probe, numbers), EXPECTED_RECEIPT_S if centre else POSSIBLE_RECEIPT_S)
        may_be_unheard = not settings.require_subscriber or probe.subscription.is_no_subscribers_wrong
    broker = probe.session.broker
    outcome = f"{broker} accepted the alerts in {1000 * (answers[-1].time_s - started_s):.0f} ms"
    if receipt := _first_receipt(probe, numbers):
        consumer, received_s = receipt
        return f"{outcome}, and {consumer} had stored them after {1000 * (received_s - started_s):.0f} ms"
    if not probe.session.capabilities.max_qos:
        raise DroneEdgeError(f"no centre confirmed the alerts, and {broker} offers only QoS 0, which has no answer")
    if centre:
        raise DroneEdgeError(
            f"{outcome}, but no centre confirmed them in {EXPECTED_RECEIPT_S:.0f} s; {centre.name} used to confirm"
        )
    if any(answer.has_no_subscribers for answer in answers) and not may_be_unheard:
        raise DroneEdgeError(f"nobody subscribes to alerts on {broker}")
    return f"{outcome}, but no centre confirmed them, and none has confirmed this node's alerts before"


def _publish(
    probe: Probe,
    builders: Mapping[str, EventBuilder],
    epoch: str,
    views: Mapping[str, View],
    on_sent: Callable[[AlertEvent], None],
) -> list[Acknowledged]:
    """Return the broker's answer to each alert."""
    answers: list[Acknowledged] = []
    kinds: tuple[AlertKind, ...] = ("new", "end")
    for index, (camera, view) in enumerate(views.items(), 1):
        track_id = f"{epoch}-{index}"
        for kind in kinds:
            alert = TrackAlert(kind, track_id, camera, "drone", 1.0, view.box, view.frame_size, Timestamp.now())
            event = builders[camera].alert_event(alert, epoch, len(answers) + 1)
            event.data.test = True
            answer = probe.publish("alerts", event.model_dump_json().encode(), ALERT_CONTENT_TYPE)
            if not answer or answer.reason.is_failure:
                reason = answer.reason if answer else "Packet too large"
                raise DroneEdgeError(f"alerts are refused ({reason}) on {probe.session.broker}")
            answers.append(answer)
            on_sent(event)
            if kind == "new" and view.snapshot:
                answer = probe.publish(f"snapshots/{track_id}", view.snapshot)
                if not answer or answer.reason.is_failure:
                    log.warning("the broker does not take the picture of %s", camera)
    return answers


def _first_receipt(probe: Probe, numbers: SequenceRange) -> tuple[str, float] | None:
    """Return the first consumer that has confirmed all of the alerts, and when it did."""
    return next(((receipt.consumer, time_s) for receipt, time_s in probe.receipts if numbers in receipt.stored), None)
