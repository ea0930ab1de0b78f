"""The `bridge` command."""

from typing import Annotated

from typer import Option

from drone_edge.cli import shared
from drone_edge.cli.settings import BROKER, GivenSettings, takes_settings
from drone_edge.core.errors import InputError


@takes_settings(*BROKER)
def bridge(
    given: GivenSettings,
    tak: Annotated[
        str | None, Option(metavar="URL", help="Send Cursor-on-Target to tcp://, tls:// or udp://, then host:port.")
    ] = None,
    home_assistant: Annotated[
        bool, Option("--home-assistant", help="Announce each node to a Home Assistant on the same broker.")
    ] = False,
    site: shared.SiteFilterOption = None,
) -> None:
    """Pass alerts on to TAK or Home Assistant."""
    if not (tak or home_assistant):
        raise InputError("give --tak URL, --home-assistant, or both")
    stop = shared.stop_on_signals()
    from drone_edge.centre.bridges.relay import run_bridges
    from drone_edge.centre.bridges.tak import TakBridge

    run_bridges(given.load().secured_broker(), site, TakBridge(tak) if tak else None, home_assistant, stop)
