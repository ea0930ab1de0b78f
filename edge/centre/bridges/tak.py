"""Keep a TAK server or network showing a set of marks."""

import asyncio
import logging
import os
import time
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

import pytak

from drone_edge.centre.bridges.cot import STALE_S, Mark, deletion
from drone_edge.core.errors import InputError

log = logging.getLogger(__name__)

EVERY_S, RETRY_S, ANSWER_S = 0.5, 2.0, 10.0
_SCHEMES = {"tcp": "tcp", "tls": "tls", "udp": "udp+wo", "udp+wo": "udp+wo"}  # write-only binds no port


class Tak:
    """Set `marks` at any time. After an outage it sends what is then true, and nothing older."""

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
        self.marks: dict[str, Mark] = {}
        self._shown: dict[str, tuple[Mark, float]] = {}
        self._fault = ""

    async def run(self) -> None:
        """Until cancelled."""
        while True:
            try:
                await self._serve(*await self._connect())
            except (OSError, asyncio.TimeoutError) as error:
                if self._fault != (fault := str(error) or "it does not answer"):
                    log.warning("no connection to %s: %s; retrying", self._url, fault)
                self._fault = fault
            await asyncio.sleep(RETRY_S)

    async def _connect(self) -> tuple[Any, Any]:
        try:
            return await asyncio.wait_for(pytak.protocol_factory(self._config), ANSWER_S)
        except (SyntaxError, SystemError, TypeError, ValueError) as error:  # how pytak refuses its TLS settings
            raise InputError(
                f"cannot use {self._url}: {error.__cause__ or error}; see the PYTAK_TLS_* variables"
            ) from None

    async def _serve(self, reader: Any, writer: Any) -> None:
        log.info("sending to %s", self._url)
        sender, since_s = pytak.TXWorker(asyncio.Queue(), self._config, writer), time.monotonic()
        listening = asyncio.ensure_future(_discard(reader))
        with closing(writer):
            try:
                while not listening.done():
                    await asyncio.wait_for(self._send_changes(sender, since_s), ANSWER_S)
                    await asyncio.wait([listening], timeout=EVERY_S)
                await listening
            finally:
                listening.cancel()

    async def _send_changes(self, sender: Any, connected_s: float) -> None:
        marks, now_s = self.marks, time.monotonic()
        for uid, mark in marks.items():
            shown, shown_s = self._shown.get(uid, (None, 0.0))
            if mark != shown or shown_s < max(connected_s, now_s - STALE_S / 3):
                await sender.send_data(mark.xml(uid))
                self._shown[uid] = mark, now_s
        for uid in self._shown.keys() - marks.keys():
            await sender.send_data(deletion(uid, self._shown[uid][0]))
            del self._shown[uid]


async def _discard(reader: Any) -> None:
    """A server sends everyone's events, and drops a client that does not read them."""
    if reader is None:
        await asyncio.Future()
    while await reader.read(1 << 16):
        pass
    raise ConnectionError("it closed the connection")
