"""Start the console's parts, and stop them in order."""

import asyncio
import logging
import ssl
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from drone_edge.broker import Broker, is_loopback
from drone_edge.centre.console.auth import Auth
from drone_edge.centre.console.history import History
from drone_edge.centre.console.hub import Hub
from drone_edge.centre.console.routes import make_app
from drone_edge.centre.consumer import Consumer
from drone_edge.centre.messages import Message
from drone_edge.core.errors import DroneEdgeError, InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServerOptions:
    """The web server's address, users and certificate. Port 0 means any free port."""

    host: str = "127.0.0.1"
    port: int = 0
    users: Path | None = None
    certificate: Path | None = None
    key: Path | None = None
    allow_http: bool = False

    def __post_init__(self) -> None:
        if self.key and not self.certificate:
            raise InputError("--https-key needs --https-cert")
        if is_loopback(self.host):
            return
        if not self.users:
            raise InputError("beyond loopback the console needs a login: give --users, a file of name:password lines")
        if not (self.certificate or self.allow_http):
            raise InputError(
                "passwords would cross the network unencrypted: give --https-cert and --https-key, "
                "or --allow-http if a proxy or a VPN encrypts them"
            )

    def tls(self) -> ssl.SSLContext | None:
        """Return the SSL context for HTTPS, or None for plain HTTP."""
        if not self.certificate:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise InputError(
                f"cannot use {self.certificate} and its key, which must be unencrypted PEM: {error.strerror}"
            ) from None
        return context


def run_console(
    broker: Broker,
    folder: Path,
    options: ServerOptions,
    stop: threading.Event,
    *,
    keep_days: float,
    site: str | None = None,
    on_ready: Callable[[str], object],
    on_message: Callable[[Message], None] = lambda _: None,
) -> None:
    """Serve the console until `stop` is set. `on_ready` is given the page's address."""
    auth = Auth(options.users, folder)
    tls = options.tls()
    history_file = folder / "history.sqlite"

    async def serve(hub: Hub) -> None:
        app = make_app(hub, auth, history_file)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await _listen(runner, options, tls)
            host = f"[{options.host}]" if ":" in options.host else options.host
            on_ready(f"{'https' if tls else 'http'}://{host}:{runner.addresses[0][1]}/")
            await asyncio.to_thread(hub.run, stop)
        finally:
            await runner.cleanup()

    with (
        closing(History(history_file)) as history,
        Consumer(broker, session=folder / "session.sqlite", site=site, everything=True, name="console") as consumer,
    ):
        try:
            consumer.require_subscription()
        except DroneEdgeError as error:
            log.warning("%s; retrying", error)
        asyncio.run(serve(Hub(consumer, history, keep_days, on_message)))


async def _listen(runner: web.AppRunner, options: ServerOptions, tls: ssl.SSLContext | None) -> None:
    try:
        await web.TCPSite(runner, options.host, options.port, ssl_context=tls).start()
    except OSError as error:
        raise DroneEdgeError(f"cannot listen on {options.host} port {options.port}: {error.strerror}") from None
