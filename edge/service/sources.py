"""The sources that the settings name."""

import logging
import os
from pathlib import Path

from drone_edge.camera.capture import parse_pipeline
from drone_edge.camera.source import Source
from drone_edge.config.settings import Settings
from drone_edge.core.errors import InputError

log = logging.getLogger(__name__)

_V4L2_MAJOR = 81


def camera_sources(settings: Settings) -> dict[str, Source]:
    """Return each camera's source, with its password, by the camera's name.

    Raise `InputError` only for a source that can never work. An absent camera may still be plugged in.
    """
    if not settings.named_cameras:
        raise InputError("no camera is given; name one with --camera, such as --camera /dev/video0")
    return {name: camera_source(settings, name) for name in settings.named_cameras}


def camera_source(settings: Settings, name: str) -> Source:
    """Return one of `camera_sources`."""
    camera = settings.named_cameras[name]
    if not camera.source:
        raise InputError(f"[cameras.{name}] has no source; those in `camera` are named cam0, cam1 and so on")
    if (table := settings.cameras.get(name)) and table.source not in ("", camera.source):
        log.warning("the source in [cameras.%s] is not watched, because the `camera` list replaces it", name)
    source = Source.parse(camera.source, settings.password_of_camera(name))
    if source.is_on_network and not source.login and (camera.password or camera.password_file):
        raise InputError(f"the password of {name} needs a user in its source, as in rtsp://viewer@camera/stream")
    try:
        _check(source)
    except InputError as error:
        raise InputError(f"cannot open {source}: {source.redact(str(error))}") from None
    return source


def _check(source: Source) -> None:
    if source.kind != "v4l2":
        parse_pipeline(source.launches()[-1])
    elif (device := Path(source.address)).exists() and os.major(device.stat().st_rdev) != _V4L2_MAJOR:
        raise InputError("it is not a V4L2 capture device")
