"""Take a picture from each camera, for `test-alert`."""

import logging
from concurrent.futures import ThreadPoolExecutor

from drone_edge.config.settings import Settings
from drone_edge.core.errors import DroneEdgeError
from drone_edge.delivery.state_folder import is_in_use
from drone_edge.delivery.test_alert import View

log = logging.getLogger(__name__)


def camera_views(settings: Settings) -> dict[str, View]:
    """Return the view of each camera, with a snapshot if the camera gives one. With no camera, there is a `cam0`."""
    names = list(settings.named_cameras)
    is_running = is_in_use(settings.state_dir)
    with ThreadPoolExecutor() as pool:
        views = pool.map(lambda name: _view(settings, name, is_running=is_running), names)
        return dict(zip(names, views, strict=True)) or {"cam0": View()}


def _view(settings: Settings, name: str, *, is_running: bool) -> View:
    try:
        from drone_edge.camera.still import capture_still
        from drone_edge.evidence.snapshots import snapshot
        from drone_edge.service.sources import camera_source

        source = camera_source(settings, name)
        if is_running and not (source.is_on_network or source.kind == "file"):
            raise DroneEdgeError("the service has it, and it allows only one reader")
        image = capture_still(source)
    except DroneEdgeError as error:
        log.warning("no picture from %s: %s", name, error)
        return View()
    return View(image.size, snapshot(image, View(image.size).box))
