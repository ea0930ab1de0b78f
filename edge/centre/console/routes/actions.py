"""The routes for what an operator does."""

import asyncio
import time
from collections.abc import Callable
from typing import Annotated, Literal

from aiohttp import web
from pydantic import BaseModel, Field

from drone_edge.centre.console.actions import Actions
from drone_edge.centre.console.hub import BATCH_S
from drone_edge.centre.console.incident_store import Incident
from drone_edge.centre.console.quiet import QuietRequest, QuietTerms
from drone_edge.centre.console.routes.context import NUMBER, Context, body_of, done, number_of
from drone_edge.core.errors import InputError


class _Verdict(BaseModel):
    verdict: Literal["acknowledged", "false_alarm"] | None


class _Hold(BaseModel):
    is_held: bool


class _AcknowledgeAll(BaseModel):
    up_to: Annotated[int, Field(ge=0, lt=2**63)]  # the operator has not seen the later incidents


class _UndoAll(BaseModel):
    judged_s: float


class _Outages(BaseModel):
    nodes: list[str]


def routes(context: Context) -> web.RouteTableDef:
    table = web.RouteTableDef()
    hub = context.hub

    async def repeat(request: web.Request, step: Callable[[Actions], list[Incident]]) -> int:
        count = 0
        while changed := await context.act(request, step):
            count += len(changed)
            await asyncio.sleep(BATCH_S)
        return count

    @table.post(f"/api/incidents/{NUMBER}/verdict")
    async def judge(request: web.Request) -> web.Response:
        body = await body_of(request, _Verdict)
        await context.act(request, lambda actions: actions.judge(number_of(request), body.verdict))
        return done()

    @table.post(f"/api/incidents/{NUMBER}/hold")
    async def hold(request: web.Request) -> web.Response:
        body = await body_of(request, _Hold)
        (incident,) = await context.act(request, lambda actions: actions.hold(number_of(request), body.is_held))
        await asyncio.to_thread(hub.hold_videos, incident)
        return done()

    @table.post(f"/api/incidents/{NUMBER}/quiet-spot")
    async def quiet_spot(request: web.Request) -> web.Response:
        terms = await body_of(request, QuietTerms)
        await context.act(request, lambda actions: actions.quiet_spot(number_of(request), terms))
        return done()

    @table.post("/api/acknowledge-all")
    async def acknowledge_all(request: web.Request) -> web.Response:
        body = await body_of(request, _AcknowledgeAll)
        now_s = time.time()
        count = await repeat(request, lambda actions: actions.acknowledge_waiting(body.up_to, now_s))
        return web.json_response({"count": count, "judged_s": now_s})

    @table.post("/api/undo-all")
    async def undo_all(request: web.Request) -> web.Response:
        body = await body_of(request, _UndoAll)
        await repeat(request, lambda actions: actions.undo_verdicts(body.judged_s))
        return done()

    @table.post("/api/quiets")
    async def start_quiet(request: web.Request) -> web.Response:
        body = await body_of(request, QuietRequest)
        await context.act(request, lambda actions: actions.start_quiet(body))
        return done()

    @table.post(f"/api/quiets/{NUMBER}/end")
    async def end_quiet(request: web.Request) -> web.Response:
        await context.act(request, lambda actions: actions.end_quiet(number_of(request)))
        return done()

    @table.post("/api/acknowledge-outages")
    async def acknowledge_outages(request: web.Request) -> web.Response:
        body = await body_of(request, _Outages)
        await context.act(request, lambda actions: actions.acknowledge_outages(body.nodes))
        return done()

    @table.post("/api/test-notification")
    async def test_notification(request: web.Request) -> web.Response:
        if not await asyncio.to_thread(hub.parts.notifier.states):
            raise InputError("the console was started without --notify")
        await asyncio.to_thread(hub.parts.notifier.send_test, context.auth.operator(request) or "")
        return done()

    return table
