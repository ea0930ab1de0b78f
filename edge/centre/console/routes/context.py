"""What the console's routes share. Whatever touches the disk runs on a thread."""

import asyncio
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ValidationError

from drone_edge.centre.console.actions import Actions
from drone_edge.centre.console.auth import Auth
from drone_edge.centre.console.camera_client import CameraClient
from drone_edge.centre.console.history import History
from drone_edge.centre.console.hub import Hub
from drone_edge.centre.console.incident_store import Incident
from drone_edge.core.errors import InputError, describe

NUMBER = "{number:[0-9]{1,18}}"  # in a route's path

Result = TypeVar("Result")
Body = TypeVar("Body", bound=BaseModel)


@dataclass(frozen=True)
class Context:
    """The console, as its routes use it."""

    hub: Hub
    auth: Auth
    history_file: Path
    cameras: CameraClient

    async def read(self, action: Callable[[History], Result]) -> Result:
        """Read from the history, without holding up the hub."""

        def on_thread() -> Result:
            with closing(History(self.history_file)) as history:
                return action(history)

        return await asyncio.to_thread(on_thread)

    async def act(self, request: web.Request, action: Callable[[Actions], list[Incident]]) -> list[Incident]:
        """Do an action in the name of a request's operator."""
        return await asyncio.to_thread(self.hub.act, self.auth.operator(request) or "", action)

    async def download(
        self, request: web.Request, content_type: str, write: Callable[[History, IO[bytes]], None]
    ) -> web.StreamResponse:
        """Write a file beside the history, and then send it. So a failure is an error, and not half a file."""
        with tempfile.TemporaryFile(dir=self.history_file.parent) as file:
            await self.read(lambda history: write(history, file))
            file.seek(0)
            response = web.StreamResponse(headers={"Content-Type": content_type, "Content-Disposition": "attachment"})
            await response.prepare(request)
            with suppress(ConnectionError):
                while chunk := await asyncio.to_thread(file.read, 1 << 20):
                    await response.write(chunk)
            return response


def number_of(request: web.Request) -> int:
    return int(request.match_info["number"])


async def body_of(request: web.Request, model: type[Body]) -> Body:
    return model.model_validate_json(await request.read())


def done() -> web.Response:
    return web.Response(status=204)


@web.middleware
async def errors_to_responses(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ValidationError as error:
        raise web.HTTPBadRequest(text=describe(error)) from None
    except InputError as error:
        raise web.HTTPBadRequest(text=str(error)) from None
    except sqlite3.DatabaseError as error:
        raise web.HTTPServiceUnavailable(text=f"the history cannot be used: {error}") from None
