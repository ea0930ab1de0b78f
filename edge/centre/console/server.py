"""Start the console's parts, and stop them in order."""

import asyncio
import gc
import logging
import ssl
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from drone_edge.broker import Broker, is_loopback
from drone_edge.centre.areas import Area
from drone_edge.centre.console.announcer import Announcer
from drone_edge.centre.console.auth import Auth
from drone_edge.centre.console.camera_client import CameraClient
from drone_edge.centre.console.event_publisher import EventPublisher
from drone_edge.centre.console.history import History
from drone_edge.centre.console.hub import Hub, Parts
from drone_edge.centre.console.retention import Retention
from drone_edge.centre.console.routes import make_app
from drone_edge.centre.console.routes.context import Context
from drone_edge.centre.console.site_pictures import SitePictures
from drone_edge.centre.console.standby import StandbyNotifier
from drone_edge.centre.console.videos import VideoLibrary
from drone_edge.centre.consumer import Consumer
from drone_edge.centre.messages import Message
from drone_edge.centre.notifications import Notifier, Target
from drone_edge.core.errors import DroneEdgeError, InputError

log = logging.getLogger(__name__)

_GC_ALLOCATIONS = 20_000  # between collections. With many tracks, a full collection delays alerts by 0.1 s or more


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
            raise InputError("beyond loopback the console needs a login: give --users, a file that add-user makes")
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


@dataclass(frozen=True)
class SiteOptions:
    """What the console watches, what it keeps, and whom it tells. Without `site`, it watches every site."""

    site: str | None = None
    keep_days: float = 90
    video_gb: float = 20
    areas: Sequence[Area] = ()
    targets: Sequence[Target] = ()
    remind_after_s: float | None = None


def tune_garbage_collector() -> None:
    """Make this process collect its garbage seldom, and never look at what it has loaded so far."""
    gc.freeze()
    gc.set_threshold(_GC_ALLOCATIONS)


def run_console(
    broker: Broker,
    folder: Path,
    server: ServerOptions,
    options: SiteOptions,
    stop: threading.Event,
    *,
    on_ready: Callable[[str], object],
    on_message: Callable[[Message], None] = lambda _: None,
) -> None:
    """Serve the console until `stop` is set. `on_ready` is given the page's address."""
    tls = server.tls()
    history_file = folder / "history.sqlite"
    cameras = CameraClient(broker, options.site)

    async def serve(hub: Hub, auth: Auth) -> None:
        runner = web.AppRunner(
            make_app(Context(hub, auth, history_file, cameras)), access_log=None, shutdown_timeout=0.1
        )
        await runner.setup()
        try:
            await _listen(runner, server, tls)
            host = f"[{server.host}]" if ":" in server.host else server.host
            on_ready(f"{'https' if tls else 'http'}://{host}:{runner.addresses[0][1]}/")
            parts = hub.parts
            await _run_together([hub.run, parts.notifier.run, parts.standby.run, parts.videos.run, cameras.run], stop)
        finally:
            await runner.cleanup()

    with ExitStack() as stack:
        history = stack.enter_context(closing(History(history_file)))
        auth = Auth(server.users, folder)
        session = folder / "session.sqlite"
        consumer = stack.enter_context(
            Consumer(
                broker, session=session, site=options.site, everything=True, name="console", tracks_in_subprocess=True
            )
        )
        notifier = stack.enter_context(closing(Notifier(options.targets, folder / "notifications.sqlite")))
        parts = Parts(
            consumer=consumer,
            history=history,
            retention=Retention(history, options.keep_days),
            publisher=stack.enter_context(closing(EventPublisher(broker, history.db))),
            notifier=notifier,
            standby=stack.enter_context(closing(StandbyNotifier(broker, options.site, options.targets))),
            announcer=Announcer(history, notifier if options.targets else None, options.remind_after_s),
            videos=VideoLibrary(broker, folder / "video", int(options.video_gb * 1e9), options.site),
            areas=options.areas,
            site_pictures=SitePictures(folder / "site-pictures.sqlite"),
            site=options.site,
        )
        try:
            consumer.require_subscription()
        except DroneEdgeError as error:
            log.warning("%s; retrying", error)
        asyncio.run(serve(Hub(parts, on_message), auth))


async def _run_together(loops: Sequence[Callable[[threading.Event], None]], stop: threading.Event) -> None:
    """Run each loop on a thread until `stop` is set. If one fails, stop the others and raise its error."""
    with ThreadPoolExecutor(len(loops)) as pool:
        running = [asyncio.wrap_future(pool.submit(loop, stop)) for loop in loops]
        try:
            await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        finally:
            stop.set()
        await asyncio.gather(*running)


async def _listen(runner: web.AppRunner, options: ServerOptions, tls: ssl.SSLContext | None) -> None:
    try:
        await web.TCPSite(runner, options.host, options.port, ssl_context=tls).start()
    except OSError as error:
        raise DroneEdgeError(f"cannot listen on {options.host} port {options.port}: {error.strerror}") from None
