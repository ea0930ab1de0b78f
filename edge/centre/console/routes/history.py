"""The routes that read the history: searches, an incident's page, pictures, video and exports."""

import asyncio
import json
from contextlib import suppress
from typing import IO

from aiohttp import web

from drone_edge.centre.console import pictures, views
from drone_edge.centre.console.history import History, track_keys
from drone_edge.centre.console.incident_export import write_export
from drone_edge.centre.console.negatives import write_negatives
from drone_edge.centre.console.record import IncidentRecord
from drone_edge.centre.console.routes.context import NUMBER, Context, number_of
from drone_edge.centre.console.search import Search
from drone_edge.centre.console.tables import found_alerts_csv

MAX_LOG_LINES = 200  # of the console's own log


def routes(context: Context) -> web.RouteTableDef:
    table = web.RouteTableDef()
    parts = context.hub.parts

    def record_of(request: web.Request, history: History) -> IncidentRecord:
        if record := IncidentRecord.read(history, number_of(request), parts.areas):
            return record
        raise web.HTTPNotFound(text="there is no such incident")

    @table.get("/api/history")
    async def search(request: web.Request) -> web.Response:
        def find(history: History) -> list[views.Json]:
            return [views.incident_json(history.incidents, incident) for incident in _search_of(request).page(history)]

        return web.json_response(await context.read(find))

    @table.get("/api/log")
    async def log(_request: web.Request) -> web.Response:
        return web.json_response(views.log_json(await context.read(lambda h: h.incidents.log(None, MAX_LOG_LINES))))

    @table.get(f"/api/incidents/{NUMBER}")
    async def incident(request: web.Request) -> web.Response:
        def describe(history: History) -> views.Json:
            record = record_of(request, history)
            return views.record_json(history.incidents, record, parts.videos.videos(track_keys(record.tracks)))

        return web.json_response(await context.read(describe))

    @table.get(f"/api/snapshots/{NUMBER}.jpg")
    async def snapshot(request: web.Request) -> web.Response:
        if not (found := await context.read(lambda history: history.snapshot(number_of(request)))):
            raise web.HTTPNotFound(text="there is no such snapshot")
        jpeg, alert = found
        response = web.Response(body=jpeg, content_type="image/jpeg")
        with suppress(*pictures.UNREADABLE):  # the page then shows it whole
            response.headers["Part-Boxes"] = json.dumps(pictures.part_boxes(jpeg, alert))
        return response

    @table.get(f"/api/videos/{NUMBER}.mp4")
    async def video(request: web.Request) -> web.FileResponse:
        found = await asyncio.to_thread(parts.videos.video, number_of(request))
        if found and found.path:
            return web.FileResponse(found.path)
        raise web.HTTPNotFound(text="there is no such video")

    @table.get("/api/alerts.csv")
    async def export_csv(request: web.Request) -> web.StreamResponse:
        def write(history: History, file: IO[bytes]) -> None:
            file.writelines(found_alerts_csv(history, _search_of(request)))

        return await context.download(request, "text/csv; charset=utf-8", write)

    @table.get("/api/hard-negatives.zip")
    async def export_negatives(request: web.Request) -> web.StreamResponse:
        def write(history: History, file: IO[bytes]) -> None:
            write_negatives(history, _search_of(request), context.hub.labels(), file)

        return await context.download(request, "application/zip", write)

    @table.post(f"/api/incidents/{NUMBER}/export")
    async def export_incident(request: web.Request) -> web.StreamResponse:
        def write(history: History, file: IO[bytes]) -> None:
            record = record_of(request, history)
            write_export(history, record, parts.videos.videos(track_keys(record.tracks)), context.hub.labels(), file)

        await context.act(request, lambda actions: actions.note_export(number_of(request)))
        return await context.download(request, "application/zip", write)

    return table


def _search_of(request: web.Request) -> Search:
    return Search.model_validate(dict(request.query))
