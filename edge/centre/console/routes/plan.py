"""The routes of the site plan: its picture, and the coverage."""

import asyncio
import time
from collections.abc import Callable

from aiohttp import web
from pydantic import BaseModel, Field

from drone_edge.centre.areas import areas_of
from drone_edge.centre.console.actions import Actions
from drone_edge.centre.console.incident_store import Incident, LogEntry
from drone_edge.centre.console.present_coverage import present_coverage
from drone_edge.centre.console.routes.context import Context, body_of, done
from drone_edge.centre.console.site_pictures import MAX_BYTES, Picture, read_upload
from drone_edge.centre.placement import ControlPoint, Placement, place
from drone_edge.contract import Name
from drone_edge.core.errors import InputError

MAX_UNSAVED = 8  # uploads that wait in memory to be placed


class _Site(BaseModel):
    site: Name


class _Placing(_Site):
    id: str = Field(max_length=64)
    points: tuple[ControlPoint, ControlPoint]


class _CoverageQuery(_Site):
    height_m: float = Field(ge=0, le=1000)


def routes(context: Context) -> list[web.AbstractRouteDef]:
    return [*_picture_routes(context), *_coverage_routes(context)]


def _picture_routes(context: Context) -> web.RouteTableDef:
    table = web.RouteTableDef()
    store = context.hub.parts.site_pictures
    unsaved: dict[str, Picture] = {}  # by id, the oldest first
    decoding = asyncio.Lock()  # one at a time, as a large picture takes much memory

    async def find(picture_id: str) -> Picture:
        if picture := unsaved.get(picture_id) or await asyncio.to_thread(store.find, picture_id):
            return picture
        raise web.HTTPNotFound(text="the console no longer has this picture: choose its file again")

    async def placed(body: _Placing) -> tuple[Picture, Placement]:
        picture = await find(body.id)
        nodes = await asyncio.to_thread(context.hub.nodes_of, body.site)
        cameras = [pose for node in nodes.values() if node.info for pose in node.info.pose.values()]
        return picture, place(picture.size, body.points, cameras)

    async def change(request: web.Request, step: Callable[[], None], action: str, text: str) -> web.Response:
        def logged_step(actions: Actions) -> list[Incident]:
            actions.history.incidents.note(None, LogEntry(actions.now_s, actions.operator, action, text))
            step()  # if it fails, the entry is rolled back
            return []

        await context.act(request, logged_step)
        return done()

    # A POST must be JSON because any site's form can send one. No form can send a PUT.
    @table.put("/api/site-picture/upload")
    async def upload(request: web.Request) -> web.Response:
        try:
            content = await request.clone(client_max_size=MAX_BYTES).read()
        except web.HTTPRequestEntityTooLarge:
            raise InputError(f"the file is over the limit of {MAX_BYTES // 1_000_000} MB") from None
        async with decoding:
            picture = await asyncio.to_thread(read_upload, content)
        unsaved.pop(picture.id, None)
        unsaved[picture.id] = picture
        if len(unsaved) > MAX_UNSAVED:
            del unsaved[next(iter(unsaved))]
        return web.json_response({"id": picture.id})

    @table.get("/api/site-picture/{id:[0-9a-f]+}.jpg")
    async def jpeg(request: web.Request) -> web.Response:
        return web.Response(body=(await find(request.match_info["id"])).jpeg, content_type="image/jpeg")

    @table.post("/api/site-picture/check")
    async def check(request: web.Request) -> web.Response:
        _, placement = await placed(await body_of(request, _Placing))
        return web.json_response(placement.model_dump())

    @table.post("/api/site-picture/save")
    async def save(request: web.Request) -> web.Response:
        body = await body_of(request, _Placing)
        picture, placement = await placed(body)
        text = "{}, {:.0f} m by {:.0f} m".format(body.site, *placement.size_m)
        return await change(request, lambda: store.save(body.site, picture, placement), "picture placed", text)

    @table.post("/api/site-picture/remove")
    async def remove(request: web.Request) -> web.Response:
        site = (await body_of(request, _Site)).site
        return await change(request, lambda: store.remove(site), "picture removed", site)

    return table


def _coverage_routes(context: Context) -> web.RouteTableDef:
    table = web.RouteTableDef()
    computing = asyncio.Lock()  # one at a time, so that many pages cannot take every thread

    def compute(query: _CoverageQuery) -> web.Response:
        areas = areas_of(query.site, context.hub.parts.areas)
        return web.json_response(present_coverage(context.hub.nodes_of(query.site), areas, query.height_m, time.time()))

    @table.get("/api/coverage")
    async def coverage(request: web.Request) -> web.Response:
        query = _CoverageQuery.model_validate(dict(request.query))
        async with computing:
            return await asyncio.to_thread(compute, query)

    return table
