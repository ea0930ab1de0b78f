"""Take a node's snapshot apart, into the scene and the close-up."""

import io
from typing import Literal

from PIL import Image

from drone_edge.centre.messages import Alert
from drone_edge.contract import CLOSE_UP_PX

MAX_SNAPSHOT_PX = 4096
UNREADABLE = OSError, ValueError, Image.DecompressionBombError

Part = Literal["scene", "close-up", "both"]


def split(jpeg: bytes, alert: Alert) -> tuple[Image.Image, Image.Image]:
    """Return a snapshot's scene and its close-up, without the black beneath either. Raise one of `UNREADABLE`."""
    snapshot = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
    if max(snapshot.size) > MAX_SNAPSHOT_PX or snapshot.width <= CLOSE_UP_PX or snapshot.height < CLOSE_UP_PX:
        raise ValueError("it is not a scene and a close-up")
    width = snapshot.width - CLOSE_UP_PX
    frame_width, frame_height = alert.event.data.frame_size
    height = min(max(width * frame_height // max(frame_width, 1), 1), snapshot.height)
    return snapshot.crop((0, 0, width, height)), snapshot.crop((width, 0, snapshot.width, CLOSE_UP_PX))


def jpeg_of(jpeg: bytes, alert: Alert, part: Part) -> bytes:
    """Return a part of a snapshot, or both at one height. A snapshot that cannot be taken apart is returned whole."""
    try:
        scene, close_up = split(jpeg, alert)
    except UNREADABLE:
        return jpeg
    image = scene if part == "scene" else close_up
    if part == "both":
        image = Image.new("RGB", (scene.height + scene.width, scene.height))
        image.paste(close_up.resize((scene.height, scene.height), Image.Resampling.BICUBIC))
        image.paste(scene, (scene.height, 0))
    image.save(output := io.BytesIO(), "JPEG", quality=90)
    return output.getvalue()
