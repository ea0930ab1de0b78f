"""Send Cursor-on-Target events to a TAK server or network."""

import asyncio
import logging
import os
import ssl
import time
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

import pytak

from drone_edge.centre.bridges.cot import STALE_S, CotEvent, deletion_xml, events
from drone_edge.centre.bridges.situation import Situation
from drone_edge.core.errors import InputError

log = logging.getLogger(__name__)

SEND_INTERVAL_S = 0.5
RETRY_S = 2.0
ANSWER_S = 10.0  # a server that takes longer to connect or to accept data counts as dead
_SCHEMES = {"tcp": "tcp", "tls": "tls", "udp": "udp+wo", "udp+wo": "udp+wo"}  # write-only binds no port


class TakBridge:
    """Keeps a TAK map showing the situation. After an outage it sends the current events, and nothing older."""

    name = "TAK"

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url.strip())
            if not (parts.hostname and parts.port) or parts.username:
                raise ValueError
            self._url = f"{_SCHEMES[parts.scheme]}://{parts.netloc}"
        except (KeyError, ValueError):
            raise InputError("--tak is tcp://, tls:// or udp://, then host:port") from None
        settings = {name: value for name, value in os.environ.items() if name.startswith("PYTAK_")}
        self._config = settings | {"COT_URL": self._url}
        self._events: dict[str, CotEvent] = {}
        self._sent: dict[str, tuple[CotEvent, float]] = {}
        self._fault = ""
        self._has_connected = False
        self._task: asyncio.Task[None] | None = None

    def update(self, situation: Situation) -> None:
        """Set the events to send. Raise the error that has ended the sending, which the next call starts again."""
        self._events = events(situation.airspace.tracks, situation.fixes)
        task = self._task = self._task or asyncio.create_task(self._run())
        if task.done():
            self._task = None
            task.result()

    async def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _run(self) -> None:
        """Send the events until cancelled, and reconnect when needed."""
        while True:
            try:
                await self._send_until_closed(*await self._connect())
            except (OSError, asyncio.TimeoutError) as error:
                fault = str(error) or "it does not answer"
                if fault != self._fault:
                    log.warning("no connection to %s: %s; retrying", self._url, fault)
                self._fault = fault
            await asyncio.sleep(RETRY_S)

    async def _connect(self) -> tuple[Any, Any]:
        try:
            return await asyncio.wait_for(pytak.protocol_factory(self._config), ANSWER_S)
        except (SyntaxError, SystemError, TypeError, ValueError) as error:  # how pytak refuses its TLS settings
            # The server's certificate may be put right, and so may our own files if they have worked before.
            if self._has_connected or isinstance(error.__cause__, ssl.SSLCertVerificationError):
                raise ConnectionError(error.__cause__ or error) from None
            raise InputError(
                f"cannot use {self._url}: {error.__cause__ or error}; see the PYTAK_TLS_* variables"
            ) from None

    async def _send_until_closed(self, reader: Any, writer: Any) -> None:
        log.info("sending to %s", self._url)
        self._has_connected = True
        self._fault = ""
        sender = pytak.TXWorker(asyncio.Queue(), self._config, writer)
        connected_s = time.monotonic()
        reading = asyncio.ensure_future(_discard_input(reader))
        with closing(writer):
            try:
                while not reading.done():
                    await asyncio.wait_for(self._send_changes(sender, connected_s), ANSWER_S)
                    await asyncio.wait([reading], timeout=SEND_INTERVAL_S)
                await reading
            finally:
                reading.cancel()

    async def _send_changes(self, sender: Any, connected_s: float) -> None:
        current = self._events
        now_s = time.monotonic()
        for uid, event in current.items():
            sent, sent_s = self._sent.get(uid, (None, 0.0))
            needs_refresh = sent_s < max(connected_s, now_s - STALE_S / 3)
            if event != sent or needs_refresh:
                await sender.send_data(event.to_xml(uid))
                self._sent[uid] = event, now_s
        for uid in self._sent.keys() - current.keys():
            await sender.send_data(deletion_xml(uid, self._sent[uid][0]))
            del self._sent[uid]


async def _discard_input(reader: Any) -> None:
    """Read and discard all input. A server sends everyone's events, and drops a client that does not read them."""
    if reader is None:
        await asyncio.Future()
    while await reader.read(1 << 16):
        pass
    raise ConnectionError("it closed the connection")
