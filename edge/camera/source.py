"""What `--camera` names, and the GStreamer elements that read it."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from drone_edge.camera import argus, gst, v4l2
from drone_edge.core.address import Address
from drone_edge.core.errors import InputError

_RTSP = "rtspsrc name=source protocols={} latency=200 tcp-timeout=3000000 ! application/x-rtp,media=video"
_HTTP = "souphttpsrc name=source is-live=true do-timestamp=true timeout=5 retries=0"
_NETWORK_KINDS: dict[str, Literal["rtsp", "http"]] = {"rtsp": "rtsp", "rtsps": "rtsp", "http": "http", "https": "http"}
_KINDS = "a camera is /dev/videoN, csi://N, rtsp://..., http://..., gst:PIPELINE or a file"


@dataclass(frozen=True)
class Source:
    """A camera, stream or file to read frames from.

    `address` and `login` may hold secrets. `str()` is safe to log: it even omits a URL's path, where some cameras take
    a password.
    """

    kind: Literal["v4l2", "csi", "rtsp", "http", "gst", "file"]
    address: str = field(repr=False)
    login: tuple[str, str] | None = field(default=None, repr=False)
    shown: str = field(default="", repr=False)  # of a network camera's address
    uses_udp: bool = field(default=False, repr=False)

    @classmethod
    def parse(cls, text: str, password: str | None = None) -> "Source":
        """Parse a `--camera` value. `password` is used for an address that names a user but no password."""
        scheme, _, rest = text.partition("://")
        if text.startswith("gst:"):
            return cls("gst", text.removeprefix("gst:"))
        if kind := _NETWORK_KINDS.get(scheme.lower()):
            address = Address.parse(text)
            login = None if address.user is None else (address.user, address.password or password or "")
            return cls(kind, address.location, login, address.shown)
        if scheme.lower() == "csi":
            if not re.fullmatch("[0-9]{1,2}", rest):
                raise InputError(f"{text} needs a sensor number, as in csi://0")
            return cls("csi", rest)
        if rest and scheme.isalnum():
            raise InputError(f"{_KINDS}, not {scheme}://")
        looks_like_url = re.search("(?i)^(rtsp|http)s?:|:.*[@=]", text)
        if looks_like_url and not os.path.lexists(text):
            raise InputError(f"{_KINDS}; one is none of these, and is not shown as it may hold a password")
        is_device = re.match("/dev/(?!shm/|fd/|stdin$)", text) or Path(text).is_char_device()
        return cls("v4l2" if is_device else "file", text)

    def __str__(self) -> str:
        return self.shown or {"gst": "gst:...", "csi": f"csi://{self.address}"}.get(self.kind, self.address)

    @property
    def is_on_network(self) -> bool:
        """Whether it is a camera that several programs can read at once."""
        return self.kind in ("rtsp", "http")

    def redact(self, message: str) -> str:
        """Remove URLs, and the passwords of a `gst:` pipeline, from an error message where GStreamer quotes them."""
        if self.is_on_network:
            return message.replace(self.address, self.shown)
        if self.kind != "gst":
            return message
        for pattern in (r"""[a-z]+://[^\s"']*""", r"""(?:pw|pass\w*|token|key)\s*=\s*["']?([^\s"']+)"""):
            for secret in re.findall(pattern, self.address):
                message = message.replace(secret, "...")
        return message

    def launches(self) -> list[str]:
        """Return the launch strings that can read the source, best first. Only a `gst:` one holds the user's text."""
        if self.kind in ("file", "v4l2") and not Path(self.address).exists():
            raise InputError("no such file" if self.kind == "file" else "no such camera")
        if re.search("[\ud800-\udfff]", self.address):
            raise InputError("GStreamer needs its name to be UTF-8")
        if self.kind == "v4l2":
            return v4l2.launches(self.address)
        if self.kind == "csi":
            if not gst.has_element(argus.ELEMENT):
                raise InputError(f"a CSI camera needs a Jetson's {argus.ELEMENT} element, which is not installed")
            return [argus.launch(int(self.address))]
        rtsp = _RTSP.format("udp" if self.uses_udp else "tcp")
        return [{"rtsp": rtsp, "http": _HTTP, "gst": self.address, "file": "filesrc name=source"}[self.kind]]

    def properties(self) -> dict[str, str]:
        """Return the properties to set on the element named `source`."""
        if self.kind == "v4l2":
            return {"device": self.address}
        if self.login:
            return {"location": self.address, "user-id": self.login[0], "user-pw": self.login[1]}
        return {"location": self.address} if self.is_on_network or self.kind == "file" else {}
