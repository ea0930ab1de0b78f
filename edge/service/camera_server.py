"""Answer a centre's requests for a camera's still and setup."""

import time
from collections.abc import Mapping

from drone_edge.contract import MAX_TEXT, Answer
from drone_edge.core.errors import InputError
from drone_edge.core.options import Remote
from drone_edge.evidence.stills import make_still
from drone_edge.service.camera_worker import CameraWorker
from drone_edge.service.setup_manager import RefusedError, SetupManager
from drone_edge.setup_contract import CameraAnswer, CameraRefusal, CameraRequest, SetupQuery, Still, StillRequest

MAX_STILL_CPU = 0.25  # of one core, however many people look


class CameraServer:
    """Does what `remote` allows. One thread uses it, and waits there for frames and for the disk."""

    def __init__(self, remote: Remote, cameras: Mapping[str, tuple[CameraWorker, SetupManager]]) -> None:
        self._remote = remote
        self._cameras = cameras
        self._next_still_s = 0.0

    def answer(self, request: CameraRequest, max_bytes: int) -> Answer:
        """Return the answer to a request, or a refusal if that would be over `max_bytes`."""
        try:
            payload = self._serve(request, max_bytes).model_dump_json().encode()
            if len(payload) > max_bytes:
                raise RefusedError("too large", f"the answer is over the broker's limit of {max_bytes} bytes")
        except RefusedError as error:
            payload = CameraRefusal(reason=error.reason, detail=str(error)[:MAX_TEXT]).model_dump_json().encode()
        return Answer(f"cameras/{request.request_id}", payload)

    def _serve(self, request: CameraRequest, max_bytes: int) -> CameraAnswer:
        if self._remote == Remote.OFF:
            raise RefusedError("remote off", 'set remote = "view" or "setup" in the node\'s config, and restart it')
        if request.camera not in self._cameras:
            raise RefusedError("no such camera", f"the node's cameras are {', '.join(self._cameras)}")
        worker, setup = self._cameras[request.camera]
        if isinstance(request, StillRequest):
            return self._still(worker, request, max_bytes)
        return setup.describe() if isinstance(request, SetupQuery) else setup.edit(request)

    def _still(self, worker: CameraWorker, request: StillRequest, max_bytes: int) -> Still:
        time.sleep(max(self._next_still_s - time.monotonic(), 0))
        if not (observation := worker.observe()):
            raise RefusedError("no frame", "; ".join(["the camera has no fresh frame", *worker.monitor.causes()]))
        started_s = time.monotonic()
        started_cpu_s = time.thread_time()
        try:
            return make_still(observation, request, max_bytes)
        except InputError as error:
            raise RefusedError("bad request", str(error)) from None
        finally:
            self._next_still_s = started_s + (time.thread_time() - started_cpu_s) / MAX_STILL_CPU
