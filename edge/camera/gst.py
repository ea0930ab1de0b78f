"""Load GStreamer, and wrap the calls that are awkward from Python."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from drone_edge.camera.display import forwarded_display_hidden
from drone_edge.core.errors import DroneEdgeError, InputError

# GStreamer brings libunwind. Unless GCC's unwinder comes first, a C++ exception in a library loaded later can abort.
ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)

try:
    import gi

    for _name in ("Gst", "GstApp", "GstVideo"):
        gi.require_version(_name, "1.0")
    from gi.repository import GLib, Gst, GstApp, GstVideo
except (ImportError, ValueError) as error:
    raise DroneEdgeError(f"GStreamer's Python bindings are missing ({error}); see docs/install.md") from None

__all__ = [
    "NVMM",
    "GLib",
    "Gst",
    "GstApp",
    "GstVideo",
    "factory_name",
    "has_element",
    "mapped",
    "offer_pool",
    "parse_launch",
    "stop_pipeline",
]

NVMM = "memory:NVMM"
_EGL_ELEMENTS = ("nvvidconv", "nvv4l2decoder", "nvarguscamerasrc")
_STOP_ATTEMPTS = 8
_library = ctypes.CDLL("libgstreamer-1.0.so.0")


def has_element(name: str) -> bool:
    """Return whether a GStreamer element is installed."""
    return Gst.ElementFactory.find(name) is not None


def is_video_decoder(element: Any) -> bool:
    """Return whether an element decodes video or pictures."""
    kind = element.get_metadata("klass") or ""
    return "Decoder" in kind and ("Video" in kind or "Image" in kind)


def factory_name(element: Any) -> str:
    """Return what kind of element this is, such as `rtspsrc`, or nothing if no factory made it."""
    return factory.get_name() if (factory := element.get_factory()) else ""


def parse_launch(description: str) -> Any:
    """Create a pipeline, without starting it."""
    try:
        return Gst.parse_launch_full(description, None, Gst.ParseFlags.FATAL_ERRORS)
    except GLib.Error as error:
        raise InputError(error.message) from None


def stop_pipeline(pipeline: Any) -> None:
    """Stop every element of a pipeline. Freeing one that still runs can abort the process.

    An error that an element reports meanwhile ends the change of state halfway, so the change is repeated.
    """
    for _ in range(_STOP_ATTEMPTS):
        if pipeline.set_state(Gst.State.NULL) != Gst.StateChangeReturn.FAILURE:
            return


@contextmanager
def mapped(buffer: Any) -> Iterator[np.ndarray]:
    """Yield a buffer's bytes. They must not be read after the block."""
    is_mapped, mapping = buffer.map(Gst.MapFlags.READ)
    if not is_mapped:
        raise DroneEdgeError("a frame's memory cannot be read")
    try:
        yield np.frombuffer(mapping.data, np.uint8)
    finally:
        buffer.unmap(mapping)


def offer_pool(pad: Any) -> None:
    """Make a sink's pad offer a pool, and accept any strides. Otherwise a decoder copies each frame that it pads."""
    pad.add_probe(Gst.PadProbeType.QUERY_DOWNSTREAM | Gst.PadProbeType.PUSH, _answer_allocation)


def _answer_allocation(_pad: Any, probe: Any) -> Any:
    caps = probe.get_query().parse_allocation()[0] if probe.get_query().type == Gst.QueryType.ALLOCATION else None
    if not caps or caps.get_features(0).contains(NVMM) or not (info := GstVideo.VideoInfo.new_from_caps(caps)):
        return Gst.PadProbeReturn.OK
    # Through ctypes, because Python's own reference to the query would make it read-only. A hash is the C value.
    query = ctypes.c_void_p(probe.data)
    pool = GstVideo.VideoBufferPool.new()
    _library.gst_query_add_allocation_pool(query, ctypes.c_void_p(hash(pool)), info.size, 0, 0)
    _library.gst_query_add_allocation_meta(query, ctypes.c_size_t(hash(GstVideo.video_meta_api_get_type())), None)
    return Gst.PadProbeReturn.HANDLED


# Hidden before the plugins are scanned, because GStreamer remembers one that fails to load.
with forwarded_display_hidden(lambda: any(map(has_element, _EGL_ELEMENTS))):
    Gst.init([])
