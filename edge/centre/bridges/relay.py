"""Follow the broker, and keep each bridge up to date."""

import asyncio
import logging
import threading
import time
from contextlib import ExitStack, closing

from drone_edge.broker import Broker
from drone_edge.centre.airspace import Airspace
from drone_edge.centre.bridges import cot
from drone_edge.centre.bridges.home_assistant import HomeAssistantBridge
from drone_edge.centre.bridges.tak import TakBridge
from drone_edge.centre.consumer import Consumer
from drone_edge.centre.messages import Alert, Gap, Message, Unreadable
from drone_edge.centre.node_registry import NodeRegistry

log = logging.getLogger(__name__)

UPDATE_INTERVAL_S = 0.25


def run_bridges(
    broker: Broker, site: str | None, tak: TakBridge | None, home_assistant: bool, stop: threading.Event
) -> None:
    """Run the chosen bridges until `stop` is set."""
    with ExitStack() as stack:
        consumer = stack.enter_context(Consumer(broker, site=site, everything=True))
        consumer.require_subscription()
        assistant = stack.enter_context(closing(HomeAssistantBridge(broker))) if home_assistant else None
        log.info("bridging %s", broker)
        asyncio.run(_relay(consumer, tak, assistant, stop))


async def _relay(
    consumer: Consumer, tak: TakBridge | None, assistant: HomeAssistantBridge | None, stop: threading.Event
) -> None:
    airspace = Airspace()
    registry = NodeRegistry()
    tak_task = asyncio.ensure_future(tak.run() if tak else asyncio.Future())
    while not stop.is_set():
        done, _ = await asyncio.wait([tak_task], timeout=UPDATE_INTERVAL_S)
        if done:
            await tak_task  # raises its error
        with consumer.batch(timeout_s=0, limit=10_000) as messages:
            for message in messages:
                registry.update(message)
                # A test alert may end at once, and has to stay long enough to be seen.
                is_end_of_test = isinstance(message, Alert) and message.kind == "end" and message.event.data.test
                if not is_end_of_test:
                    airspace.update(message)
                _log_problem(message, has_tak=tak is not None)
        fixes = airspace.fixes(time.time())
        if tak:
            tak.events = cot.events(airspace.tracks, fixes)
        if assistant:
            assistant.publish(registry, airspace, time.time())


def _log_problem(message: Message, *, has_tak: bool) -> None:
    if isinstance(message, Gap | Unreadable):
        log.warning("%s", message)
    elif has_tak and isinstance(message, Alert) and message.kind == "new" and not message.event.data.camera_position:
        log.warning("TAK cannot show an alert from %s: its camera has no pose", message.node)
