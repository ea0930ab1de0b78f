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

from drone_edge.centre.console.desk import Desk
from drone_edge.centre.console.exports import csv_chunks, write_negatives
from drone_edge.centre.console.guard import Guard
from drone_edge.centre.console.history import BOARD, History, Search, Verdict
from drone_edge.core.errors import InputError, describe

STATIC = Path(__file__).with_name("static")
MAX_UNSENT = 200  # a page further behind is cut off, and starts afresh

Result = TypeVar("Result")
TrackId = Annotated[int, Field(ge=0, lt=2**63)]


class _Judgement(BaseModel):
    tracks: list[TrackId] = Field(max_length=BOARD)
    verdict: Verdict | None


class _UpTo(BaseModel):
    up_to: TrackId


def make_app(desk: Desk, guard: Guard, history_file: Path) -> web.Application:
    app, routes = web.Application(middlewares=[_explain], client_max_size=1 << 16), web.RouteTableDef()

    async def read(action: Callable[[History], Result]) -> Result:
        def on_thread() -> Result:
            with closing(History(history_file)) as history:
                return action(history)

        return await asyncio.to_thread(on_thread)

    @routes.get("/")
    async def page(request: web.Request) -> web.FileResponse:
        return web.FileResponse(STATIC / ("login.html" if guard.operator(request) is None else "index.html"))

    @routes.get("/api/operator")
    async def operator(request: web.Request) -> web.Response:
        return web.json_response(guard.operator(request))

    @routes.get("/api/live")
    async def live(request: web.Request) -> web.WebSocketResponse:
        return await _stream(request, desk)

    @routes.post("/api/verdict")
    async def judge(request: web.Request) -> web.Response:
        asked = _Judgement.model_validate_json(await request.read())
        await asyncio.to_thread(desk.judge, asked.tracks, asked.verdict, guard.operator(request) or "")
        return web.Response(status=204)

    @routes.post("/api/acknowledge-all")
    async def acknowledge_all(request: web.Request) -> web.Response:
        asked = _UpTo.model_validate_json(await request.read())
        await asyncio.to_thread(desk.acknowledge_all, asked.up_to, guard.operator(request) or "")
        return web.Response(status=204)

    @routes.get("/api/history")
    async def search(request: web.Request) -> web.Response:
        return web.json_response(await read(partial(History.search, search=_search(request))))

    @routes.get("/api/snapshots/{track:[0-9]{1,18}}.jpg")
    async def snapshot(request: web.Request) -> web.Response:
        if jpeg := await read(partial(History.snapshot, track=int(request.match_info["track"]))):
            return web.Response(body=jpeg, content_type="image/jpeg")
        raise web.HTTPNotFound(text="there is no such snapshot")

    @routes.get("/api/alerts.csv")
    async def export_csv(request: web.Request) -> web.StreamResponse:
        with closing(await asyncio.to_thread(History, history_file)) as history:
            return await _download(request, "text/csv; charset=utf-8", csv_chunks(history, _search(request)))

    @routes.get("/api/hard-negatives.zip")
    async def export_negatives(request: web.Request) -> web.StreamResponse:
        with tempfile.TemporaryFile() as file:
            await read(lambda history: write_negatives(history, _search(request), desk.labels(), file))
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
    guard.install(app)
    return app


def _search(request: web.Request) -> Search:
    return Search.model_validate(dict(request.query))


@web.middleware
async def _explain(request: web.Request, handler: Handler) -> web.StreamResponse:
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


async def _stream(request: web.Request, desk: Desk) -> web.WebSocketResponse:
    socket = web.WebSocketResponse(heartbeat=20, compress=False, max_msg_size=1024, timeout=1)
    await socket.prepare(request)
    unsent: asyncio.Queue[str] = asyncio.Queue(MAX_UNSENT)
    loop = asyncio.get_running_loop()

    async def send() -> None:
        with suppress(ConnectionError):
            while True:
                await socket.send_str(await unsent.get())

    def put(news: str) -> None:
        if unsent.full():
            sending.cancel()
        else:
            unsent.put_nowait(news)

    def listener(news: str) -> None:
        loop.call_soon_threadsafe(put, news)

    # The page says nothing, so whatever is received means that it has gone.
    sending, receiving = asyncio.create_task(send()), asyncio.create_task(socket.receive())
    try:
        await asyncio.to_thread(desk.join, listener)
        await asyncio.wait([sending, receiving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        sending.cancel()
        receiving.cancel()
        await asyncio.to_thread(desk.leave, listener)
    return socket
