"""The `console` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from drone_edge.cli import shared
from drone_edge.cli.settings import BROKER, GivenSettings, takes_settings


@takes_settings(*BROKER)
def console(
    given: GivenSettings,
    site: shared.SiteFilterOption = None,
    state_dir: Annotated[
        Path | None, Option(help="Holds the history, in its folder `console`. [default: ~/.local/state/drone-edge]")
    ] = None,
    keep_days: Annotated[int, Option(min=1, max=36500, help="How long alerts stay in the history.")] = 90,
    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs --users.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on, or 0 for any.")] = 8080,
    users: Annotated[Path | None, Option(help="A file of name:password lines, for those who may log in.")] = None,
    https_cert: Annotated[Path | None, Option(help="Serve HTTPS with this PEM certificate.")] = None,
    https_key: Annotated[Path | None, Option(help="That certificate's key.")] = None,
    allow_http: Annotated[
        bool, Option("--allow-http", help="Serve plain HTTP beyond loopback, behind a proxy or a VPN.")
    ] = False,
) -> None:
    """Serve the command centre's web page."""
    stop = shared.stop_on_signals()
    from drone_edge.centre.console.server import ServerOptions, run_console

    options = ServerOptions(host.strip(), port, users, https_cert, https_key, allow_http)
    settings = given.load(state_dir=state_dir)
    run_console(
        settings.secured_broker(),
        settings.state_dir / "console",
        options,
        stop,
        keep_days=keep_days,
        site=site,
        on_ready=lambda url: shared.show(f"The console is at {url}"),
    )
