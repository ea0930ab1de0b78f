"""Load GStreamer."""

import ctypes

from drone_edge.core.errors import DroneEdgeError

# GStreamer brings libunwind. Unless GCC's unwinder comes first, a C++ exception in a library loaded later can abort.
ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)

try:
    import gi

    for _library in ("Gst", "GstApp", "GstVideo"):
        gi.require_version(_library, "1.0")
    from gi.repository import GLib, Gst, GstApp, GstVideo
except (ImportError, ValueError) as error:
    raise DroneEdgeError(f"GStreamer's Python bindings are missing ({error}); see docs/install.md") from None

__all__ = ["GLib", "Gst", "GstApp", "GstVideo", "has_element"]

Gst.init([])


def has_element(name: str) -> bool:
    """Return whether a GStreamer element is installed."""
    return Gst.ElementFactory.find(name) is not None
