"""The console's client for the nodes' cameras: it asks for stills, and reads and changes a camera's setup."""

import asyncio
import threading
import time
import uuid
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import ValidationError

from drone_edge.broker import Broker
from drone_edge.centre.console.node_connection import NodeConnection, NodeMessage
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.setup_contract import (
    CAMERA_ANSWER,
    MAX_REQUEST_BYTES,
    CameraAnswer,
    CameraRefusal,
    CameraRequest,
    Still,
    StillRequest,
)

TIMEOUT_S = 8.0
RESEND_S = 3.0
SHARE_S = 0.4  # a still is given to every viewer who asks within this time of its arrival
MAX_PENDING = 64
_POLL_S = 0.05
_MIN_STILL_BYTES = 16_000
_TURN_ON = 'set remote = "setup" in its config, and restart it'
_REFUSALS = {
    "remote off": f"This node gives no picture and takes no change. To turn that on, {_TURN_ON}.",
    "view only": f"This node takes no change. To turn that on, {_TURN_ON}.",
    "stale": "Someone else has changed this camera, or its node has restarted. Check what is in force, and try again.",
}

Expected = TypeVar("Expected", bound=CameraAnswer)


class RefusedError(DroneEdgeError):
    """A request was not carried out, and nothing has changed."""


class NoAnswerError(DroneEdgeError):
    """A request got no answer, so it may or may not have been carried out."""


@dataclass
class _Pending:
    node: str
    request: CameraRequest
    answer: Future[CameraAnswer] = field(default_factory=Future)
    due_s: float = 0.0


class CameraClient:
    """Sends requests on the thread that calls `run`. One event loop awaits the answers."""

    def __init__(self, broker: Broker, site: str | None) -> None:
        self._site = site
        self._connection = NodeConnection(broker, site, purpose="cameras", reports=())
        self._is_used = threading.Event()
        self._pending: dict[tuple[str, str], _Pending] = {}  # by node and the answer's name
        self._stills: dict[object, asyncio.Task[Still]] = {}

    def run(self, stop: threading.Event) -> None:
        """Work until `stop` is set. The connection is made for the first request."""
        with closing(self._connection) as connection:
            while not stop.is_set():
                if not self._is_used.wait(_POLL_S):
                    continue
                for pending in self._pending.copy().values():
                    if connection.is_ready and time.monotonic() >= pending.due_s:
                        self._send(pending)
                for message in connection.receive(_POLL_S):
                    self._take_answer(message)

    async def ask(self, node: str, kind: type[CameraRequest], expected: type[Expected], **fields: Any) -> Expected:
        """Send a new request with these fields, and return its answer. Raises `RefusedError` or `NoAnswerError`."""
        request = kind(session=self._connection.session, request_id=uuid.uuid4().hex, **fields)
        if self._site and not node.startswith(f"{self._site}/"):
            raise InputError(f"This console watches only the site {self._site}.")
        if len(request.model_dump_json().encode()) > MAX_REQUEST_BYTES:
            raise InputError(f"The change is larger than {MAX_REQUEST_BYTES} bytes. Use fewer corners.")
        if len(self._pending) >= MAX_PENDING:
            raise RefusedError("The console is waiting for too many cameras. Try again.")
        key = node, f"cameras/{request.request_id}"
        pending = self._pending[key] = _Pending(node, request)
        self._is_used.set()
        try:
            answer = await asyncio.wait_for(asyncio.wrap_future(pending.answer), TIMEOUT_S)
        except asyncio.TimeoutError:
            fault = self._connection.fault
            raise NoAnswerError(f"For now, {fault}." if fault else "The node does not answer.") from None
        finally:
            del self._pending[key]
        if isinstance(answer, CameraRefusal):
            raise RefusedError(_REFUSALS.get(answer.reason, f"The node says: {answer.detail}."))
        if not isinstance(answer, expected):
            raise NoAnswerError("The node's answer does not fit the request.")
        return answer

    async def still(self, node: str, camera: str, region: tuple[int, int, int, int] | None) -> Still:
        """Return a new still. Those who ask for the same one at about the same time share one request."""
        key = node, camera, region
        if key not in self._stills:
            loop = asyncio.get_running_loop()
            self._stills[key] = loop.create_task(self.ask(node, StillRequest, Still, camera=camera, region=region))
            self._stills[key].add_done_callback(lambda _: loop.call_later(SHARE_S, self._stills.pop, key))
        return await asyncio.shield(self._stills[key])

    def _send(self, pending: _Pending) -> None:
        """Send a request. A still is asked for smaller each time, as a broker may have dropped it for its size."""
        request = pending.request
        self._connection.send(pending.node, request)
        pending.due_s = time.monotonic() + RESEND_S
        if isinstance(request, StillRequest):
            pending.request = request.model_copy(update={"max_bytes": max(request.max_bytes // 4, _MIN_STILL_BYTES)})

    def _take_answer(self, message: NodeMessage) -> None:
        """Hand an answer to its request. A second answer, or one that cannot be read, counts as none."""
        if pending := self._pending.get((message.node, message.name)):
            with suppress(ValidationError, InvalidStateError):
                pending.answer.set_result(CAMERA_ANSWER.validate_json(message.payload))
