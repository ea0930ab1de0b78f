"""Take a node's snapshot apart, into the scene and the close-up."""

import io

from PIL import Image

from drone_edge.centre.messages import Alert
from drone_edge.contract import CLOSE_UP_PX

MAX_SNAPSHOT_PX = 4096
UNREADABLE = OSError, ValueError, Image.DecompressionBombError


def part_boxes(jpeg: bytes, alert: Alert) -> dict[str, tuple[int, int, int, int]]:
    """Return the corners of a snapshot's `scene` and `close-up`, without the black beneath either.

    It reads only the header. It may raise one of `UNREADABLE`.
    """
    width, height = _open(jpeg).size
    if max(width, height) > MAX_SNAPSHOT_PX or width <= CLOSE_UP_PX or height < CLOSE_UP_PX:
        raise ValueError("it is not a scene and a close-up")
    scene_width = width - CLOSE_UP_PX
    frame_width, frame_height = alert.event.data.frame_size
    scene_height = min(max(scene_width * frame_height // max(frame_width, 1), 1), height)
    return {"scene": (0, 0, scene_width, scene_height), "close-up": (scene_width, 0, width, CLOSE_UP_PX)}


def split(jpeg: bytes, alert: Alert) -> tuple[Image.Image, Image.Image]:
    """Return a snapshot's scene and its close-up. It may raise one of `UNREADABLE`."""
    boxes = part_boxes(jpeg, alert)
    snapshot = _open(jpeg)
    return snapshot.crop(boxes["scene"]), snapshot.crop(boxes["close-up"])


def side_by_side(jpeg: bytes, alert: Alert) -> bytes:
    """Return a JPEG of both parts at one height. A snapshot that cannot be taken apart is returned whole."""
    try:
        scene, close_up = split(jpeg, alert)
    except UNREADABLE:
        return jpeg
    image = Image.new("RGB", (scene.height + scene.width, scene.height))
    image.paste(close_up.resize((scene.height, scene.height), Image.Resampling.BICUBIC))
    image.paste(scene, (scene.height, 0))
    image.save(output := io.BytesIO(), "JPEG", quality=90)
    return output.getvalue()


def _open(jpeg: bytes) -> Image.Image:
    return Image.open(io.BytesIO(jpeg), formats=["JPEG"])
