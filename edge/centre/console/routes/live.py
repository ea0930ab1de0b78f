"""The routes for what is happening now: the stream of updates, and the close-ups."""

import asyncio
from contextlib import suppress

from aiohttp import web

from drone_edge.centre.console.routes.context import Context

MAX_UNSENT = 200  # a page further behind is disconnected, and gets the whole state when it reconnects


def routes(context: Context) -> web.RouteTableDef:
    table = web.RouteTableDef()

    @table.get("/api/live")
    async def live(request: web.Request) -> web.WebSocketResponse:
        return await _stream_updates(request, context)

    @table.get("/api/close-up.jpg")
    async def close_up(request: web.Request) -> web.Response:
        if jpeg := context.hub.close_up(request.query.get("node", ""), request.query.get("track_id", "")):
            return web.Response(body=jpeg, content_type="image/jpeg")
        raise web.HTTPNotFound(text="there is no such close-up")

    return table


async def _stream_updates(request: web.Request, context: Context) -> web.WebSocketResponse:
    """Send the hub's updates until the page goes, falls behind or is logged out."""
    socket = web.WebSocketResponse(heartbeat=20, compress=False, max_msg_size=1024, timeout=1)
    await socket.prepare(request)
    unsent: asyncio.Queue[str] = asyncio.Queue(MAX_UNSENT)
    loop = asyncio.get_running_loop()

    async def send() -> None:
        with suppress(ConnectionError):
            while (update := await unsent.get()) and context.auth.operator(request) is not None:
                await socket.send_str(update)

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
        await asyncio.to_thread(context.hub.subscribe, listener)
        await asyncio.wait([sending, receiving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        sending.cancel()
        receiving.cancel()
        await asyncio.to_thread(context.hub.unsubscribe, listener)
    return socket
