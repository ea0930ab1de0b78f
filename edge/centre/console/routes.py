"""The console's HTTP interface. Whatever touches the disk runs on a thread."""

import asyncio
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, Field, ValidationError

from drone_edge.centre.console.auth import Auth
from drone_edge.centre.console.exports import csv_chunks, write_negatives
from drone_edge.centre.console.history import MAX_LIVE_TRACKS, History, Search, Verdict
from drone_edge.centre.console.hub import Hub
from drone_edge.core.errors import InputError, describe

STATIC = Path(__file__).with_name("static")
MAX_UNSENT = 200  # a page further behind is disconnected, and gets the whole state when it reconnects

Result = TypeVar("Result")
TrackId = Annotated[int, Field(ge=0, lt=2**63)]


class _VerdictRequest(BaseModel):
    tracks: list[TrackId] = Field(max_length=MAX_LIVE_TRACKS)
    verdict: Verdict | None


class _AcknowledgeAllRequest(BaseModel):
    up_to: TrackId


def make_app(hub: Hub, auth: Auth, history_file: Path) -> web.Application:
    """Return the console's aiohttp application."""
    app = web.Application(middlewares=[_errors_to_responses], client_max_size=1 << 16)
    routes = web.RouteTableDef()

    async def read_history(action: Callable[[History], Result]) -> Result:
        def on_thread() -> Result:
            with closing(History(history_file)) as history:
                return action(history)

        return await asyncio.to_thread(on_thread)

    @routes.get("/")
    async def page(request: web.Request) -> web.FileResponse:
        return web.FileResponse(STATIC / ("login.html" if auth.operator(request) is None else "index.html"))

    @routes.get("/api/operator")
    async def operator(request: web.Request) -> web.Response:
        return web.json_response(auth.operator(request))

    @routes.get("/api/live")
    async def live(request: web.Request) -> web.WebSocketResponse:
        return await _stream_updates(request, hub)

    @routes.post("/api/verdict")
    async def set_verdict(request: web.Request) -> web.Response:
        body = _VerdictRequest.model_validate_json(await request.read())
        await asyncio.to_thread(hub.set_verdict, body.tracks, body.verdict, auth.operator(request) or "")
        return web.Response(status=204)

    @routes.post("/api/acknowledge-all")
    async def acknowledge_all(request: web.Request) -> web.Response:
        body = _AcknowledgeAllRequest.model_validate_json(await request.read())
        await asyncio.to_thread(hub.acknowledge_all, body.up_to, auth.operator(request) or "")
        return web.Response(status=204)

    @routes.get("/api/history")
    async def search(request: web.Request) -> web.Response:
        return web.json_response(await read_history(partial(History.search, search=_parse_search(request))))

    @routes.get("/api/snapshots/{track:[0-9]{1,18}}.jpg")
    async def snapshot(request: web.Request) -> web.Response:
        if jpeg := await read_history(partial(History.snapshot, track=int(request.match_info["track"]))):
            return web.Response(body=jpeg, content_type="image/jpeg")
        raise web.HTTPNotFound(text="there is no such snapshot")

    @routes.get("/api/alerts.csv")
    async def export_csv(request: web.Request) -> web.StreamResponse:
        with closing(await asyncio.to_thread(History, history_file)) as history:
            return await _download(request, "text/csv; charset=utf-8", csv_chunks(history, _parse_search(request)))

    @routes.get("/api/hard-negatives.zip")
    async def export_negatives(request: web.Request) -> web.StreamResponse:
        with tempfile.TemporaryFile() as file:
            await read_history(lambda history: write_negatives(history, _parse_search(request), hub.labels(), file))
            file.seek(0)
            return await _download(request, "application/zip", iter(partial(file.read, 1 << 20), b""))

    # File by file, since an editable install's files are links that aiohttp's static route would refuse.
    files = {path.name: path for path in STATIC.iterdir()}

    @routes.get("/static/{name}")
    async def static(request: web.Request) -> web.FileResponse:
        if path := files.get(request.match_info["name"]):
            return web.FileResponse(path)
        raise web.HTTPNotFound

    app.add_routes(routes)
    auth.install(app)
    return app


def _parse_search(request: web.Request) -> Search:
    return Search.model_validate(dict(request.query))


@web.middleware
async def _errors_to_responses(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ValidationError as error:
        raise web.HTTPBadRequest(text=describe(error)) from None
    except InputError as error:
        raise web.HTTPBadRequest(text=str(error)) from None
    except sqlite3.DatabaseError as error:
        raise web.HTTPServiceUnavailable(text=f"the history cannot be used: {error}") from None


async def _download(request: web.Request, content_type: str, chunks: Iterator[bytes]) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": content_type, "Content-Disposition": "attachment"})
    await response.prepare(request)
    with suppress(ConnectionError):
        while chunk := await asyncio.to_thread(next, chunks, b""):
            await response.write(chunk)
    return response


async def _stream_updates(request: web.Request, hub: Hub) -> web.WebSocketResponse:
    socket = web.WebSocketResponse(heartbeat=20, compress=False, max_msg_size=1024, timeout=1)
    await socket.prepare(request)
    unsent: asyncio.Queue[str] = asyncio.Queue(MAX_UNSENT)
    loop = asyncio.get_running_loop()

    async def send() -> None:
        with suppress(ConnectionError):
            while True:
                await socket.send_str(await unsent.get())

    def put(update: str) -> None:
        if unsent.full():
            sending.cancel()
        else:
            unsent.put_nowait(update)

    def listener(update: str) -> None:
        loop.call_soon_threadsafe(put, update)

    # The page sends nothing, so whatever is received means that it has gone.
    sending = asyncio.create_task(send())
    receiving = asyncio.create_task(socket.receive())
    try:
        await asyncio.to_thread(hub.subscribe, listener)
        await asyncio.wait([sending, receiving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        sending.cancel()
        receiving.cancel()
        await asyncio.to_thread(hub.unsubscribe, listener)
    return socket
