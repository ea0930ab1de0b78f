"""Choose a network camera's transport and stream, and put its failures into plain words."""

import ssl
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from http import HTTPStatus
from http.client import HTTPConnection, HTTPSConnection, InvalidURL
from typing import Any, TypeVar
from urllib.parse import urlsplit

from drone_edge.camera.gst import Gst, factory_name
from drone_edge.camera.source import Source
from drone_edge.core.errors import DroneEdgeError

_UNSUPPORTED_TRANSPORT = 461
_HINTS = {401: "check the user and the password", 403: "check the user's rights", 404: "check the path"}
_RTSP_PHRASES = {453: "Not Enough Bandwidth", 454: "Session Not Found", _UNSUPPORTED_TRANSPORT: "Unsupported Transport"}
_PHRASES = {status.value: status.phrase for status in HTTPStatus} | _RTSP_PHRASES
_NO_CONNECTION = "the camera does not accept a connection; check its address and port"
_CONNECT_S = 1.0

T = TypeVar("T")


class TransportError(DroneEdgeError):
    """An RTSP server does not offer its video by the transport that was asked for."""


def with_udp_fallback(read: Callable[[Source], T], source: Source) -> T:
    """Read a source by TCP, which loses no packets, or by UDP if its RTSP server offers nothing else."""
    try:
        return read(source)
    except TransportError:
        return read(replace(source, uses_udp=True))


class StreamChoice:
    """Has an RTSP source set up only its first video stream, and notes whether there was one."""

    def __init__(self, source: Any) -> None:
        self._media: list[str] = []
        source.connect("select-stream", self._select)

    @property
    def has_no_video(self) -> bool:
        return bool(self._media) and "video" not in self._media

    def _select(self, _source: Any, _number: int, caps: Any) -> bool:
        self._media.append(caps.get_structure(0).get_string("media"))
        return self._media[-1] == "video" and self._media.count("video") == 1


def explain(message: Any) -> DroneEdgeError | None:
    """Return the error for a bus message that reports a server's answer or a failed connection, or None for another."""
    error, debug = message.parse_error()
    details = message.parse_error_details()
    codes = [
        details.get_value(name)
        for name in ("rtsp-status-code", "http-status-code")
        if details and details.has_field(name)
    ]
    factory = factory_name(message.src) if isinstance(message.src, Gst.Element) else ""
    has_no_stream = factory == "rtspsrc" and error.matches(Gst.StreamError.quark(), Gst.StreamError.CODEC_NOT_FOUND)
    if has_no_stream or _UNSUPPORTED_TRANSPORT in codes:
        return TransportError("the camera offers its video by neither TCP nor UDP")
    if code := next((code for code in codes if code >= HTTPStatus.MULTIPLE_CHOICES), None):
        hint = f"; {_HINTS[code]}" if code in _HINTS else ""
        return DroneEdgeError(f"the camera answers {code} {_PHRASES.get(code, '')}".strip() + hint)
    if factory == "rtspsrc" and "Failed to connect" in (debug or ""):
        return DroneEdgeError(_NO_CONNECTION)
    return _connection_error(message.src.get_property("location")) if factory == "souphttpsrc" else None


def _connection_error(url: str) -> DroneEdgeError | None:
    """Connect to an HTTP camera, and return why that fails. GStreamer's element does not say."""
    parts = urlsplit(url)
    kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    try:
        with closing(kind(parts.netloc.rpartition("@")[2], timeout=_CONNECT_S)) as connection:
            connection.connect()
    except ssl.SSLCertVerificationError as error:
        return DroneEdgeError(f"the camera's certificate is refused ({error.verify_message})")
    except (OSError, InvalidURL, UnicodeError):
        return DroneEdgeError(_NO_CONNECTION)
    return None
