"""Pace the answers to the requests that `remote` governs."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from drone_edge.contract import Answer
from drone_edge.delivery.session import MqttSession
from drone_edge.delivery.worker import Worker
from drone_edge.setup_contract import CameraRequest, RemoteRequest

log = logging.getLogger(__name__)

MAX_BYTES_PER_S = 4_000_000
MIN_INTERVAL_S = 0.025  # keeps a centre that waits for each answer well under the limit for a flood
REQUEST_LIFE_S = 5.0  # by then the centre has asked again
MAX_REQUESTS = 32
_LONGEST_NAME = "x" * 48  # of an answer

# Takes a request and the most bytes that the broker allows. It may wait for the disk.
Server = Callable[[RemoteRequest, int], Answer]


class RemoteResponder:
    """Has one answer at a time made on a thread of its own, and publishes it when the connection is idle.

    Answers go at QoS 0, so that no broker queues them ahead of alerts. A centre that gets none asks again.
    """

    def __init__(self, session: MqttSession, serve: Server, wake: Callable[[], None]) -> None:
        self._session = session
        self._serve = serve
        self._worker = Worker("remote", wake)
        # Each session's camera requests and its latest of each other type, and when each came.
        self._requests: dict[tuple[str, str], tuple[RemoteRequest, float]] = {}
        self._ready: tuple[str, bytes] | None = None
        self._next_answer_s = 0.0
        self._logged_error = ""

    @property
    def is_waiting(self) -> bool:
        """Whether it should be polled again soon."""
        return bool(self._ready or self._requests)

    def take(self, request: RemoteRequest) -> None:
        key = request.session, request.request_id if isinstance(request, CameraRequest) else request.type
        if key in self._requests or len(self._requests) < MAX_REQUESTS:
            self._requests[key] = request, time.monotonic()

    def poll(self) -> None:
        """Publish the answer that is ready, and start on the oldest request."""
        now = time.monotonic()
        self._worker.poll()
        if not self._session.is_connected:
            self._ready = None
        if self._ready and now >= self._next_answer_s and self._session.is_idle:
            self._session.publish_once(*self._ready)
            self._next_answer_s = now + max(MIN_INTERVAL_S, len(self._ready[1]) / MAX_BYTES_PER_S)
            self._ready = None
        self._requests = {key: each for key, each in self._requests.items() if now - each[1] < REQUEST_LIFE_S}
        if self._requests and self._session.is_connected and not (self._ready or self._worker.is_busy):
            request, _ = self._requests.pop(next(iter(self._requests)))
            prefix = f"answers/{request.session}/"
            max_bytes = self._session.max_payload_bytes(prefix + _LONGEST_NAME)
            self._worker.start(partial(self._serve, request, max_bytes), partial(self._keep, prefix))

    def close(self) -> None:
        self._worker.close()

    def _keep(self, prefix: str, outcome: Future[Answer]) -> None:
        if not (error := outcome.exception()):
            self._ready = prefix + outcome.result().name, outcome.result().payload
        elif str(error) != self._logged_error:
            self._logged_error = str(error)
            log.warning("a centre's request is not answered: %s", error)
