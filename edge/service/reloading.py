"""Which settings a reload changes."""

import logging

from drone_edge.config.settings import CAMERA_OPTIONS, CameraSettings, Settings
from drone_edge.service.stored_setup import KEYS

log = logging.getLogger(__name__)

RELOADED = {"model", "scan", "sweep", "min_score", "alert_on", "sensitivity", "verifier", "device"}
RELOADED_OF_CAMERA = {*CAMERA_OPTIONS, *KEYS}


def reloaded_settings(old: Settings, new: Settings) -> Settings:
    """Return the old settings, with those changes that need no restart. The others are logged."""
    new_cameras = new.named_cameras
    cameras = {name: _reloaded_camera(camera, new_cameras.get(name)) for name, camera in old.named_cameras.items()}
    merged = old.model_copy(update={name: getattr(new, name) for name in RELOADED} | {"cameras": cameras})
    wanted = dict(new) | {"cameras": new_cameras}
    if others := [name for name, value in merged if value != wanted[name]]:
        log.warning("the change to %s needs a restart", ", ".join(others))
    return merged


def _reloaded_camera(old: CameraSettings, new: CameraSettings | None) -> CameraSettings:
    if new is None or new.source != old.source:  # its keys are meant for another view than the one that is open
        return old
    return old.model_copy(update={name: getattr(new, name) for name in RELOADED_OF_CAMERA})
