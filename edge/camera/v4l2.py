"""Choose a V4L2 camera's best mode."""

import os
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

from drone_edge.camera import argus, gst
from drone_edge.camera.gst import Gst
from drone_edge.core.errors import InputError
from drone_edge.core.image import FORMATS
from drone_edge.core.options import MAX_SIDE_PX

SMOOTH_FPS = 24  # up to here a faster mode helps tracking more than a larger one helps detection
_MEDIA = ("video/x-h265", "video/x-h264", "image/jpeg", "video/x-raw")  # from most lossy to least
_TELEMETRY_ROWS = 4
_LOW_DEPTH_FORMATS = ("RGB15", "RGB16", "BGR15", "BGR16", "RGB8P")


@dataclass(frozen=True)
class Mode:
    """A format, size and frame rate that a camera offers."""

    media: str
    format: str | None
    width: int
    height: int
    fps: Fraction

    def __str__(self) -> str:
        return f"{self.format or self.media} {self.width}x{self.height} at {float(self.fps):.3g} fps"

    @property
    def caps(self) -> str:
        """The GStreamer caps that select this mode."""
        size = f"width={self.width},height={self.height},framerate={self.fps.numerator}/{self.fps.denominator}"
        return ",".join(filter(None, [self.media, self.format and f"format={self.format}", size]))

    @property
    def priority(self) -> tuple[float, ...]:
        """A sort key. The best mode has the highest."""
        return (
            min(float(self.fps), SMOOTH_FPS),
            self.width * self.height,
            self.format not in _LOW_DEPTH_FORMATS,
            _MEDIA.index(self.media),
            -abs(float(self.fps) - 30),
            self.format in FORMATS,  # these need no conversion
        )


def launches(device: str) -> list[str]:
    """Return the launch strings for a device's best mode, best first."""
    return launches_for(modes_of(device), Path(device).resolve().name)


def modes_of(device: str) -> list[Mode]:
    """Ask a device for its modes."""
    if not os.access(device, os.R_OK | os.W_OK):
        raise InputError("permission denied; the user must be in the video group")
    element = Gst.ElementFactory.make("v4l2src")
    element.set_property("device", device)
    try:
        if element.set_state(Gst.State.READY) == Gst.StateChangeReturn.FAILURE:
            raise InputError("it is not a V4L2 capture device")
        offered = element.get_static_pad("src").query_caps(None)
    finally:
        element.set_state(Gst.State.NULL)
    return modes_in(offered)


def modes_in(caps: Any) -> list[Mode]:
    """List the modes in GStreamer caps. A range gives the one mode that is nearest to 1080p at 30 fps."""
    modes = []
    caps = caps.copy().normalize()
    for index in range(caps.get_size()):
        entry = caps.get_structure(index).copy()
        for name, wanted in (("width", 1920), ("height", 1080)):
            entry.fixate_field_nearest_int(name, wanted)
        entry.fixate_field_nearest_fraction("framerate", 30, 1)
        width, height = (entry.get_int(name)[1] for name in ("width", "height"))
        _, frames, seconds = entry.get_fraction("framerate")
        modes.append(Mode(entry.get_name(), entry.get_string("format"), width, height, Fraction(frames, seconds or 1)))
    return list(dict.fromkeys(modes))


def launches_for(modes: list[Mode], device_name: str) -> list[str]:
    """Return the launch strings for the best of some modes, best first. `device_name` is a name such as `video0`."""
    usable = [mode for mode in modes if mode.media in _MEDIA and max(mode.width, mode.height) <= MAX_SIDE_PX]
    if not usable:
        # A Jetson's CSI sensor offers V4L2 only raw Bayer, which Argus can demosaic.
        sensor = device_name.removeprefix("video")
        if gst.has_element(argus.ELEMENT) and sensor.isdigit():
            return [argus.launch(int(sensor))]
        raise InputError(f"it has no mode that can be decoded; it offers {', '.join(map(str, modes)) or 'none'}")
    best = max((mode for mode in usable if not _has_telemetry(mode, usable)), key=lambda mode: mode.priority)
    capture = f"v4l2src name=source ! {best.caps}"
    if best.media != "image/jpeg":
        return [capture]
    hardware = f"v4l2src name=source io-mode=2 ! {best.caps} ! jpegparse ! nvv4l2decoder mjpeg=1"
    software = f"{capture} ! jpegdec"
    return [hardware, software] if gst.has_element("nvv4l2decoder") else [software]


def _has_telemetry(mode: Mode, modes: list[Mode]) -> bool:
    """Return whether a mode is another with a few more rows, which a thermal module fills with numbers."""
    return any(other.width == mode.width and 0 < mode.height - other.height <= _TELEMETRY_ROWS for other in modes)
