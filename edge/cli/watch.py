"""The `watch` command."""

import json
import logging
import sqlite3
from pathlib import Path
from typing import Annotated

from typer import Option

from drone_edge.cli import shared
from drone_edge.cli.settings import BROKER, GivenSettings, takes_settings
from drone_edge.core.errors import DroneEdgeError

log = logging.getLogger(__name__)


@takes_settings(*BROKER)
def watch(
    given: GivenSettings,
    site: shared.SiteFilterOption = None,
    node: Annotated[str | None, Option(help="Only this box's alerts.")] = None,
    session: Annotated[
        Path | None,
        Option(help="A file that remembers this watcher, which then confirms alerts and gets all that it misses."),
    ] = None,
    group: Annotated[str | None, Option(help="Share the alerts with the other consumers of this group.")] = None,
    incidents: Annotated[bool, Option("--incidents", help="Also print what the console says of incidents.")] = False,
    as_json: shared.JsonOption = False,
) -> None:
    """Print alerts as they reach the broker."""
    stop = shared.stop_on_signals()
    from drone_edge.centre.consumer import Consumer
    from drone_edge.centre.messages import Alert, Gap, Incident, Unreadable

    broker = given.load().secured_broker()
    with Consumer(
        broker, session=session, site=site, node=node, group=group, incidents=incidents, name="watch"
    ) as consumer:
        consumer.require_subscription()
        has_read = False
        try:
            while not stop.is_set():
                if not (has_read or consumer.fault):
                    has_read = True
                    log.info("watching %s", broker)
                with consumer.batch() as messages:  # a session then waits for the disk once, not for each alert
                    for message in messages:
                        if isinstance(message, Alert | Incident):
                            shared.show(json.dumps(json.loads(message.payload)) if as_json else message)
                        elif isinstance(message, Gap | Unreadable):
                            log.warning("%s", message)
        except sqlite3.DatabaseError as error:
            raise DroneEdgeError(f"cannot write {session}: {error}") from None
        if not has_read and consumer.fault:
            raise DroneEdgeError(f"nothing was read from {broker}: {consumer.fault}")
