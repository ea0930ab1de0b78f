"""The `console` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from drone_edge.cli import shared
from drone_edge.cli.settings import BROKER, GivenSettings, takes_settings
from drone_edge.core.errors import InputError


@takes_settings(*BROKER)
def console(
    given: GivenSettings,
    site: shared.SiteFilterOption = None,
    state_dir: Annotated[
        Path | None, Option(help="Holds the history, in its folder `console`. [default: ~/.local/state/drone-edge]")
    ] = None,
    keep_days: Annotated[int, Option(min=1, max=36500, help="How long incidents stay in the history.")] = 90,
    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs --users.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on, or 0 for any.")] = 8080,
    users: Annotated[Path | None, Option(help="The file of those who may log in, made by add-user.")] = None,
    https_cert: Annotated[Path | None, Option(help="Serve HTTPS with this PEM certificate.")] = None,
    https_key: Annotated[Path | None, Option(help="That certificate's key.")] = None,
    allow_http: Annotated[
        bool, Option("--allow-http", help="Serve plain HTTP beyond loopback, behind a proxy or a VPN.")
    ] = False,
    video_gb: Annotated[float, Option(min=0.1, max=1e6, help="How much video is kept. The oldest goes first.")] = 20,
    plan: Annotated[Path | None, Option(help="The site's fence and areas, as GeoJSON.")] = None,
    notify: Annotated[
        list[str] | None, Option(metavar="URL", help="Tell this Apprise address of each incident. May be repeated.")
    ] = None,
    notify_file: Annotated[
        list[Path] | None, Option(help="The same for a file of addresses, which keeps their secrets hidden.")
    ] = None,
    remind_after: Annotated[
        float | None, Option(min=1, max=86400, metavar="SECONDS", help="Notify again if nobody has given a verdict.")
    ] = None,
) -> None:
    """Serve the command centre's web page."""
    stop = shared.stop_on_signals()
    from drone_edge.centre.console.server import ServerOptions, SiteOptions, run_console, tune_garbage_collector
    from drone_edge.centre.geojson import read_areas
    from drone_edge.centre.notifications import read_targets

    server = ServerOptions(host.strip(), port, users, https_cert, https_key, allow_http)
    targets = read_targets(notify or [], notify_file or [])
    if remind_after and not targets:
        raise InputError("--remind-after needs --notify or --notify-file")
    options = SiteOptions(site, keep_days, video_gb, read_areas(plan) if plan else [], targets, remind_after)
    settings = given.load(state_dir=state_dir)
    tune_garbage_collector()
    run_console(
        settings.secured_broker(),
        settings.state_dir / "console",
        server,
        options,
        stop,
        on_ready=lambda url: shared.show(f"The console is at {url}"),
    )
