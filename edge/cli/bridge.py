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
    sapient: Annotated[
        str | None, Option(metavar="URL", help="Report each camera as a SAPIENT sensor to tcp://host:port.")
    ] = None,
    home_assistant: Annotated[
        bool, Option("--home-assistant", help="Announce each node to a Home Assistant on the same broker.")
    ] = False,
    site: shared.SiteFilterOption = None,
) -> None:
    """Pass alerts on to TAK, a SAPIENT system or Home Assistant."""
    if not (tak or sapient or home_assistant):
        raise InputError("give --tak URL, --sapient URL or --home-assistant, or several of them")
    stop = shared.stop_on_signals()
    from drone_edge.centre.bridges.home_assistant import HomeAssistantBridge
    from drone_edge.centre.bridges.relay import Bridge, run_bridges
    from drone_edge.centre.bridges.sapient import SapientBridge
    from drone_edge.centre.bridges.tak import TakBridge

    broker = given.load().secured_broker()
    bridges: list[Bridge] = []
    if tak:
        bridges.append(TakBridge(tak))
    if sapient:
        bridges.append(SapientBridge(sapient))
    if home_assistant:
        bridges.append(HomeAssistantBridge(broker))
    run_bridges(broker, site, bridges, stop)
