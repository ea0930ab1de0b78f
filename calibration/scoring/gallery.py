"""Keep images of the worst errors, for the HTML report."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import ImageDraw

from drone_edge.core.frame import Frame
from drone_edge.images import close_up_rect, to_pil

MAX_IMAGES = 12
SIDE_PX = 192


@dataclass(frozen=True)
class ErrorImage:
    """A close-up of a missed drone or a false alarm."""

    severity: float
    caption: str
    jpeg: bytes


class ErrorGallery:
    """Keeps images of the worst errors. It keeps one for each clip, since a clip's frames repeat the same error."""

    def __init__(self) -> None:
        self._by_clip: dict[str, ErrorImage] = {}

    @property
    def worst(self) -> list[ErrorImage]:
        """The images, with the most severe first."""
        return sorted(self._by_clip.values(), key=lambda error: -error.severity)

    def offer(self, clip: str, frame: Frame, box: Sequence[float], severity: float, note: str) -> None:
        """Keep an error if it is worse than the one that it would replace."""
        is_full = clip not in self._by_clip and len(self._by_clip) == MAX_IMAGES
        replaced = min(self._by_clip, key=lambda name: self._by_clip[name].severity) if is_full else clip
        if replaced in self._by_clip and self._by_clip[replaced].severity >= severity:
            return
        self._by_clip.pop(replaced, None)
        self._by_clip[clip] = ErrorImage(severity, f"{clip}, frame {frame.number}: {note}", _close_up_jpeg(frame, box))


def _close_up_jpeg(frame: Frame, box: Sequence[float]) -> bytes:
    crop = close_up_rect(box, frame.image.size)
    image = to_pil(frame.image, crop, (SIDE_PX, SIDE_PX))
    scale = SIDE_PX / crop.width
    outline = [(value - origin) * scale for value, origin in zip(box, (crop.x, crop.y) * 2, strict=True)]
    ImageDraw.Draw(image).rectangle(outline, outline="red")
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()
