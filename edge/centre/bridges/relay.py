"""Follow the broker, and keep each bridge up to date."""

import asyncio
import logging
import threading
import time
from collections.abc import Sequence
from typing import Protocol

from drone_edge.broker import Broker
from drone_edge.centre.bridges.situation import Situation
from drone_edge.centre.bridges.tak import TakBridge
from drone_edge.centre.consumer import Consumer
from drone_edge.centre.messages import Alert, Gap, Message, Unreadable
from drone_edge.core.errors import DroneEdgeError, InputError

log = logging.getLogger(__name__)

UPDATE_INTERVAL_S = 0.25


class Bridge(Protocol):
    """Passes the situation on to one other system."""

    name: str

    def update(self, situation: Situation) -> None:
        """Take the situation, without waiting. Connect if need be. Raise `InputError` if the bridge can never work."""

    async def close(self) -> None: ...


def run_bridges(broker: Broker, site: str | None, bridges: Sequence[Bridge], stop: threading.Event) -> None:
    """Run the bridges until `stop` is set, or none can work.

    It then raises the error of any that could not work, or an error if the broker could never be read.
    """
    with Consumer(broker, site=site, everything=True) as consumer:
        consumer.require_subscription()
        log.info("bridging %s", broker)
        asyncio.run(_relay(consumer, bridges, stop))


async def _relay(consumer: Consumer, bridges: Sequence[Bridge], stop: threading.Event) -> None:
    situation = Situation()
    has_tak = any(isinstance(bridge, TakBridge) for bridge in bridges)
    ended: dict[Bridge, InputError] = {}
    has_crashed: set[Bridge] = set()
    has_read = False
    try:
        while not stop.is_set() and len(ended) < len(bridges):
            _read_broker(consumer, situation, has_tak=has_tak)
            has_read |= not situation.broker_fault
            for bridge in (bridge for bridge in bridges if bridge not in ended):
                try:
                    bridge.update(situation)
                except InputError as error:
                    ended[bridge] = error
                    if len(ended) < len(bridges):
                        log.error("the bridge to %s has ended, and the others go on: %s", bridge.name, error)
                except Exception:  # a bug in one bridge must not end the others
                    if bridge not in has_crashed:
                        log.exception("the bridge to %s has failed; retrying", bridge.name)
                    has_crashed.add(bridge)
            await asyncio.sleep(UPDATE_INTERVAL_S)
    finally:
        await asyncio.gather(*(bridge.close() for bridge in bridges))
    if ended:
        raise next(iter(ended.values()))
    if not has_read and consumer.fault:
        raise DroneEdgeError(f"nothing was read from the broker: {consumer.fault}")


def _read_broker(consumer: Consumer, situation: Situation, *, has_tak: bool) -> None:
    """Bring the situation up to date with the messages that have arrived."""
    with consumer.batch(timeout_s=0, limit=10_000) as messages:
        for message in messages:
            situation.registry.update(message)
            # A test alert may end at once, and has to stay long enough to be seen.
            is_end_of_test = isinstance(message, Alert) and message.kind == "end" and message.event.data.test
            if not is_end_of_test:
                situation.airspace.update(message)
            _log_problem(message, has_tak=has_tak)
    situation.fixes = situation.airspace.fixes(time.time())
    situation.broker_fault = consumer.fault
    situation.now_s = time.time()


def _log_problem(message: Message, *, has_tak: bool) -> None:
    if isinstance(message, Gap | Unreadable):
        log.warning("%s", message)
    elif has_tak and isinstance(message, Alert) and message.kind == "new" and not message.event.data.camera_position:
        log.warning("TAK cannot show an alert from %s: its camera has no pose", message.node)
