"""The routes of a camera's page. Each but the solver's names its camera in the query, as `node` and `camera`."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from aiohttp import web
from pydantic import BaseModel, BeforeValidator

from drone_edge.centre.console.camera_client import NoAnswerError, RefusedError
from drone_edge.centre.console.camera_config import as_inventory, as_toml
from drone_edge.centre.console.false_alarms import false_alarm_places
from drone_edge.centre.console.pose_form import PoseForm
from drone_edge.centre.console.routes.context import Context, body_of, done
from drone_edge.contract import Name, Text
from drone_edge.setup_contract import (
    Applied,
    CameraSetup,
    Region,
    SetupChange,
    SetupKey,
    SetupQuery,
    SetupUndo,
)


class _Query(BaseModel):
    node: Annotated[tuple[Name, Name], BeforeValidator(lambda text: text.split("/"))]
    camera: Name
    region: Annotated[Region | None, BeforeValidator(lambda text: text.split(","))] = None

    @property
    def full_node(self) -> str:
        return "/".join(self.node)


class _Undo(BaseModel):
    revision: Text


class _Change(_Undo):
    values: dict[SetupKey, Any] = {}
    use_file: list[SetupKey] = []


def routes(context: Context) -> web.RouteTableDef:
    table = web.RouteTableDef()
    client = context.cameras

    async def edit(request: web.Request, kind: type[SetupChange | SetupUndo], body: _Undo, what: str) -> web.Response:
        """Send a change, and log it unless the node refuses it."""
        query = _query_of(request)
        by = context.auth.operator(request) or "an operator"  # a console without logins has no names
        text = f"{query.full_node}/{query.camera}: {what}"
        with _failures_as_responses():
            try:
                await client.ask(query.full_node, kind, Applied, camera=query.camera, by=by, **vars(body))
            except NoAnswerError:
                await context.act(request, lambda actions: actions.note_camera_change(text, is_confirmed=False))
                raise
        await context.act(request, lambda actions: actions.note_camera_change(text, is_confirmed=True))
        return done()

    @table.get("/api/camera/still")
    async def still(request: web.Request) -> web.Response:
        query = _query_of(request)
        with _failures_as_responses():
            answer = await client.still(query.full_node, query.camera, query.region)
        return web.json_response(text=answer.model_dump_json())

    @table.get("/api/camera/setup")
    async def setup(request: web.Request) -> web.Response:
        query = _query_of(request)
        with _failures_as_responses():
            answer = await client.ask(query.full_node, SetupQuery, CameraSetup, camera=query.camera)
        toml = as_toml(query.camera, answer.values)
        inventory = await asyncio.to_thread(as_inventory, query.node[1], query.camera, answer.values)
        return web.json_response(answer.model_dump(mode="json") | {"toml": toml, "inventory": inventory})

    @table.post("/api/camera/change")
    async def change(request: web.Request) -> web.Response:
        body = await body_of(request, _Change)
        keys = [*body.values, *(f"{key} back to the config file" for key in body.use_file)]
        return await edit(request, SetupChange, body, ", ".join(keys))

    @table.post("/api/camera/undo")
    async def undo(request: web.Request) -> web.Response:
        return await edit(request, SetupUndo, await body_of(request, _Undo), "undo of the last change")

    @table.get("/api/camera/false-alarms")
    async def false_alarms(request: web.Request) -> web.Response:
        query = _query_of(request)
        places = await context.read(lambda history: false_alarm_places(history, query.full_node, query.camera))
        return web.json_response(places)

    @table.post("/api/camera/solve")
    async def solve(request: web.Request) -> web.Response:
        form = await body_of(request, PoseForm)
        solution = await asyncio.to_thread(form.solve)
        return web.json_response(text=solution.model_dump_json())

    return table


def _query_of(request: web.Request) -> _Query:
    return _Query.model_validate(dict(request.query))


@contextmanager
def _failures_as_responses() -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        raise web.HTTPConflict(text=str(error)) from None
    except NoAnswerError as error:
        raise web.HTTPGatewayTimeout(text=str(error)) from None
